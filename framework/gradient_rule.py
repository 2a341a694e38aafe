"""Gradient rules, which declare what they read by the names of their parameters."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeAlias

from twinstep.framework.tensor import Tensor

if TYPE_CHECKING:
    from twinstep.framework.signature import Signature

Rule: TypeAlias = Callable[..., Any]
# The input that a function serves, the function, and the tensors it reads (`out` is -1).
BoundRule: TypeAlias = tuple[int, Rule, list[tuple[str, int | slice]]]
Rules: TypeAlias = "Rule | Sequence[Rule | None]"


class GradientRule:
    """An op's gradient: one function for all its inputs, or a function (or None) for each.

    A function's first parameter is the upstream gradient, a tuple if the op has several outputs.
    The others are filled by name: an input as `inputs_of` names it, an attribute (or `**attrs`),
    `out`, `types` (of the inputs) and `needs` (which inputs want a gradient).
    """

    def __init__(self, rules: Rules, inputs_of: Rule) -> None:
        self.joint = callable(rules)
        self.rules = [rules] if callable(rules) else list(rules)
        self._inputs_of = inputs_of

    @cached_property
    def _positions(self) -> dict[str, int | slice]:
        parameters = inspect.signature(self._inputs_of).parameters.values()
        return {
            parameter.name: slice(at, None) if parameter.kind is parameter.VAR_POSITIONAL else at
            for at, parameter in enumerate(parameters)
            if parameter.kind <= parameter.VAR_POSITIONAL
        }

    @cached_property
    def _wanted(self) -> list[list[str]]:
        return [
            [
                "**" if parameter.kind is parameter.VAR_KEYWORD else parameter.name
                for parameter in list(inspect.signature(rule or (lambda g: g)).parameters.values())[
                    1:
                ]
            ]
            for rule in self.rules
        ]

    def reads(self, needs: Sequence[bool]) -> tuple[set[int], bool]:
        """Return the inputs that are read for these gradients, and whether the output is."""
        chosen = self._wanted if self.joint else itertools.compress(self._wanted, needs)
        names = set(itertools.chain(*chosen))
        read: set[int] = set()
        for name in names & self._positions.keys():
            at = self._positions[name]
            read.update(range(len(needs))[at] if isinstance(at, slice) else [at])
        return read, "out" in names

    def bound(self, signature: Signature, needs: tuple[bool, ...]) -> list[BoundRule]:
        """Return the functions to call for these gradients, with all but the tensors filled in."""
        offered = {"needs": needs, "types": signature.inputs, **signature.attrs}
        positions = {
            name: at
            for name, at in (self._positions | {"out": -1}).items()
            if name not in offered and (isinstance(at, slice) or at < len(needs))
        }
        calls = []
        for position, (rule, wanted) in enumerate(zip(self.rules, self._wanted, strict=True)):
            if rule is not None and (self.joint or any(needs[position : position + 1])):
                fixed = {name: offered[name] for name in wanted if name in offered}
                fixed |= signature.attrs if "**" in wanted else {}
                reads = [(name, positions[name]) for name in wanted if name in positions]
                calls.append((position, partial(rule, **fixed) if fixed else rule, reads))
        return calls

    def apply(
        self,
        signature: Signature,
        upstream: Any,
        inputs: Sequence[Tensor | None],
        out: Any,
        needs: tuple[bool, ...],
    ) -> Sequence[Tensor | None]:
        """Return a gradient, or None, for each input."""
        if (calls := signature.bound_rules.get(needs)) is None:
            calls = signature.bound_rules[needs] = self.bound(signature, needs)
        grads: list[Any] = [None] * len(needs)
        for position, rule, reads in calls:
            tensors = {}
            for name, at in reads:
                tensors[name] = out if at == -1 else inputs[at]
            grads[position] = rule(upstream, **tensors)
        return grads[0] if self.joint and isinstance(grads[0], (tuple, list)) else grads

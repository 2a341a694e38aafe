"""Does a piece of planning once for each family of sizes, and only its arithmetic for the rest.

A family is the sizes for which the planner takes the same branches. It is found by running the
planner on followed sizes; see `framework.followed`. The first of a family is planned in that way
too, so the answer for some sizes does not depend on which others came before.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from twinstep.framework.context import using
from twinstep.framework.followed import ALL_VALUES, Step, Tape, Values, filler

T = TypeVar("T")


@dataclass(slots=True)
class _Family:
    """The `steps` that hold for its sizes, and the function that then gives the answer.

    A fork is the family for another outcome of a test, with the steps in which it differs.
    """

    steps: list[Step]
    constants: Values
    answer: Callable[[Values], Any] | None
    forks: dict[tuple[Any, Any], tuple[_Family, list[Step]]] = field(default_factory=dict)


class Families:
    """Keeps the families of many planners, and starts afresh when it has the `most`."""

    def __init__(self, most: int) -> None:
        self.count, self._most = 0, most
        self._first: dict[Hashable, _Family] = {}

    def answer(self, key: Hashable, inputs: list[Any], plan: Callable[[list[Any]], T]) -> T:
        """Return `plan(inputs)`, in nested tuples and lists.

        `plan` is a pure function, the same one for equal keys. It may only print an input that is
        no int, with `repr`.
        """
        values: Values = dict(enumerate(inputs))
        values[ALL_VALUES] = values
        try:
            family = self._find(key, inputs, plan, values)
            return family.answer(values) if family.answer else plan(inputs)
        finally:
            values.clear()

    def _find(self, key: Hashable, inputs: list[Any], plan: Any, values: Values) -> _Family:
        """The family of `inputs`, whose steps have filled in `values`."""
        if (family := self._first.get(key)) is None:
            family = self._follow(inputs, plan)
            self._first[key] = family
        steps = family.steps
        while True:
            values |= family.constants
            for slot, function, left, right, expected in steps:
                values[slot] = value = function(values[left], values[right])
                if expected is not None and value != expected:
                    break
            else:
                return family
            if (fork := family.forks.get((slot, value))) is None:
                new = self._follow(inputs, plan)
                fork = family.forks[slot, value] = new, _steps_after(slot, family.steps, new.steps)
            family, steps = fork

    def _follow(self, inputs: list[Any], plan: Callable[[list[Any]], Any]) -> _Family:
        if self.count >= self._most:
            self.count, self._first = 0, {}
        self.count += 1
        tape, answer = Tape(inputs), None
        # Where the planner fails on followed sizes, the whole family is planned on plain ones.
        with contextlib.closing(tape), using(tape=tape), contextlib.suppress(Exception):
            answer = filler(plan(tape.inputs))
        return _Family(tape.steps, tape.constants, answer)


def _steps_after(slot: Any, old: list[Step], new: list[Step]) -> list[Step]:
    """The steps of `new` that remain once those of `old` have been taken, as far as `slot`."""
    at = next(at for at, step in enumerate(old) if step.slot == slot)
    return new[at:] if new[:at] == old[:at] else new

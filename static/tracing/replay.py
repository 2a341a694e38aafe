"""Runs a finished trace, and leaves in every tensor what the Python would have left there."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from twinstep.framework.context import using
from twinstep.framework.devices.backend import to_host, type_of_value
from twinstep.framework.signature import Signature
from twinstep.framework.sizes import Bindings, Dim
from twinstep.framework.tape import Node
from twinstep.framework.tensor import Tensor, wrap
from twinstep.framework.types import TensorType
from twinstep.framework.views import Step, View, assign, detach
from twinstep.static.interrupts import uninterrupted
from twinstep.static.step import Routine, value_of
from twinstep.static.tracing.facts import Bits, bits_of
from twinstep.static.tracing.gradients import Adopted, Segment
from twinstep.static.tracing.results import Maker
from twinstep.static.tracing.source import Source
from twinstep.static.tracing.stores import Store

Run: TypeAlias = Callable[[list[Any]], list[Any]]


class Departure(Exception):
    """The call does not take the recorded path. `seen` has the values read, as far as it does."""

    def __init__(self, seen: list[Bits]) -> None:
        self.seen = seen


class Attachment(NamedTuple):
    """A segment of the tape, with the places of its parents, values and exits."""

    segment: Segment | Adopted
    parents: list[int]
    values: list[int]
    exits: list[int]


class Alias(NamedTuple):
    """A new tensor that is a view of `base`. `sizes` has the places of the unknown sizes in it."""

    place: int
    base: int
    steps: list[Step]
    linked: bool
    sizes: dict[Dim, int]


@dataclass
class Replay:
    """What one trace does, as steps over a list of objects in which everything has its place.

    A call copies `objects`, puts its own at the front, and fills in the rest as it goes: the
    arrays that `routine` computes, then nodes, then tensors. The fields are in that order.
    """

    objects: list[Any]
    early_values: list[tuple[int, int]] = field(default_factory=list)  # of tensors, before the run
    early_nodes: list[tuple[int, int]] = field(default_factory=list)
    routine: Routine | None = None
    operands: list[Any] = field(default_factory=list)
    passed: list[tuple[int, int]] = field(default_factory=list)  # operands that differ by call
    reads: list[tuple[int, Bits]] = field(default_factory=list)
    blanks: list[tuple[int, type[Tensor], dict[str, Any]]] = field(default_factory=list)
    leaves: list[tuple[int, int]] = field(default_factory=list)
    freed: list[tuple[int, Signature | None]] = field(default_factory=list)
    attachments: list[Attachment] = field(default_factory=list)
    fills: list[tuple[int, int, TensorType | None, int]] = field(default_factory=list)
    writes: list[tuple[int, int, int | None]] = field(default_factory=list)
    nodes: list[tuple[int, int]] = field(default_factory=list)
    detached: list[tuple[int, int]] = field(default_factory=list)
    aliases: list[Alias] = field(default_factory=list)
    sinks: list[tuple[int, int]] = field(default_factory=list)
    hooks: list[tuple[int, Any]] = field(default_factory=list)
    grads: list[tuple[int, int]] = field(default_factory=list)
    stores: list[tuple[Store, Maker]] = field(default_factory=list)
    is_tentative: bool = False  # a failure may be one that the Python would avoid or catch
    changes_state: bool = False  # in native code or in Python
    commits_in_python: bool = False

    def compile(self, guard: Source, result: Maker) -> Callable[[Any, Any], Any]:
        """Return the function of `args` and `kwargs` that does what the traced call did.

        It begins with the lines of `guard`, which find the call's own objects.
        """
        source = self._begun(guard)
        name, lines = source.constant, source.lines
        for place, kind, attributes in self.blanks:
            lines.append(f"o[{place}] = {name(object.__new__)}({name(kind)})")
            if attributes:
                lines.append(f"vars(o[{place}]).update({name(attributes)})")
        assert self.routine is not None
        if self.is_tentative:
            self._write_run(source, self._run_tentatively)
        else:
            self._write_run(source, self.routine.run, self.routine.attempt)
        if self.reads:
            lines.append(f"{name(self._check_reads)}(o)")
        self._write_commit(source)
        lines += (f"{name(store.set)}({name(make)}(o))" for store, make in self.stores)
        call = source.function("args, kwargs", f"{name(result)}(o)")
        return functools.partial(_without_interruption, call) if self.commits_in_python else call

    def compile_first(self, made: dict[int, Tensor], evaluate: Callable[[], list[Any]]) -> Run:
        """Return the function of its own objects that finishes the traced call itself.

        That has `made` its tensors already. Without a routine, `evaluate` gives the arrays.
        """
        source = self._begun(Source())
        source.lines.append(
            f"for place, tensor in {source.constant(made)}.items(): o[place] = tensor"
        )
        self._write_run(source, self.routine.run if self.routine else lambda _: evaluate())
        self._write_commit(source)
        return source.function("o", "o")

    def _begun(self, start: Source) -> Source:
        source = start.copy(Node, type_of_value, value_of)
        source.lines.append(f"o += {source.constant(self.objects)}")
        source.lines += (f"o[{place}] = value_of(o[{at}])" for place, at in self.early_values)
        source.lines += (f"o[{place}] = o[{at}]._node" for place, at in self.early_nodes)
        return source

    def _write_run(self, source: Source, run: Run, attempt: Run | None = None) -> None:
        name, lines = source.constant, source.lines
        if len(self.passed) == len(self.operands):
            lines.append(f"operands = [{_listed(place for _, place in self.passed)}]")
        else:
            lines.append(f"operands = {name(self.operands)}.copy()")
            lines += (f"operands[{at}] = o[{place}]" for at, place in self.passed)
        quickly = f"x if type(x := {name(attempt)}(operands)) is list else " if attempt else ""
        lines.append(f"o += {quickly}{name(run)}(operands)")

    def _write_commit(self, source: Source) -> None:
        """Hand the computed arrays to the tensors, and put the call on the tape."""
        name, lines = source.constant, source.lines
        lines += (f"o[{place}] = o[{tensor}]._leaf_node()" for place, tensor in self.leaves)
        for place, signature in self.freed:
            lines.append(f"o[{place}] = Node({name(signature)}, {name(_SOMEWHERE)}, None)")
        for segment, *places in self.attachments:
            parents, values, exits = map(_listed, places)
            lines.append(f"[{exits}] = {name(segment)}.attach([{parents}], [{values}])")
        for place, value, type, node in self.fills:
            declared = name(type) if type else f"type_of_value(o[{value}])"
            lines.append(f"x = o[{place}]; x._data = o[{value}]; x._type = {declared}")
            lines.append(f"x._node = o[{node}]; x._view = None")
        if self.commits_in_python:
            lines.append(f"{name(self._change_given)}(o)")
        if self.aliases or self.sinks or self.hooks:
            lines.append(f"{name(self._link)}(o)")
        lines += (f"o[{place}]._grad = o[{grad}]" for place, grad in self.grads)

    def _run_tentatively(self, operands: list[Any]) -> list[Any]:
        """Run a Program that holds only on one path. If it has reads, it writes nothing itself."""
        assert self.routine is not None
        try:
            return self.routine.run(operands)
        except Exception:  # on another path, such as past a test of an index, it might not fail
            raise Departure([]) from None

    def _check_reads(self, objects: list[Any]) -> None:
        for count, (place, expected) in enumerate(self.reads, 1):
            if bits_of(to_host(objects[place])) != expected:
                raise Departure(
                    [bits_of(to_host(objects[place])) for place, _ in self.reads[:count]]
                )

    def could_follow(self, seen: list[Bits]) -> bool:
        """Tell whether this trace's path starts with the values `seen`."""
        return all(a == b for a, (_, b) in zip(seen, self.reads, strict=False))

    def _change_given(self, objects: list[Any]) -> None:
        for place, value, node in self.writes:
            tensor = objects[place]
            with using(recording=node is not None, autocast=None):
                assign(
                    tensor,
                    wrap(objects[value], tensor._type, None if node is None else objects[node]),
                )
        for place, node in self.nodes:
            tensor = objects[place]
            if tensor._view is not None:
                tensor._view.refresh(tensor)
                tensor._view.linked = False
            tensor._node = objects[node]

    def _link(self, objects: list[Any]) -> None:
        for place, tensor in self.detached:
            objects[place] = detach(objects[tensor])
        for place, base, steps, linked, sizes in self.aliases:
            if sizes:
                bindings: Bindings = {size: int(objects[at]) for size, at in sizes.items()}
                steps = [step.bound(bindings) for step in steps]
            view = View(objects[base], (None, steps), linked, value_of(objects[base]))
            objects[place]._view = view
        for node, tensor in self.sinks:
            objects[node].sink = weakref.ref(objects[tensor])
        for node, hooks in self.hooks:
            objects[node].hooks = hooks


def _listed(places: Iterable[int]) -> str:
    return ", ".join(f"o[{place}]" for place in places)


def _without_interruption(call: Callable[[Any, Any], Any], args: Any, kwargs: Any) -> Any:
    with uninterrupted():
        return call(args, kwargs)


_SOMEWHERE = (Node(None, ()),)  # a parent, so that a backward pass finds the node freed

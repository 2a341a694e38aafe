"""Runs a finished trace, and leaves in every tensor what the Python would have left there."""

from __future__ import annotations

import weakref
from dataclasses import dataclass, field
from typing import Any, NamedTuple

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
from twinstep.static.tracing.stores import Store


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

    def begin(self, found: list[Any]) -> list[Any]:
        """Return the list of objects for a call whose own are `found`."""
        objects = found + self.objects
        for place, tensor in self.early_values:
            objects[place] = value_of(objects[tensor])
        for place, tensor in self.early_nodes:
            objects[place] = objects[tensor]._node
        return objects

    def run(self, found: list[Any]) -> list[Any]:
        """Do what the traced call did, with new tensors, and return the list of objects."""
        objects = self.begin(found)
        for place, kind, attributes in self.blanks:
            objects[place] = tensor = object.__new__(kind)
            if attributes:
                vars(tensor).update(attributes)
        compute = self._compute_checked if self.is_tentative else self.compute
        if self.commits_in_python:
            with uninterrupted():
                compute(objects)
                self.commit(objects)
                for store, make in self.stores:
                    store.set(make(objects))
        else:
            compute(objects)
            self.commit(objects)
        return objects

    def compute(self, objects: list[Any]) -> None:
        """Run the Program."""
        operands = self.operands.copy()
        for position, place in self.passed:
            operands[position] = objects[place]
        objects += self.routine(operands)  # type: ignore[misc]

    def _compute_checked(self, objects: list[Any]) -> None:
        """Run a Program that holds only on one path. If it has reads, it writes nothing itself."""
        try:
            self.compute(objects)
        except Exception:  # on another path, such as past a test of an index, it might not fail
            raise Departure([]) from None
        for count, (place, expected) in enumerate(self.reads, 1):
            if bits_of(to_host(objects[place])) != expected:
                raise Departure(
                    [bits_of(to_host(objects[place])) for place, _ in self.reads[:count]]
                )

    def could_follow(self, seen: list[Bits]) -> bool:
        """Tell whether this trace's path starts with the values `seen`."""
        return all(a == b for a, (_, b) in zip(seen, self.reads, strict=False))

    def commit(self, objects: list[Any]) -> None:
        """Hand the computed arrays to the tensors, and put the call on the tape."""
        for place, tensor in self.leaves:
            objects[place] = objects[tensor]._leaf_node()
        for place, signature in self.freed:
            objects[place] = Node(signature, _SOMEWHERE, None)  # type: ignore[arg-type]
        for segment, parents, values, exits in self.attachments:
            ports = segment.attach([objects[at] for at in parents], [objects[at] for at in values])
            for place, port in zip(exits, ports, strict=True):
                objects[place] = port
        for place, value, type, node in self.fills:
            tensor = objects[place]
            tensor._data, tensor._node, tensor._view = objects[value], objects[node], None
            tensor._type = type or type_of_value(objects[value])
        if self.commits_in_python:
            self._change_given(objects)
        if self.aliases or self.sinks or self.hooks:
            self._link(objects)
        for place, grad in self.grads:
            objects[place]._grad = objects[grad]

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


_SOMEWHERE = (Node(None, ()),)  # a parent, so that a backward pass finds the node freed

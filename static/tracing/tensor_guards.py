"""What must hold of the tensors that a trace reaches, apart from their values."""

from __future__ import annotations

import collections
import operator
from collections.abc import Sequence
from typing import NamedTuple

from twinstep.compiler.native import objects
from twinstep.framework.context import Context
from twinstep.framework.tape import Node
from twinstep.framework.tensor import Tensor
from twinstep.framework.views import root_of
from twinstep.static.tracing.facts import ABSENT, Field
from twinstep.static.tracing.reach import Place, Reach
from twinstep.static.tracing.shadow import Shadow

UNTRACKED, LEAF, COMPUTED = range(3)


def tracking(tensor: Tensor) -> int:
    """Tell how a tensor takes part in gradients."""
    node = (tensor if tensor._view is None else Context.mode.own(tensor))._node
    return UNTRACKED if node is None else LEAF if node is vars(tensor).get("_leaf") else COMPUTED


def has_fixed_node(tensor: Tensor) -> bool:
    """Tell whether a tensor's node stays the same for as long as its `tracking` does."""
    return tensor._view is None and tracking(tensor) != COMPUTED


def _guard_slot(reach: Reach, tensor: Tensor, name: str, where: str) -> None:
    slot = vars(Tensor)[name]
    reach.facts.append(
        Field(tensor, where, slot.__get__, slot.__get__(tensor), objects.slot_offset(slot))
    )


def guard_type(reach: Reach, place: Place) -> None:
    """Guard a tensor's shape, dtype and device."""
    tensor, where, variable = place
    if variable:
        declared = reach.routes.constant(tensor._type)
        reach.routes.require(f"{variable}._type is {declared}", f"{where} changed its shape")
    else:
        _guard_slot(reach, tensor, "_type", f"the shape or dtype of {where}")


def guard_use(reach: Reach, tensor: Tensor) -> None:
    """Guard how a tensor that ops read takes part in gradients, and whose memory it shares."""
    routes, where = reach.routes, reach.wheres.get(id(tensor), "a tensor")
    variable = routes.name_of(tensor)
    if not variable:
        _guard_slot(reach, tensor, "_view", f"the memory that {where} shares")
        if tensor._view is not None:
            reach.lasts(tensor._view.settle(), f"the base of {where}")
    if variable or not has_fixed_node(tensor):
        variable = variable or routes.constant(tensor)
        same = f"{routes.constant(tracking)}({variable}) == {tracking(tensor)}"
        if tensor._node is None:
            same = f"{variable}._node is {variable}._view is None or {same}"
        routes.require(same, f"{where}.stop_gradient or .is_leaf changed")
    else:
        _guard_slot(reach, tensor, "_node", f"{where}.stop_gradient")
    if tensor._node is not None:
        node = Place(tensor._node, where, variable and f"{variable}._node")
        offset = objects.slot_offset(vars(Node)["hooks"])
        reach.field(node, operator.attrgetter("hooks"), f"a hook of {where}", offset)
    reach.settle()


def guard_grad(reach: Reach, tensor: Tensor) -> None:
    """Guard what kind of gradient a tensor has."""
    where = reach.wheres.get(id(tensor), "a tensor")
    variable = reach.routes.name_of(tensor)
    if variable or isinstance(tensor._grad, Tensor):
        found = f"{variable or reach.routes.constant(tensor)}._grad"
        reach.passes(found, tensor._grad, f"{where}.grad")
        reach.settle()
    else:
        fact, _ = reach.namespace(vars(tensor), f"{where}.")
        fact.expected["_grad"] = vars(tensor).get("_grad", ABSENT)


class _Memory(NamedTuple):
    """The ids of the lasting tensors' roots, and the positions of the passing ones written to."""

    used: frozenset[int]
    written: frozenset[int]
    written_positions: list[int]

    def is_apart(self, *passing: Tensor) -> bool:
        roots = [id(x if x._view is None else root_of(x)) for x in passing]
        if self.written_positions:
            counts = collections.Counter(roots)
            if any(
                counts[roots[at]] > 1 or roots[at] in self.used for at in self.written_positions
            ):
                return False
        return self.written.isdisjoint(roots)


def guard_writes(reach: Reach, shadows: Sequence[Shadow]) -> None:
    """Guard that no passing tensor comes to share memory that the trace writes to."""
    routes = reach.routes
    passing = {name: x for x in shadows if (name := routes.name_of(x.given))}
    lasting = [x for x in shadows if not routes.name_of(x.given)]
    if passing and any(x.is_written for x in shadows):
        memory = _Memory(
            frozenset(id(root_of(x.given)) for x in lasting),
            frozenset(id(root_of(x.given)) for x in lasting if x.is_written),
            [at for at, x in enumerate(passing.values()) if x.is_written],
        )
        apart = f"{routes.constant(memory.is_apart)}({', '.join(passing)})"
        if not memory.written_positions and all(x.given._view is None for x in lasting):
            apart = f"{' is '.join(f'{name}._view' for name in passing)} is None or {apart}"
        routes.require(apart, "an argument shares memory that is written to")

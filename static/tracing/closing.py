"""Turns a finished trace into a `Replay`: finds what outlives the call, and gives it a place."""

from __future__ import annotations

import collections
import itertools
import weakref
from typing import Any

from twinstep.framework.context import using
from twinstep.framework.ops.shape import size_value
from twinstep.framework.passes import prune
from twinstep.framework.sizes import known, symbols_in
from twinstep.framework.tape import Node
from twinstep.framework.tensor import Tensor
from twinstep.framework.variable import Var
from twinstep.framework.views import root_of
from twinstep.static.interrupts import uninterrupted
from twinstep.static.tracing import gradients, purity
from twinstep.static.tracing.reach import ENGINE_STATE
from twinstep.static.tracing.replay import Alias, Attachment, Replay
from twinstep.static.tracing.results import Maker, ResultMaker, Unrepeatable
from twinstep.static.tracing.routes import Routes
from twinstep.static.tracing.shadow import Shadow
from twinstep.static.tracing.stores import Store
from twinstep.static.tracing.structure import Routines
from twinstep.static.tracing.tensor_guards import has_fixed_node
from twinstep.static.tracing.tracer import Tracer


class Closing:
    """Builds the `replay` of one trace, and uses it to finish the traced call itself."""

    def __init__(self, tracer: Tracer, routines: Routines) -> None:
        self._tracer, self._routines = tracer, routines
        routes = Routes() if tracer.watch is None else tracer.watch.reach.routes
        self._found, self._places = routes.objects, dict(routes.positions)
        self._held: list[object] = []  # so that no id in `_places` is reused
        self._made: dict[int, Tensor] = {}  # the trace's own tensors, by place
        self._inputs = {shadow.first_var: shadow for shadow in tracer.shadows}
        self._outputs: dict[Var, int] = {}
        self._updates: dict[Var, Var] = {}
        self.replay = Replay([])
        self.is_finished = False

    def _is_made(self, value: object) -> bool:
        if not isinstance(value, Tensor) or type(value) is Shadow:
            return False
        root = root_of(value)._data
        return type(root) is Var and root.owner is self._tracer.handles

    def _new_place(self, key: object, content: object = None) -> int:
        self._held.append(key)
        self._places[id(key)] = len(self._found) + len(self.replay.objects)
        self.replay.objects.append(content)
        return self._places[id(key)]

    def place(self, value: Any) -> int:
        """Return the place of a tensor or another object."""
        if type(value) is Shadow:
            value = value.given
        if id(value) in self._places:
            return self._places[id(value)]
        if not self._is_made(value):
            return self._new_place(value, value)
        self._made[self._new_place(value)] = value
        return self._places[id(value)]

    def _value_place(self, var: Var) -> int:
        if var.constant is not None:
            return self.place(var.constant)
        if var not in self._inputs:
            # Counted from the end, where the results go; they are returned in reverse.
            return -1 - self._outputs.setdefault(var, len(self._outputs))
        if id(var) not in self._places:
            tensor = self.place(self._inputs[var])
            self.replay.early_values.append((self._new_place(var), tensor))
        return self._places[id(var)]

    def result_maker(self, result: object, stores: list[Store]) -> Maker | None:
        """Return the function that builds the result of later calls, if there can be one.

        Those calls also fill `stores` as this one has.
        """
        assert self._tracer.watch is not None
        reach = self._tracer.watch.reach

        def place(value: object) -> int:
            if not (self._is_made(value) or reach.has(value)):
                raise Unrepeatable("it returns a tensor that no guard can follow")
            return self.place(value)

        try:
            make = ResultMaker(reach.has, place).maker
            maker = make(result)
            self.replay.stores = [(store, make(store.get())) for store in stores]
        except Unrepeatable as error:
            self._tracer.refuse(str(error))
            return None
        self._drop_unseen_bases()
        return maker

    def _drop_unseen_bases(self) -> None:
        """Make a returned view a plain tensor if nothing else can see its memory."""
        results = list(self._made.values())
        roots = collections.Counter(map(id, map(root_of, [*results, *self._tracer.shadows])))
        for tensor in results:
            if tensor._view is not None and roots[id(root_of(tensor))] == 1:
                self._tracer.own(tensor)._view = None

    def close(self, compiled: bool) -> None:
        """Plan for every tensor that is still alive, and find the compiled Program."""
        tracer, replay = self._tracer, self.replay
        with using(mode=tracer, autocast=None):
            hidden = {
                id(x._view.settle()): x
                for x in tracer.shadows
                if x._view and not tracer.is_joined(x)
            }
            alive = {id(tensor): tensor for ref in tracer.handles if (tensor := ref()) is not None}
            made = [
                tracer.own(x) for x in alive.values() if self._is_made(x) and id(x) not in hidden
            ]
            shadows = [x for x in tracer.shadows if not tracer.is_joined(x)]
            for shadow in shadows:
                tracer.own(shadow)  # one that was detached may be out of date
            moved = [x for x in shadows if x._node is not x.first_node]
            self._plan_tape({x._node: None for x in (*made, *moved) if x._node is not None})
            for tensor in made:
                self._plan_tensor(tensor, hidden)
            for shadow in shadows:
                self._plan_changes(shadow, compiled and not tracer.reads)
        given_grads = [
            (self.place(x), self.place(x._grad)) for x in tracer.shadows if x.grad_changed
        ]
        replay.grads += given_grads
        replay.reads = [(self._value_place(read.var), read.bits) for read in tracer.reads]
        replay.is_tentative = bool(tracer.reads or tracer.catches)
        replay.commits_in_python = bool(
            replay.writes or replay.nodes or given_grads or replay.stores
        )
        replay.changes_state = replay.commits_in_python or bool(self._updates)
        if tracer.fallible:
            needed = [*self._outputs, *self._updates.values()]
            kept = set(prune(tracer.program, needed).variables())
            for var in itertools.filterfalse(kept.__contains__, tracer.fallible):
                self._value_place(var)
        if compiled:
            outputs = list(reversed(self._outputs))
            replay.routine, operands = self._routines.find(tracer.program, outputs, self._updates)
            for position, var in enumerate(operands):
                operand: Any = self._inputs[var].given if var.constant is None else var.constant
                if (place := self._places.get(id(operand), len(self._found))) < len(self._found):
                    replay.passed.append((position, place))
                    operand = None
                replay.operands.append(operand)

    def _plan_changes(self, shadow: Shadow, in_place: bool) -> None:
        """Plan what happens to a tensor from outside."""
        node = shadow.first_node
        if node is not None and node.sink is not None and node.sink() is shadow:
            node.sink = weakref.ref(shadow.given)
            self._tracer.refuse("it calls retain_grads on a tensor from outside")
        moved = shadow._node is not node
        if shadow.is_written and in_place and shadow.given._view is None:
            self._updates[shadow.first_var] = shadow._data
        elif shadow.is_written:
            recorded = moved and shadow._node is not vars(shadow).get("_leaf", ...)
            recorded = recorded and shadow.given._view is not None
            place = self._node_place(shadow._node) if recorded else None
            self.replay.writes.append((self.place(shadow), self._value_place(shadow._data), place))
            moved = moved and not recorded
        if moved:
            self.replay.nodes.append((self.place(shadow), self._node_place(shadow._node)))

    def _plan_tensor(self, tensor: Tensor, hidden: dict[int, Shadow]) -> None:
        """Plan a tensor that the trace made. `hidden` has the bases that `detach` gave shadows."""
        replay, place = self.replay, self.place(tensor)
        attributes = {name: x for name, x in vars(tensor).items() if name not in ENGINE_STATE}
        if not all(map(purity.is_constant, attributes.values())):
            self._tracer.refuse("it sets an attribute of a tensor to a mutable object")
        replay.blanks.append((place, type(tensor), attributes))
        declared = tensor._type if known(tensor._type.shape) else None
        node = self._node_place(tensor._node)
        replay.fills.append((place, self._value_place(tensor._data), declared, node))
        if tensor._grad is not None:
            replay.grads.append((place, self.place(tensor._grad)))
        if (view := tensor._view) is None:
            return
        if id(view.base) in hidden and id(view.base) not in self._places:
            owner = self.place(hidden[id(view.base)])
            replay.detached.append((self._new_place(view.base), owner))
        steps = view.steps()
        symbols = symbols_in([tuple(step.attrs.values()) for step in steps])
        sizes = {size: self._value_place(size_value(value=size)._data) for size in symbols}
        replay.aliases.append(Alias(place, self.place(view.base), steps, view.linked, sizes))

    def _node_place(self, node: Node | None) -> int:
        return self.place(None) if node is None else self._places[id(node)]

    def _plan_tape(self, visible: dict[Node, None]) -> None:
        """Plan the nodes that the living tensors lead to."""
        tracer, replay = self._tracer, self.replay
        owners = {shadow.first_node: shadow for shadow in tracer.shadows}

        def is_end(node: Node) -> bool:
            outside = node in owners or node.order < tracer.first_order
            return outside or not node.parents or gradients.call_of(node).inputs is None

        calls, ends = gradients.recorded_calls(visible, is_end)
        for node in ends:
            self._plan_end(node, owners.get(node))
        for part, exits in gradients.cut(calls, visible):
            segment = gradients.segment_of(part, exits, self._routines)
            parents = list(map(self._node_place, segment.entries))
            segment.entries = []  # they may lead to this call's graph outside
            values = list(map(self._value_place, segment.saved))
            replay.attachments.append(
                Attachment(segment, parents, values, list(map(self._new_place, exits)))
            )
            for node in exits:
                if node.sink is not None and (tensor := node.sink()) is not None:
                    replay.sinks.append((self._node_place(node), self.place(tensor)))
                if node.hooks:
                    replay.hooks.append((self._node_place(node), node.hooks))
            if segment.holds_python or any(node.hooks for node in exits):
                tracer.refuse("a hook or a PyLayer that it sets up runs after it has returned")

    def _plan_end(self, node: Node, owner: Shadow | None) -> None:
        replay = self.replay
        sink = None if node.parents or node.sink is None else node.sink()
        if owner is not None and (
            self.place(owner) < len(self._found) or not has_fixed_node(owner.given)
        ):
            replay.early_nodes.append((self._new_place(node), self.place(owner)))
        elif sink is not None and (self._is_made(sink) or self.place(sink) < len(self._found)):
            tensor = self.place(sink)
            replay.leaves.append((self._new_place(node), tensor))
            if node.hooks:
                self._tracer.refuse("a hook that it sets up runs after it has returned")
        elif owner is None and node.parents and node.order > self._tracer.first_order:
            replay.freed.append((self._new_place(node), gradients.call_of(node).signature))
        else:
            self.place(node)

    def finish(self) -> None:
        """Run the trace for the call that made it, whose own tensors then get their values."""
        run = self.replay.compile_first(self._made, self._evaluate)
        if self.replay.routine is not None:
            self._tracer.evaluator.forget()
            self.replay.routine.plan(())
        with uninterrupted():
            run(self._found.copy())
            self.is_finished = True

    def _evaluate(self) -> list[Any]:
        return list(map(self._tracer.evaluator.value, reversed(self._outputs)))

"""Builds the inner Programs of control flow from Python functions."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from twinstep.framework import dtypes
from twinstep.framework.context import context, using
from twinstep.framework.dtypes import Array
from twinstep.framework.errors import op_error
from twinstep.framework.ir import Program, State
from twinstep.framework.mode import T
from twinstep.framework.operands import full
from twinstep.framework.passes import prune
from twinstep.framework.registry import OPS, Op
from twinstep.framework.sizes import Dim, Extent, symbols_in
from twinstep.framework.tape import Node, Region
from twinstep.framework.tensor import Tensor
from twinstep.framework.variable import Var
from twinstep.framework.views import root_of
from twinstep.static.marking import MarkingBuilder
from twinstep.static.tracing.gradients import call_of
from twinstep.static.tracing.shadow import Shadow
from twinstep.static.tracing.tracer import Tracer
from twinstep.static.tracing.watch import SideEffect


def enclosing_tracer() -> Tracer | None:
    """Return the tracer at work, if ops go to one or to a block inside one."""
    mode = context.mode
    while isinstance(mode, Block):
        mode = mode.outer
    return mode if isinstance(mode, Tracer) else None


class Block(MarkingBuilder):
    """A branch or a loop's body. The outer tensors that it uses are its state, until `closed`.

    In a traced function, what a block cannot hold raises `SideEffect`, and Python then takes over.
    """

    def __init__(self, op: str) -> None:
        super().__init__()
        self.op, self.outer, self._tracer = op, context.mode, enclosing_tracer()
        self._assumed: set[Var] = set()

    def refuse(self, problem: str, kind: type[Exception] = NotImplementedError) -> NoReturn:
        """Give up on building this block."""
        raise SideEffect if self._tracer is not None else op_error(kind, self.op, problem)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Return `function(*arguments)`, whose ops go to this block."""
        watch = self._tracer and self._tracer.watch
        with using(mode=self), watch.without_effects() if watch else contextlib.nullcontext():
            result = function(*arguments)
        for state in self.program.state.values():
            shadow: Any = state.shadow
            if shadow.grad_changed or (state.var in self._assumed and shadow.is_written):
                self.refuse("it changes a gradient, or a tensor whose value Python has read")
            if shadow._node is not shadow.first_node and not shadow.is_written:
                self.refuse("it changes stop_gradient of a tensor from outside")
        return result

    def _stand_in(self, tensor: Tensor) -> Tensor:
        with using(mode=self.outer):
            outer = self.outer.own(tensor)
            leaf = outer.is_leaf
        if id(outer) not in self.program.state:
            shadow = Shadow(outer, self.add_input(outer._type)._data, self._on_grad)
            if outer._node is not None:
                shadow._node = shadow.first_node = Node(None, () if leaf else (None,))
                shadow._leaf = shadow._node if leaf else Node(None, ())
                self.sources[shadow.first_var] = frozenset([id(outer)])
            self.program.state[id(outer)] = State(outer, shadow.first_var, shadow)
        return self.program.state[id(outer)].shadow

    def _on_grad(self, tensor: Tensor) -> None:
        self.refuse("`.grad` cannot be used inside")

    def apply(
        self, op: Op[Any], tensors: Sequence[Tensor], attrs: dict[str, Any], overwrite: bool = False
    ) -> Any:
        """Append the call."""
        if op.effectful or OPS.get(op.name) is not op:
            self.refuse(f"{op.name} has effects or Python state, so it cannot be used inside")
        return super().apply(op, tensors, attrs, overwrite)

    def marked(self, tensor: Tensor) -> Tensor:
        """Mark an operand, unless Python code has a part in its gradient."""
        node = self.own(tensor)._node
        if node is not None and (node.hooks or isinstance(call_of(node), Region)):
            self.refuse("gradient hooks and PyLayers cannot be used inside")
        return super().marked(tensor)

    def read(self, tensor: Tensor) -> Array:
        """Return a constant, or what the outer mode knows of an outer tensor."""
        own = self.own(tensor)
        if isinstance(own, Shadow) and not own.is_written:
            self._assumed.add(own.first_var)
            with using(mode=self.outer):
                return self.outer.read(own.given)
        if self._tracer is not None and own._data.constant is None:
            raise SideEffect
        return super().read(tensor)

    def can_read(self, tensor: Tensor) -> bool:
        """Tell whether `read` would succeed or, in a traced function, hand over to Python."""
        return self._tracer is not None or super().can_read(tensor)

    def resolve(self, size: Extent) -> Extent:
        """Hand over to Python if a traced function needs a size that depends on data."""
        if self._tracer is not None and isinstance(size, Dim):
            raise SideEffect
        return size

    def create_state(self, make: Callable[[], T]) -> T:
        """Have the outer Program make it."""
        if self._tracer is not None:
            raise SideEffect
        with using(mode=self.outer):
            return self.outer.create_state(make)

    def written(self) -> list[Tensor]:
        """Return the outer tensors that the block changes."""
        return [state.handle for state in self.program.state.values() if state.shadow.is_written]  # type: ignore[attr-defined]

    def closed(
        self, operands: Sequence[Tensor], variables: list[Var], outputs: list[Var]
    ) -> Program:
        """Return the Program from `operands`, and then `variables`, to `outputs`."""
        program = prune(self.program, outputs)
        state = self.program.state
        program.inputs = [
            state[id(x)].var if id(x) in state else Var(x._type, program.key) for x in operands
        ]
        program.inputs += variables
        return program


def outer_operands(blocks: Sequence[Block], also: Sequence[Tensor] = ()) -> list[Tensor]:
    """Return the outer tensors that blocks use, after an empty one for each unknown size."""
    used = {key: state.handle for block in blocks for key, state in block.program.state.items()}
    written = {id(root_of(x)) for block in blocks for x in block.written()}
    roots = [id(root_of(x)) for x in used.values()]
    if any(roots.count(root) > 1 for root in written):
        blocks[0].refuse("it writes to an outer tensor and also uses a view of it")
    calls = [call for block in blocks for call in block.program.instructions]
    sizes = symbols_in([x._type.shape for x in (*used.values(), *also)])
    named = symbols_in([tuple(call.attrs.values()) for call in calls])
    own = symbols_in([var.type.shape for call in calls if call.op.dynamic for var in call.outputs])
    own |= symbols_in([var.type.shape for block in blocks for var in block.program.inputs])
    carriers = [
        full((size, 0), 0, dtypes.bool_) for size in sorted(sizes | (named - own), key=hash)
    ]
    return [*carriers, *used.values()]

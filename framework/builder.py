"""The Mode that appends each op to a Program."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from twinstep.framework.context import Context, context, user_line, using
from twinstep.framework.dtypes import Array, int64
from twinstep.framework.errors import op_error
from twinstep.framework.ir import Instruction, Program, State
from twinstep.framework.mode import Mode, T
from twinstep.framework.operands import astype
from twinstep.framework.ops.search import bind_sizes
from twinstep.framework.shape_values import note_sizes, sizes_of
from twinstep.framework.signature import Signature
from twinstep.framework.sizes import Extent, Shape
from twinstep.framework.tensor import Tensor, wrap
from twinstep.framework.types import TensorType, type_of
from twinstep.framework.variable import Var
from twinstep.framework.views import View, root_of


class Builder(Mode):
    """Appends ops to `program`.

    A tensor from outside is never changed. It becomes state of the Program, and a shadow handle
    takes its place, so that writes to it become the Program's updates.
    """

    def __init__(self, program: Program | None = None) -> None:
        self.program = Program() if program is None else program
        self.in_training = False
        self._stand_ins: dict[int, tuple[Tensor, Tensor]] = {}

    def add_input(self, type: TensorType) -> Tensor:
        """Give the Program one more input."""
        var = Var(type, self.program.key)
        self.program.inputs.append(var)
        return wrap(var, type)

    def run(
        self, signature: Signature, values: list[Any], overwrite: bool
    ) -> tuple[Sequence[Any], Sequence[TensorType]]:
        """Append the call."""
        outputs = tuple(Var(type, self.program.key) for type in signature.outputs)
        call = Instruction(
            signature.op, tuple(values), signature.attrs, outputs, user_line(), self.in_training
        )
        self.program.instructions.append(call)
        if outputs and outputs[0].type.dtype.kind == "i":
            note_sizes(self.program, call)
        return outputs, signature.outputs

    def constant(self, array: Array) -> Tensor:
        """Return a constant of the Program."""
        type = type_of(array)
        return wrap(Var(type, self.program.key, array), type)

    def read(self, tensor: Tensor) -> Array:
        """Return a constant's value; nothing else has one yet."""
        value: Array | None = self.own(tensor)._data.constant
        if value is None:
            problem = "a variable has no value until an Executor runs its Program; fetch it, or"
            raise op_error(RuntimeError, "read", f"{problem} branch with static.nn.cond", tensor)
        return value

    def can_read(self, tensor: Tensor) -> bool:
        """Tell whether `tensor` is a constant."""
        return self.own(tensor)._data.constant is not None

    def own(self, tensor: Tensor) -> Tensor:
        """Return `tensor` if it belongs to the Program, and otherwise its stand-in."""
        value = (tensor if tensor._view is None else root_of(tensor))._data
        if type(value) is not Var or value.owner is not self.program.key:
            tensor = self._stand_in(tensor)
        if tensor._view is not None:
            with using(mode=self):
                tensor._view.refresh(tensor)
        return tensor

    def _stand_in(self, tensor: Tensor) -> Tensor:
        if (state := self.program.state.get(id(tensor))) is not None:
            return state.shadow
        if id(tensor) not in self._stand_ins:
            if (view := tensor._view) is not None:
                inside = wrap(None, tensor._type)
                steps = [step.bound(self.program.bindings) for step in view.steps()]
                inside._view = View(self.own(view.settle()), (None, steps), view.linked)
                if not view.linked and tensor._node is not None:
                    inside._node = inside._leaf_node()
            elif type(tensor._data) is Var and (var := self.program.find(tensor._data)):
                inside = wrap(var, var.type, tensor._node)
            else:
                return self.capture(tensor)
            self._stand_ins[id(tensor)] = (tensor, inside)
        return self._stand_ins[id(tensor)][1]

    def capture(self, tensor: Tensor) -> Tensor:
        """Make a tensor from outside state of the Program, and return its shadow."""
        if type(tensor._data) is Var:
            if tensor._data.constant is not None:
                return self.constant(tensor._data.constant)
            raise op_error(
                ValueError, "Program", "this variable belongs to another Program", tensor
            )
        return self.add_state(tensor)

    def add_state(self, tensor: Tensor) -> Tensor:
        """Add an input that is read from `tensor`, and return the shadow that stands for it."""
        shadow = self.add_input(tensor._type)
        if tensor._node is not None:
            shadow._node = shadow._leaf_node()
            shadow._node.hooks = dict(tensor._node.hooks or {})
        self.program.state[id(tensor)] = State(tensor, shadow._data, shadow)
        return shadow

    def begin_write(self, tensor: Tensor) -> bool:
        """Count the write; a Program has no buffers."""
        self.program.writes += 1
        return False

    def parameters(self) -> list[Tensor]:
        """Return the parameters that the Program reads."""
        return self.program.all_parameters()

    def read_sizes(self, tensor: Tensor) -> Shape:
        """Return the sizes that a tensor holds. Those that depend on data bind when it is run."""
        if (sizes := sizes_of(self.program, self.own(tensor)._data)) is not None:
            return sizes
        if self.can_read(tensor):
            return super().read_sizes(tensor)
        return bind_sizes(tensor)._type.shape[1:]

    def position(self, index: Tensor) -> Extent:
        """Return a symbol for an index. It costs nothing at run time unless an op uses it."""
        if (sizes := sizes_of(self.program, self.own(index)._data)) is not None:
            return sizes[0]
        offset = 2**40  # since a size, unlike an index, cannot be negative
        return bind_sizes(astype(index, int64) + offset)._type.shape[1] - offset

    def create_state(self, make: Callable[[], T]) -> T:
        """Run `make` eagerly, outside the Program."""
        with using(mode=Context.mode):
            return make()

    @contextmanager
    def training(self) -> Iterator[None]:
        """Mark the ops appended in a `with` block as training's."""
        before, self.in_training = self.in_training, True
        try:
            yield
        finally:
            self.in_training = before


def trace(
    function: Callable[..., Tensor | Sequence[Tensor]],
    types: Sequence[TensorType],
    builder: Builder | None = None,
) -> Program:
    """Return the Program that `function` builds from untracked inputs of these types."""
    builder = builder or Builder()
    with using(mode=builder, recording=True):
        result = function(*map(builder.add_input, types))
        outputs = [result] if isinstance(result, Tensor) else result
        builder.program.outputs = [context.mode.own(out)._data for out in outputs]
    return builder.program

"""The Mode protocol: what calling an op does."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import numpy as np

from twinstep.framework.context import Context, context, using
from twinstep.framework.dtypes import Array
from twinstep.framework.errors import op_error
from twinstep.framework.registry import OPS, Op
from twinstep.framework.signature import Signature
from twinstep.framework.sizes import Extent, Shape
from twinstep.framework.tape import Hub, Node
from twinstep.framework.tensor import Tensor, wrap
from twinstep.framework.types import CPU, TensorType
from twinstep.framework.variable import Var

T = TypeVar("T", bound=Tensor)


class Mode(ABC):
    """Gives ops their meaning: compute now, or append to a Program."""

    @abstractmethod
    def run(
        self, signature: Signature, values: list[Any], overwrite: bool
    ) -> tuple[Sequence[Any], Sequence[TensorType]]:
        """Return the values and types of a call's outputs; `overwrite` donates the first input."""

    @abstractmethod
    def constant(self, array: Array) -> Tensor:
        """Return a tensor of `array`, which the caller gives up."""

    @abstractmethod
    def read(self, tensor: Tensor) -> Array:
        """Return a tensor's value, which the caller must neither change nor keep."""

    def read_sizes(self, tensor: Tensor) -> Shape:
        """Return the elements of an integer tensor that is used as a shape."""
        return tuple(self.read(tensor).ravel().tolist())

    def position(self, index: Tensor) -> Extent:
        """Return the value of a 0-D integer tensor, as an unknown size if it has none yet."""
        return int(index)

    def resolve(self, size: Extent) -> Extent:
        """Return the value of a size if this mode can find it, and else the size as it is."""
        return size

    def can_read(self, tensor: Tensor) -> bool:
        """Tell whether `read` would succeed."""
        return not isinstance(self.own(tensor)._data, Var)

    def own(self, tensor: Tensor) -> Tensor:
        """Return the up-to-date handle that stands for `tensor` in this mode."""
        if tensor._view is not None:
            tensor._view.refresh(tensor)
        return tensor

    def home_of(self, tensor: Tensor) -> Mode:
        """Return the mode in which to derive a view of `tensor`: eager, if its value is known."""
        return self if isinstance(tensor._data, Var) else Context.mode

    @abstractmethod
    def begin_write(self, tensor: Tensor) -> bool:
        """Note that `tensor` is about to be rebound, and tell whether its buffer may be reused."""

    def retyped(self, tensor: Tensor) -> None:
        """Note that `tensor` is about to be given another shape or dtype."""
        if self.own(tensor) is not tensor:
            problem = "a tensor from outside a Program cannot change its shape or dtype in it"
            raise op_error(RuntimeError, "in-place", problem, tensor)

    def parameters(self) -> list[Tensor]:
        """Return the parameters that an optimizer updates if it is given none."""
        return []

    def create_state(self, make: Callable[[], T]) -> T:
        """Return a parameter or other lasting tensor that `make` computes, now and eagerly."""
        return make()

    def immediately(self) -> AbstractContextManager[object]:
        """Return a context for loading and inspecting state, which is no part of a Program."""
        return nullcontext()

    def training(self) -> AbstractContextManager[object]:
        """Return a context for the ops that `Program.clone(for_test=True)` leaves out."""
        return nullcontext()

    def zeros(self, type: TensorType) -> Tensor:
        """Return zeros that take no memory."""
        zero = self.constant(np.zeros((), type.dtype.numpy))
        if type.device != CPU:
            zero = self.apply(OPS["transfer"], (zero,), {"device": type.device})
        return self.apply(OPS["broadcast_to"], (zero,), {"shape": type.shape})  # type: ignore[no-any-return]

    def apply(
        self, op: Op[Any], tensors: Sequence[Tensor], attrs: dict[str, Any], overwrite: bool = False
    ) -> Any:
        """Call `op`, and record the call if an input is tracked."""
        if (autocast := context.autocast) is not None:
            with using(autocast=None):  # the op's own rules keep their dtypes
                return self.apply(op, autocast(op, tensors), attrs, overwrite)
        values, types, parents = [], [], []
        for tensor in tensors:
            if not isinstance(tensor, Tensor):
                got = (x if isinstance(x, Tensor) else type(x).__name__ for x in tensors)
                raise op_error(TypeError, op.name, "every input must be a Tensor", *got)
            own = self.own(tensor)
            values.append(own._data)
            types.append(own._type)
            parents.append(own._node)
        signature = op.signature(types, attrs)
        results, result_types = self.run(signature, values, overwrite)
        node = None
        if any(parents) and signature.differentiable and context.recording:
            if op.dynamic:
                signature.outputs = tuple(result_types)
            node = record(signature, parents, values, results)
        if signature.single:
            return wrap(results[0], result_types[0], node)
        return wrap_all(results, result_types, node)


def wrap_all(results: Sequence[Any], types: Sequence[TensorType], hub: Any) -> tuple[Tensor, ...]:
    """Return the outputs of a call that has several. Those of a recorded call get ports."""
    if hub is None:
        return tuple(map(wrap, results, types))
    ports = [hub.port(at) if out.dtype.differentiable else None for at, out in enumerate(types)]
    return tuple(map(wrap, results, types, ports))


def record(
    signature: Signature, parents: Sequence[Node | None], values: list[Any], results: Sequence[Any]
) -> Node:
    """Return the tape's node for a call, keeping only the values that its gradient reads."""
    needs = tuple(map(bool, parents))
    if needs not in signature.saves:
        every, rule = range(len(needs)), signature.op.grad
        read, reads_output = rule.reads(needs) if rule else (every, False)
        signature.saves[needs] = [at for at in every if at not in read], reads_output
    unread, reads_output = signature.saves[needs]
    for position in unread:
        values[position] = None
    if signature.single:
        return Node(signature, parents, values, results if reads_output else ())
    hub = Hub(signature, parents, values, results if reads_output else ())
    hub.ports = {}
    return hub

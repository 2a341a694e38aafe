"""Builds Programs that can be differentiated later, by replaying them.

A Program does not say which of its values were untracked, so `detach` and `no_grad` become ops.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from twinstep.framework.builder import Builder
from twinstep.framework.context import context, using
from twinstep.framework.registry import Op
from twinstep.framework.tape import Node
from twinstep.framework.tensor import Tensor, wrap
from twinstep.framework.types import TensorType
from twinstep.framework.variable import Var
from twinstep.static.control_ops import stop_gradient


class MarkingBuilder(Builder):
    """Puts `stop_gradient` wherever an op reads, untracked, a value that has `sources`."""

    def __init__(self) -> None:
        super().__init__()
        self.sources: dict[Var, frozenset[object]] = {}  # the tracked inputs behind each variable

    def add_variable(self, type: TensorType, sources: frozenset[object]) -> Tensor:
        """Add an input, which is tracked if it has `sources`."""
        tensor = self.add_input(type)
        if sources and type.dtype.differentiable:
            tensor._node, self.sources[tensor._data] = Node(None, (None,)), sources
        return tensor

    def add_state(self, tensor: Tensor) -> Tensor:
        """Add an input for `tensor`, which is a source if it is tracked."""
        shadow = super().add_state(tensor)
        if shadow._node is not None:
            self.sources[shadow._data] = frozenset([id(tensor)])
        return shadow

    def apply(
        self, op: Op[Any], tensors: Sequence[Tensor], attrs: dict[str, Any], overwrite: bool = False
    ) -> Any:
        """Append the call, after marking its operands."""
        marked = [self.marked(x) if isinstance(x, Tensor) else x for x in tensors]
        result = super().apply(op, marked, attrs, overwrite)
        sources = frozenset().union(*(self.sources.get(x._data, ()) for x in marked))
        for out in (result,) if isinstance(result, Tensor) else result:
            if sources and out.dtype.differentiable:
                self.sources[out._data] = sources
        return result

    def marked(self, tensor: Tensor) -> Tensor:
        """Return a handle on `tensor` whose variable passes gradients only if `tensor` does."""
        own = self.own(tensor)
        if own._data not in self.sources or (own._node is not None and context.recording):
            return own
        with using(autocast=None):
            return super().apply(stop_gradient, (wrap(own._data, own._type),), {})  # type: ignore[no-any-return]

    def results(self, tensors: Iterable[Tensor]) -> list[Var]:
        """Return the variables that the Program gives for `tensors`."""
        with using(mode=self):
            return [self.marked(tensor)._data for tensor in tensors]

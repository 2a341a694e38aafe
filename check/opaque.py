"""Makes each call of a PyLayer one op, so that it can be differenced, blamed and shrunk whole."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from twinstep.autograd.py_layer import PyLayer, stand_in
from twinstep.check.eager_lane import undone
from twinstep.check.subject import map_leaves
from twinstep.framework.backward import pull_back
from twinstep.framework.context import context
from twinstep.framework.dtypes import Array
from twinstep.framework.registry import Op
from twinstep.framework.tensor import Tensor, snapshot
from twinstep.framework.types import TensorType, type_of

Function = Callable[[Sequence[Tensor]], Sequence[Tensor]]


def _tensors(value: Any) -> list[Tensor]:
    leaves: list[Any] = []
    map_leaves(leaves.append, value)
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]


def _refilled(value: Any, items: Sequence[Any]) -> Any:
    supply = iter(items)
    return map_leaves(lambda leaf: next(supply) if isinstance(leaf, Tensor) else leaf, value)


class OpaqueOp(Op[tuple[Tensor, ...]]):
    """An op whose kernel runs `function` eagerly, and whose gradient is another such op."""

    def __init__(
        self, name: str, function: Function, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> None:
        self._function = function
        self._known = {tuple(x._type for x in inputs): tuple(x._type for x in outputs)}
        super().__init__(name, self._types, self._kernel, self._gradients, moves=True)

    def _types(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        if inputs in self._known:
            return self._known[inputs]
        rng = np.random.default_rng(0)
        trial = [np.array(rng.random(x.shape)).astype(x.dtype.numpy) for x in inputs]
        return tuple(map(type_of, self._kernel(*trial)))

    def _kernel(self, *arrays: Array) -> list[Array]:
        with undone(0) as mode:
            return list(map(mode.read, self._function(list(map(mode.constant, arrays)))))

    def _gradients(
        self, upstream: Sequence[Tensor | None], inputs: Sequence[Tensor], needs: Sequence[bool]
    ) -> list[Tensor | None]:
        def backward(tensors: Sequence[Tensor]) -> list[Tensor]:
            primals, seeds = tensors[: len(inputs)], _refilled(upstream, tensors[len(inputs) :])
            grads = pull_back(self._function, primals, seeds, needs)
            pairs = zip(primals, grads, strict=True)
            return [context.mode.zeros(x._type) if grad is None else grad for x, grad in pairs]

        operands = [*inputs, *_tensors(upstream)]
        return list(OpaqueOp(f"{self.name}.backward", backward, operands, inputs)(*operands))


class LayerOp(OpaqueOp):
    """One call of a PyLayer, which gave `result`."""

    def __init__(self, layer: type[PyLayer], arguments: list[Any], result: Any) -> None:
        self.layer, self._arguments = layer, arguments
        super().__init__(layer.__name__, self._apply, _tensors(arguments), _tensors(result))

    def arguments(self, tensors: Sequence[Any]) -> Any:
        """Return the call's positional and keyword arguments, with other tensors."""
        return _refilled(self._arguments, tensors)

    def _apply(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        args, kwargs = self.arguments(tensors)
        return _tensors(self.layer.apply(*args, **kwargs))


@contextmanager
def _standing_in(replacement: Callable[..., Any] | None) -> Iterator[None]:
    token = stand_in.set(replacement)
    try:
        yield
    finally:
        stand_in.reset(token)


@contextmanager
def watching_layers(opaque: bool) -> Iterator[list[type[PyLayer]]]:
    """Collect the PyLayers that a block calls. With `opaque`, each call becomes a `LayerOp`."""
    seen: list[type[PyLayer]] = []

    def replace(layer: type[PyLayer], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        seen.append(layer)
        arguments = map_leaves(
            lambda x: snapshot(x) if isinstance(x, Tensor) else x, [args, kwargs]
        )
        with _standing_in(None):
            result = layer.apply(*args, **kwargs)
        if not opaque:
            return result
        whole = LayerOp(layer, arguments, result)(*_tensors(arguments))
        pairs = zip(whole, _tensors(result), strict=True)
        return _refilled(result, [snapshot(new, not old.stop_gradient) for new, old in pairs])

    with _standing_in(replace):
        yield seen

"""Jacobians and Hessians, whose rows are computed when they are first used."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from twinstep.framework.autograd import Tensors, grad
from twinstep.framework.context import using
from twinstep.framework.errors import op_error
from twinstep.framework.operands import full, full_like
from twinstep.framework.ops.checks import replaced
from twinstep.framework.tensor import Tensor
from twinstep.tensor.joining import stack


class Jacobian:
    """The derivatives of `ys` by `xs`, with shape [batch], [size of ys], [size of xs].

    Index it to get a tensor, which can be differentiated again; `[:]` gives the whole.
    """

    def __init__(self, ys: Tensor, xs: Tensor, is_batched: bool = False) -> None:
        self._ys, self._xs, self._axis = ys, xs, int(is_batched)
        if not all(0 <= one.ndim - self._axis <= 1 for one in (ys, xs)):
            problem = "beside the batch axis, each input must have at most one axis"
            raise op_error(ValueError, "jacobian", problem, ys, xs)
        self.shape = [*xs.shape[: self._axis], *ys.shape[self._axis :], *xs.shape[self._axis :]]
        self._rows: dict[int | None, Tensor] = {}

    def _row(self, position: int | None) -> Tensor:
        if position not in self._rows:
            with using(recording=True):
                y = self._ys if position is None else self._ys[..., position]
            (found,) = grad(y, self._xs, create_graph=True, allow_unused=True)
            self._rows[position] = full_like(self._xs, 0) if found is None else found
        return self._rows[position]

    def __getitem__(self, key: Any) -> Tensor:
        if self._ys.ndim == self._axis:
            return self._row(None)[key if self.shape else ()]
        items = list(key) if isinstance(key, tuple) else [key]
        if not all(isinstance(item, slice) or hasattr(item, "__index__") for item in items):
            raise op_error(IndexError, "jacobian", "only integers and slices can be indices")
        items += [slice(None)] * (len(self.shape) - len(items))
        wanted = range(self.shape[self._axis])[items[self._axis]]
        if isinstance(wanted, int):
            del items[self._axis]
            return self._row(wanted)[tuple(items)]
        items[self._axis] = slice(None)
        if not wanted:
            return full(replaced(tuple(self.shape), self._axis, 0), 0, self._xs.dtype)[tuple(items)]
        return stack(list(map(self._row, wanted)), self._axis)[tuple(items)]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self[:], name)


def _on_whole(name: str) -> Callable[[Jacobian, Any], Any]:
    def method(self: Jacobian, other: Any) -> Any:
        return getattr(operator, name)(self[:], other[:] if isinstance(other, Jacobian) else other)

    return method


for _name in "add sub mul truediv floordiv mod pow matmul eq ne lt le gt ge".split():  # noqa: SIM905
    setattr(Jacobian, f"__{_name}__", _on_whole(_name))


def _each(tensors: Tensors, function: Callable[[Tensor], Any]) -> Any:
    return function(tensors) if isinstance(tensors, Tensor) else tuple(map(function, tensors))


def jacobian(ys: Tensors, xs: Tensors, batch_axis: int | None = None) -> Any:
    """Return the `Jacobian` of `ys` by `xs`; lists of either give tuples, by `ys` first.

    With `batch_axis=0`, each row of `ys` must depend on the same row of `xs` alone.
    """
    if batch_axis not in (None, 0):
        raise op_error(ValueError, "jacobian", f"batch_axis must be None or 0, not {batch_axis}")
    return _each(ys, lambda y: _each(xs, lambda x: Jacobian(y, x, batch_axis == 0)))


def hessian(ys: Tensor, xs: Tensors, batch_axis: int | None = None) -> Any:
    """Return the second derivatives of one number, or of one for each row, as `jacobian` does."""
    if any(size != 1 for size in ys.shape[batch_axis is not None :]):
        raise op_error(ValueError, "hessian", "ys must be one number, or one for each row", ys)
    with using(recording=True):
        y = ys.reshape(ys.shape[: batch_axis is not None])
        return jacobian(_each(xs, lambda x: jacobian(y, x, batch_axis)[:]), xs, batch_axis)

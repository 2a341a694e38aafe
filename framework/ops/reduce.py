"""Reductions and scans. `axes` is a sorted tuple; over no elements each gives its identity."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from twinstep.framework import dtypes
from twinstep.framework.dtypes import Array
from twinstep.framework.gradient_rule import Rule
from twinstep.framework.operands import astype, scalar
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops.checks import reduced, require_axis, require_dtype
from twinstep.framework.ops.shape import broadcast_to, flip_axis, reshape
from twinstep.framework.registry import Op, register_op
from twinstep.framework.sizes import Shape, known, product
from twinstep.framework.tensor import Tensor
from twinstep.framework.types import TensorType

Axes = tuple[int, ...]
_BLOCK = 128


def _reduction_type(kinds: str, allow_empty: bool = True) -> Callable[..., TensorType]:
    def shape(x: TensorType, *, axes: Axes, keepdim: bool) -> TensorType:
        require_dtype(kinds, x)
        require_axis(x, *axes)
        if list(axes) != sorted(set(axes)):
            raise ValueError("the axes must be sorted and distinct")
        if not allow_empty and any(x.shape[axis] == 0 for axis in axes):
            raise ValueError("there are no elements to choose from")
        return x.like(reduced(x.shape, axes, keepdim))

    return shape


def spread(g: Tensor, shape: Shape, axes: Axes) -> Tensor:
    """Broadcast the result of a reduction over `axes` back to the input's `shape`."""
    if 0 < g.ndim < len(shape):
        g = reshape(g, shape=reduced(shape, axes, True))
    return broadcast_to(g, shape=shape)


def blocked_sum(x: Array, *, axes: Axes, keepdim: bool) -> Any:
    """Sum with an error that grows slowly. NumPy is pairwise only along contiguous memory."""
    if x.size > _BLOCK and x.dtype.kind in "fc":
        for axis in axes:
            if x.strides[axis] == x.itemsize:
                x = np.add.reduce(x, axis, keepdims=True)
            while (count := x.shape[axis] // _BLOCK) > 1:
                whole, rest = np.split(x, [count * _BLOCK], axis)
                blocks = whole.reshape(*x.shape[:axis], count, _BLOCK, *x.shape[axis + 1 :])
                x = np.concatenate([blocks.sum(axis + 1), rest.sum(axis, keepdims=True)], axis)
            if len(axes) > 1:
                x = np.add.reduce(x, axis, keepdims=True)
    add: Any = np.add  # NumPy's stubs allow no `keepdims` that is not a literal
    return add.reduce(x, axes, x.dtype, keepdims=keepdim)


reduce_sum = register_op(
    "reduce_sum",
    _reduction_type("ifc"),
    blocked_sum,
    lambda g, types, axes: spread(g, types[0].shape, axes),
    primitive=True,
)


def sum_over(x: Tensor, *axes: int) -> Tensor:
    """Sum over `axes`, and keep them with size 1."""
    return reduce_sum(x, axes=axes, keepdim=True)


def product_of_others(
    x: Tensor, product: Callable[[Tensor], Tensor], total: Callable[[Tensor], Tensor]
) -> Tensor:
    """Return the product of the other elements in each one's group, without dividing by a zero.

    `product` and `total` fold each group, to a result that broadcasts to `x`.
    """
    zero = x == 0
    one = ew.number_like(x, 1)
    nonzero = ew.where(zero, one, x)
    flags, zeros = astype(zero, dtypes.int64), ew.masked(zero, x)
    count = total(flags) - flags
    # The product of the other zeros, written so that its own derivatives are right too.
    single = total(zeros) - zeros
    pair = (single * single - (total(zeros * zeros) - zeros * zeros)) * 0.5
    factor = ew.where(count == 0, one, ew.where(count == 1, single, ew.masked(count == 2, pair)))
    return product(nonzero) / nonzero * factor


def _prod_grad(g: Tensor, x: Tensor, axes: Axes) -> Tensor:
    folds = (functools.partial(op, axes=axes, keepdim=True) for op in (reduce_prod, reduce_sum))
    return spread(g, x._type.shape, axes) * product_of_others(x, *folds)


reduce_prod: Op[Tensor] = register_op(
    "reduce_prod",
    _reduction_type("ifc"),
    lambda x, *, axes, keepdim: np.multiply.reduce(x, axes, x.dtype, keepdims=keepdim),
    _prod_grad,
    primitive=True,
    holomorphic=True,
)


def _extreme_grad(g: Tensor, x: Tensor, out: Tensor, axes: Axes) -> Tensor:
    """Share the gradient evenly among the elements that reach the extreme."""
    chosen = (x == spread(out, x._type.shape, axes)) | (x != x)
    count = sum_over(astype(chosen, dtypes.common_dtype(x.dtype, dtypes.float32)), *axes)
    return ew.masked(chosen, spread(g, x._type.shape, axes) / count)


def _extreme(ufunc: np.ufunc) -> Rule:
    def kernel(x: Array, *, axes: Axes, keepdim: bool) -> Any:
        ends: tuple[Any, Any] = (-math.inf, math.inf) if x.dtype.kind == "f" else (False, True)
        if x.dtype.kind in "iu":
            ends = (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        return ufunc.reduce(x, axes, keepdims=keepdim, initial=ends[ufunc is np.minimum])

    return kernel


reduce_max = register_op(
    "reduce_max", _reduction_type("bif"), _extreme(np.maximum), _extreme_grad, primitive=True
)
reduce_min = register_op(
    "reduce_min", _reduction_type("bif"), _extreme(np.minimum), _extreme_grad, primitive=True
)


def nonempty(x: Tensor, *, axes: Axes) -> Tensor:
    """Return `x`, and raise as `max` does if one of `axes` is empty, or turns out to be."""
    sizes = [x._type.shape[axis] for axis in axes]
    return x if known(sizes) and all(sizes) else require_elements(x, axes=axes)


def _nonempty_type(x: TensorType, *, axes: Axes) -> TensorType:
    _reduction_type("bif", allow_empty=False)(x, axes=axes, keepdim=True)
    return x


require_elements = register_op(
    "nonempty",
    _nonempty_type,
    lambda x, *, axes: x,
    lambda g: g,
    primitive=True,
    moves=True,
    settle=nonempty,
)
max_ = register_op(
    "max",
    _reduction_type("bif", allow_empty=False),
    lambda x, *, axes, keepdim: x.max(axes, keepdims=keepdim),
    _extreme_grad,
)
min_ = register_op(
    "min",
    _reduction_type("bif", allow_empty=False),
    lambda x, *, axes, keepdim: x.min(axes, keepdims=keepdim),
    _extreme_grad,
)


def _mean(x: Array, *, axes: Axes, keepdim: bool) -> Any:
    count = math.prod(x.shape[axis] for axis in axes)
    if x.dtype.kind in "fc":
        return blocked_sum(x, axes=axes, keepdim=keepdim) / count
    # Python's integers neither overflow nor round. The mean is cut toward zero.
    total = np.array(x.astype(object).sum(axes, keepdims=keepdim), object)
    whole = np.abs(total) // max(count, 1)
    return np.array(np.where(total < 0, np.array(-whole, object), np.array(whole, object)), x.dtype)


def _mean_grad(g: Tensor, types: tuple[TensorType], axes: Axes) -> Tensor:
    shape = types[0].shape
    wide = dtypes.common_dtype(g.dtype, dtypes.float32)
    share = astype(g, wide) / scalar(product(shape[axis] for axis in axes), wide)
    return spread(astype(share, g.dtype), shape, axes)


mean = register_op("mean", _reduction_type("bifc"), _mean, _mean_grad)


def _position_type(x: TensorType, *, axis: int, keepdim: bool) -> TensorType:
    chosen = _reduction_type("bif", allow_empty=False)(x, axes=(axis,), keepdim=keepdim)
    return chosen.like(dtype=dtypes.int64)


argmax = register_op(
    "argmax",
    _position_type,
    lambda x, *, axis, keepdim: x.argmax(axis, keepdims=keepdim),
    primitive=True,
)
argmin = register_op(
    "argmin",
    _position_type,
    lambda x, *, axis, keepdim: x.argmin(axis, keepdims=keepdim),
    primitive=True,
)


def _scan_type(x: TensorType, *, axis: int) -> TensorType:
    require_dtype("ifc", x)
    require_axis(x, axis)
    return x


def _cumsum(x: Array, *, axis: int) -> Array:
    # A running sum cannot be pairwise, so float32 runs in float64 to keep it from drifting.
    return x.cumsum(axis, np.float64 if x.dtype == np.float32 else x.dtype).astype(x.dtype)


cumsum: Op[Tensor] = register_op(
    "cumsum",
    _scan_type,
    _cumsum,
    lambda g, axis: flip_axis(cumsum(flip_axis(g, axis), axis=axis), axis),
    primitive=True,
)

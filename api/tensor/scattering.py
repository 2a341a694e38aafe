"""Functions that return a tensor with some elements replaced or combined, by index or mask."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from twinstep.framework import arithmetic, dtypes
from twinstep.framework.errors import op_error
from twinstep.framework.operands import (
    TensorLike,
    as_axis,
    as_shape,
    as_tensor,
    astype,
    full,
    full_like,
)
from twinstep.framework.ops import index as ops
from twinstep.framework.ops.search import scatter_combine
from twinstep.framework.ops.shape import broadcast_to, iota, reshape, slice_, slice_axis
from twinstep.framework.tensor import Tensor
from twinstep.tensor.attribute import iinfo
from twinstep.tensor.convention import Ints, Name, Out, one_of, public
from twinstep.tensor.creation import clone
from twinstep.tensor.indexing import as_rows, cells_along, row_index
from twinstep.tensor.manipulation import flatten, slices


@public
def scatter(
    x: Tensor,
    index: Any,
    updates: Any = None,
    overwrite: Any = True,
    name: Name = None,
    out: Out = None,
    **by_axis: Any,
) -> Tensor:
    """Return `x` with the rows at `index` replaced: by the last update, or by the sum of them.

    `scatter(x, dim, index, src)`, in PyTorch's order or with its keywords, is `put_along_axis`.
    """
    if by_axis or isinstance(index, int):
        dim, index = (index, updates) if isinstance(index, int) else (by_axis.pop("dim"), index)
        source = () if overwrite is True else (overwrite,)
        return _scatter_along(x, dim, index, *source, **by_axis)
    index, updates = row_index(as_tensor(index), x, "scatter"), as_tensor(updates)
    if index.ndim and updates.ndim:  # surplus rows are left out
        updates = slice_axis(updates, 0, 0, index._type.size)
    if overwrite:
        return ops.scatter_set(x, index, updates, axis=0)
    return ops.scatter_add(
        ops.scatter_set(x, index, full_like(updates, 0), axis=0), index, updates, axis=0
    )


def _scatter_along(
    x: Tensor,
    dim: int,
    index: Tensor,
    src: TensorLike = None,
    value: TensorLike = None,
    reduce: str | None = None,
) -> Tensor:
    values = value if src is None else src
    return put_along_axis(x, index, values, dim, reduce or "assign", broadcast=False)


@public
def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor, name: Name = None) -> Tensor:
    """Return `x` with `updates` added at the coordinates along the last axis of `index`."""
    added = ops.scatter_add(*as_rows(x, index, "scatter_nd_add"), updates, axis=0)
    return reshape(added, shape=x._type.shape)


@public
def scatter_nd(index: Tensor, updates: Tensor, shape: Ints, name: Name = None) -> Tensor:
    """Return `scatter_nd_add` on zeros of this shape."""
    return scatter_nd_add(full(as_shape(shape, "scatter_nd"), 0, updates.dtype), index, updates)


def _neutral(x: Tensor, reduce: str) -> float:
    if reduce in ("amax", "amin"):
        ends = iinfo(x.dtype)[:2] if x.dtype.kind == "i" else (-math.inf, math.inf)
        return ends[reduce == "amin"]
    return reduce == "mul"


def _combined(x: Tensor, cells: Tensor, values: Tensor, reduce: str, include_self: bool) -> Tensor:
    if not include_self:
        x = ops.scatter_set(x, cells, full_like(values, _neutral(x, reduce)), axis=0)
    if reduce in ("mul", "amax", "amin"):
        return scatter_combine(x, cells, values, how=reduce)
    total = ops.scatter_add(x, cells, values, axis=0)
    if reduce == "add":
        return total
    start = full(x._type.shape, int(include_self), dtypes.int64)
    count = ops.scatter_add(start, cells, full_like(cells, 1), axis=0)
    divide = arithmetic.floor_divide if x.dtype.kind == "i" else arithmetic.divide
    return divide(total, astype(arithmetic.maximum(count, 1), x.dtype))


@public
def put_along_axis(
    arr: Tensor,
    indices: Tensor,
    values: TensorLike,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
    broadcast: bool = True,
) -> Tensor:
    """Return `arr` with `values` put where `take_along_axis` reads, or combined by `reduce`."""
    op = "put_along_axis"
    reduce = {"multiply": "mul", "prod": "mul", "sum": "add"}.get(reduce, reduce)
    one_of(reduce, ("assign", "add", "mul", "mean", "amax", "amin"), "reduce", op)
    cells = cells_along(arr, indices, as_axis(axis, arr, op), broadcast, op)
    new, shape = as_tensor(values, arr.dtype), cells._type.shape
    if not broadcast and new.ndim == arr.ndim and new._type.size != 1:  # only a corner is used
        new = slice_(new, starts=(0,) * new.ndim, steps=(1,) * new.ndim, sizes=shape)
    new = broadcast_to(new, shape=shape)
    if reduce == "assign":
        flat = ops.scatter_set(flatten(arr), cells, new, axis=0)
    else:
        flat = _combined(flatten(arr), cells, new, reduce, include_self)
    return reshape(flat, shape=arr._type.shape)


@public
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Return `put_along_axis` with a reduction and without broadcasting."""
    return put_along_axis(input, index, src, dim, reduce, include_self, broadcast=False)


@public
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Return `scatter_reduce` with "sum"."""
    return scatter_reduce(input, dim, index, src, "sum")


@public
def index_add(
    x: Tensor,
    index: Any,
    axis: Any,
    value: Tensor,
    alpha: float = 1,
    name: Name = None,
    *,
    out: Out = None,
) -> Tensor:
    """Return `x` with `alpha * value` added to the slices at `index` along an axis."""
    if isinstance(index, int):  # PyTorch's order, which Paddle accepts too
        index, axis = axis, index
    scaled = value if alpha == 1 else value * alpha
    return ops.scatter_add(x, as_tensor(index), scaled, axis=as_axis(axis, x, "index_add"))


@public
def index_fill(x: Tensor, index: Tensor, axis: int, value: TensorLike, name: Name = None) -> Tensor:
    """Return `x` with the slices at `index` along an axis filled with `value`."""
    return _with(x, _at(x, axis, index, "index_fill"), value)


@public
def index_put(
    x: Tensor,
    indices: Sequence[Tensor],
    value: TensorLike,
    accumulate: bool = False,
    name: Name = None,
) -> Tensor:
    """Return `x` after `x[indices] = value`, or with `value` added there, once for each repeat."""
    if not accumulate:
        return _with(x, tuple(indices), value)
    cells = reshape(iota(size=x._type.size), shape=x._type.shape)[tuple(indices)]
    terms = broadcast_to(as_tensor(value, x.dtype), shape=cells._type.shape)
    return reshape(ops.scatter_add(flatten(x), cells, terms, axis=0), shape=x._type.shape)


@public
def masked_scatter(x: Tensor, mask: Tensor, value: Tensor, name: Name = None) -> Tensor:
    """Return `x` with the leading elements of `value`, in order, where `mask` holds."""
    if mask.dtype is not dtypes.bool_:
        raise op_error(TypeError, "masked_scatter", "the mask must be bool", x, mask)
    cells = ops.flat_nonzero(broadcast_to(mask, shape=x._type.shape))
    used = slice_axis(flatten(value), 0, 0, cells._type.size)
    return reshape(ops.scatter_set(flatten(x), cells, used, axis=0), shape=x._type.shape)


@public
def slice_scatter(
    x: Tensor, value: Tensor, axes: Ints, starts: Ints, ends: Ints, strides: Ints, name: Name = None
) -> Tensor:
    """Return `x` with `value` where `strided_slice` reads."""
    return _with(x, slices(x, axes, starts, ends, strides), value)


@public
def select_scatter(x: Tensor, values: Tensor, axis: int, index: int, name: Name = None) -> Tensor:
    """Return `x` with `values` as its slice at `index` along an axis."""
    return _with(x, _at(x, axis, index, "select_scatter"), values)


def _at(x: Tensor, axis: int, index: Any, op: str) -> tuple[Any, ...]:
    return (*[slice(None)] * as_axis(axis, x, op), index)


def _with(x: Tensor, key: Any, value: TensorLike) -> Tensor:
    result = clone(x)
    result[key] = value
    return result

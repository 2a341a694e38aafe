"""Ops that read and write by index. Negative indices wrap, and every index is checked."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from twinstep.framework import dtypes
from twinstep.framework.context import context
from twinstep.framework.dtypes import Array
from twinstep.framework.operands import astype, full
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops.checks import replaced, require_axis, require_dtype, same_shape
from twinstep.framework.ops.shape import iota, reshape
from twinstep.framework.registry import Op, register_op
from twinstep.framework.sizes import Extent, Shape, new_symbol
from twinstep.framework.tensor import Tensor
from twinstep.framework.types import TensorType


def require_in_range(index: Array, size: int, wrap: bool = True) -> None:
    """Raise IndexError unless every index is in an axis of this size."""
    low = -size if wrap else 0
    if index.size and not (low <= int(index.min()) and int(index.max()) < size):
        wide = index.astype(np.int64)
        bad = wide[(wide < low) | (wide >= size)].flat[0]
        raise IndexError(f"index {bad} is out of range [{low}, {size})")


def _check_index_type(index: TensorType, *, size: Extent, wrap: bool) -> TensorType:
    require_dtype("i", index)
    return index.like(dtype=dtypes.int64)


def _check_index(index: Array, *, size: int, wrap: bool) -> Any:
    require_in_range(index, size, wrap)
    return index.astype(np.int64) % max(size, 1)


check_index = register_op("check_index", _check_index_type, _check_index, primitive=True)


def flat_index(indices: Sequence[Tensor], sizes: Sequence[Extent]) -> Tensor:
    """Return one index into merged axes of these sizes, from an index for each that broadcast."""
    if len(indices) == 1:
        return indices[0] if indices[0].dtype.itemsize >= 4 else astype(indices[0], dtypes.int64)
    flat = check_index(indices[0], size=sizes[0], wrap=True)
    for index, size in zip(indices[1:], sizes[1:], strict=True):
        flat = flat * size + check_index(index, size=size, wrap=True)
    return flat


def _take_type(x: TensorType, index: TensorType, *, axis: int) -> TensorType:
    if index.dtype not in (dtypes.int32, dtypes.int64):
        raise TypeError(f"the index must be int32 or int64, not {index.dtype.name}")
    require_axis(x, axis)
    return x.like(replaced(x.shape, axis, *index.shape))


def _along(index: Array, x: Array, axis: int) -> tuple[Any, ...]:
    require_in_range(index, x.shape[axis])
    return (*[slice(None)] * axis, index)


take: Op[Tensor] = register_op(
    "take",
    _take_type,
    lambda x, index, *, axis: x[_along(index, x, axis)],
    [lambda g, index, types, axis: scatter_add(context.mode.zeros(types[0]), index, g, axis=axis)],
    primitive=True,
    moves=True,
)


def _scatter_type(
    x: TensorType, index: TensorType, updates: TensorType, *, axis: int
) -> TensorType:
    require_dtype("bifc", x, updates)
    picked = _take_type(x, index, axis=axis)
    same_shape(picked.shape, updates.shape, "the shapes of the picked part and the updates")
    return x


def _scatter_add(x: Array, index: Array, updates: Array, *, axis: int) -> Array:
    result = x.copy()
    np.add.at(result, _along(index, x, axis), updates)
    return result


scatter_add: Op[Tensor] = register_op(
    "scatter_add",
    _scatter_type,
    _scatter_add,
    [lambda g: g, None, lambda g, index, axis: take(g, index, axis=axis)],
    primitive=True,
)


def _write_at(x: Array, index: Array, updates: Array, *, axis: int) -> Array:
    # NumPy keeps the last repeat only if it walks the index in order: so make it flat.
    flat = np.ascontiguousarray(updates).reshape(replaced(x.shape, axis, index.size))
    x[_along(np.ascontiguousarray(index).ravel(), x, axis)] = flat
    return x


def _kept_updates_grad(g: Tensor, index: Tensor, axis: int) -> Tensor:
    """Give a gradient only to the updates that no later repeat has overwritten."""
    order = reshape(iota(size=index._type.size), shape=index._type.shape)
    slots = full((g._type.shape[axis],), 0, dtypes.int64)
    kept = take(scatter_set(slots, index, order, axis=0), index, axis=0) == order
    aligned = reshape(kept, shape=index._type.shape + (1,) * (g.ndim - axis - 1))
    return ew.masked(aligned, take(g, index, axis=axis))


scatter_set: Op[Tensor] = register_op(
    "scatter_set",
    _scatter_type,
    lambda x, index, updates, *, axis: _write_at(x.copy(), index, updates, axis=axis),
    [
        lambda g, index, types, axis: scatter_set(
            g, index, context.mode.zeros(types[2]), axis=axis
        ),
        None,
        _kept_updates_grad,
    ],
    primitive=True,
    moves=True,
    in_place=_write_at,
)


def _gather(x: Array, index: Array, *, axis: int) -> Any:
    require_in_range(index, x.shape[axis])
    return np.take(x, index, axis)


gather: Op[Tensor] = register_op(
    "gather",
    _take_type,
    _gather,
    [lambda g, index, types, axis: gather_grad(g, index, shape=types[0].shape, axis=axis)],
    moves=True,
)


def _gather_grad_type(
    grad: TensorType, index: TensorType, *, shape: Shape, axis: int
) -> TensorType:
    return _scatter_type(grad.like(shape), index, grad, axis=axis)


def _gather_grad(grad: Array, index: Array, *, shape: tuple[int, ...], axis: int) -> Array:
    require_in_range(index, shape[axis])
    result = np.zeros(shape, grad.dtype)
    rows = np.moveaxis(grad.reshape(replaced(shape, axis, index.size)), axis, 0)
    np.add.at(np.moveaxis(result, axis, 0), index.ravel(), rows)
    return result


gather_grad: Op[Tensor] = register_op(
    "gather_grad",
    _gather_grad_type,
    _gather_grad,
    [lambda g, index, axis: gather(g, index, axis=axis)],
)

flat_nonzero: Op[Tensor] = register_op(
    "flat_nonzero", lambda x: x.like([new_symbol()], dtypes.int64), np.flatnonzero, dynamic=True
)

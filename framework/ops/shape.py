"""Ops that rearrange elements or make values of sizes. Their attributes are normalised."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from twinstep.framework import dtypes
from twinstep.framework.context import context
from twinstep.framework.devices.placement import placed
from twinstep.framework.dtypes import Array
from twinstep.framework.ops.checks import replaced, require_axis, require_dtype, same_shape
from twinstep.framework.registry import OPS, Op, register_op
from twinstep.framework.sizes import Dim, Extent, Shape, differ, known, product
from twinstep.framework.tensor import Tensor
from twinstep.framework.types import TensorType, tensor_type


def _reshape_type(x: TensorType, *, shape: Shape) -> TensorType:
    if differ(x.size, product(shape)):
        raise ValueError(f"{x.size} elements do not fill shape {list(shape)}")
    return x.like(shape)


reshape: Op[Tensor] = register_op(
    "reshape",
    _reshape_type,
    lambda x, *, shape: x.reshape(shape),
    lambda g, types: reshape(g, shape=types[0].shape),
    primitive=True,
    moves=True,
)


def inverse(perm: Sequence[int]) -> tuple[int, ...]:
    """Return the permutation that undoes `perm`."""
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def _transpose_type(x: TensorType, *, perm: tuple[int, ...]) -> TensorType:
    if sorted(perm) != list(range(x.ndim)):
        raise ValueError(f"{list(perm)} is not a permutation of {x.ndim} axes")
    return x.like(x.shape[axis] for axis in perm)


transpose: Op[Tensor] = register_op(
    "transpose",
    _transpose_type,
    lambda x, *, perm: x.transpose(perm),
    lambda g, perm: transpose(g, perm=inverse(perm)),
    primitive=True,
    moves=True,
)


def _require_broadcast(small: Shape, large: Shape) -> None:
    pairs = zip(reversed(small), reversed(large), strict=False)
    if len(small) > len(large) or any(differ(a, b) and a != 1 for a, b in pairs):
        raise ValueError(f"shape {list(small)} does not broadcast to {list(large)}")


def _broadcast_type(x: TensorType, *, shape: Shape) -> TensorType:
    _require_broadcast(x.shape, shape)
    return x.like(shape)


def _broadcast(x: Array, *, shape: tuple[int, ...]) -> Array:
    if x.ndim:
        return np.broadcast_to(x, shape)
    # Fills are frequent, and this is several times quicker than `np.broadcast_to`.
    return np.ndarray(shape, x.dtype, x.tobytes(), strides=(0,) * len(shape))


broadcast_to = register_op(
    "broadcast_to",
    _broadcast_type,
    _broadcast,
    lambda g: g,
    primitive=True,
    moves=True,
    broadcasts=True,
)


def _spread_axes(large: Shape, small: Shape) -> tuple[int, ...]:
    padded = (None,) * (len(large) - len(small)) + small
    return tuple(at for at, size in enumerate(padded) if size in (None, 1) and size != large[at])


def sum_to(x: Tensor, shape: Shape) -> Tensor:
    """Undo a broadcast from `shape`, by summing over the axes that it spread."""
    pairs = zip(reversed(shape), reversed(x._type.shape), strict=False)
    if any(isinstance(small, Dim) and small is not large for small, large in pairs):
        return _sum_to(x, shape=shape)  # whether that size is 1 is not known yet
    if axes := _spread_axes(x._type.shape, shape):
        x = OPS["reduce_sum"](x, axes=axes, keepdim=x.ndim == len(shape))
    return x if x._type.shape == shape else reshape(x, shape=shape)


def _sum_to_type(x: TensorType, *, shape: Shape) -> TensorType:
    _require_broadcast(shape, x.shape)
    return x.like(shape)


_sum_to = register_op(
    "sum_to",
    _sum_to_type,
    lambda x, *, shape: x.sum(_spread_axes(x.shape, shape), x.dtype).reshape(shape),
    lambda g, types: broadcast_to(g, shape=types[0].shape),
    primitive=True,
    settle=sum_to,
)


def _require_window(x: TensorType, starts: Shape, steps: tuple[int, ...], sizes: Shape) -> None:
    if not x.ndim == len(starts) == len(steps) == len(sizes) or 0 in steps:
        raise ValueError("each axis needs a start, a size and a step other than 0")
    for window in zip(x.shape, starts, steps, sizes, strict=True):
        extent, start, step, size = window
        if known(window) and size and not (0 <= start < extent > start + (size - 1) * step >= 0):
            raise IndexError(f"{size} elements from {start} on are out of range for size {extent}")


def window_slices(
    starts: Sequence[int], steps: Sequence[int], sizes: Sequence[int]
) -> tuple[Any, ...]:
    """Return the index that selects a window of an array."""
    slices = []
    for start, step, size in zip(starts, steps, sizes, strict=True):
        stop = start + (size - 1) * step + (1 if step > 0 else -1)  # just past the last element
        slices.append(slice(start, stop if stop >= 0 else None, step) if size else slice(0, 0))
    return (*slices, ...)


def _slice_type(
    x: TensorType, *, starts: Shape, steps: tuple[int, ...], sizes: Shape
) -> TensorType:
    _require_window(x, starts, steps, sizes)
    return x.like(sizes)


slice_: Op[Tensor] = register_op(
    "slice",
    _slice_type,
    lambda x, *, starts, steps, sizes: x[window_slices(starts, steps, sizes)],
    lambda g, types, starts, steps: update_slice(
        context.mode.zeros(types[0]), g, starts=starts, steps=steps
    ),
    primitive=True,
    moves=True,
)


def slice_axis(x: Tensor, axis: int, start: Extent, size: Extent, step: int = 1) -> Tensor:
    """Return `size` elements of one axis, from `start` on."""
    return slice_(
        x,
        starts=replaced((0,) * x.ndim, axis, start),
        steps=replaced((1,) * x.ndim, axis, step),
        sizes=replaced(x._type.shape, axis, size),
    )


def flip_axis(x: Tensor, axis: int) -> Tensor:
    """Return `x` with one axis reversed."""
    size = x._type.shape[axis]
    return slice_axis(x, axis, size - 1, size, -1)


def _update_slice_type(
    x: TensorType, update: TensorType, *, starts: Shape, steps: tuple[int, ...]
) -> TensorType:
    require_dtype("bifc", x, update)
    _require_window(x, starts, steps, update.shape)
    return x


def _write_slice(x: Array, update: Array, *, starts: Sequence[int], steps: Sequence[int]) -> Array:
    x[window_slices(starts, steps, update.shape)] = update
    return x


update_slice: Op[Tensor] = register_op(
    "update_slice",
    _update_slice_type,
    lambda x, update, **window: _write_slice(x.copy(), update, **window),
    [
        lambda g, types, **window: update_slice(g, context.mode.zeros(types[1]), **window),
        lambda g, types, **window: slice_(g, sizes=types[1].shape, **window),
    ],
    primitive=True,
    moves=True,
    in_place=_write_slice,
)


def _concat_type(*xs: TensorType, axis: int) -> TensorType:
    if not xs:
        raise ValueError("there must be at least one input")
    require_dtype("bifc", *xs)
    shape = replaced(xs[0].shape, axis, 0)
    for x in xs:
        require_axis(x, axis)
        shape = same_shape(shape, replaced(x.shape, axis, 0), "the shapes off the joined axis")
    return xs[0].like(replaced(shape, axis, sum(x.shape[axis] for x in xs)))


concat: Op[Tensor] = register_op(
    "concat",
    _concat_type,
    lambda *xs, axis: np.concatenate(xs, axis),
    lambda g, types, axis: split(g, sizes=tuple(x.shape[axis] for x in types), axis=axis),
    primitive=True,
    moves=True,
)


def _split_types(x: TensorType, *, sizes: Shape, axis: int) -> tuple[TensorType, ...]:
    require_axis(x, axis)
    if differ(sum(sizes), x.shape[axis]):
        raise ValueError(f"sizes {list(sizes)} do not add up to {x.shape[axis]}")
    return tuple(x.like(replaced(x.shape, axis, size)) for size in sizes)


def _split(x: Array, *, sizes: tuple[int, ...], axis: int) -> list[Array]:
    parts, before, start = [], (slice(None),) * axis, 0
    for size in sizes:
        parts.append(x[(*before, slice(start, start := start + size))])
    return parts


split: Op[tuple[Tensor, ...]] = register_op(
    "split", _split_types, _split, lambda g, axis: concat(*g, axis=axis), moves=True
)

_iota = register_op(
    "iota",
    lambda *, size: tensor_type([size], dtypes.int64),
    lambda *, size: np.arange(size, dtype=np.int64),
    primitive=True,
)


def iota(*, size: Extent) -> Tensor:
    """Return 0, 1, ..., `size` - 1 as int64."""
    return placed(_iota(size=size))


def _settle_size(*, value: Extent) -> Tensor:
    if isinstance(value, Dim):
        return size_value(value=value)
    return context.mode.constant(np.array(value, np.int64))


size_value: Op[Tensor] = register_op(
    "size",
    lambda *, value: tensor_type([], dtypes.int64),
    lambda *, value: np.array(value, np.int64),
    primitive=True,
    settle=_settle_size,
)

"""Library ops that sort, search, combine by index and sample."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from twinstep.framework import dtypes
from twinstep.framework.dtypes import Array
from twinstep.framework.operands import astype, full, full_like
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops.checks import (
    broadcast_shapes,
    replaced,
    require_axis,
    require_dtype,
    same_shape,
)
from twinstep.framework.ops.index import require_in_range, scatter_add, take
from twinstep.framework.ops.random import require_key
from twinstep.framework.ops.reduce import product_of_others
from twinstep.framework.ops.shape import concat, iota, reshape, split
from twinstep.framework.registry import Op, register_op
from twinstep.framework.sizes import Extent, known, new_symbol
from twinstep.framework.tensor import Tensor
from twinstep.framework.types import TensorType


def _order_type(x: TensorType, *, axis: int, descending: bool) -> TensorType:
    require_dtype("bif", x)
    require_axis(x, axis)
    return x.like(dtype=dtypes.int64)


def _stable_order(x: Array, axis: int) -> Any:
    """Return NumPy's stable order, by way of its plain sort, which has vector instructions."""
    if x.itemsize < 4 or x.size < 4096 or x.shape[axis] < 64:
        return x.argsort(axis, kind="stable")
    rows = np.moveaxis(x, axis, -1)
    # A key is a value's leading bits, as an integer that orders alike, and then its position.
    low = (1 << rows.shape[-1].bit_length()) - 1
    with np.errstate(invalid="ignore"):
        keys = np.fmin(np.add(rows, 0.0, dtype=np.float64, order="C"), np.inf).view(np.int64)
    keys ^= (keys >> 63) & np.iinfo(np.int64).max
    keys &= ~low
    keys |= np.arange(rows.shape[-1])
    keys.sort()
    keys &= low
    values = np.take_along_axis(rows, keys, -1)
    if not (values[..., :-1] <= values[..., 1:]).all():  # Some differ only in the bits dropped.
        keys = np.take_along_axis(keys, values.argsort(kind="stable"), -1)
    return np.moveaxis(keys, -1, axis)


def _argsort(x: Array, *, axis: int, descending: bool) -> Any:
    """Sort stably in either direction, with NaN as the greatest value."""
    if not descending:
        return _stable_order(x, axis)
    return x.shape[axis] - 1 - np.flip(_stable_order(np.flip(x, axis), axis), axis)


argsort = register_op("argsort", _order_type, _argsort)


def _leading(x: Array, *, axis: int, count: int, descending: bool) -> Any:
    """Return the first `count` of `_argsort`, and sort only those."""
    rows, size = np.moveaxis(x, axis, -1), x.shape[axis]
    if not 0 < count * 4 < size or (x != x).any():
        return _argsort(x, axis=axis, descending=descending).take(np.arange(count), axis)
    rank = size - count if descending else count - 1
    cut = np.partition(rows, rank)[..., rank, None]
    better, tied = rows > cut if descending else rows < cut, rows == cut
    room = count - better.sum(-1, keepdims=True)
    if (tied.sum(-1, keepdims=True) > room).any():
        tied &= tied.cumsum(-1) <= room
    chosen = (np.flatnonzero(better | tied) % size).reshape(*rows.shape[:-1], count)
    order = _argsort(np.take_along_axis(rows, chosen, -1), axis=x.ndim - 1, descending=descending)
    return np.moveaxis(np.take_along_axis(chosen, order, -1), -1, axis)


def _leading_type(x: TensorType, *, axis: int, count: Extent, descending: bool) -> TensorType:
    order, size = _order_type(x, axis=axis, descending=descending), x.shape[axis]
    if known((count, size)) and not 0 <= count <= size:
        raise ValueError(f"k is {count}, but the axis has {size} elements")
    return order.like(replaced(x.shape, axis, count))


topk = register_op("topk", _leading_type, _leading)


def _searchsorted_type(edges: TensorType, values: TensorType, *, right: bool) -> TensorType:
    require_dtype("if", edges, values)
    require_axis(edges, 0)
    if edges.ndim > 1:
        same_shape(edges.shape[:-1], values.shape[:-1], "the shapes before the last axis")
    return values.like(dtype=dtypes.int64)


def _searchsorted(edges: Array, values: Array, *, right: bool) -> Array:
    found = np.empty(values.shape, np.int64)
    for row in np.ndindex(edges.shape[:-1]):
        found[row] = edges[row].searchsorted(values[row], "right" if right else "left")
    return found


searchsorted = register_op("searchsorted", _searchsorted_type, _searchsorted)


def _groups_types(x: TensorType) -> tuple[TensorType, ...]:
    require_dtype("bif", x)
    require_axis(x, 0)
    groups = x.like([new_symbol()], dtypes.int64)
    return groups, groups.like(x.shape[:1]), groups


def _groups(x: Array) -> Any:
    flat = x.ndim == 1
    _, first, inverse, counts = np.unique(
        x, True, True, True, axis=None if flat else 0, equal_nan=False
    )
    return first, inverse.ravel(), counts


# Of the distinct slices along axis 0, in order: first positions, each slice's group, and counts.
unique_groups = register_op("unique_groups", _groups_types, _groups, dynamic=True)


def _required(x: Array, holds: Array, *, problem: str) -> Array:
    if not holds.all():
        raise ValueError(problem)
    return x


# Returns `x`, and raises `problem` unless `holds` is true everywhere.
required = register_op(
    "required", lambda x, holds, *, problem: x, _required, [lambda g: g], moves=True
)


def _bind_sizes(sizes: Array) -> Array:
    if (sizes < 0).any():
        raise ValueError(f"a size that comes from data cannot be negative, as in {sizes.tolist()}")
    return np.empty((0, *sizes.ravel().tolist()), sizes.dtype)


# Turns data into sizes: an empty tensor whose further axes have the sizes that `sizes` holds.
bind_sizes: Op[Tensor] = register_op(
    "bind_sizes",
    lambda sizes: sizes.like((0, *(new_symbol() for _ in range(sizes.size)))),
    _bind_sizes,
    dynamic=True,
)

_COMBINERS: dict[str, np.ufunc] = {"mul": np.multiply, "amax": np.maximum, "amin": np.minimum}


def _combine(x: Array, index: Array, updates: Array, *, how: str) -> Array:
    require_in_range(index, len(x))
    result = x.copy()
    _COMBINERS[how].at(result, index, updates)
    return result


def _combine_grad(
    g: Tensor, x: Tensor, index: Tensor, updates: Tensor, out: Tensor, how: str
) -> list[Tensor | None]:
    # The elements of `x` and the updates are all terms of some cell.
    sizes = (x._type.size, updates._type.size)
    terms = concat(x, reshape(updates, shape=sizes[1:]), axis=0)
    cells = concat(
        iota(size=sizes[0]), reshape(astype(index, dtypes.int64), shape=sizes[1:]), axis=0
    )

    def total(values: Tensor) -> Tensor:
        return take(
            scatter_add(full(sizes[:1], 0, values.dtype), cells, values, axis=0), cells, axis=0
        )

    def product(values: Tensor) -> Tensor:
        return take(scatter_combine(full_like(x, 1), cells, values, how=how), cells, axis=0)

    upstream = take(g, cells, axis=0)
    if how == "mul":
        grads = upstream * product_of_others(terms, product, total)
    else:  # the terms that reach the extreme share the gradient
        chosen = terms == take(out, cells, axis=0)
        grads = ew.masked(chosen, upstream / total(astype(chosen, g.dtype)))
    own, given = split(grads, sizes=sizes, axis=0)
    return [own, None, reshape(given, shape=updates._type.shape)]


def _combine_type(x: TensorType, index: TensorType, updates: TensorType, *, how: str) -> TensorType:
    require_dtype("if", x, updates)
    same_shape(x.shape, (x.size,), "the shapes of the input and a vector")
    same_shape(index.shape, updates.shape)
    return x


# Combines `updates` into the vector `x` at `index`, by "mul", "amax" or "amin".
scatter_combine: Op[Tensor] = register_op("scatter_combine", _combine_type, _combine, _combine_grad)


def _generator(key: Array) -> np.random.Generator:
    return np.random.Generator(np.random.Philox(key=key.astype(np.uint64)))


_DISTRIBUTIONS: dict[str, Callable[..., Any]] = {
    "binomial": lambda generator, count, p: generator.binomial(count, p),
    "poisson": lambda generator, rate: generator.poisson(rate),
    "standard_gamma": lambda generator, shape: generator.standard_gamma(shape),
}


def _sample(key: Array, *parameters: Array, distribution: str) -> Array:
    return np.asarray(_DISTRIBUTIONS[distribution](_generator(key), *parameters), np.float64)


def _sample_type(key: TensorType, *parameters: TensorType, distribution: str) -> TensorType:
    require_key(key)
    return key.like(broadcast_shapes(*(one.shape for one in parameters)), dtypes.float64)


# Draws from the NumPy distribution of that name.
sample = register_op("sample", _sample_type, _sample, [None])


def _multinomial_type(key: TensorType, x: TensorType, *, count: int, replace: bool) -> TensorType:
    require_key(key)
    require_dtype("f", x)
    if x.ndim not in (1, 2) or count < 1:
        raise ValueError("the weights must be 1-D or 2-D, and the number of samples positive")
    return x.like((*x.shape[:-1], count), dtypes.int64)


def _multinomial(key: Array, x: Array, *, count: int, replace: bool) -> Any:
    if not (np.isfinite(x) & (x >= 0)).all():
        raise ValueError("the weights must be finite and not negative")
    if ((x > 0).sum(-1) < (1 if replace else count)).any():
        raise ValueError(f"too few weights are positive to draw {count}")
    if not replace:  # the first to finish a race whose speeds are the weights
        times = np.log(_generator(key).standard_exponential(x.shape)) - np.log(x)
        return times.argsort(-1)[..., :count]
    edges = x.cumsum(-1, np.float64)
    points = _generator(key).random((*x.shape[:-1], count))
    return _searchsorted(edges / edges[..., -1:], points, right=True)


multinomial = register_op("multinomial", _multinomial_type, _multinomial)

"""Sorting, and what is read off sorted values. Sorts are stable, with NaN as the greatest."""

from __future__ import annotations

from typing import Any, NamedTuple

from twinstep.framework import arithmetic, dtypes
from twinstep.framework.dtypes import DTypeLike
from twinstep.framework.operands import as_size, as_tensor, astype, full
from twinstep.framework.ops import index as index_ops
from twinstep.framework.ops import reduce
from twinstep.framework.ops import search as ops
from twinstep.framework.ops.scan import record_positions
from twinstep.framework.ops.shape import broadcast_to, concat, iota, reshape, slice_axis
from twinstep.framework.sizes import derive
from twinstep.framework.tensor import Tensor
from twinstep.tensor.convention import Int, Name, Out, one_of, public
from twinstep.tensor.indexing import take_along_axis
from twinstep.tensor.manipulation import flatten, moveaxis, squeeze
from twinstep.tensor.reduction import along


class Picked(NamedTuple):
    """Elements that were chosen along an axis, and their positions on it."""

    values: Tensor
    indices: Tensor


def _picked(x: Tensor, line: Tensor, indices: Tensor, axis: int, keepdim: bool = True) -> Picked:
    """Return the elements of `line`, which `along` has made of `x`, at `indices`."""
    pair = take_along_axis(line, indices, axis, broadcast=False), indices
    return Picked(*(one if keepdim and x.ndim else squeeze(one, axis) for one in pair))


@public
def argsort(
    x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False, name: Name = None
) -> Tensor:
    """Return the positions that put `x` in order along an axis."""
    line, at = along(x, axis, "argsort")
    order = ops.argsort(line, axis=at, descending=bool(descending))
    return order if line is x else reshape(order, shape=x._type.shape)


@public
def sort(
    x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False, name: Name = None
) -> Tensor:
    """Return the values in order along an axis."""
    return take_along_axis(x, argsort(x, axis, descending), axis, False)


@public
def msort(input: Tensor, *, out: Out = None) -> Tensor:
    """Return the values in order along the first axis."""
    return sort(input, 0)


@public
def topk(
    x: Tensor,
    k: Int,
    axis: Int = None,
    largest: bool = True,
    sorted: bool = True,
    name: Name = None,
    *,
    out: Out = None,
) -> Picked:
    """Return the `k` largest or smallest values along an axis, in order, and their positions."""
    line, at = along(x, -1 if axis is None else axis, "topk")
    order = ops.topk(line, axis=at, count=as_size(k, "topk"), descending=bool(largest))
    return _picked(x, line, order, at)


@public
def kthvalue(
    x: Tensor, k: int, axis: Int = None, keepdim: bool = False, name: Name = None
) -> Picked:
    """Return the `k`th smallest value along an axis, counting from 1, and its position."""
    line, at = along(x, -1 if axis is None else axis, "kthvalue")
    order = ops.topk(line, axis=at, count=as_size(k, "kthvalue"), descending=False)
    return _picked(x, line, slice_axis(order, at, k - 1, 1), at, keepdim)


@public
def mode(x: Tensor, axis: int = -1, keepdim: bool = False, name: Name = None) -> Picked:
    """Return the smallest of the commonest values along an axis, and its last position."""
    line, at = along(x, axis, "mode")
    order = ops.argsort(line, axis=at, descending=False)
    rows = moveaxis(take_along_axis(line, order, at), at, -1)
    run_so_far = iota(size=rows._type.shape[-1]) - ops.searchsorted(rows, rows, right=False)
    best = reduce.argmax(moveaxis(run_so_far, -1, at), axis=at, keepdim=True)
    return _picked(x, line, take_along_axis(order, best, at), at, keepdim)


def _running_extreme(x: Tensor, axis: Int, dtype: DTypeLike, largest: bool, op: str) -> Picked:
    line, at = along(x, axis, op)
    indices = astype(record_positions(line, axis=at, largest=largest), dtype)
    return _picked(line if axis is None else x, line, indices, at)


@public
def cummax(x: Tensor, axis: Int = None, dtype: DTypeLike = "int64", name: Name = None) -> Picked:
    """Return the greatest value so far along an axis, and its last position."""
    return _running_extreme(x, axis, dtype, True, "cummax")


@public
def cummin(x: Tensor, axis: Int = None, dtype: DTypeLike = "int64", name: Name = None) -> Picked:
    """Return the least value so far along an axis, and its last position."""
    return _running_extreme(x, axis, dtype, False, "cummin")


@public
def searchsorted(
    sorted_sequence: Tensor,
    values: Tensor,
    out_int32: bool = False,
    right: bool = False,
    name: Name = None,
    *,
    side: str | None = None,
    out: Out = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Return where each value goes in its sorted row: before equal elements, or after them."""
    one_of(side, (None, "left", "right"), "side", "searchsorted")
    edges = sorted_sequence if sorter is None else take_along_axis(sorted_sequence, sorter, -1)
    dtype = dtypes.common_dtype(edges.dtype, values.dtype)
    after = bool(right) if side is None else side == "right"
    found = ops.searchsorted(astype(edges, dtype), astype(values, dtype), right=after)
    return astype(found, dtypes.int32) if out_int32 else found


@public
def bucketize(
    x: Tensor,
    sorted_sequence: Tensor,
    out_int32: bool = False,
    right: bool = False,
    name: Name = None,
    *,
    out: Out = None,
) -> Tensor:
    """Return the bucket of each element, given a sorted vector of boundaries."""
    return searchsorted(sorted_sequence, x, out_int32, right)


@public
def isin(
    x: Tensor, test_x: Tensor, assume_unique: bool = False, invert: bool = False, name: Name = None
) -> Tensor:
    """Tell, for each element, whether it occurs in `test_x`."""
    edges = sort(flatten(test_x))
    found = (searchsorted(edges, x) < searchsorted(edges, x, right=True)) & (x == x)
    return ~found if invert else found


def _requested(values: Tensor, extras: list[tuple[bool, Tensor]], dtype: DTypeLike) -> Any:
    chosen = [astype(extra, dtype) for wanted, extra in extras if wanted]
    return (values, *chosen) if chosen else values


@public
def unique(
    x: Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Int = None,
    dtype: DTypeLike = "int64",
    sorted: bool = True,
    name: Name = None,
) -> Any:
    """Return the distinct elements or slices in order, then the indices and counts asked for."""
    line, at = along(x, axis, "unique")
    first, inverse, counts = ops.unique_groups(moveaxis(line, at, 0))
    extras = [(return_index, first), (return_inverse, inverse), (return_counts, counts)]
    return _requested(index_ops.take(line, first, axis=at), extras, dtype)


@public
def unique_consecutive(
    x: Tensor,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Int = None,
    dtype: DTypeLike = "int64",
    name: Name = None,
) -> Any:
    """Return one element or slice for each run of equal ones, then the indices and counts."""
    line, at = along(x, axis, "unique_consecutive")
    rows, size = moveaxis(line, at, 0), line._type.shape[at]
    position = iota(size=size)
    changed = rows != rows[arithmetic.maximum(position - 1, 0)]
    starts = reduce.reduce_max(changed, axes=tuple(range(1, rows.ndim)), keepdim=False) | (
        position == 0
    )
    first = index_ops.flat_nonzero(starts)
    inverse = reduce.cumsum(astype(starts, dtypes.int64), axis=0) - 1
    counts = concat(first, full((1,), size, dtypes.int64), axis=0)[1:] - first
    extras = [(return_inverse, inverse), (return_counts, counts)]
    return _requested(index_ops.take(line, first, axis=at), extras, dtype)


@public
def repeat_interleave(
    x: Tensor, repeats: Any, axis: Int = None, name: Name = None, *, output_size: Int = None
) -> Tensor:
    """Repeat each slice along an axis, or each element: equally often, or by a count for each."""
    op = "repeat_interleave"
    line, at = along(x, axis, op)
    size = line._type.shape[at]
    if not isinstance(repeats, Tensor | list | tuple) and not getattr(repeats, "ndim", 0):
        count = as_size(repeats, op)
        sources = iota(size=size * count) // derive("max", count, 1)
    else:
        counts = index_ops.check_index(as_tensor(repeats), size=2**62, wrap=False)
        counts = broadcast_to(counts, shape=(size,))
        slots = iota(size=ops.bind_sizes(reduce.sum_over(counts, 0))._type.shape[1])
        sources = ops.searchsorted(reduce.cumsum(counts, axis=0), slots, right=True)
    if output_size is not None:
        sources = reshape(sources, shape=(as_size(output_size, op),))
    return index_ops.take(line, sources, axis=at)

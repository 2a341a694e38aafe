"""Pooling over regions that are listed as tables of positions: [regions, positions] an axis."""

from __future__ import annotations

from collections.abc import Sequence

from twinstep.framework.arithmetic import minimum
from twinstep.framework.errors import op_error
from twinstep.framework.operands import astype
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops.batch_norm import along
from twinstep.framework.ops.checks import replaced
from twinstep.framework.ops.index import take
from twinstep.framework.ops.reduce import argmax, mean, reduce_sum
from twinstep.framework.ops.shape import iota, reshape, transpose
from twinstep.framework.sizes import Dim, Extent, Shape, product
from twinstep.framework.tensor import Tensor


def sliding_table(count: Extent, kernel: int, stride: int, dilation: int = 1) -> Tensor:
    """Return the positions in each of `count` windows."""
    return along(iota(size=count) * stride, 0, 2) + iota(size=kernel) * dilation


def _even_width(size: Extent, count: Extent) -> Extent | None:
    """Return the regions' width if they are certain to tile the axis."""
    if count == 0 or size == 0:
        raise op_error(ValueError, "adaptive_pool", f"cannot pool {size} elements into {count}")
    return None if isinstance(size % count, Dim) or size % count else size // count


def _adaptive_bounds(size: Extent, count: Extent) -> tuple[Tensor, Tensor]:
    """Return each region's positions, which may run past it, and its end as a column."""
    regions = along(iota(size=count), 0, 2)
    width = _even_width(size, count)
    offsets = iota(size=size // count + 2 if width is None else width)
    return regions * size // count + offsets, ((regions + 1) * size + count - 1) // count


def adaptive_table(size: Extent, count: Extent) -> Tensor:
    """Return the positions in `count` nearly equal regions. A short one repeats its last."""
    positions, ends = _adaptive_bounds(size, count)
    return minimum(positions, ends - 1)


def adaptive_average(x: Tensor, axes: range, counts: Shape) -> Tensor:
    """Return the means of `counts` nearly equal regions along `axes`."""
    if all(count == 1 for count in counts):
        return mean(x, axes=tuple(axes), keepdim=True)
    for axis, count in zip(axes, counts, strict=True):
        shape = x._type.shape
        if (width := _even_width(shape[axis], count)) is not None:
            regions = reshape(x, shape=replaced(shape, axis, count, width))
            x = mean(regions, axes=(axis + 1,), keepdim=False)
            continue
        positions, ends = _adaptive_bounds(shape[axis], count)
        regions = take(x, minimum(positions, ends - 1), axis=axis)
        inside = reshape(
            positions < ends, shape=positions._type.shape + (1,) * len(shape[axis + 1 :])
        )
        shares = regions / reduce_sum(astype(inside, x.dtype), axes=(1,), keepdim=True)
        x = reduce_sum(ew.masked(inside, shares), axes=(axis + 1,), keepdim=False)
    return x


def first_maxima(x: Tensor, tables: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Return each region's maximum, of [N, C, ...], and its flat position in the channel."""
    sizes = x._type.shape[2:]
    places = reshape(iota(size=product(sizes)), shape=(1, 1, *sizes))
    values, places = (_regions(source, tables) for source in (x, places))
    last = values.ndim - 1
    chosen = iota(size=values._type.shape[-1]) == argmax(values, axis=last, keepdim=True)
    maxima, positions = (
        reduce_sum(ew.masked(chosen, source), axes=(last,), keepdim=False)
        for source in (values, places)
    )
    return maxima, astype(positions, "int32")


def _regions(x: Tensor, tables: Sequence[Tensor]) -> Tensor:
    """Return [N, C, *regions, elements]."""
    for at, table in enumerate(tables):
        x = take(x, table, axis=2 + 2 * at)
    x = transpose(x, perm=(0, 1, *range(2, x.ndim, 2), *range(3, x.ndim, 2)))
    kept, merged = x._type.shape[: -len(tables)], x._type.shape[-len(tables) :]
    return reshape(x, shape=(*kept, product(merged)))

"""Rearranging and sampling the pixels of images."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from twinstep.framework import dtypes
from twinstep.framework.arithmetic import maximum, promote, where
from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_shape, as_tensor, astype, floating, full
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops.batch_norm import along
from twinstep.framework.ops.checks import replaced
from twinstep.framework.ops.index import scatter_add, take
from twinstep.framework.ops.shape import broadcast_to, concat, iota, reshape, split, transpose
from twinstep.framework.sizes import Extent, Shape, differ, product
from twinstep.framework.tensor import Tensor
from twinstep.nn.functional.options import (
    Ints,
    channel_axis,
    move_axis,
    per_axis,
    require_rank,
    require_shape,
)
from twinstep.nn.functional.padding import pad_axes
from twinstep.nn.functional.regions import sliding_table
from twinstep.tensor.convention import one_of

__all__ = [
    "affine_grid", "channel_shuffle", "fold", "grid_sample", "pixel_shuffle", "pixel_unshuffle",
    "temporal_shift", "unfold",
]  # fmt: skip


def _images(x: Tensor, data_format: str, op: str) -> tuple[Tensor, int]:
    """Return images with their channels on axis 1, and the axis where those were."""
    x = as_tensor(x)
    require_rank(x, [4], op)
    axis = channel_axis(x, data_format, op)
    return move_axis(x, axis, 1), axis


def _quotient(size: Extent, factor: int, x: Tensor, op: str) -> Extent:
    if factor < 1 or differ(size % factor, 0):
        raise op_error(ValueError, op, f"{size} is not a multiple of {factor}", x)
    return size // factor


def _regrouped(x: Tensor, parts: Shape, perm: tuple[int, ...], shape: Shape) -> Tensor:
    return reshape(transpose(reshape(x, shape=parts), perm=perm), shape=shape)


def pixel_shuffle(
    x: Tensor, upscale_factor: int, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """Spread each run of `upscale_factor ** 2` channels over a square of pixels."""
    (x, axis), r = _images(x, data_format, "pixel_shuffle"), upscale_factor
    n, c, h, w = x._type.shape
    c = _quotient(c, r * r, x, "pixel_shuffle")
    x = _regrouped(x, (n, c, r, r, h, w), (0, 1, 4, 2, 5, 3), (n, c, h * r, w * r))
    return move_axis(x, 1, axis)


def pixel_unshuffle(
    x: Tensor, downscale_factor: int, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """Undo `pixel_shuffle`."""
    (x, axis), r = _images(x, data_format, "pixel_unshuffle"), downscale_factor
    n, c, *sizes = x._type.shape
    h, w = (_quotient(size, r, x, "pixel_unshuffle") for size in sizes)
    x = _regrouped(x, (n, c, h, r, w, r), (0, 1, 3, 5, 2, 4), (n, c * r * r, h, w))
    return move_axis(x, 1, axis)


def channel_shuffle(
    x: Tensor, groups: int, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """Interleave `groups` runs of channels."""
    x, axis = _images(x, data_format, "channel_shuffle")
    shape = x._type.shape
    parts = replaced(shape, 1, groups, _quotient(shape[1], groups, x, "channel_shuffle"))
    return move_axis(_regrouped(x, parts, (0, 2, 1, 3, 4), shape), 1, axis)


def temporal_shift(
    x: Tensor,
    seg_num: int,
    shift_ratio: float = 0.25,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Tensor:
    """In clips of `seg_num` frames, move some channels one frame on and some one back."""
    x, axis = _images(x, data_format, "temporal_shift")
    frames, channels = x.shape[:2]
    clips = _quotient(frames, seg_num, x, "temporal_shift")
    first, second = int(channels * shift_ratio), int(channels * 2 * shift_ratio)
    video = reshape(x, shape=replaced(x._type.shape, 0, clips, seg_num))
    late, early, still = split(video, sizes=(first, second - first, channels - second), axis=2)
    video = concat(pad_axes(late, {1: (1, -1)}), pad_axes(early, {1: (-1, 1)}), still, axis=2)
    return move_axis(reshape(video, shape=x._type.shape), 1, axis)


def _patches(
    sizes: Shape, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints, op: str
) -> tuple[Tensor, Shape, dict[int, tuple[Extent, Extent]]]:
    """Return the flat positions [kernel, patches] in a padded image, its shape and its padding."""
    kernel, stride = (
        per_axis(kernel_sizes, 2, "kernel_sizes", op),
        per_axis(strides, 2, "strides", op),
    )
    dilation, given = per_axis(dilations, 2, "dilations", op), as_shape(paddings, op)
    top, left, bottom, right = per_axis(given * (2 if len(given) == 2 else 1), 4, "paddings", op, 0)
    padded = sizes[0] + top + bottom, sizes[1] + left + right
    tables = []
    for size, width, step, gap in zip(padded, kernel, stride, dilation, strict=True):
        count = (size - gap * (width - 1) - 1) // step + 1
        if isinstance(count, int) and count < 1:
            raise op_error(ValueError, op, f"the kernel is larger than the padded size {size}")
        tables.append(sliding_table(count, width, step, gap))
    rows, columns = tables
    flat = reshape(rows * padded[1], shape=(*rows._type.shape, 1, 1)) + columns
    shape = kernel[0] * kernel[1], rows.shape[0] * columns.shape[0]
    positions = reshape(transpose(flat, perm=(1, 3, 0, 2)), shape=shape)
    return positions, padded, {2: (top, bottom), 3: (left, right)}


def unfold(
    x: Tensor,
    kernel_sizes: Ints,
    strides: Ints = 1,
    paddings: Ints = 0,
    dilations: Ints = 1,
    name: str | None = None,
) -> Tensor:
    """Return the patches of images as columns: [N, C * kernel, patches].

    Four `paddings` are top, left, bottom and right.
    """
    x, _ = _images(x, "NCHW", "unfold")
    n, c, *sizes = x._type.shape
    index, padded, widths = _patches(
        tuple(sizes), kernel_sizes, strides, paddings, dilations, "unfold"
    )
    columns = take(reshape(pad_axes(x, widths), shape=(n, c, product(padded))), index, axis=2)
    return reshape(columns, shape=(n, c * index.shape[0], index.shape[1]))


def fold(
    x: Tensor,
    output_sizes: Ints,
    kernel_sizes: Ints,
    strides: Ints = 1,
    paddings: Ints = 0,
    dilations: Ints = 1,
    name: str | None = None,
) -> Tensor:
    """Add columns, laid out as `unfold` gives them, into images of `output_sizes`."""
    x, sizes = as_tensor(x), as_shape(output_sizes, "fold")
    require_rank(x, [3], "fold")
    sizes *= 2 if len(sizes) == 1 else 1
    index, padded, widths = _patches(sizes, kernel_sizes, strides, paddings, dilations, "fold")
    n, c = x.shape[0], _quotient(x.shape[1], index.shape[0], x, "fold")
    require_shape(x, (n, x.shape[1], index.shape[1]), "the columns", "fold")
    columns = reshape(x, shape=(n, c, *index._type.shape))
    images = scatter_add(full((n, c, product(padded)), 0, x.dtype), index, columns, axis=2)
    crop = {axis: (-before, -after) for axis, (before, after) in widths.items()}
    return pad_axes(reshape(images, shape=(n, c, *padded)), crop)


def affine_grid(
    theta: Tensor, out_shape: Any, align_corners: bool = True, name: str | None = None
) -> Tensor:
    """Return the grid for `grid_sample` of affine maps [N, 2, 3] or [N, 3, 4]."""
    theta, (batch, _, *sizes) = floating(theta), as_shape(out_shape, "affine_grid")
    rank, points = len(sizes), product(sizes)
    require_shape(theta, (batch, rank, rank + 1), "theta", "affine_grid")
    columns = [full((), 1, theta.dtype)]
    for axis, size in enumerate(sizes):
        doubled = astype(iota(size=size), theta.dtype) * 2
        if align_corners:
            line = doubled / maximum(as_tensor(size - 1, theta.dtype), 1) - 1
        else:
            line = (doubled + 1) / size - 1
        columns.insert(0, along(line, axis, rank))
    flat = [reshape(broadcast_to(x, shape=tuple(sizes)), shape=(points, 1)) for x in columns]
    return reshape(
        concat(*flat, axis=1) @ transpose(theta, perm=(0, 2, 1)), shape=(batch, *sizes, rank)
    )


def _pixel_position(unit: Tensor, size: Extent, padding_mode: str, align_corners: bool) -> Tensor:
    """Turn coordinates from -1 to 1 into positions on an axis."""
    if padding_mode == "reflection":
        phase = (unit + 1) % 4
        unit = where(phase > 2, 3 - phase, phase - 1)
    position = (unit + 1) * 0.5 * (size - 1) if align_corners else ((unit + 1) * size - 1) * 0.5
    return position if padding_mode == "zeros" else on_border(position, size)


def on_border(position: Tensor, size: Extent) -> Tensor:
    """Move positions that lie outside an axis to its nearer end."""
    return where(position <= 0, 0, where(position >= size - 1, size - 1, position))


def _taps(position: Tensor, size: Extent, mode: str) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Return the index, weight and validity of each pixel that a position reads on one axis."""
    low = ew.round(position) if mode == "nearest" else ew.floor(position)
    offset = position - low
    pixels = [(low, low * 0 + 1)] if mode == "nearest" else [(low, 1 - offset), (low + 1, offset)]
    taps = []
    for pixel, weight in pixels:
        inside = (pixel >= 0) & (pixel <= size - 1)
        taps.append((astype(ew.masked(inside, pixel), dtypes.int64), weight, inside))
    return taps


def sample(
    x: Tensor, images: Tensor, positions: Sequence[Tensor], mode: str = "bilinear"
) -> Tensor:
    """Return [..., C] from [N, C, ...], which is zero outside.

    `images` and the `positions` on each spatial axis broadcast to [..., 1].
    """
    batch, channels, *sizes = x._type.shape
    taps = [_taps(position, size, mode) for position, size in zip(positions, sizes, strict=True)]
    pixels = reshape(move_axis(x, 1, x.ndim - 1), shape=(batch * product(sizes), channels))
    result: Any = 0
    for corner in itertools.product(*taps):
        row = images
        share: Any = 1
        valid: Any = True
        for size, (index, weight, inside) in zip(sizes, corner, strict=True):
            row, share, valid = row * size + index, weight * share, inside & valid
        values = take(pixels, reshape(row, shape=row._type.shape[:-1]), axis=0)
        result = ew.masked(valid, values) * astype(share, x.dtype) + result
    return as_tensor(result)


def grid_sample(
    x: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
    name: str | None = None,
) -> Tensor:
    """Sample [N, C, ...] at `grid`'s coordinates, from -1 to 1 and with the last axis first."""
    op = "grid_sample"
    one_of(mode, ("bilinear", "nearest"), "mode", op)
    one_of(padding_mode, ("zeros", "border", "reflection"), "padding_mode", op)
    x, grid = promote(floating(x), floating(grid), op)
    require_rank(x, (4, 5), op)
    batch, _, *sizes = x._type.shape
    require_rank(grid, [x.ndim], op)
    require_shape(grid, (batch, *grid._type.shape[1:-1], len(sizes)), "the grid", op, x)
    wide = astype(grid, dtypes.common_dtype(grid.dtype, dtypes.float32))
    units = split(wide, sizes=(1,) * len(sizes), axis=grid.ndim - 1)[::-1]
    positions = [
        _pixel_position(unit, size, padding_mode, align_corners)
        for unit, size in zip(units, sizes, strict=True)
    ]
    return move_axis(sample(x, along(iota(size=batch), 0, x.ndim), positions, mode), x.ndim - 1, 1)

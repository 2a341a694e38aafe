"""Pooling: the maximum or mean of sliding windows, or of regions that tile the input."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple, Unpack

from twinstep.framework import dtypes
from twinstep.framework.arithmetic import maximum, minimum
from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_shape, as_size, as_tensor, astype, floating, full
from twinstep.framework.ops.batch_norm import along
from twinstep.framework.ops.fused import fused
from twinstep.framework.ops.index import check_index, scatter_set
from twinstep.framework.ops.shape import iota, reshape
from twinstep.framework.ops.sliding import Slide, slid_shape
from twinstep.framework.ops.window import window_argmax, window_max, window_sum
from twinstep.framework.sizes import Dim, Shape, derive, product
from twinstep.framework.tensor import Tensor
from twinstep.nn.functional.options import (
    Ints,
    Pairs,
    move_axis,
    per_axis,
    require_rank,
    spatial_axes,
    window_padding,
)
from twinstep.nn.functional.regions import adaptive_average, adaptive_table, first_maxima
from twinstep.tensor.convention import conventional, one_of

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d",
    "adaptive_max_pool2d", "adaptive_max_pool3d", "avg_pool1d", "avg_pool2d", "avg_pool3d",
    "max_pool1d", "max_pool2d", "max_pool3d", "max_unpool2d",
]  # fmt: skip


class _Windows(NamedTuple):
    """An input, and the windows over it."""

    source: Tensor
    channel_axis: int
    kernel: tuple[int, ...]
    slide: Slide

    def channels_last(self) -> Tensor:
        return move_axis(self.source, self.channel_axis, self.source.ndim - 1)

    def restored(self, result: Tensor) -> Tensor:
        return move_axis(result, result.ndim - 1, self.channel_axis)

    def starts(self, x: Tensor) -> list[Tensor]:
        """Return where the windows start on each axis, shaped to broadcast with a result."""
        counts = slid_shape(x._type.shape[1:-1], self.kernel, self.slide)
        axes = enumerate(zip(counts, self.slide["strides"], self.slide["padding"], strict=True))
        return [
            along(iota(size=count) * stride - before, at + 1, x.ndim)
            for at, (count, stride, (before, _)) in axes
        ]


def _windows(
    rank: int,
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None,
    padding: Any,
    ceil_mode: bool,
    data_format: str,
    op: str,
) -> _Windows:
    x = floating(x)
    require_rank(x, [rank + 2], op)
    kernel = per_axis(kernel_size, rank, "kernel_size", op)
    strides = kernel if stride is None else per_axis(stride, rank, "stride", op)
    axes = spatial_axes(x, data_format, op)
    pairs = window_padding(padding, x, axes, kernel, strides, op)
    slide = _slide(x._type.shape[axes.start : axes.stop], kernel, strides, pairs, bool(ceil_mode))
    return _Windows(x, 1 if axes.start > 1 else axes.stop, kernel, slide)


@functools.lru_cache(256)
def _slide(
    sizes: Shape, kernel: tuple[int, ...], strides: tuple[int, ...], pairs: Pairs, ceil_mode: bool
) -> Slide:
    reach = []
    for size, width, step, (before, after) in zip(sizes, kernel, strides, pairs, strict=True):
        spare = size + before + after - width
        # A window that overhangs by less than a stride is kept if it is the only one.
        lone = derive("max", derive("min", -spare, step - 1), 0)
        reach.append((before, after + (-spare % step if ceil_mode else lone)))
    return Slide(strides=strides, padding=tuple(reach), dilations=(1,) * len(sizes))


def _max_pool(windows: _Windows, return_mask: bool) -> Any:
    x = windows.channels_last()
    maxima = windows.restored(window_max(x, window=windows.kernel, **windows.slide))
    if not return_mask:
        return maxima
    taps = astype(window_argmax(x, window=windows.kernel, **windows.slide), dtypes.int64)
    flat: Any = 0
    for at, start in enumerate(windows.starts(x)):
        offset = taps // math.prod(windows.kernel[at + 1 :]) % windows.kernel[at]
        flat = flat * x.shape[at + 1] + start + offset
    return maxima, windows.restored(astype(flat, dtypes.int32))


def _avg_pool(windows: _Windows, exclusive: bool, divisor_override: float | None = None) -> Tensor:
    if divisor_override is not None and divisor_override <= 0:
        raise op_error(ValueError, "avg_pool", "divisor_override must be positive")
    x, axis, kernel, slide = windows
    divisor = None if divisor_override is None else float(divisor_override)
    return _window_mean(
        x, axis=axis, kernel=kernel, exclusive=bool(exclusive), divisor=divisor, **slide
    )


@fused
def _window_mean(
    x: Tensor,
    *,
    axis: int,
    kernel: tuple[int, ...],
    exclusive: bool,
    divisor: float | None,
    **slide: Unpack[Slide],
) -> Tensor:
    windows = _Windows(x, axis, kernel, slide)
    x = windows.channels_last()
    if isinstance(x.shape[-1], Dim):  # the sum needs a known number of channels, so make it 1
        planes = reshape(
            move_axis(x, x.ndim - 1, 1), shape=(x.shape[0] * x.shape[-1], *x.shape[1:-1], 1)
        )
        sums = window_sum(planes, window=kernel, **windows.slide)
        total = move_axis(
            reshape(sums, shape=(x.shape[0], x.shape[-1], *sums.shape[1:-1])), 1, x.ndim - 1
        )
    else:
        total = window_sum(x, window=kernel, **windows.slide)
    # Paddle counts as much padding after the input as there is before it.
    counted = tuple((0, 0) if exclusive else (low, low) for low, _ in windows.slide["padding"])
    count: Any = math.prod(kernel)
    if counted != windows.slide["padding"]:
        count = 1
        for start, size, width, (before, after) in zip(
            windows.starts(x), x.shape[1:-1], kernel, counted, strict=True
        ):
            count = (minimum(start + width, size + after) - maximum(start, -before)) * count
        count = astype(maximum(count, 1), x.dtype)
    if divisor is not None:
        count = count * (divisor / math.prod(kernel))
    return windows.restored(total / count)


def _output_sizes(rank: int, x: Tensor, output_size: Any, axes: range, op: str) -> Shape:
    """Return the size of each pooled axis; None keeps the input's."""
    require_rank(x, [rank + 2], op)
    given = output_size if isinstance(output_size, list | tuple) else as_shape(output_size, op)
    if len(given) not in (1, rank):
        raise op_error(ValueError, op, f"output_size {output_size} is not 1 or {rank} sizes", x)
    pairs = zip(axes, given * rank, strict=False)
    return tuple(x.shape[axis] if size is None else as_size(size, op) for axis, size in pairs)


def _adaptive_avg_pool(rank: int, x: Tensor, output_size: Any, data_format: str) -> Tensor:
    x, op = floating(x), f"adaptive_avg_pool{rank}d"
    axes = spatial_axes(x, data_format, op)
    return adaptive_average(x, axes, _output_sizes(rank, x, output_size, axes, op))


def _adaptive_max_pool(rank: int, x: Tensor, output_size: Any, return_mask: bool) -> Any:
    x = floating(x)
    counts = _output_sizes(rank, x, output_size, range(2, x.ndim), f"adaptive_max_pool{rank}d")
    maxima, positions = first_maxima(x, list(map(adaptive_table, x.shape[2:], counts)))
    return (maxima, positions) if return_mask else maxima


def max_unpool2d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    data_format: str = "NCHW",
    output_size: Any = None,
    name: str | None = None,
) -> Tensor:
    """Put pooled maxima back where the mask of `max_pool2d` says, among zeros."""
    op, x = "max_unpool2d", as_tensor(x)
    one_of(data_format, ("NCHW",), "data_format", op)
    require_rank(x, [4], op)
    kernel, widths = (
        per_axis(kernel_size, 2, "kernel_size", op),
        per_axis(padding, 2, "padding", op, 0),
    )
    strides = kernel if stride is None else per_axis(stride, 2, "stride", op)
    sizes = tuple(
        (x.shape[at + 2] - 1) * strides[at] + kernel[at] - 2 * widths[at] for at in range(2)
    )
    if output_size is not None:
        sizes = as_shape(output_size, op)[-2:]
    planes, area = x.shape[0] * x.shape[1], product(sizes)
    firsts = reshape(iota(size=planes) * area, shape=(*x.shape[:2], 1, 1))
    places = firsts + check_index(as_tensor(indices), size=area, wrap=False)
    flat = scatter_set(full((planes * area,), 0, x.dtype), places, x, axis=0)
    return reshape(flat, shape=(*x.shape[:2], *sizes))


def max_pool1d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Any = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    name: str | None = None,
) -> Any:
    """Return each window's maximum, and if asked its flat position in the channel."""
    windows = _windows(1, x, kernel_size, stride, padding, ceil_mode, "NCL", "max_pool1d")
    return _max_pool(windows, return_mask)


def avg_pool1d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Any = 0,
    exclusive: bool = True,
    ceil_mode: bool = False,
    name: str | None = None,
) -> Tensor:
    """Return each window's mean, which with `exclusive` leaves the padding out."""
    windows = _windows(1, x, kernel_size, stride, padding, ceil_mode, "NCL", "avg_pool1d")
    return _avg_pool(windows, exclusive)


@conventional
def adaptive_avg_pool1d(x: Tensor, output_size: Any, name: str | None = None) -> Tensor:
    """Return the means of `output_size` nearly equal regions of sequences."""
    return _adaptive_avg_pool(1, x, output_size, "NCL")


@conventional
def adaptive_max_pool1d(
    x: Tensor, output_size: Any, return_mask: bool = False, name: str | None = None
) -> Any:
    """Return the maxima of `output_size` nearly equal regions of sequences."""
    return _adaptive_max_pool(1, x, output_size, return_mask)


def max_pool2d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Any = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Any:
    """Return each window's maximum, and if asked its flat position in the channel."""
    windows = _windows(2, x, kernel_size, stride, padding, ceil_mode, data_format, "max_pool2d")
    return _max_pool(windows, return_mask)


def avg_pool2d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Return each window's mean, which with `exclusive` leaves the padding out."""
    windows = _windows(2, x, kernel_size, stride, padding, ceil_mode, data_format, "avg_pool2d")
    return _avg_pool(windows, exclusive, divisor_override)


@conventional
def adaptive_avg_pool2d(
    x: Tensor, output_size: Any, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """Return the means of `output_size` nearly equal regions of images."""
    return _adaptive_avg_pool(2, x, output_size, data_format)


@conventional
def adaptive_max_pool2d(
    x: Tensor, output_size: Any, return_mask: bool = False, name: str | None = None
) -> Any:
    """Return the maxima of `output_size` nearly equal regions of images."""
    return _adaptive_max_pool(2, x, output_size, return_mask)


def max_pool3d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Any = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Any:
    """Return each window's maximum, and if asked its flat position in the channel."""
    windows = _windows(3, x, kernel_size, stride, padding, ceil_mode, data_format, "max_pool3d")
    return _max_pool(windows, return_mask)


def avg_pool3d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """Return each window's mean, which with `exclusive` leaves the padding out."""
    windows = _windows(3, x, kernel_size, stride, padding, ceil_mode, data_format, "avg_pool3d")
    return _avg_pool(windows, exclusive, divisor_override)


@conventional
def adaptive_avg_pool3d(
    x: Tensor, output_size: Any, data_format: str = "NCDHW", name: str | None = None
) -> Tensor:
    """Return the means of `output_size` nearly equal regions of volumes."""
    return _adaptive_avg_pool(3, x, output_size, data_format)


@conventional
def adaptive_max_pool3d(
    x: Tensor, output_size: Any, return_mask: bool = False, name: str | None = None
) -> Any:
    """Return the maxima of `output_size` nearly equal regions of volumes."""
    return _adaptive_max_pool(3, x, output_size, return_mask)

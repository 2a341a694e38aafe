"""Padding with a constant, or with elements from near the edge."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_shape, as_tensor
from twinstep.framework.ops.checks import replaced
from twinstep.framework.ops.shape import broadcast_to, concat, reshape, slice_axis, update_slice
from twinstep.framework.sizes import Extent, derive
from twinstep.framework.tensor import Tensor
from twinstep.nn.functional.options import is_channels_last
from twinstep.tensor.convention import conventional, one_of

__all__ = ["pad", "zeropad2d"]

PAD_MODES = ("constant", "reflect", "replicate", "circular")


def _border(x: Tensor, axis: int, count: Extent, mode: str, at_start: bool) -> Tensor:
    size = x._type.shape[axis]
    room = {"reflect": size - 1, "circular": size}.get(mode, count)
    if isinstance(room, int) and isinstance(count, int) and count > room:
        problem = f"{mode} padding of {count} needs more elements on axis {axis}"
        raise op_error(ValueError, "pad", problem, x)
    if mode == "reflect":
        return slice_axis(x, axis, count if at_start else size - 2, count, -1)
    if mode == "circular":
        return slice_axis(x, axis, size - count if at_start else 0, count)
    edge = slice_axis(x, axis, 0 if at_start else size - 1, 1)
    return broadcast_to(edge, shape=replaced(x._type.shape, axis, count))


def pad_axes(
    x: Tensor, widths: Mapping[int, tuple[Extent, Extent]], mode: str = "constant", value: Any = 0
) -> Tensor:
    """Add elements before and after each axis in `widths`. A negative width removes some."""
    starts: list[Extent] = [0] * x.ndim
    shape = list(x._type.shape)
    for axis, (before, after) in widths.items():
        shape[axis] += before + after
        left, right = (derive("max", width, 0) for width in (before, after))
        if mode == "constant":
            starts[axis] = left
        elif (left, right) != (0, 0):
            ends = _border(x, axis, left, mode, True), _border(x, axis, right, mode, False)
            x = concat(ends[0], x, ends[1], axis=axis)
        if (left, right) != (before, after):
            kept = x._type.shape[axis] + before - left + after - right
            x = slice_axis(x, axis, left - before, kept)
    if x._type.shape == tuple(shape):
        return reshape(x, shape=x._type.shape)
    filler = broadcast_to(reshape(as_tensor(value, x.dtype), shape=()), shape=tuple(shape))
    return update_slice(filler, x, starts=tuple(starts), steps=(1,) * x.ndim)


@conventional
def pad(
    x: Tensor,
    pad: Any,
    mode: str = "constant",
    value: float = 0.0,
    data_format: str | None = None,
    pad_from_left_axis: bool = True,
    name: str | None = None,
) -> Tensor:
    """Pad by (before, after) pairs, given flat and starting at the last axis.

    A pair for each spatial axis skips the channel axis that `data_format` names. A constant pair
    for every axis starts at the first, unless `pad_from_left_axis` is False.
    """
    one_of(mode, PAD_MODES, "mode", "pad")
    x, widths = as_tensor(x), as_shape(pad, "pad")
    count = len(widths) // 2
    if len(widths) % 2 or count > x.ndim:
        raise op_error(ValueError, "pad", f"{list(widths)} is not one pair each for some axes", x)
    axes = range(x.ndim)[::-1]
    if count == x.ndim and pad_from_left_axis and mode == "constant":
        axes = axes[::-1]
    elif count == x.ndim - 2 and is_channels_last(data_format or "NC", "pad"):
        axes = axes[1:]
    pairs = zip(widths[::2], widths[1::2], strict=True)
    return pad_axes(x, dict(zip(axes, pairs, strict=False)), mode, value)


def zeropad2d(
    x: Tensor, padding: Any, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """Pad images with zeros: left, right, top and bottom."""
    return pad(x, padding, data_format=data_format)

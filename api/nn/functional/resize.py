"""Resizing by interpolation, one spatial axis at a time."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from twinstep.framework import dtypes
from twinstep.framework.arithmetic import maximum, minimum, where
from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_shape, as_tensor, astype, floating, scalar
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops.batch_norm import along
from twinstep.framework.ops.checks import replaced
from twinstep.framework.ops.index import take
from twinstep.framework.ops.shape import broadcast_to, iota, reshape
from twinstep.framework.sizes import Dim, Extent, Shape
from twinstep.framework.tensor import Tensor
from twinstep.nn.functional.options import require_rank, spatial_axes
from twinstep.nn.functional.regions import adaptive_average
from twinstep.tensor.convention import conventional, one_of
from twinstep.tensor.creation import whole

__all__ = ["interpolate", "upsample"]

_RANKS = {
    "nearest": (3, 4, 5),
    "area": (3, 4, 5),
    "linear": (3,),
    "bilinear": (4,),
    "bicubic": (4,),
    "trilinear": (5,),
}


def _cubic_weight(distance: Tensor, near: bool, slope: float = -0.75) -> Tensor:
    if near:
        return ((slope + 2) * distance - (slope + 3)) * distance * distance + 1
    return (((distance - 5) * distance + 8) * distance - 4) * slope


def _read(x: Tensor, axis: int, index: Tensor) -> Tensor:
    return take(x, minimum(maximum(index, 0), x._type.shape[axis] - 1), axis=axis)


class _Resize(NamedTuple):
    """One axis goes from `size` to `samples` elements, by `scale` if that decided their number."""

    axis: int
    size: Extent
    samples: Extent
    scale: float | None
    change: Extent  # zero if every axis keeps its size, when Paddle disregards the scale

    def ratio(self, dtype: dtypes.DType) -> Tensor:
        """Return the distance between the new samples, in old ones."""
        if self.scale is None:
            return scalar(self.size, dtype) / self.samples
        return where(as_tensor(self.change) == 0, 1, scalar(1 / self.scale, dtype))


def _nearest(x: Tensor, resize: _Resize) -> Tensor:
    (axis, size, count, scale, _), shape = resize, x._type.shape
    times = count // size if isinstance(size, Dim) or size else 0
    if isinstance(times, int) and times * size == count and scale in (None, times):
        single = reshape(x, shape=replaced(shape, axis, size, 1))
        repeated = broadcast_to(single, shape=replaced(shape, axis, size, times))
        return reshape(repeated, shape=replaced(shape, axis, count))
    # float32, as in Paddle, decides the positions that lie on a boundary.
    position = astype(iota(size=count), dtypes.float32) * resize.ratio(dtypes.float32)
    return _read(x, axis, astype(position, dtypes.int64))


def _blend(x: Tensor, resize: _Resize, cubic: bool, alignment: str) -> Tensor:
    (axis, size, count, *_), dtype = resize, dtypes.common_dtype(x.dtype, dtypes.float32)
    steps, ratio = astype(iota(size=count), dtype), resize.ratio(dtype)
    if x.ndim == 4:  # in Paddle a lone sample of an image is the first pixel
        ratio = ew.masked(as_tensor(count) > 1, ratio)
    if alignment == "corners":
        position = steps * (scalar(size - 1, dtype) / maximum(scalar(count - 1, dtype), 1))
    else:
        position = (steps + 0.5) * ratio - 0.5 if alignment == "centres" else steps * ratio
    if not cubic:
        position = maximum(position, 0)
    index = astype(ew.floor(position), dtypes.int64)
    offset = position - ew.floor(position)
    weights = {0: 1 - offset, 1: offset}
    if cubic:
        weights = {tap: _cubic_weight(ew.abs(offset - tap), tap in weights) for tap in range(-1, 3)}
    first, *others = (
        _read(x, axis, index + tap) * along(astype(weight, x.dtype), axis, x.ndim)
        for tap, weight in weights.items()
    )
    return sum(others, first)


def _smooth(x: Tensor, resize: _Resize, cubic: bool, corners: bool) -> Tensor:
    (axis, size, count, scale, _), dtype = resize, dtypes.common_dtype(x.dtype, dtypes.float32)
    if corners:
        ratio = (int(size) - 1) / (int(count) - 1) if count != 1 else 0
    else:
        ratio = int(size) / int(count) if scale is None else 1 / scale
    width, radius = max(ratio, 1), 1 + cubic
    centres = along(astype(iota(size=count), dtype) + 0.5, 0, 2) * ratio
    taps = iota(size=2 * math.ceil(radius * width) + 1)
    index = astype(ew.floor(centres - radius * width + 0.5), dtypes.int64) + taps
    distance = ew.abs(astype(index, dtype) + 0.5 - centres) / width
    weights = 1 - distance
    if cubic:
        weights = ew.where(distance < 1, *(_cubic_weight(distance, n, -0.5) for n in (True, False)))
    weights = ew.masked((distance < radius) & (index >= 0) & (index < size), weights)
    weights = astype(weights / weights.sum(1, keepdim=True), x.dtype)
    trailing = (1,) * (x.ndim - 1 - axis)
    terms = _read(x, axis, index) * reshape(weights, shape=weights._type.shape + trailing)
    return terms.sum(axis + 1)


def _scaled(size: Extent, scale: float) -> Extent:
    if isinstance(size, int):
        return int(size * scale)
    ratio = Fraction(scale).limit_denominator(2**16)
    return size * ratio.numerator // ratio.denominator


def _targets(x: Tensor, axes: range, size: Any, scale_factor: Any) -> tuple[Shape, list[Any]]:
    """Return the new size of each axis, and its scale if that decided the size."""
    if (size is None) == (scale_factor is None):
        raise op_error(ValueError, "interpolate", "give either size or scale_factor", x)
    given: Any = (
        np.ravel(scale_factor).tolist() if size is None else as_shape(whole(size), "interpolate")
    )
    if len(given) not in (1, len(axes)) or any(not isinstance(n, Dim) and n <= 0 for n in given):
        problem = f"expected a positive size or scale for {len(axes)} axes, not {list(given)}"
        raise op_error(ValueError, "interpolate", problem, x)
    given *= len(axes) // len(given)
    if size is not None:
        return given, [None] * len(axes)
    return tuple(map(_scaled, x._type.shape[axes.start :], given)), given


@conventional
def interpolate(
    x: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    name: str | None = None,
) -> Tensor:
    """Resize the spatial axes to `size`, or by `scale_factor`.

    With `align_corners` the first and last samples keep their places. Otherwise the cells'
    centres line up, or for linear modes with `align_mode=1`, their starts. `antialias` widens
    the filter when shrinking, as Pillow does.
    """
    op, x, mode = "interpolate", as_tensor(x), mode.lower()
    one_of(mode, tuple(_RANKS), "mode", op)
    one_of(align_mode, (0, 1), "align_mode", op)
    require_rank(x, _RANKS[mode], op)
    if antialias and mode not in ("bilinear", "bicubic"):
        raise op_error(ValueError, op, f"antialias does not apply to {mode!r}")
    if align_corners and mode in ("nearest", "area"):
        raise op_error(ValueError, op, f"align_corners does not apply to {mode!r}")
    axes = spatial_axes(x, data_format or "NC", op)
    counts, scales = _targets(x, axes, size, scale_factor)
    if mode == "area":
        return adaptive_average(floating(x), axes, counts)
    cubic = mode == "bicubic"
    alignment = "corners" if align_corners else "starts" if align_mode and not cubic else "centres"
    sizes = x._type.shape[axes.start : axes.stop]
    change = sum((count - size) * (count - size) for count, size in zip(counts, sizes, strict=True))
    if recompute_scale_factor or change == 0:
        scales = [None] * len(axes)
    # The last axis goes first, while there are fewest rows to read across.
    for settings in list(zip(axes, sizes, counts, scales, strict=True))[::-1]:
        resize = _Resize(*settings, change)
        if mode == "nearest":
            x = _nearest(x, resize)
        elif antialias:
            x = _smooth(floating(x), resize, cubic, align_corners)
        else:
            x = _blend(floating(x), resize, cubic, alignment)
    return x


def upsample(
    x: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Do as `interpolate`."""
    return interpolate(x, size, scale_factor, mode, align_corners, align_mode, data_format)

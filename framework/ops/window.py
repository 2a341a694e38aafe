"""Convolution and pooling over [batch, *spatial, channels].

Weights are [*window, in channels / groups, out channels]. A tap is one position of the window;
taps are numbered in row-major order. Each op's gradient is made of the others, to any order.
"""

from __future__ import annotations

import math
from typing import Any, Unpack

import numpy as np

from twinstep.framework import dtypes
from twinstep.framework.devices.placement import on_device
from twinstep.framework.dtypes import Array
from twinstep.framework.ops.checks import require_dtype, same_shape, same_size
from twinstep.framework.ops.elementwise import equal, number_like, where
from twinstep.framework.ops.shape import broadcast_to
from twinstep.framework.ops.sliding import (
    Slide,
    first_real_taps,
    padded,
    slid_shape,
    spread_taps,
    sum_dtype,
    tap_views,
)
from twinstep.framework.registry import Op, register_op
from twinstep.framework.sizes import Extent, Shape
from twinstep.framework.tensor import Tensor
from twinstep.framework.types import TensorType

Sizes = tuple[int, ...]


def _require_images(*operands: TensorType) -> None:
    require_dtype("f", *operands)
    if any(operand.ndim != operands[0].ndim or operand.ndim < 3 for operand in operands):
        raise ValueError("the inputs must have the same rank, of at least 3")


def _per_group(channels: Extent, groups: int, which: str) -> Extent:
    if groups < 1 or (isinstance(channels, int) and channels % groups):
        raise ValueError(f"{channels} {which} channels cannot be divided into {groups} groups")
    return channels // groups


def _require_places(y: TensorType, size: Shape, window: Shape, slide: Slide) -> None:
    places = slid_shape(size, window, slide)
    same_shape(y.shape[1:-1], places, "the spatial sizes and the number of windows")


def _conv_type(
    x: TensorType, weight: TensorType, *, groups: int, **slide: Unpack[Slide]
) -> TensorType:
    _require_images(x, weight)
    _per_group(weight.shape[-1], groups, "output")
    what = "the input's channels per group and the weight's"
    same_size(_per_group(x.shape[-1], groups, "input"), weight.shape[-2], what)
    places = slid_shape(x.shape[1:-1], weight.shape[:-2], slide)
    return x.like((x.shape[0], *places, weight.shape[-1]))


def _conv_input_grad_type(
    y: TensorType, weight: TensorType, *, size: Shape, groups: int, **slide: Unpack[Slide]
) -> TensorType:
    _require_images(y, weight)
    channels = same_size(y.shape[-1], weight.shape[-1], "the input's channels and the weight's")
    _per_group(channels, groups, "input")
    _require_places(y, size, weight.shape[:-2], slide)
    return y.like((y.shape[0], *size, weight.shape[-2] * groups))


def _conv_weight_grad_type(
    x: TensorType, y: TensorType, *, window: Shape, groups: int, **slide: Unpack[Slide]
) -> TensorType:
    _require_images(x, y)
    same_size(x.shape[0], y.shape[0], "the batch sizes")
    _per_group(y.shape[-1], groups, "output")
    _require_places(y, x.shape[1:-1], window, slide)
    return x.like((*window, _per_group(x.shape[-1], groups, "input"), y.shape[-1]))


def _by_group(x: Array, groups: int) -> Array:
    """Return [..., channels] as [groups, positions, channels per group]."""
    return x.reshape(math.prod(x.shape[:-1]), groups, x.shape[-1] // groups).swapaxes(0, 1)


def _tap_matrices(weight: Array, groups: int) -> list[Array]:
    """Return each tap's weights as [groups, in channels per group, out channels per group]."""
    dense = np.ascontiguousarray(weight)
    return [_by_group(dense[tap], groups) for tap in np.ndindex(*weight.shape[:-2])]


def _mix(x: Array, matrices: Array) -> Any:
    """Multiply each group of `x`'s channels by its matrix."""
    groups, inputs, outputs = matrices.shape
    if inputs == 1:
        mixed = x[..., None] * matrices[:, 0]
    else:
        mixed = (_by_group(x, groups) @ matrices).swapaxes(0, 1)
    return mixed.reshape(*x.shape[:-1], groups * outputs)


def _conv(x: Array, weight: Array, *, groups: int, **slide: Unpack[Slide]) -> Any:
    window = weight.shape[:-2]
    views = tap_views(padded(x, slide["padding"]), window, slide)
    terms = map(_mix, views, _tap_matrices(weight, groups))
    total = next(terms).astype(sum_dtype(x, window), copy=False)
    for term in terms:
        total += term
    return total.astype(x.dtype, copy=False)


def _conv_input_grad(
    y: Array, weight: Array, *, size: Sizes, groups: int, **slide: Unpack[Slide]
) -> Array:
    y = np.ascontiguousarray(y)
    terms = (_mix(y, matrices.swapaxes(1, 2)) for matrices in _tap_matrices(weight, groups))
    shape = len(y), *size, weight.shape[-2] * groups
    return spread_taps(terms, y, shape, weight.shape[:-2], slide)


def _conv_weight_grad(
    x: Array, y: Array, *, window: Sizes, groups: int, **slide: Unpack[Slide]
) -> Array:
    outputs = _by_group(y, groups)
    views = tap_views(padded(x, slide["padding"]), window, slide)
    taps = [(_by_group(view, groups).swapaxes(1, 2) @ outputs).swapaxes(0, 1) for view in views]
    return np.stack(taps).reshape(*window, x.shape[-1] // groups, y.shape[-1])


def _without(attrs: dict[str, Any], name: str) -> dict[str, Any]:
    return {key: value for key, value in attrs.items() if key != name}


conv: Op[Tensor] = register_op(
    "conv",
    _conv_type,
    _conv,
    [
        lambda g, weight, types, **attrs: conv_input_grad(
            g, weight, size=types[0].shape[1:-1], **attrs
        ),
        lambda g, x, types, **attrs: conv_weight_grad(x, g, window=types[1].shape[:-2], **attrs),
    ],
    primitive=True,
)
conv_input_grad: Op[Tensor] = register_op(
    "conv_input_grad",
    _conv_input_grad_type,
    _conv_input_grad,
    [
        lambda g, weight, **attrs: conv(g, weight, **_without(attrs, "size")),
        lambda g, y, types, **attrs: conv_weight_grad(
            g, y, window=types[1].shape[:-2], **_without(attrs, "size")
        ),
    ],
    primitive=True,
)
conv_weight_grad: Op[Tensor] = register_op(
    "conv_weight_grad",
    _conv_weight_grad_type,
    _conv_weight_grad,
    [
        lambda g, y, types, **attrs: conv_input_grad(
            y, g, size=types[0].shape[1:-1], **_without(attrs, "window")
        ),
        lambda g, x, **attrs: conv(x, g, **_without(attrs, "window")),
    ],
    primitive=True,
)


def window_sum(x: Tensor, *, window: Shape, **slide: Unpack[Slide]) -> Tensor:
    """Return the sum of each window, channel by channel. Padding counts as zero."""
    channels = int(x._type.shape[-1])
    one = on_device(number_like(x, 1), x._type.device)
    ones = broadcast_to(one, shape=(*window, min(channels, 1), channels))
    return conv(x, ones, groups=max(channels, 1), **slide)


def _window_max_type(x: TensorType, *, window: Shape, **slide: Unpack[Slide]) -> TensorType:
    _require_images(x)
    return x.like((x.shape[0], *slid_shape(x.shape[1:-1], window, slide), x.shape[-1]))


def _window_argmax_type(x: TensorType, *, window: Shape, **slide: Unpack[Slide]) -> TensorType:
    return _window_max_type(x, window=window, **slide).like(dtype=dtypes.int32)


def _window_scatter_type(
    y: TensorType, taps: TensorType, *, size: Shape, window: Shape, **slide: Unpack[Slide]
) -> TensorType:
    _require_images(y)
    if taps.dtype is not dtypes.int32:
        raise TypeError(f"the taps must be int32, not {taps.dtype.name}")
    batch, *_, channels = same_shape(y.shape, taps.shape)
    _require_places(y, size, window, slide)
    return y.like((batch, *size, channels))


def _window_max(x: Array, *, window: Sizes, **slide: Unpack[Slide]) -> Any:
    views = tap_views(padded(x, slide["padding"], -np.inf), window, slide)
    best = next(views).copy()
    for view in views:
        np.maximum(best, view, out=best)
    return best


def _window_argmax(x: Array, *, window: Sizes, **slide: Unpack[Slide]) -> Any:
    best = _window_max(x, window=window, **slide)
    views = list(tap_views(padded(x, slide["padding"], -np.inf), window, slide))
    taps = np.zeros(best.shape, np.int32)
    for tap, view in reversed(list(enumerate(views))):
        np.putmask(taps, (view == best) | (view != view), tap)
    # Where the largest value is -inf, the padding ties with it but must not win.
    return np.maximum(taps, first_real_taps(best.shape[1:-1], window, slide)[..., None])


def _window_scatter(
    y: Array, taps: Array, *, size: Sizes, window: Sizes, **slide: Unpack[Slide]
) -> Array:
    terms = (np.where(taps == tap, y, 0) for tap in range(math.prod(window)))
    return spread_taps(terms, y, (len(y), *size, y.shape[-1]), window, slide)


window_max: Op[Tensor] = register_op(
    "window_max",
    _window_max_type,
    _window_max,
    [
        lambda g, x, **attrs: window_scatter(
            g, window_argmax(x, **attrs), size=x._type.shape[1:-1], **attrs
        )
    ],
    primitive=True,
)
# The tap of each window's first largest element, or of its first NaN.
window_argmax: Op[Tensor] = register_op(
    "window_argmax", _window_argmax_type, _window_argmax, primitive=True
)
# Adds each element of `y` to the place that its window's chosen tap looked at.
window_scatter: Op[Tensor] = register_op(
    "window_scatter",
    _window_scatter_type,
    _window_scatter,
    [lambda g, taps, **attrs: window_take(g, taps, **_without(attrs, "size")), None],
    primitive=True,
)


def window_take(x: Tensor, taps: Tensor, *, window: Sizes, **slide: Unpack[Slide]) -> Tensor:
    """Return the element of each window that `taps` chooses, or zero for padding."""
    result = number_like(x, 0)
    for number, tap in enumerate(np.ndindex(*window)):
        # A window of one tap, with the padding that moves it to this tap's place.
        axes = zip(slide["padding"], slide["dilations"], window, tap, strict=True)
        padding = tuple((a - i * d, b - (n - 1 - i) * d) for (a, b), d, n, i in axes)
        one_tap: Slide = {**slide, "padding": padding}
        seen = window_sum(x, window=(1,) * len(window), **one_tap)
        chosen = equal(taps, number_like(taps, number))
        result = where(chosen, seen, result)
    return result

"""Reads the options that many functions share: choices, layouts, window sizes and padding."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_shape
from twinstep.framework.ops.shape import transpose
from twinstep.framework.sizes import Extent, Shape, derive, shapes_differ
from twinstep.framework.tensor import Tensor
from twinstep.tensor.convention import one_of

Ints: TypeAlias = "int | Sequence[int]"
Pairs: TypeAlias = "tuple[tuple[Extent, Extent], ...]"

_FIRST = ("NC", "NCL", "NCW", "NCHW", "NCDHW")
_LAST = ("NLC", "NWC", "NHWC", "NDHWC")


def require_rank(x: Tensor, ranks: Sequence[int], op: str) -> None:
    """Raise ValueError unless the number of `x`'s axes is one of `ranks`."""
    if x.ndim not in ranks:
        raise op_error(ValueError, op, f"expected {' or '.join(map(str, ranks))} axes", x)


def require_shape(x: Tensor, shape: Shape, what: str, op: str, *others: Tensor) -> None:
    """Raise ValueError if `x` cannot have `shape`."""
    if shapes_differ(x._type.shape, shape):
        raise op_error(ValueError, op, f"{what} must have shape {list(shape)}", *others, x)


def is_channels_last(data_format: str, op: str) -> bool:
    """Tell whether a layout such as "NCHW" or "NHWC" has the channels on the last axis."""
    one_of(str(data_format).upper(), _FIRST + _LAST, "data_format", op)
    return data_format.upper() in _LAST


def channel_axis(x: Tensor, data_format: str, op: str) -> int:
    """Return the axis of `x` that holds the channels."""
    if x.ndim < 2:
        raise op_error(ValueError, op, "the input needs a batch axis and a channel axis", x)
    return x.ndim - 1 if is_channels_last(data_format, op) else 1


def move_axis(x: Tensor, source: int, target: int) -> Tensor:
    """Return `x` with one axis moved, or `x` itself if it is in place."""
    if source == target:
        return x
    order = [axis for axis in range(x.ndim) if axis != source]
    return transpose(x, perm=(*order[:target], source, *order[target:]))


def per_axis(value: Any, count: int, what: str, op: str, least: int = 1) -> tuple[int, ...]:
    """Return an integer for each of `count` axes, from one for all or one for each."""
    if type(value) is int and value >= least:
        return (value,) * count
    sizes = tuple(map(operator.index, as_shape(value, op)))
    if len(sizes) not in (1, count) or min(sizes) < least:
        problem = f"{what} must be 1 or {count} integers of at least {least}, not {value!r}"
        raise op_error(ValueError, op, problem)
    return sizes * (count // len(sizes))


def spatial_axes(x: Tensor, data_format: str, op: str) -> range:
    """Return the axes of `x` other than those of the batch and the channels."""
    return range(1, x.ndim - 1) if is_channels_last(data_format, op) else range(2, x.ndim)


def window_padding(
    padding: Any, x: Tensor, axes: range, kernel: Shape, strides: Sequence[int], op: str
) -> Pairs:
    """Return (before, after) for each spatial axis, from any of the forms that Paddle takes.

    Those are "SAME" or "VALID", one number, one or two for each spatial axis, or a pair for
    every axis.
    """
    if type(padding) is int and padding >= 0:
        return ((padding, padding),) * len(axes)
    if isinstance(padding, str):
        one_of(padding.upper(), ("SAME", "VALID"), "padding", op)
        if padding.upper() == "VALID":
            return ((0, 0),) * len(axes)
        totals = [
            derive("max", (size - 1) // stride * stride + width - size, 0)
            for size, width, stride in zip(
                x._type.shape[axes.start :], kernel, strides, strict=False
            )
        ]
        return tuple((total // 2, total - total // 2) for total in totals)
    if isinstance(padding, list | tuple) and padding and isinstance(padding[0], list | tuple):
        if len(padding) != x.ndim or any(
            any(padding[at]) for at in range(x.ndim) if at not in axes
        ):
            problem = f"padding {padding} needs a pair an axis, with zeros for batch and channels"
            raise op_error(ValueError, op, problem, x)
        padding = [width for axis in axes for width in padding[axis]]
    if len(widths := as_shape(padding, op)) == 2 * len(axes):
        flat = per_axis(widths, 2 * len(axes), "padding", op, 0)
        return tuple(zip(flat[::2], flat[1::2], strict=True))
    return tuple((width, width) for width in per_axis(widths, len(axes), "padding", op, 0))

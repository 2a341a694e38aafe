"""Convolution and its transpose. The primitives take the channels last."""

from __future__ import annotations

from typing import Any

from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_shape, as_tensor
from twinstep.framework.ops.shape import reshape, transpose
from twinstep.framework.ops.sliding import Slide
from twinstep.framework.ops.window import conv, conv_input_grad
from twinstep.framework.sizes import Extent
from twinstep.framework.tensor import Tensor
from twinstep.nn.functional.options import (
    Ints,
    channel_axis,
    move_axis,
    per_axis,
    require_rank,
    spatial_axes,
    window_padding,
)
from twinstep.tensor.convention import conventional

__all__ = ["conv1d", "conv1d_transpose", "conv2d", "conv2d_transpose", "conv3d", "conv3d_transpose"]


def _operands(
    rank: int,
    x: Tensor,
    weight: Tensor,
    stride: Ints,
    padding: Any,
    dilation: Ints,
    data_format: str,
    op: str,
) -> tuple[Tensor, Tensor, Slide]:
    """Return the input with its channels last, the weight with its window first, and the slide."""
    x, weight = as_tensor(x), as_tensor(weight)
    require_rank(x, [rank + 2], op)
    require_rank(weight, [rank + 2], op)
    strides, axes = per_axis(stride, rank, "stride", op), spatial_axes(x, data_format, op)
    if isinstance(padding, str) and padding.upper() == "SAME":
        dilation = 1  # as in Paddle, whose pretrained weights were fitted so
    slide = Slide(
        strides=strides,
        padding=window_padding(padding, x, axes, weight._type.shape[2:], strides, op),
        dilations=per_axis(dilation, rank, "dilation", op),
    )
    images = move_axis(x, channel_axis(x, data_format, op), rank + 1)
    return images, transpose(weight, perm=(*range(2, rank + 2), 1, 0)), slide


def _finished(result: Tensor, bias: Tensor | None, data_format: str, op: str) -> Tensor:
    if bias is not None:
        bias, channels = as_tensor(bias, result.dtype), result._type.shape[-1:]
        result = result + (bias if bias._type.shape == channels else reshape(bias, shape=channels))
    return move_axis(result, result.ndim - 1, channel_axis(result, data_format, op))


def convolve(
    rank: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Any,
    dilation: Ints,
    groups: int,
    data_format: str,
) -> Tensor:
    """Convolve over `rank` spatial axes."""
    op = f"conv{rank}d"
    x, weight, slide = _operands(rank, x, weight, stride, padding, dilation, data_format, op)
    return _finished(conv(x, weight, groups=int(groups), **slide), bias, data_format, op)


def convolve_transposed(
    rank: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Any,
    output_padding: Ints,
    dilation: Ints,
    groups: int,
    output_size: Any,
    data_format: str,
) -> Tensor:
    """Apply the transpose of a convolution over `rank` spatial axes."""
    op = f"conv{rank}d_transpose"
    x, weight, slide = _operands(rank, x, weight, stride, padding, dilation, data_format, op)
    strides, gaps, pairs = slide["strides"], slide["dilations"], slide["padding"]
    least = [
        (x._type.shape[at + 1] - 1) * strides[at] + (width - 1) * gaps[at] + 1 - sum(pairs[at])
        for at, width in enumerate(weight._type.shape[:rank])
    ]
    extras: list[Extent] = list(per_axis(output_padding, rank, "output_padding", op, 0))
    limits = list(map(max, strides, gaps))
    if output_size is not None:
        wanted = as_shape(output_size, op)
        if any(extras) or len(wanted) not in (1, rank):
            raise op_error(ValueError, op, f"give output_padding or {rank} output sizes, not both")
        extras = [size - low for size, low in zip(wanted * rank, least, strict=False)]
    for extra, limit in zip(extras, limits, strict=True):
        if isinstance(extra, int) and not 0 <= extra < limit:
            problem = (
                f"the output must be from {least} to less than {limits} more, not {extras} more"
            )
            raise op_error(ValueError, op, problem, x)
    # Whole strides of extra output would make more windows, so they come out of the padding.
    slide["padding"] = tuple(
        (before, after - extra // step * step)
        for (before, after), extra, step in zip(pairs, extras, strides, strict=True)
    )
    size = tuple(low + extra for low, extra in zip(least, extras, strict=True))
    result = conv_input_grad(x, weight, size=size, groups=int(groups), **slide)
    return _finished(result, bias, data_format, op)


@conventional
def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Any = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_format: str = "NCL",
    name: str | None = None,
) -> Tensor:
    """Convolve sequences with a weight [out, in / groups, *kernel]."""
    return convolve(1, x, weight, bias, stride, padding, dilation, groups, data_format)


def conv1d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Any = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
    output_size: Any = None,
    data_format: str = "NCL",
    name: str | None = None,
) -> Tensor:
    """Spread sequences by a weight [in, out / groups, *kernel]: the transpose of `conv1d`."""
    layout = stride, padding, output_padding, dilation, groups, output_size, data_format
    return convolve_transposed(1, x, weight, bias, *layout)


@conventional
def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Any = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Convolve images with a weight [out, in / groups, *kernel]."""
    return convolve(2, x, weight, bias, stride, padding, dilation, groups, data_format)


def conv2d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Any = 0,
    output_padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    output_size: Any = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Spread images by a weight [in, out / groups, *kernel]: the transpose of `conv2d`."""
    layout = stride, padding, output_padding, dilation, groups, output_size, data_format
    return convolve_transposed(2, x, weight, bias, *layout)


@conventional
def conv3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Any = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """Convolve volumes with a weight [out, in / groups, *kernel]."""
    return convolve(3, x, weight, bias, stride, padding, dilation, groups, data_format)


def conv3d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Any = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
    output_size: Any = None,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """Spread volumes by a weight [in, out / groups, *kernel]: the transpose of `conv3d`."""
    layout = stride, padding, output_padding, dilation, groups, output_size, data_format
    return convolve_transposed(3, x, weight, bias, *layout)

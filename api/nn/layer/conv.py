"""Convolution layers."""

from __future__ import annotations

import math
from typing import Any

from twinstep.framework.dtypes import DTypeLike
from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_tensor
from twinstep.framework.tensor import Tensor
from twinstep.nn.functional.conv import convolve, convolve_transposed
from twinstep.nn.functional.options import (
    Ints,
    is_channels_last,
    per_axis,
    require_rank,
    spatial_axes,
    window_padding,
)
from twinstep.nn.functional.padding import PAD_MODES, pad_axes
from twinstep.nn.initializer import Normal
from twinstep.nn.layer.layers import Layer
from twinstep.nn.parameter import AttrLike
from twinstep.tensor.convention import one_of

__all__ = [
    "Conv1D", "Conv1DTranspose", "Conv1d", "Conv2D", "Conv2DTranspose", "Conv2d", "Conv3D",
    "Conv3DTranspose", "Conv3d",
]  # fmt: skip


class _ConvNd(Layer):
    """Holds a convolution's settings, weight and bias."""

    _transposed = False
    _padding_mode = "zeros"

    def __init__(
        self,
        rank: int,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints,
        padding: Any,
        dilation: Ints,
        groups: int,
        weight_attr: AttrLike,
        bias_attr: AttrLike,
        data_format: str,
        dtype: DTypeLike | None = None,
        device: Any = None,
    ) -> None:
        super().__init__()
        op = type(self).__name__
        if groups < 1 or in_channels % groups or out_channels % groups:
            problem = f"{in_channels} and {out_channels} channels do not make {groups} equal groups"
            raise op_error(ValueError, op, problem)
        if weight_attr is False:
            raise op_error(ValueError, op, "a convolution needs a weight")
        self._channel_dim = rank + 1 if is_channels_last(data_format, op) else 1
        self._rank, self._in_channels, self._out_channels = rank, in_channels, out_channels
        self._kernel_size = list(per_axis(kernel_size, rank, "kernel_size", op))
        self._stride = list(per_axis(stride, rank, "stride", op))
        self._dilation = list(per_axis(dilation, rank, "dilation", op))
        self._padding, self._groups, self._data_format = padding, groups, data_format
        self._param_attr, self._bias_attr = weight_attr, bias_attr
        if self._transposed:
            channels, initializer = [in_channels, out_channels // groups], None
        else:
            fan_in = max(math.prod(self._kernel_size) * in_channels, 1)
            channels, initializer = (
                [out_channels, in_channels // groups],
                Normal(0, (2 / fan_in) ** 0.5),
            )
        shape = channels + self._kernel_size
        self.weight = self.create_parameter(shape, weight_attr, dtype, False, initializer, device)
        self.bias = self.create_parameter([out_channels], bias_attr, dtype, True, None, device)

    def extra_repr(self) -> str:
        """Show the settings."""
        names = "kernel_size", "stride", "padding", "dilation", "groups", "data_format"
        settings = ", ".join(f"{name}={getattr(self, '_' + name)}" for name in names)
        return f"{self._in_channels}, {self._out_channels}, {settings}"


class _Conv(_ConvNd):
    def _pad_with(self, padding_mode: str) -> None:
        one_of(padding_mode, ("zeros", *PAD_MODES[1:]), "padding_mode", type(self).__name__)
        self._padding_mode = padding_mode

    def forward(self, x: Tensor) -> Tensor:
        """Convolve `x`."""
        padding = self._padding
        if self._padding_mode != "zeros":
            x, op, padding = as_tensor(x), type(self).__name__, 0
            require_rank(x, [self._rank + 2], op)
            axes = spatial_axes(x, self._data_format, op)
            widths = window_padding(
                self._padding, x, axes, tuple(self._kernel_size), self._stride, op
            )
            x = pad_axes(x, dict(zip(axes, widths, strict=True)), self._padding_mode)
        layout = self._stride, padding, self._dilation, self._groups, self._data_format
        return convolve(self._rank, x, self.weight, self.bias, *layout)


class _ConvTranspose(_ConvNd):
    _transposed = True
    output_padding: Ints

    def forward(self, x: Tensor, output_size: Any = None) -> Tensor:
        """Spread `x`; `output_size` takes the place of the layer's `output_padding`."""
        extra = self.output_padding if output_size is None else 0
        layout = self._dilation, self._groups, output_size, self._data_format
        return convolve_transposed(
            self._rank, x, self.weight, self.bias, self._stride, self._padding, extra, *layout
        )


class Conv1D(_Conv):
    """Convolves sequences; see `functional.conv1d`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Any = 0,
        dilation: Ints = 1,
        groups: int = 1,
        *,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: DTypeLike | None = None,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCL",
    ) -> None:
        layout = in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        super().__init__(1, *layout, weight_attr, bias and bias_attr, data_format, dtype, device)
        self._pad_with(padding_mode)


class Conv1DTranspose(_ConvTranspose):
    """Spreads sequences; see `functional.conv1d_transpose`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Any = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        dilation: Ints = 1,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCL",
    ) -> None:
        layout = in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        super().__init__(1, *layout, weight_attr, bias_attr, data_format)
        self.output_padding = output_padding


class Conv2D(_Conv):
    """Convolves images; see `functional.conv2d`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Any = 0,
        dilation: Ints = 1,
        groups: int = 1,
        *,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: DTypeLike | None = None,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCHW",
    ) -> None:
        layout = in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        super().__init__(2, *layout, weight_attr, bias and bias_attr, data_format, dtype, device)
        self._pad_with(padding_mode)


class Conv2DTranspose(_ConvTranspose):
    """Spreads images; see `functional.conv2d_transpose`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Any = 0,
        output_padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCHW",
    ) -> None:
        layout = in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        super().__init__(2, *layout, weight_attr, bias_attr, data_format)
        self.output_padding = output_padding


class Conv3D(_Conv):
    """Convolves volumes; see `functional.conv3d`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Any = 0,
        dilation: Ints = 1,
        groups: int = 1,
        *,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: DTypeLike | None = None,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCDHW",
    ) -> None:
        layout = in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        super().__init__(3, *layout, weight_attr, bias and bias_attr, data_format, dtype, device)
        self._pad_with(padding_mode)


class Conv3DTranspose(_ConvTranspose):
    """Spreads volumes; see `functional.conv3d_transpose`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Any = 0,
        output_padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCDHW",
    ) -> None:
        layout = in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        super().__init__(3, *layout, weight_attr, bias_attr, data_format)
        self.output_padding = output_padding


Conv1d = Conv1D
Conv2d = Conv2D
Conv3d = Conv3D

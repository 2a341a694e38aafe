"""Layers that resize, pad and rearrange images."""

from __future__ import annotations

import numbers
from typing import Any

from twinstep.nn import functional as F
from twinstep.nn.functional.options import Ints
from twinstep.nn.layer.layers import FunctionLayer

__all__ = [
    "ChannelShuffle", "Fold", "Pad1D", "Pad2D", "Pad3D", "PixelShuffle", "PixelUnshuffle",
    "ReflectionPad1D", "ReflectionPad2D", "ReplicationPad1D", "ReplicationPad2D", "Unfold",
    "Upsample", "UpsamplingBilinear2D", "UpsamplingNearest2D", "ZeroPad1D", "ZeroPad2D",
    "ZeroPad3D",
]  # fmt: skip


class Upsample(FunctionLayer):
    """Applies `functional.interpolate`."""

    def __init__(
        self,
        size: Any = None,
        scale_factor: Any = None,
        mode: str = "nearest",
        align_corners: bool = False,
        align_mode: int = 0,
        data_format: str | None = None,
        recompute_scale_factor: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.interpolate,
            size=size,
            scale_factor=scale_factor,
            mode=mode,
            align_corners=align_corners,
            align_mode=align_mode,
            data_format=data_format,
            recompute_scale_factor=recompute_scale_factor,
        )


class UpsamplingNearest2D(FunctionLayer):
    """Resizes images by repeating the nearest pixel."""

    def __init__(
        self,
        size: Any = None,
        scale_factor: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.interpolate, size=size, scale_factor=scale_factor, data_format=data_format
        )


class UpsamplingBilinear2D(FunctionLayer):
    """Resizes images bilinearly, with aligned corners."""

    def __init__(
        self,
        size: Any = None,
        scale_factor: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.interpolate,
            size=size,
            scale_factor=scale_factor,
            data_format=data_format,
            mode="bilinear",
            align_corners=True,
        )


class PixelShuffle(FunctionLayer):
    """Applies `functional.pixel_shuffle`."""

    _prefix = "_"

    def __init__(
        self, upscale_factor: int, data_format: str = "NCHW", name: str | None = None
    ) -> None:
        super().__init__(F.pixel_shuffle, upscale_factor=upscale_factor, data_format=data_format)


class PixelUnshuffle(FunctionLayer):
    """Applies `functional.pixel_unshuffle`."""

    _prefix = "_"

    def __init__(
        self, downscale_factor: int, data_format: str = "NCHW", name: str | None = None
    ) -> None:
        super().__init__(
            F.pixel_unshuffle, downscale_factor=downscale_factor, data_format=data_format
        )


class ChannelShuffle(FunctionLayer):
    """Applies `functional.channel_shuffle`."""

    _prefix = "_"

    def __init__(self, groups: int, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(F.channel_shuffle, groups=groups, data_format=data_format)


class Unfold(FunctionLayer):
    """Applies `functional.unfold`."""

    def __init__(
        self,
        kernel_sizes: Ints,
        dilations: Ints = 1,
        paddings: Ints = 0,
        strides: Ints = 1,
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.unfold,
            kernel_sizes=kernel_sizes,
            dilations=dilations,
            paddings=paddings,
            strides=strides,
        )


class Fold(FunctionLayer):
    """Applies `functional.fold`."""

    def __init__(
        self,
        output_sizes: Ints,
        kernel_sizes: Ints,
        dilations: Ints = 1,
        paddings: Ints = 0,
        strides: Ints = 1,
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.fold,
            output_sizes=output_sizes,
            kernel_sizes=kernel_sizes,
            dilations=dilations,
            paddings=paddings,
            strides=strides,
        )


class _Pad(FunctionLayer):
    _prefix = "_"

    def __init__(self, rank: int, padding: Any, mode: str, value: float, data_format: str) -> None:
        widths = [padding] * 2 * rank if isinstance(padding, numbers.Integral) else padding
        options = {"mode": mode, "value": value, "data_format": data_format}
        super().__init__(F.pad, pad=widths, pad_from_left_axis=False, **options)


class Pad1D(_Pad):
    """Pads sequences: left and right."""

    def __init__(
        self,
        padding: Any,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str = "NCL",
        name: str | None = None,
    ) -> None:
        super().__init__(1, padding, mode, value, data_format)


class ZeroPad1D(Pad1D):
    """Pad1D with zeros."""

    def __init__(self, padding: Any, data_format: str = "NCL", name: str | None = None) -> None:
        super().__init__(padding, "constant", 0.0, data_format)


class ReflectionPad1D(Pad1D):
    """Pad1D with mode "reflect" for its edges."""

    def __init__(self, padding: Any, data_format: str = "NCL", name: str | None = None) -> None:
        super().__init__(padding, "reflect", 0.0, data_format)


class ReplicationPad1D(Pad1D):
    """Pad1D with mode "replicate" for its edges."""

    def __init__(self, padding: Any, data_format: str = "NCL", name: str | None = None) -> None:
        super().__init__(padding, "replicate", 0.0, data_format)


class Pad2D(_Pad):
    """Pads images: left, right, top and bottom."""

    def __init__(
        self,
        padding: Any,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(2, padding, mode, value, data_format)


class ZeroPad2D(Pad2D):
    """Pad2D with zeros."""

    def __init__(self, padding: Any, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(padding, "constant", 0.0, data_format)


class ReflectionPad2D(Pad2D):
    """Pad2D with mode "reflect" for its edges."""

    def __init__(self, padding: Any, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(padding, "reflect", 0.0, data_format)


class ReplicationPad2D(Pad2D):
    """Pad2D with mode "replicate" for its edges."""

    def __init__(self, padding: Any, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(padding, "replicate", 0.0, data_format)


class Pad3D(_Pad):
    """Pads volumes: left, right, top, bottom, front and back."""

    def __init__(
        self,
        padding: Any,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str = "NCDHW",
        name: str | None = None,
    ) -> None:
        super().__init__(3, padding, mode, value, data_format)


class ZeroPad3D(Pad3D):
    """Pad3D with zeros."""

    def __init__(self, padding: Any, data_format: str = "NCDHW", name: str | None = None) -> None:
        super().__init__(padding, "constant", 0.0, data_format)

"""Cases for convolution, pooling and resampling."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from twinstep.check.cases.activation import functional
from twinstep.check.cases.forms import Form, T, call
from twinstep.check.cases.values import Shape
from twinstep.framework.dtypes import Array

_SPACES = {1: (7,), 2: (5, 6), 3: (3, 4, 3)}
_CHANNELS_LAST = {1: "NLC", 2: "NHWC", 3: "NDHWC"}


def _convolutions(rank: int, transposed: bool) -> Iterator[Form]:
    space = _SPACES[rank]
    # Batch, channels in and out, window, and options. 19 channels leave a vector's tail.
    choices: list[tuple[int, int, int, Shape, dict[str, Any]]] = [
        (2, 3, 4, (3,) * rank, {"padding": 1}),
        (1, 1, 1, (1,) * rank, {}),
        (0, 2, 3, (2,) * rank, {}),
        (1, 3, 19, (2, 3, 1)[:rank], {"stride": 2}),
        (2, 19, 2, (1,) * rank, {"stride": 3}),
        (1, 2, 3, (2,) * rank, {"dilation": 2, "padding": [1, 0, 1][:rank]}),
        (2, 4, 6, (2,) * rank, {"groups": 2}),
        (2, 9, 9, (3,) * rank, {"groups": 9, "padding": 1, "stride": 2}),
        (1, 2, 2, (2,) * rank, {"padding": "SAME", "stride": 2}),
        (2, 3, 2, (2,) * rank, {"data_format": _CHANNELS_LAST[rank]}),
    ]
    if rank == 1:  # a long sum of taps is kept in float64
        choices.append((1, 2, 2, (70,), {"padding": 35}))
    choices.append((1, 2, 2, (2,) * rank, {"padding": [0, 2, 1, 0, 2, 1][: 2 * rank]}))
    if transposed:
        choices.append((1, 2, 3, (3,) * rank, {"stride": 2, "output_padding": 1, "padding": 1}))
    for at, (batch, ins, outs, window, options) in enumerate(choices):
        groups = options.get("groups", 1)
        x = (batch, *space, ins) if "data_format" in options else (batch, ins, *space)
        weight = (ins, outs // groups) if transposed else (outs, ins // groups)
        yield call(T(x), T((*weight, *window)), None if at % 2 else T((outs,)), **options)


def _pools(rank: int, *extras: dict[str, Any]) -> Iterator[Form]:
    choices = [
        (2, 3, {"kernel_size": 2}),
        (0, 2, {"kernel_size": 2}),
        (1, 1, {"kernel_size": 1, "stride": 2}),
        (1, 19, {"kernel_size": 3, "stride": 1, "padding": 1}),
        (2, 2, {"kernel_size": 2, "stride": 2, "ceil_mode": True}),
        *((2, 2, {"kernel_size": 3, "stride": 2, "padding": 1, **extra}) for extra in extras),
    ]
    return (
        call(T((batch, channels, *_SPACES[rank])), **options)
        for batch, channels, options in choices
    )


def _average(x: Array, kernel_size: int, stride: int = 0, padding: int = 0, **flags: bool) -> Any:
    """Average along one axis after another, as a product with a band matrix."""
    stride = stride or kernel_size
    for size in x.shape[2:]:
        room = size + 2 * padding - kernel_size + (stride - 1) * flags.get("ceil_mode", False)
        offsets = np.arange(size)[:, None] - np.arange(0, room + 1, stride) + padding
        band = (offsets >= 0) & (offsets < kernel_size)
        x = np.tensordot(
            x, band / (band.sum(0) if flags.get("exclusive", True) else kernel_size), (2, 0)
        )
    return x


for rank, space in _SPACES.items():
    functional(f"conv{rank}d", _convolutions(rank, transposed=False))
    functional(f"conv{rank}d_transpose", _convolutions(rank, transposed=True))
    functional(f"max_pool{rank}d", _pools(rank, {"return_mask": True}))
    functional(
        f"avg_pool{rank}d",
        _pools(rank, {"exclusive": False}),
        reference=_average,
        without=["special"],
    )
    _adaptive = [
        call(T((n, 2, *space)), size) for n, size in ((2, 1), (0, 2), (1, 2), (2, 3), (1, 8))
    ]
    functional(f"adaptive_avg_pool{rank}d", _adaptive)
    functional(
        f"adaptive_max_pool{rank}d", [*_adaptive, call(T((1, 2, *space)), 2, return_mask=True)]
    )

_PLACES: Array = np.array([[[[0, 3], [9, 14]]]], "int32")
functional("max_unpool2d", [call(T((1, 1, 2, 2)), _PLACES, 2)], unknown="none")
functional(
    "interpolate upsample",
    [
        call(T((batch, 2, *_SPACES[rank])), mode=mode, data_format=layout, **options)
        for mode, rank, layout in (
            ("linear", 1, "NCW"),
            *((mode, 2, "NCHW") for mode in ("nearest", "bilinear", "bicubic", "area")),
            ("trilinear", 3, "NCDHW"),
        )
        for batch, options in (
            (1, {"scale_factor": 2}),
            (0, {"size": [2] * rank}),
            (2, {"size": [1, 9, 2][:rank], "align_corners": mode not in ("nearest", "area")}),
        )
    ],
)
functional(
    "grid_sample",
    [
        call(T((batch, 2, 4, 5)), T((batch, 3, 2, 2)), mode, padding, corners)
        for mode, padding in itertools.product(
            ("bilinear", "nearest"), ("zeros", "border", "reflection")
        )
        for batch, corners in ((2, True), (1, False))
    ],
    without=["ties", "special"],
)
functional(
    "affine_grid",
    [
        call(T((2, 2, 3)), [2, 1, 3, width], corners)
        for width in (1, 4)
        for corners in (True, False)
    ],
)
_PATCHES = [{}, {"strides": 2, "paddings": 1}]
functional("unfold", [call(T((n, 2, 4, 4)), 2, **options) for n in (0, 2) for options in _PATCHES])
functional(
    "fold", [call(T((n, 8, 9)), [4, 4], 2, **options) for n in (0, 2) for options in _PATCHES]
)
functional(
    "pixel_shuffle pixel_unshuffle channel_shuffle",
    [call(T((n, 4, 2, 4)), 2, layout) for n in (0, 2) for layout in ("NCHW", "NHWC")],
)
functional("temporal_shift", [call(T((n, 8, 2, 1)), 2) for n in (2, 4)])

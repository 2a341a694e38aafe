"""Cases for normalisation and distances."""

from __future__ import annotations

from typing import Any

import numpy as np

from twinstep.check.cases.activation import functional
from twinstep.check.cases.forms import FEW_SHAPES, T, along_axes, call, emptied
from twinstep.check.cases.values import positive, real
from twinstep.framework.dtypes import Array

_ROWS = [
    ((1, 1), 1),
    ((3, 5), 1),
    ((2, 37), 1),
    ((2, 3, 4), 1),
    ((2, 3, 4), 2),
    ((0, 3), 1),
    ((2, 0, 3), 1),
]
_IMAGES = [
    ((3, 4, 5), "NCL"),
    ((2, 4, 3, 3), "NCHW"),
    ((2, 3, 3, 4), "NHWC"),
    ((0, 4, 2, 2), "NCHW"),
]
_CHANNELS = T((4,))


def _layer_norm(x: Array, shape: list[int], weight: Any = 1, bias: Any = 0) -> Any:
    if not x.size:
        return x
    axes = tuple(range(-len(shape), 0))
    centred = x - x.mean(axes, keepdims=True)
    unit = centred / np.sqrt(np.square(centred).mean(axes, keepdims=True) + 1e-5)
    return (unit.reshape(*x.shape[: -len(shape)], -1) * weight + bias).reshape(x.shape)


def _batch_norm(x: Array, *vectors: Array, training: bool, data_format: str) -> Any:
    axis = data_format.index("C")
    x = np.moveaxis(x, axis, -1)
    mean, variance, weight, bias = vectors
    if training and x.size:
        rows = x.reshape(-1, len(mean))
        mean, variance = rows.mean(0), rows.var(0)
    return np.moveaxis((x - mean) / np.sqrt(variance + 1e-5) * weight + bias, -1, axis)


functional(
    "layer_norm",
    [
        call(
            T(shape),
            list(shape[-count:]),
            **dict.fromkeys(given, T((int(np.prod(shape[-count:])),))),
        )
        for shape, count in [*_ROWS, ((5,), 1)]
        for given in ((), ("weight", "bias"), ("bias",))
    ],
    reference=_layer_norm,
)
functional("rms_norm", [call(T(x), [x[-1]], T(x[-1:])) for x, count in _ROWS if count == 1])
functional(
    "batch_norm",
    [
        call(
            T(shape),
            T(channels, real, fixed=True),
            T(channels, positive, fixed=True),
            T(channels),
            T(channels),
            training=training,
            data_format=layout,
        )
        for shape, layout in [((5, 4), "NC"), ((1, 4), "NC"), ((3, 1, 2), "NCL"), *_IMAGES]
        for channels in [(shape[layout.index("C")],)]
        for training in (True, False)
    ],
    reference=_batch_norm,
)
functional(
    "group_norm",
    [
        call(T(shape), groups, weight=_CHANNELS, bias=_CHANNELS, data_format=layout)
        for shape, layout in _IMAGES
        for groups in (1, 2)
    ],
)
functional(
    "instance_norm",
    [call(T(x), weight=_CHANNELS, bias=_CHANNELS) for x, layout in _IMAGES if layout[1] == "C"],
)
functional(
    "local_response_norm",
    [call(T(x), size, 0.1, data_format=f) for x, f in _IMAGES for size in (2, 3)],
)
functional(
    "normalize", [call(T(x), p, axis) for x, axis in along_axes(FEW_SHAPES[1:]) for p in (1, 2)]
)
functional("cosine_similarity", [call(T(x), T(x), axis) for x, axis in along_axes(FEW_SHAPES[1:])])
functional(
    "pairwise_distance",
    [call(T(x), T(x[-1:]), p) for x in ((3,), (2, 19), *emptied((2, 3))) for p in (1.0, 2.0, 3.0)],
)

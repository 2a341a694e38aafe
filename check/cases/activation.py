"""Cases for activations, softmax, dropout and attention."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Unpack

import numpy as np

from twinstep.check.cases.case import Options, define
from twinstep.check.cases.elementwise import ERF
from twinstep.check.cases.forms import FEW_SHAPES, Form, T, along_axes, call, each_shape, resized
from twinstep.check.cases.values import real, unit
from twinstep.framework.dtypes import Array


def functional(names: str, forms: Iterable[Form], **options: Unpack[Options]) -> None:
    """Define functions of `nn.functional`."""
    define(" ".join(f"nn.functional.{name}" for name in names.split()), forms, **options)


def _softplus(x: Array) -> Any:
    return np.logaddexp(0, x)


def _gelu(x: Array, approximate: bool = False) -> Any:
    bent = np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)) if approximate else ERF(x / 2**0.5)
    return x * (1 + bent) / 2


def _log_softmax(x: Array, axis: int) -> Any:
    if not x.size or not x.ndim:
        return x - x
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.logaddexp.reduce(shifted, axis, keepdims=True)


_ACTIVATIONS: list[tuple[str, list[dict[str, Any]], Any]] = [
    ("relu", [], lambda x: np.maximum(x, 0)),
    ("relu6", [], lambda x: np.clip(x, 0, 6)),
    ("leaky_relu", [], lambda x: np.where(x < 0, x / 100, x)),
    ("gelu", [{}, {"approximate": True}], _gelu),
    ("silu swish", [], lambda x: x * np.exp(-_softplus(-x))),
    ("mish", [], lambda x: x * np.tanh(_softplus(x))),
    ("log_sigmoid", [], lambda x: -_softplus(-x)),
    ("softplus", [{}, {"beta": 2, "threshold": 15}], None),
    ("softsign", [], lambda x: x / (1 + np.abs(x))),
    ("tanh", [], np.tanh),
    ("sigmoid tanhshrink", [], None),
    ("elu celu", [{"alpha": 0.5}], None),
    ("selu hardswish hardsigmoid hardtanh hardshrink softshrink thresholded_relu", [], None),
    ("rrelu", [{}, {"training": False}], None),
]
for name, variants, reference in _ACTIVATIONS:
    functional(name, each_shape(real, *variants), reference=reference, unknown="all")

_ROWS = [call(T(shape), axis) for shape, axis in [*along_axes(), ((3, 130), -1), ((130, 19), 0)]]
functional("softmax", _ROWS, reference=lambda x, axis: np.exp(_log_softmax(x, axis)), unknown="all")
define("softmax", _ROWS[:12])
functional("log_softmax", _ROWS, reference=_log_softmax, unknown="all")
functional("gumbel_softmax", each_shape(real, {"temperature": 0.5}, shapes=FEW_SHAPES))
functional("glu", [call(T(resized(x, axis, 4)), axis) for x, axis in along_axes(FEW_SHAPES[1:])])
functional("swiglu", [call(T((2, 6))), call(T((0, 2))), call(T((19,)), T((19,)))])
functional("maxout", [call(T((n, 6, 2, 4)), 2, axis) for n in (0, 2) for axis in (1, -1)])
functional(
    "prelu",
    [
        call(T(x), T((w,), unit))
        for x, w in (((), 1), ((3,), 1), ((2, 3), 3), ((0, 3, 2), 3), ((2, 3, 2, 2), 3))
    ],
)
functional(
    "dropout",
    [
        *(
            call(T(shape), p, training=training, mode=mode)
            for shape in FEW_SHAPES
            for p, training in ((0, True), (0.3, True), (1, True), (0.3, False))
            for mode in ("upscale_in_train", "downscale_in_infer")
        ),
        *(call(T((2, 3, 4)), 0.5, axis=axis) for axis in (1, [0, 2])),
    ],
    unknown="all",
)
for rank in (1, 2, 3):
    functional(f"dropout{rank}d", [call(T((n, 3, *[2] * rank)), 0.5) for n in (0, 2)])
functional("alpha_dropout", [call(T(shape), p) for shape in FEW_SHAPES for p in (0.3, 1)])
functional("feature_alpha_dropout", [call(T((n, 3, 2)), 0.3) for n in (0, 2)])
functional(
    "scaled_dot_product_attention",
    [
        call(
            T((batch, queries, 2, 4)),
            T((batch, keys, 2, 4)),
            T((batch, keys, 2, 4)),
            mask,
            is_causal=causal,
        )
        for batch, queries, keys in ((2, 3, 3), (1, 1, 5), (0, 2, 2))
        for mask, causal in ((None, False), (None, True), (T((1, 1, queries, keys)), False))
    ],
    without=["offset", "large"],
)

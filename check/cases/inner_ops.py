"""Cases for the rules of ops that no public function reaches. Paddle has no such ops."""

from __future__ import annotations

from typing import Any

import numpy as np

from twinstep.check.cases.case import define
from twinstep.check.cases.forms import FEW_SHAPES, Form, T, call, with_empties
from twinstep.check.cases.values import masks, positive
from twinstep.framework.registry import OPS

INNER = "ops."


def _inner(name: str, forms: list[Form], rule: str = "", **options: Any) -> None:
    """Define calls of an op, or of another of its rules."""

    def function(_: Any, *tensors: Any, **attrs: Any) -> Any:
        return getattr(OPS[name], rule or "__call__")(*tensors, **attrs)

    define(INNER + name + f".{rule}" * bool(rule), forms, function=function, **options)


# A Program that is differentiated after `prim.decompose` uses these gradient rules.
_inner(
    "dot",
    [
        call(T((*batch, m, k)), T((*batch, k, n)))
        for batch in ((), (2,), (3, 1))
        for m, k, n in with_empties((3, 3, 3), (2, 3, 4))
    ],
    kinds="ifc",
    reference=np.matmul,
    unknown="all",
)
_inner(
    "sum_to",
    [call(T((2, 3, 4)), shape=shape) for shape in ((), (4,), (3, 1), (2, 1, 4), (2, 3, 4))],
    kinds="ifc",
    unknown="all",
)
_inner(
    "linear_scan",
    [call(T(shape), T(shape), axis=axis) for shape in ((1, 2), (9, 3), (2, 0)) for axis in (0, 1)],
    without=["large", "offset"],
)

# Windows that lie partly in the padding, and hold only -inf or only zeros.
_inner(
    "window_argmax",
    [
        call(
            T((2, *(4, 5, 3)[:rank], 9), masks),
            window=(3, 2, 2)[:rank],
            strides=strides[:rank],
            padding=padding[:rank],
            dilations=dilations[:rank],
        )
        for rank in (1, 2, 3)
        for strides, padding, dilations in (
            ((1, 1, 1), ((2, 0), (1, 1), (0, 1)), (1, 1, 1)),
            ((2, 1, 3), ((3, 1), (2, 0), (1, 1)), (2, 3, 1)),
            ((1, 2, 1), ((-1, 2), (1, -1), (0, 0)), (1, 1, 2)),
            ((1, 1, 1), ((4, 0), (3, 0), (3, 0)), (1, 1, 1)),
            ((1, 1, 1), ((-4, 3), (0, 0), (0, 0)), (1, 1, 1)),
        )
    ],
    order=0,
)

# `Program.clone(for_test=True)` puts these in the place of the ops.
_inner(
    "dropout",
    [
        call(T(shape), np.array([1, 2]), p=0.25, upscale=upscale, mask_shape=shape)
        for shape in FEW_SHAPES
        for upscale in (False, True)
    ],
    rule="for_test",
    reference=lambda x, key, p, upscale, mask_shape: (
        x if upscale else x * (1 - p),
        np.ones(mask_shape, bool),
    ),
    unknown="none",
)
_inner(
    "batch_norm",
    [
        call(
            T((2, 3, 4)),
            T((4,)),
            T((4,), positive),
            T((4,)),
            T((4,)),
            axis=2,
            epsilon=0.1,
            momentum=0.9,
        )
    ],
    rule="for_test",
    reference=lambda x, mean, variance, weight, bias, epsilon, **_: (
        (x - mean) / np.sqrt(variance + epsilon) * weight + bias,
        mean,
        variance,
    ),
)

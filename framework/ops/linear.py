"""The affine map of a dense layer, as one op."""

from __future__ import annotations

import math
from typing import Any

from twinstep.framework.dtypes import Array
from twinstep.framework.ops.checks import require_dtype, same_size
from twinstep.framework.ops.matmul import matmul_grad
from twinstep.framework.ops.reduce import reduce_sum
from twinstep.framework.registry import register_op
from twinstep.framework.types import TensorType

UNTRANSPOSED = {"transpose_x": False, "transpose_y": False}


def _linear_type(x: TensorType, weight: TensorType, bias: TensorType) -> TensorType:
    require_dtype("f", x, weight, bias)
    if not x.ndim or weight.ndim != 2 or bias.ndim != 1:
        raise ValueError("expected an input [..., in], a weight [in, out] and a bias [out]")
    same_size(x.shape[-1], weight.shape[0], "the input's last size and the weight's first")
    width = same_size(weight.shape[1], bias.shape[0], "the widths of the weight and the bias")
    return x.like((*x.shape[:-1], width))


def _linear(x: Array, weight: Array, bias: Array) -> Any:
    if x.ndim <= 2:
        return x @ weight + bias
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    return (rows @ weight + bias).reshape(*x.shape[:-1], len(bias))


linear = register_op(
    "linear",
    _linear_type,
    _linear,
    [
        lambda g, weight, types: matmul_grad(
            g, weight, of="x", shape=types[0].shape, **UNTRANSPOSED
        ),
        lambda g, x, types: matmul_grad(g, x, of="y", shape=types[1].shape, **UNTRANSPOSED),
        lambda g: reduce_sum(g, axes=tuple(range(g.ndim - 1)), keepdim=False),
    ],
)

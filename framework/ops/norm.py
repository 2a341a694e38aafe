"""Layer normalisation and its gradient, over the trailing axes that the weight covers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from twinstep.framework.dtypes import Array
from twinstep.framework.ops.checks import require_dtype, same_shape
from twinstep.framework.ops.reduce import blocked_sum
from twinstep.framework.registry import Op, register_op
from twinstep.framework.tensor import Tensor
from twinstep.framework.types import TensorType


def _layer_norm_type(
    x: TensorType, weight: TensorType, bias: TensorType, *, epsilon: float
) -> TensorType:
    require_dtype("f", x, weight, bias)
    same_shape(weight.shape, bias.shape, "the shapes of the weight and the bias")
    trailing = x.shape[max(x.ndim - weight.ndim, 0) :]
    same_shape(trailing, weight.shape, "the input's last axes and the normalised shape")
    return x


def _average(x: Array, rank: int) -> Any:
    axes = tuple(range(x.ndim - rank, x.ndim))
    return blocked_sum(x, axes=axes, keepdim=True) / math.prod(x.shape[x.ndim - rank :])


def _standardised(x: Array, rank: int, epsilon: float) -> tuple[Any, Any]:
    centred = x - _average(x, rank)
    deviation = np.sqrt(_average(np.square(centred), rank) + epsilon)
    return centred / deviation, deviation


def _layer_norm(x: Array, weight: Array, bias: Array, *, epsilon: float) -> Any:
    return _standardised(x, weight.ndim, epsilon)[0] * weight + bias


layer_norm = register_op(
    "layer_norm",
    _layer_norm_type,
    _layer_norm,
    lambda g, x, weight, epsilon: layer_norm_grad(g, x, weight, epsilon=epsilon),
)


def _layer_norm_grad_types(
    grad: TensorType, x: TensorType, weight: TensorType, *, epsilon: float
) -> tuple[TensorType, ...]:
    same_shape(grad.shape, x.shape)
    return _layer_norm_type(x, weight, weight, epsilon=epsilon), weight, weight


def _layer_norm_grad(grad: Array, x: Array, weight: Array, *, epsilon: float) -> tuple[Any, ...]:
    rank = weight.ndim
    unit, deviation = _standardised(x, rank, epsilon)
    scaled = grad * weight
    grad_x = (scaled - _average(scaled, rank) - unit * _average(scaled * unit, rank)) / deviation
    rows = tuple(range(x.ndim - rank))
    return grad_x, *(blocked_sum(part, axes=rows, keepdim=False) for part in (grad * unit, grad))


# Returns the gradients of the input, the weight and the bias.
layer_norm_grad: Op[tuple[Tensor, ...]] = register_op(
    "layer_norm_grad", _layer_norm_grad_types, _layer_norm_grad
)

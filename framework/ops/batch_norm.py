"""Batch normalisation over every axis but `axis`, and its gradient."""

from __future__ import annotations

from typing import Any

import numpy as np

from twinstep.framework.dtypes import Array
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops.checks import require_axis, require_dtype, same_shape
from twinstep.framework.ops.fused import fused
from twinstep.framework.ops.reduce import Axes, blocked_sum
from twinstep.framework.ops.shape import reshape
from twinstep.framework.registry import Op, register_op
from twinstep.framework.tensor import Tensor
from twinstep.framework.types import TensorType


def other_axes(rank: int, axis: int) -> Axes:
    """Return the axes that a channel's statistics cover."""
    return (*range(axis), *range(axis + 1, rank))


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """Reshape `vector` so that it broadcasts along one of `rank` axes."""
    return reshape(vector, shape=(vector._type.size, *[1] * (rank - axis - 1)))


@fused
def batch_norm_infer(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor,
    bias: Tensor,
    *,
    axis: int,
    epsilon: float,
) -> Tensor:
    """Normalise with the given statistics."""
    vectors = mean, weight / ew.sqrt(variance + epsilon), bias
    centre, scale, shift = (along(vector, axis, x.ndim) for vector in vectors)
    return (x - centre) * scale + shift


def _batch_norm_types(
    x: TensorType,
    mean: TensorType,
    variance: TensorType,
    weight: TensorType,
    bias: TensorType,
    *,
    axis: int,
    **_: float,
) -> tuple[TensorType, ...]:
    require_dtype("f", x, mean, variance, weight, bias)
    require_axis(x, axis)
    for vector in (mean, variance, weight, bias):
        same_shape(vector.shape, (x.shape[axis],), "the shapes of a parameter and the channels")
    return x, mean, variance


def _average(x: Array, axis: int) -> Any:
    total = blocked_sum(x, axes=other_axes(x.ndim, axis), keepdim=True)
    return total / (x.size // max(total.size, 1))


def _standardised(x: Array, axis: int, epsilon: float) -> tuple[Any, Any, Any]:
    mean = _average(x, axis)
    variance = _average(np.square(x - mean), axis)
    return (x - mean) / np.sqrt(variance + epsilon), mean, variance


def _batch_norm(
    x: Array,
    mean: Array,
    variance: Array,
    weight: Array,
    bias: Array,
    *,
    axis: int,
    epsilon: float,
    momentum: float,
) -> tuple[Any, ...]:
    unit, centre, spread = _standardised(x, axis, epsilon)
    if x.size:
        mean = momentum * mean + (1 - momentum) * centre.ravel()
        variance = momentum * variance + (1 - momentum) * spread.ravel()
    return unit * weight.reshape(centre.shape) + bias.reshape(centre.shape), mean, variance


def _for_test(*tensors: Tensor, axis: int, epsilon: float, momentum: float) -> tuple[Tensor, ...]:
    return batch_norm_infer(*tensors, axis=axis, epsilon=epsilon), *tensors[1:3]


def _gradients(
    g: tuple[Tensor, ...], x: Tensor, weight: Tensor, axis: int, epsilon: float
) -> list[Tensor | None]:
    grad_x, *others = batch_norm_grad(g[0], x, weight, axis=axis, epsilon=epsilon)
    return [grad_x, None, None, *others]


# Returns the result, and the running mean and variance after this batch, which have no gradient.
batch_norm = register_op(
    "batch_norm", _batch_norm_types, _batch_norm, _gradients, for_test=_for_test
)


def _batch_norm_grad(
    grad: Array, x: Array, weight: Array, *, axis: int, epsilon: float
) -> tuple[Any, ...]:
    unit, _, variance = _standardised(x, axis, epsilon)
    scale = weight.reshape(variance.shape) / np.sqrt(variance + epsilon)
    grad_x = (grad - _average(grad, axis) - unit * _average(grad * unit, axis)) * scale
    axes = other_axes(x.ndim, axis)
    return grad_x, *(blocked_sum(part, axes=axes, keepdim=False) for part in (grad * unit, grad))


def _batch_norm_grad_types(
    grad: TensorType, x: TensorType, weight: TensorType, *, axis: int, epsilon: float
) -> tuple[TensorType, ...]:
    same_shape(grad.shape, x.shape)
    return _batch_norm_types(x, weight, weight, weight, weight, axis=axis)


# Returns the gradients of the input, the weight and the bias.
batch_norm_grad: Op[tuple[Tensor, ...]] = register_op(
    "batch_norm_grad", _batch_norm_grad_types, _batch_norm_grad
)

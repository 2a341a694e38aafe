"""Activations and their gradients, as composites with a direct kernel."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from twinstep.framework.dtypes import Array
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops.checks import require_axis, require_dtype, same_shape
from twinstep.framework.ops.reduce import blocked_sum
from twinstep.framework.registry import Op, register_op
from twinstep.framework.tensor import Tensor
from twinstep.framework.types import CPU, TensorType

GELU_CUBIC = 0.044715
GELU_SLOPE = math.sqrt(2 / math.pi)
GELU_FLAT = 40.0  # beyond this the slope is exactly 0 or 1, and powers of x could overflow


def _float_type(x: TensorType, **attrs: Any) -> TensorType:
    require_dtype("f", x)
    if "axis" in attrs:
        require_axis(x, attrs["axis"])
    return x


def _grad_type(grad: TensorType, saved: TensorType, **attrs: Any) -> TensorType:
    require_dtype("f", grad, saved)
    return _float_type(grad.like(same_shape(grad.shape, saved.shape)), **attrs)


def _relu_type(x: TensorType) -> TensorType:
    require_dtype("if", x)
    return x


relu = register_op("relu", _relu_type, lambda x: np.maximum(x, 0), lambda g, out: relu_grad(g, out))
relu_grad: Op[Tensor] = register_op(
    "relu_grad",
    _grad_type,
    lambda grad, out: np.where(out > 0, grad, 0),
    [lambda g, saved: relu_grad(g, saved)],
)


def _sigmoid(x: Array) -> Any:
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x)))


sigmoid = register_op("sigmoid", _float_type, _sigmoid, lambda g, out: sigmoid_grad(g, out))
sigmoid_grad: Op[Tensor] = register_op(
    "sigmoid_grad", _grad_type, lambda grad, out: grad * (out - out * out)
)


def _normal_cdf(x: Array, approximate: bool) -> Any:
    if approximate:
        return _sigmoid(2 * GELU_SLOPE * (x + GELU_CUBIC * x * x * x))
    return 0.5 + 0.5 * ew.erf.kernels[CPU](x * math.sqrt(0.5))


def _gelu_grad(grad: Array, x: Array, *, approximate: bool) -> Any:
    x = np.clip(x, -GELU_FLAT, GELU_FLAT)
    cdf = _normal_cdf(x, approximate)
    if approximate:
        density = cdf * (1 - cdf) * 2 * GELU_SLOPE * (1 + 3 * GELU_CUBIC * x * x)
    else:
        density = np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
    return grad * (cdf + x * density)


gelu = register_op(
    "gelu",
    _float_type,
    lambda x, *, approximate: x * _normal_cdf(x, approximate),
    lambda g, x, approximate: gelu_grad(g, x, approximate=approximate),
)
gelu_grad: Op[Tensor] = register_op("gelu_grad", _grad_type, _gelu_grad)


def _total(x: Array, axis: int) -> Any:
    return blocked_sum(x, axes=(axis,), keepdim=True)


def _shifted(x: Array, axis: int) -> Any:
    return x - x.max(axis, keepdims=True, initial=-np.inf)


def _softmax(x: Array, *, axis: int) -> Any:
    powers = np.exp(_shifted(x, axis))
    return powers / _total(powers, axis)


def _log_softmax(x: Array, *, axis: int) -> Any:
    shifted = _shifted(x, axis)
    return shifted - np.log(_total(np.exp(shifted), axis))


softmax = register_op(
    "softmax", _float_type, _softmax, lambda g, out, axis: softmax_grad(g, out, axis=axis)
)
softmax_grad: Op[Tensor] = register_op(
    "softmax_grad", _grad_type, lambda grad, out, *, axis: out * (grad - _total(grad * out, axis))
)
log_softmax = register_op(
    "log_softmax",
    _float_type,
    _log_softmax,
    lambda g, out, axis: log_softmax_grad(g, out, axis=axis),
)
log_softmax_grad: Op[Tensor] = register_op(
    "log_softmax_grad",
    _grad_type,
    lambda grad, out, *, axis: grad - np.exp(out) * _total(grad, axis),
)

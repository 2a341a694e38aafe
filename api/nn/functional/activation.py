"""Activation functions. NaN passes through each, and at a kink the slope is Paddle's."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from twinstep.framework import dtypes
from twinstep.framework.arithmetic import where
from twinstep.framework.dtypes import DTypeLike
from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_axis, as_tensor, astype, floating
from twinstep.framework.ops import activation as ops
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops.batch_norm import along
from twinstep.framework.ops.checks import replaced
from twinstep.framework.ops.fused import fused
from twinstep.framework.ops.reduce import argmax, max_
from twinstep.framework.ops.shape import iota, reshape, split
from twinstep.framework.random import uniform
from twinstep.framework.registry import Op
from twinstep.framework.tensor import Tensor, snapshot
from twinstep.framework.views import assign
from twinstep.nn.functional.options import channel_axis
from twinstep.tensor.convention import conventional, one_of

__all__ = [
    "celu", "elu", "elu_", "gelu", "glu", "gumbel_softmax", "hardshrink", "hardsigmoid",
    "hardswish", "hardtanh", "hardtanh_", "leaky_relu", "leaky_relu_", "log_sigmoid", "log_softmax",
    "logsigmoid", "maxout", "mish", "prelu", "relu", "relu6", "relu_", "rrelu", "selu", "sigmoid",
    "silu", "softmax", "softmax_", "softplus", "softshrink", "softsign", "swiglu", "swish", "tanh",
    "tanh_", "tanhshrink", "thresholded_relu", "thresholded_relu_",
]  # fmt: skip


def relu(x: Tensor, name: str | None = None) -> Tensor:
    """Return `max(x, 0)`."""
    return ops.relu(as_tensor(x))


@conventional
def sigmoid(x: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """Return `1 / (1 + exp(-x))`."""
    return ops.sigmoid(floating(x))


@conventional
def tanh(x: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """Return the hyperbolic tangent."""
    return ew.tanh(floating(x))


def gelu(x: Tensor, approximate: bool | str = False, name: str | None = None) -> Tensor:
    """Return `x` times the normal distribution function, or its approximation by tanh."""
    one_of(approximate, (False, True, "none", "tanh"), "approximate", "gelu")
    return ops.gelu(floating(x), approximate=approximate in (True, "tanh"))


def _over_axis(op: Op[Tensor], x: Tensor, axis: int, dtype: DTypeLike | None) -> Tensor:
    x = floating(as_tensor(x, dtype))
    axis = as_axis(axis, x, op.name)
    return op(x, axis=axis) if x.ndim else reshape(op(reshape(x, shape=(1,)), axis=0), shape=())


@conventional
def softmax(
    x: Tensor,
    axis: int = -1,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Return `exp(x)` scaled to sum to 1 along `axis`, after a cast to `dtype`."""
    return _over_axis(ops.softmax, x, axis, dtype)


@conventional
def log_softmax(
    x: Tensor, axis: int = -1, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """Return the logarithm of `softmax`, without overflow."""
    return _over_axis(ops.log_softmax, x, axis, dtype)


@fused
def _hardtanh(x: Tensor, *, low: float, high: float) -> Tensor:
    return where(x <= low, low, where(x >= high, high, x))


def hardtanh(x: Tensor, min: float = -1.0, max: float = 1.0, name: str | None = None) -> Tensor:
    """Return `x` held between `min` and `max`."""
    return _hardtanh(floating(x), low=float(min), high=float(max))


def relu6(x: Tensor, name: str | None = None) -> Tensor:
    """Return `x` held between 0 and 6."""
    return hardtanh(x, 0.0, 6.0)


@fused
def _hardsigmoid(x: Tensor, *, slope: float, offset: float) -> Tensor:
    return hardtanh(x * slope + offset, 0.0, 1.0)


def hardsigmoid(
    x: Tensor, slope: float = 0.1666667, offset: float = 0.5, name: str | None = None
) -> Tensor:
    """Return `slope * x + offset` held between 0 and 1."""
    return _hardsigmoid(floating(x), slope=float(slope), offset=float(offset))


@fused
def _hardswish(x: Tensor) -> Tensor:
    return where(x <= -3, 0, x) * hardtanh(x + 3, 0.0, 6.0) / 6


def hardswish(x: Tensor, name: str | None = None) -> Tensor:
    """Return `x * relu6(x + 3) / 6`."""
    return _hardswish(floating(x))


@fused
def _leaky_relu(x: Tensor, *, slope: float) -> Tensor:
    return where(x < 0, x * slope, x)


def leaky_relu(x: Tensor, negative_slope: float = 0.01, name: str | None = None) -> Tensor:
    """Return `x`, times `negative_slope` where it is negative."""
    return _leaky_relu(floating(x), slope=float(negative_slope))


@fused
def _prelu(x: Tensor, slope: Tensor) -> Tensor:
    return where(x > 0, x, ew.masked(~(x > 0), x) * slope)


def prelu(x: Tensor, weight: Tensor, data_format: str = "NCHW", name: str | None = None) -> Tensor:
    """Return `x`, times `weight` where it is negative: one weight, or one for each channel."""
    x, weight = floating(x), as_tensor(weight)
    if weight._type.size == 1:
        return _prelu(x, reshape(weight, shape=()))
    axis = channel_axis(x, data_format, "prelu")
    if weight.shape != [x.shape[axis]]:
        raise op_error(ValueError, "prelu", "expected one weight or one a channel", x, weight)
    return _prelu(x, along(weight, axis, x.ndim))


def rrelu(
    x: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = True,
    name: str | None = None,
) -> Tensor:
    """Return a leaky ReLU whose slopes are random in training, and their mean otherwise."""
    if not 0 <= lower <= upper <= 1:
        raise op_error(ValueError, "rrelu", f"expected 0 <= {lower=} <= {upper=} <= 1")
    if not training:
        return leaky_relu(x, (lower + upper) / 2)
    x = floating(x)
    return _prelu(x, uniform(x._type.shape, x.dtype) * (upper - lower) + lower)


@fused
def _elu(x: Tensor, *, alpha: float, scale: float, rate: float) -> Tensor:
    return where(x > 0, x, ew.expm1(where(x > 0, 0, x) * rate) * alpha) * scale


def elu(x: Tensor, alpha: float = 1.0, name: str | None = None) -> Tensor:
    """Return `x` where it is positive and `alpha * (exp(x) - 1)` elsewhere."""
    return _elu(floating(x), alpha=float(alpha), scale=1.0, rate=1.0)


def selu(
    x: Tensor,
    scale: float = 1.0507009873554805,
    alpha: float = 1.6732632423543772,
    name: str | None = None,
) -> Tensor:
    """Return `scale * elu(x, alpha)`."""
    return _elu(floating(x), alpha=float(alpha), scale=float(scale), rate=1.0)


def celu(x: Tensor, alpha: float = 1.0, name: str | None = None) -> Tensor:
    """Return `x` where it is positive and `alpha * (exp(x / alpha) - 1)` elsewhere."""
    if alpha == 0:
        raise op_error(ZeroDivisionError, "celu", "alpha cannot be 0")
    return _elu(floating(x), alpha=float(alpha), scale=1.0, rate=1 / float(alpha))


@fused
def _silu(x: Tensor) -> Tensor:
    return x * ops.sigmoid(x)


@conventional
def silu(x: Tensor, inplace: bool = False, name: str | None = None) -> Tensor:
    """Return `x * sigmoid(x)`."""
    result = _silu(floating(x))
    return assign(x, result, "silu") if inplace else result


def swish(x: Tensor, name: str | None = None) -> Tensor:
    """Return `x * sigmoid(x)`."""
    return silu(x)


def log_one_plus_exp(x: Tensor) -> Tensor:
    """Return `log(1 + exp(x))` without overflow, in a form with every derivative right at 0."""
    negative = x < 0
    return where(negative, 0, x) + ew.log1p(ew.exp(where(negative, x, -x)))


@fused
def _softplus(x: Tensor, *, beta: float, threshold: float) -> Tensor:
    return where(x * beta > threshold, x, log_one_plus_exp(x * beta) / beta)


def softplus(x: Tensor, beta: float = 1, threshold: float = 20, name: str | None = None) -> Tensor:
    """Return `log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` is above `threshold`."""
    return _softplus(floating(x), beta=float(beta), threshold=float(threshold))


@fused
def _mish(x: Tensor) -> Tensor:
    return x * ew.tanh(log_one_plus_exp(x))


def mish(x: Tensor, name: str | None = None) -> Tensor:
    """Return `x * tanh(softplus(x))`."""
    return _mish(floating(x))


@fused
def _log_sigmoid(x: Tensor) -> Tensor:
    return -log_one_plus_exp(-x)


@conventional
def log_sigmoid(x: Tensor, name: str | None = None) -> Tensor:
    """Return `log(sigmoid(x))`, without overflow."""
    return _log_sigmoid(floating(x))


def softsign(x: Tensor, name: str | None = None) -> Tensor:
    """Return `x / (1 + abs(x))`."""
    x = floating(x)
    return x / (ew.abs(x) + 1)


def tanhshrink(x: Tensor, name: str | None = None) -> Tensor:
    """Return `x - tanh(x)`."""
    return floating(x) - tanh(x)


@conventional
def hardshrink(x: Tensor, threshold: float = 0.5, name: str | None = None) -> Tensor:
    """Return 0 where `abs(x)` is at most `threshold`, and `x` elsewhere."""
    x = floating(x)
    return where(ew.abs(x) <= threshold, 0, x)


@conventional
def softshrink(x: Tensor, threshold: float = 0.5, name: str | None = None) -> Tensor:
    """Return `x` moved towards 0 by `threshold`, and no further than 0."""
    if threshold < 0:
        raise op_error(ValueError, "softshrink", f"the threshold {threshold} is negative")
    x = floating(x)
    return where(ew.abs(x) <= threshold, 0, x - ew.sign(x) * threshold)


def thresholded_relu(
    x: Tensor, threshold: float = 1.0, value: float = 0.0, name: str | None = None
) -> Tensor:
    """Return `x` where it is above `threshold`, and `value` elsewhere."""
    x = floating(x)
    return where(x <= threshold, value, x)


def _halves(x: Tensor, axis: int, op: str) -> tuple[Tensor, ...]:
    x = floating(x)
    axis = as_axis(axis, x, op)
    return split(x, sizes=(x._type.shape[axis] // 2,) * 2, axis=axis)


@conventional
def glu(x: Tensor, axis: int = -1, name: str | None = None) -> Tensor:
    """Return the first half of `axis` times the sigmoid of the second."""
    value, gate = _halves(x, axis, "glu")
    return value * sigmoid(gate)


def swiglu(x: Tensor, y: Tensor | None = None, name: str | None = None) -> Tensor:
    """Return `silu(x) * y`; without `y`, the two are the halves of `x`'s last axis."""
    gate, value = _halves(x, -1, "swiglu") if y is None else (x, y)
    return silu(gate) * value


def maxout(x: Tensor, groups: int, axis: int = 1, name: str | None = None) -> Tensor:
    """Return the maximum of each run of `groups` channels."""
    x = floating(x)
    axis, shape = as_axis(axis, x, "maxout"), x._type.shape
    runs = reshape(x, shape=replaced(shape, axis, shape[axis] // groups, groups))
    return max_(runs, axes=(axis + 1,), keepdim=False)


def gumbel_softmax(
    x: Tensor, temperature: float = 1.0, hard: bool = False, axis: int = -1, name: str | None = None
) -> Tensor:
    """Draw a relaxed one-hot sample of logits; a `hard` one keeps the relaxed one's gradient."""
    x = floating(x)
    axis = as_axis(axis, x, "gumbel_softmax")
    draw = uniform(x._type.shape, dtypes.common_dtype(x.dtype, dtypes.float32))
    noise = astype(-ew.log(-ew.log(draw + 1e-30)), x.dtype)
    soft = softmax((x + noise) / temperature, axis)
    if not hard or not x.ndim:
        return soft
    chosen = along(iota(size=x.shape[axis]), axis, x.ndim) == argmax(soft, axis=axis, keepdim=True)
    return astype(chosen, x.dtype) + (soft - snapshot(soft, tracked=False))


def activation_named(name: str) -> Callable[[Tensor], Tensor]:
    """Return the activation function of this name."""
    name = {"hard_swish": "hardswish", "hard_sigmoid": "hardsigmoid"}.get(name, name)
    one_of(name, tuple(__all__), "the activation", "activation")
    function: Callable[[Tensor], Tensor] = globals()[name]
    return function


def _in_place(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(function)
    def overwrite(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return assign(x, function(x, *args, **kwargs), f"{function.__name__}_")

    signature = inspect.signature(function)
    kept = [parameter for parameter in signature.parameters.values() if parameter.name != "out"]
    vars(overwrite)["__signature__"] = signature.replace(parameters=kept)
    return overwrite


logsigmoid = log_sigmoid
relu_ = _in_place(relu)
elu_ = _in_place(elu)
tanh_ = _in_place(tanh)
hardtanh_ = _in_place(hardtanh)
leaky_relu_ = _in_place(leaky_relu)
softmax_ = _in_place(softmax)
thresholded_relu_ = _in_place(thresholded_relu)

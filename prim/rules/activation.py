"""Rules for activations and their gradients."""

import math

from twinstep.framework.arithmetic import where
from twinstep.framework.ops import activation as ops
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops.activation import GELU_CUBIC, GELU_FLAT, GELU_SLOPE
from twinstep.framework.ops.reduce import reduce_max, sum_over
from twinstep.framework.tensor import Tensor


@ops.relu.rule
def _relu(x: Tensor) -> Tensor:
    return where(x <= 0, 0, x)


@ops.relu_grad.rule
def _relu_grad(grad: Tensor, out: Tensor) -> Tensor:
    return ew.masked(out > 0, grad)


@ops.sigmoid.rule
def _sigmoid(x: Tensor) -> Tensor:
    negative = x < 0
    small = ew.exp(where(negative, x, -x))
    return where(negative, small, 1) / (small + 1)


@ops.sigmoid_grad.rule
def _sigmoid_grad(grad: Tensor, out: Tensor) -> Tensor:
    return grad * out * (1 - out)


def _gate(x: Tensor, approximate: bool) -> Tensor:
    """Return GELU's odd function, which runs from -1 to 1."""
    if approximate:
        return ew.tanh(x * (x * x * (GELU_SLOPE * GELU_CUBIC) + GELU_SLOPE))
    return ew.erf(x * math.sqrt(0.5))


@ops.gelu.rule
def _gelu(x: Tensor, *, approximate: bool) -> Tensor:
    return x * 0.5 * (_gate(x, approximate) + 1)


@ops.gelu_grad.rule
def _gelu_grad(grad: Tensor, x: Tensor, *, approximate: bool) -> Tensor:
    gate = _gate(x, approximate)
    x = ew.masked(ew.abs(x) < GELU_FLAT, x)
    if approximate:
        slope = (1 - gate * gate) * (x * x * (3 * GELU_SLOPE * GELU_CUBIC) + GELU_SLOPE)
    else:
        slope = ew.exp(x * x * -0.5) * GELU_SLOPE
    return grad * 0.5 * (gate + 1 + x * slope)


def shifted_by_max(x: Tensor, axis: int) -> Tensor:
    """Return `x` less its maximum along `axis`, so that `exp` cannot overflow."""
    return x - reduce_max(x, axes=(axis,), keepdim=True)


@ops.softmax.rule
def _softmax(x: Tensor, *, axis: int) -> Tensor:
    powers = ew.exp(shifted_by_max(x, axis))
    return powers * (1 / sum_over(powers, axis))


@ops.softmax_grad.rule
def _softmax_grad(grad: Tensor, out: Tensor, *, axis: int) -> Tensor:
    return (grad - sum_over(grad * out, axis)) * out


@ops.log_softmax.rule
def _log_softmax(x: Tensor, *, axis: int) -> Tensor:
    shifted = shifted_by_max(x, axis)
    return shifted - ew.log(sum_over(ew.exp(shifted), axis))


@ops.log_softmax_grad.rule
def _log_softmax_grad(grad: Tensor, out: Tensor, *, axis: int) -> Tensor:
    return grad - ew.exp(out) * sum_over(grad, axis)

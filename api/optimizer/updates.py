"""The update rules. Each is one composite op, so that it becomes one pass over a parameter.

An op takes the parameter, its gradient, the 0-D coefficients of this step and the moments, and
returns the new parameter and the new moments. `decay` is the coefficient of an L2 penalty.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops.reduce import sum_over
from twinstep.framework.registry import Op, register_op
from twinstep.framework.tensor import Tensor

Tensors: TypeAlias = tuple[Tensor, ...]


def _update(rule: Callable[..., Tensors]) -> Op[Tensors]:
    return register_op(rule.__name__, composite=rule)


def _arithmetic_update(rule: Callable[..., Tensors]) -> Op[Tensors]:
    """Register a rule made of operators alone, which therefore runs on NumPy arrays as it is."""
    return register_op(rule.__name__, composite=rule, kernel=rule)


def _decayed(grad: Tensor, param: Tensor, decay: float) -> Tensor:
    return grad + param * decay if decay else grad


def _average(old: Tensor, new: Tensor, keep: float) -> Tensor:
    return old * keep + new * (1 - keep)


def _norm(x: Tensor) -> Tensor:
    return ew.sqrt(sum_over(x * x, *range(x.ndim)))


# Returns each element of a vector as a 0-D tensor.
unpack_scalars: Op[Tensors] = register_op(
    "unpack_scalars",
    composite=lambda vector: tuple(vector),
    kernel=lambda vector: [vector[at, ...] for at in range(len(vector))],
)


@_arithmetic_update
def sgd(param: Tensor, grad: Tensor, rate: Tensor, *, decay: float) -> Tensors:
    """Step against the gradient."""
    return (param - rate * _decayed(grad, param, decay),)


@_arithmetic_update
def momentum(
    param: Tensor,
    grad: Tensor,
    rate: Tensor,
    velocity: Tensor,
    *,
    decay: float,
    momentum: float,
    use_nesterov: bool,
    rescale_grad: float,
) -> Tensors:
    """Step against a decaying sum of gradients."""
    grad = _decayed(grad if rescale_grad == 1 else grad * rescale_grad, param, decay)
    velocity = velocity * momentum + grad
    return param - rate * (grad + velocity * momentum if use_nesterov else velocity), velocity


@_arithmetic_update
def adam(
    param: Tensor,
    grad: Tensor,
    rate: Tensor,
    epsilon: Tensor,
    first: Tensor,
    second: Tensor,
    *,
    decay: float,
    beta1: float,
    beta2: float,
) -> Tensors:
    """Take Adam's step; `rate` and `epsilon` carry the bias corrections."""
    grad = _decayed(grad, param, decay)
    first, second = _average(first, grad, beta1), _average(second, grad * grad, beta2)
    return param - rate * (first / (second**0.5 + epsilon)), first, second


@_arithmetic_update
def adamw(
    param: Tensor,
    grad: Tensor,
    shrink: Tensor,
    *rest: Tensor,
    decay: float,
    beta1: float,
    beta2: float,
) -> Tensors:
    """Multiply the parameter by `shrink`, then take Adam's step."""
    assert adam.composite is not None
    grad = _decayed(grad, param, decay)
    return tuple(adam.composite(param * shrink, grad, *rest, decay=0.0, beta1=beta1, beta2=beta2))


@_update
def amsgrad(
    param: Tensor,
    grad: Tensor,
    shrink: Tensor,
    rate: Tensor,
    epsilon: Tensor,
    first: Tensor,
    second: Tensor,
    peak: Tensor,
    *,
    decay: float,
    beta1: float,
    beta2: float,
) -> Tensors:
    """Take AdamW's step, dividing by the largest second moment so far."""
    grad = _decayed(grad, param, decay)
    first, second = _average(first, grad, beta1), _average(second, grad * grad, beta2)
    peak = ew.maximum(peak, second)
    return param * shrink - rate * (first / (ew.sqrt(peak) + epsilon)), first, second, peak


@_update
def adamax(
    param: Tensor,
    grad: Tensor,
    rate: Tensor,
    first: Tensor,
    peak: Tensor,
    *,
    decay: float,
    beta1: float,
    beta2: float,
    epsilon: float,
) -> Tensors:
    """Divide the mean gradient by a decaying maximum of its size."""
    grad = _decayed(grad, param, decay)
    first, peak = _average(first, grad, beta1), ew.maximum(ew.abs(grad), peak * beta2 + epsilon)
    return param - rate * (first / peak), first, peak


@_update
def lamb(
    param: Tensor,
    grad: Tensor,
    rate: Tensor,
    first_scale: Tensor,
    second_scale: Tensor,
    first: Tensor,
    second: Tensor,
    *,
    decay: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    lamb_weight_decay: float,
    always_adapt: bool,
) -> Tensors:
    """Take Adam's direction, scaled to the length of the parameter."""
    grad = _decayed(grad, param, decay)
    first, second = _average(first, grad, beta1), _average(second, grad * grad, beta2)
    direction = first * first_scale / (ew.sqrt(second * second_scale) + epsilon)
    direction = _decayed(direction, param, lamb_weight_decay)
    if lamb_weight_decay > 0 or always_adapt:
        length, reach = _norm(param), _norm(direction)
        rate = ew.where((length > 0) & (reach > 0), rate * length / reach, rate)
    return param - rate * direction, first, second


@_arithmetic_update
def adagrad(
    param: Tensor, grad: Tensor, rate: Tensor, squares: Tensor, *, decay: float, epsilon: float
) -> Tensors:
    """Divide the gradient by the root of its summed squares."""
    grad = _decayed(grad, param, decay)
    squares = squares + grad * grad
    return param - rate * grad / (squares**0.5 + epsilon), squares


@_arithmetic_update
def adadelta(
    param: Tensor,
    grad: Tensor,
    rate: Tensor,
    grad_squares: Tensor,
    step_squares: Tensor,
    *,
    decay: float,
    epsilon: float,
    rho: float,
) -> Tensors:
    """Scale the gradient by the ratio of recent steps to recent gradients."""
    grad = _decayed(grad, param, decay)
    grad_squares = _average(grad_squares, grad * grad, rho)
    step = ((step_squares + epsilon) / (grad_squares + epsilon)) ** 0.5 * grad
    return param - rate * step, grad_squares, _average(step_squares, step * step, rho)


@_arithmetic_update
def rmsprop(
    param: Tensor,
    grad: Tensor,
    rate: Tensor,
    velocity: Tensor,
    squares: Tensor,
    mean: Tensor,
    *,
    decay: float,
    rho: float,
    epsilon: float,
    momentum: float,
    centered: bool,
) -> Tensors:
    """Divide the gradient by its recent root mean square, or if `centered` its deviation."""
    grad = _decayed(grad, param, decay)
    spread = squares = _average(squares, grad * grad, rho)
    if centered:
        mean = _average(mean, grad, rho)
        spread = squares - mean * mean
    velocity = velocity * momentum + rate * grad / (spread + epsilon) ** 0.5
    return param - velocity, velocity, squares, mean

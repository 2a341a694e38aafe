"""Rules for layer normalisation."""

from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops.norm import layer_norm, layer_norm_grad
from twinstep.framework.ops.reduce import mean, reduce_sum
from twinstep.framework.tensor import Tensor


def _row_mean(x: Tensor, weight: Tensor) -> Tensor:
    return mean(x, axes=tuple(range(x.ndim - weight.ndim, x.ndim)), keepdim=True)


def _standardised(x: Tensor, weight: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    centred = x - _row_mean(x, weight)  # two passes, so that a large mean cannot hide the variance
    scale = 1 / ew.sqrt(_row_mean(centred * centred, weight) + epsilon)
    return centred * scale, scale


@layer_norm.rule
def _layer_norm(x: Tensor, weight: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    return _standardised(x, weight, epsilon)[0] * weight + bias


@layer_norm_grad.rule
def _layer_norm_grad(grad: Tensor, x: Tensor, weight: Tensor, *, epsilon: float) -> list[Tensor]:
    unit, scale = _standardised(x, weight, epsilon)
    inner = grad * weight
    grad_x = (inner - _row_mean(inner, weight) - unit * _row_mean(inner * unit, weight)) * scale
    rows = tuple(range(x.ndim - weight.ndim))
    return [grad_x, *(reduce_sum(part, axes=rows, keepdim=False) for part in (grad * unit, grad))]

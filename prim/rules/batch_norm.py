"""Rules for batch normalisation. Work on whole channels is done on the short vectors."""

from twinstep.framework.operands import as_tensor
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops.batch_norm import along, batch_norm, batch_norm_grad, other_axes
from twinstep.framework.ops.reduce import reduce_sum
from twinstep.framework.sizes import Extent, derive, product
from twinstep.framework.tensor import Tensor


def _total(x: Tensor, axis: int) -> Tensor:
    return reduce_sum(x, axes=other_axes(x.ndim, axis), keepdim=False)


def _count(x: Tensor, axis: int) -> Extent:
    return product(x._type.shape[other] for other in other_axes(x.ndim, axis))


def _divisor(x: Tensor, axis: int) -> Extent:
    """Return the count, or 1 for an empty batch, whose moments would put NaN in derivatives."""
    return derive("max", _count(x, axis), 1)


def _moments(x: Tensor, axis: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return `x` less its mean, the mean and the variance, in two passes for accuracy."""
    mean = _total(x, axis) / _divisor(x, axis)
    centred = x - along(mean, axis, x.ndim)
    return centred, mean, _total(centred * centred, axis) / _divisor(x, axis)


@batch_norm.rule
def _batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor,
    bias: Tensor,
    *,
    axis: int,
    epsilon: float,
    momentum: float,
) -> list[Tensor]:
    centred, batch_mean, batch_variance = _moments(x, axis)
    scale = weight / ew.sqrt(batch_variance + epsilon)
    empty = as_tensor(_count(x, axis)) == 0
    running = [
        ew.where(empty, old, old * momentum + new * (1 - momentum))
        for old, new in ((mean, batch_mean), (variance, batch_variance))
    ]
    return [centred * along(scale, axis, x.ndim) + along(bias, axis, x.ndim), *running]


@batch_norm_grad.rule
def _batch_norm_grad(
    grad: Tensor, x: Tensor, weight: Tensor, *, axis: int, epsilon: float
) -> list[Tensor]:
    centred, _, variance = _moments(x, axis)
    count, deviation = _divisor(x, axis), ew.sqrt(variance + epsilon)
    grad_bias, moment = _total(grad, axis), _total(grad * centred, axis)
    vectors = grad_bias / count, moment / ((variance + epsilon) * count), weight / deviation
    offset, slope, scale = (along(vector, axis, x.ndim) for vector in vectors)
    return [(grad - offset - centred * slope) * scale, moment / deviation, grad_bias]

"""Rules for cross-entropy. They find the label by comparison, so that a row is one kernel."""

from twinstep.framework import dtypes
from twinstep.framework.operands import astype
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops.activation import softmax
from twinstep.framework.ops.checks import replaced
from twinstep.framework.ops.index import check_index
from twinstep.framework.ops.loss import cross_entropy, cross_entropy_grad
from twinstep.framework.ops.reduce import mean, sum_over
from twinstep.framework.ops.shape import iota, reshape
from twinstep.framework.tensor import Tensor
from twinstep.prim.rules.activation import shifted_by_max


def _marks(logits: Tensor, label: Tensor, axis: int, ignore_index: int) -> tuple[Tensor, Tensor]:
    """Return which rows count, and a mask of each row's class."""
    shape = logits._type.shape
    count = shape[axis]
    label = reshape(label, shape=replaced(shape, axis, 1))
    counted = label != ignore_index
    label = check_index(ew.masked(counted, label), size=count, wrap=False)
    classes = reshape(iota(size=count), shape=replaced((1,) * len(shape), axis, count))
    # As many int32 as float32 fit in a vector.
    narrow = dtypes.int32 if isinstance(count, int) and count < 2**31 else dtypes.int64
    return counted, astype(classes, narrow) == astype(label, narrow)


@cross_entropy.rule
def _cross_entropy(
    logits: Tensor, label: Tensor, *, axis: int, ignore_index: int, average: bool
) -> Tensor:
    counted, labelled = _marks(logits, label, axis, ignore_index)
    shifted = shifted_by_max(logits, axis)
    picked = sum_over(ew.masked(labelled, shifted), axis)
    losses = ew.masked(counted, ew.log(sum_over(ew.exp(shifted), axis)) - picked)
    if average:
        return mean(losses, axes=tuple(range(losses.ndim)), keepdim=False)
    return reshape(losses, shape=label._type.shape)


@cross_entropy_grad.rule
def _cross_entropy_grad(
    grad: Tensor, logits: Tensor, label: Tensor, *, axis: int, ignore_index: int, average: bool
) -> Tensor:
    counted, labelled = _marks(logits, label, axis, ignore_index)
    share = grad / label._type.size if average else reshape(grad, shape=counted._type.shape)
    chances = softmax(logits, axis=axis)
    return ew.masked(counted, ew.where(labelled, chances - 1, chances) * share)

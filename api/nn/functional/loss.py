"""Losses for classification and regression."""

from __future__ import annotations

import math
from typing import Any

from twinstep.framework import dtypes
from twinstep.framework.arithmetic import promote, where
from twinstep.framework.operands import as_axis, as_tensor, astype, floating
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops import loss as ops
from twinstep.framework.ops.batch_norm import along
from twinstep.framework.ops.checks import reduced
from twinstep.framework.ops.fused import fused
from twinstep.framework.ops.index import check_index, gather
from twinstep.framework.ops.reduce import mean, reduce_sum, sum_over
from twinstep.framework.ops.shape import iota, reshape
from twinstep.framework.registry import register_op
from twinstep.framework.sizes import shapes_differ
from twinstep.framework.tensor import Tensor
from twinstep.nn.functional.activation import log_sigmoid, log_softmax, softmax
from twinstep.nn.functional.common import at_least
from twinstep.nn.functional.options import channel_axis, require_shape
from twinstep.tensor.convention import conventional, one_of

__all__ = [
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "cross_entropy", "kl_div",
    "l1_loss", "log_loss", "mse_loss", "nll_loss", "smooth_l1_loss", "softmax_with_cross_entropy",
    "square_error_cost",
]  # fmt: skip

REDUCTIONS = ("mean", "sum", "none")
_LOWEST_LOG = -100.0


def reduce_loss(losses: Tensor, reduction: str, op: str) -> Tensor:
    """Return the mean or the sum of `losses`, or for "none" the losses themselves."""
    one_of(reduction, REDUCTIONS, "reduction", op)
    if reduction == "none":
        return losses
    total = mean if reduction == "mean" else reduce_sum
    return total(losses, axes=tuple(range(losses.ndim)), keepdim=False)


def _weighted(losses: Tensor, weights: Tensor, reduction: str, op: str) -> Tensor:
    """Reduce `losses * weights`. The mean divides by the weights, and is 0 if they are."""
    if reduction != "mean":
        return reduce_loss(losses * weights, reduction, op)
    wide = dtypes.common_dtype(losses.dtype, dtypes.float32)
    total, count = (reduce_loss(astype(x, wide), "sum", op) for x in (losses * weights, weights))
    return astype(total / where(count == 0, 1, count), losses.dtype)


def _classes(
    scores: Tensor, label: Tensor, axis: int, ignore_index: int, op: str
) -> tuple[Tensor, Tensor]:
    """Return which labels count, and the labels checked, with 0 for the ignored ones."""
    rows = reduced(scores._type.shape, (axis,), label.ndim == scores.ndim)
    require_shape(label, rows, "the labels", op, scores)
    counted = label != ignore_index
    return counted, check_index(ew.masked(counted, label), size=scores.shape[axis], wrap=False)


def _marked(scores: Tensor, classes: Tensor, axis: int) -> Tensor:
    """Return a mask of `scores`' shape that holds at each row's class."""
    rows = reshape(classes, shape=reduced(scores._type.shape, (axis,), True))
    return along(iota(size=scores.shape[axis]), axis, scores.ndim) == rows


def picked(scores: Tensor, classes: Tensor, axis: int) -> Tensor:
    """Return each row's score for its class, in the shape of `classes`."""
    chosen = sum_over(ew.masked(_marked(scores, classes, axis), scores), axis)
    return reshape(chosen, shape=classes._type.shape)


def _class_weights(weight: Tensor, scores: Tensor, axis: int, op: str) -> Tensor:
    weight = as_tensor(weight, scores.dtype)
    require_shape(weight, (scores.shape[axis],), "the weight", op, scores)
    return weight


def _over_counted(
    losses: Tensor, counted: Tensor, weights: Tensor | None, reduction: str, op: str
) -> Tensor:
    weights = astype(counted, losses.dtype) if weights is None else ew.masked(counted, weights)
    return _weighted(ew.masked(counted, losses), weights, reduction, op)


@conventional
def cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: float = 0.0,
    name: str | None = None,
) -> Tensor:
    """Return the cross-entropy of logits, or without `use_softmax` probabilities, along `axis`.

    `label` holds classes, or with `soft_label` probabilities. Rows labelled `ignore_index` cost
    0. The mean leaves them out if `ignore_index` is not negative or `weight` is given.
    """
    op, input, label = "cross_entropy", floating(input), as_tensor(label)
    axis = as_axis(axis, input, op)
    if weight is not None:
        weight = _class_weights(weight, input, axis, op)
    if soft_label and not (label_smoothing and label.ndim < input.ndim):
        require_shape(label, input._type.shape, "soft labels", op, input)
    elif not label_smoothing or shapes_differ(label._type.shape, input._type.shape):
        options = (weight, int(ignore_index), reduction, axis, use_softmax, label_smoothing)
        return _hard_cross_entropy(input, label, *options)
    losses, weights = _soft_losses(input, label, weight, axis, use_softmax, label_smoothing)
    if weights is None:
        return reduce_loss(losses, reduction, op)
    return _weighted(losses, weights, reduction, op)


def _soft_losses(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None,
    axis: int,
    use_softmax: bool,
    smoothing: float,
) -> tuple[Tensor, Tensor | None]:
    """Return each row's loss, and its weight if the classes have weights."""
    target = astype(label, input.dtype)
    if smoothing:
        target = target * (1 - smoothing) + smoothing / as_tensor(input.shape[axis], input.dtype)
    # A class that is ruled out on both sides costs nothing.
    if use_softmax:
        logs = where((target == 0) & (input == -math.inf), 0, log_softmax(input, axis))
    else:
        logs = ew.log(where((target == 0) & (input == 0), 1, input))
    weights = None if weight is None else sum_over(target * along(weight, axis, input.ndim), axis)
    return -sum_over(target * logs, axis), weights


def _hard_cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    axis: int,
    use_softmax: bool,
    smoothing: float,
) -> Tensor:
    op, counts_all = "cross_entropy", weight is None and ignore_index < 0
    if use_softmax and not smoothing:
        average = counts_all and reduction == "mean"
        losses = ops.cross_entropy(
            input, label, axis=axis, ignore_index=ignore_index, average=average
        )
        if weight is None and (average or reduction != "mean"):
            return losses if average else reduce_loss(losses, reduction, op)
    counted, classes = _classes(input, label, axis, ignore_index, op)
    weights = None if weight is None else gather(weight, classes, axis=0)
    if smoothing:
        marks = _marked(input, classes, axis)
        losses, weights = _soft_losses(input, marks, weight, axis, use_softmax, smoothing)
        counted = reshape(counted, shape=losses._type.shape)
    elif not use_softmax:
        losses = -ew.log(where(counted, picked(input, classes, axis), 1))
    if counts_all:
        return reduce_loss(ew.masked(counted, losses), reduction, op)
    return _over_counted(losses, counted, weights, reduction, op)


def softmax_with_cross_entropy(
    logits: Tensor,
    label: Tensor,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Any:
    """Return each row's cross-entropy, with size 1 on `axis`; and the softmax if asked."""
    logits = floating(logits)
    rows = reduced(logits._type.shape, (as_axis(axis, logits, "cross_entropy"),), True)
    losses = cross_entropy(logits, label, None, ignore_index, "none", soft_label, axis)
    losses = reshape(losses, shape=rows)
    return (losses, softmax(logits, axis)) if return_softmax else losses


def nll_loss(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Return minus the log-probability, on axis 1, of each label. The mean omits ignored rows."""
    op, input = "nll_loss", floating(input)
    axis = channel_axis(input, "NC", op)
    counted, classes = _classes(input, as_tensor(label), axis, ignore_index, op)
    if weight is not None:
        weight = gather(_class_weights(weight, input, axis, op), classes, axis=0)
    losses = _over_counted(-picked(input, classes, axis), counted, weight, reduction, op)
    if reduction == "none":
        return reshape(losses, shape=reduced(input._type.shape, (axis,), False))
    return losses


def paired(input: Tensor, label: Tensor, op: str) -> tuple[Tensor, Tensor]:
    """Return predictions and labels in one floating-point dtype."""
    return promote(floating(input), as_tensor(label), op, strict=False)


@fused
def _mse_loss(input: Tensor, label: Tensor, *, reduction: str) -> Tensor:
    error = input - label
    return reduce_loss(error * error, reduction, "mse_loss")


def mse_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """Return the squared error."""
    return _mse_loss(*paired(input, label, "mse_loss"), reduction=reduction)


def square_error_cost(input: Tensor, label: Tensor) -> Tensor:
    """Return the squared error of each element."""
    return mse_loss(input, label, "none")


def l1_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """Return the absolute error."""
    input, label = paired(input, label, "l1_loss")
    return reduce_loss(ew.abs(input - label), reduction, "l1_loss")


@fused
def _huber(input: Tensor, label: Tensor, *, delta: float) -> Tensor:
    error = input - label
    near = ew.abs(error) <= delta
    small = ew.masked(near, error)
    return where(near, small * small * 0.5, (ew.abs(error) - 0.5 * delta) * delta)


def smooth_l1_loss(
    input: Tensor,
    label: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    is_huber: bool = True,
    name: str | None = None,
) -> Tensor:
    """Return the Huber loss, quadratic up to `delta`; without `is_huber`, divided by `delta`."""
    if not is_huber and delta == 0:
        return l1_loss(input, label, reduction)
    losses = _huber(*paired(input, label, "smooth_l1_loss"), delta=float(delta))
    return reduce_loss(losses if is_huber else losses / delta, reduction, "smooth_l1_loss")


def _floored_log(x: Tensor) -> Tensor:
    return where(x == 0, _LOWEST_LOG, at_least(ew.log(where(x == 0, 1, x)), _LOWEST_LOG))


def _binary_losses(input: Tensor, label: Tensor) -> Tensor:
    return -(label * _floored_log(input) + (1 - label) * _floored_log(1 - input))


# The slope is written out, so that a saturated wrong prediction still gets a gradient.
_binary_cross_entropy = register_op(
    "binary_cross_entropy",
    composite=_binary_losses,
    grad=[
        lambda g, input, label: g * (input - label) / at_least(input * (1 - input), _least(input)),
        lambda g, input: g * (_floored_log(1 - input) - _floored_log(input)),
    ],
)


def _least(x: Tensor) -> float:
    return 2.0**-14 if x.dtype is dtypes.float16 else 1e-12


def binary_cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Return the cross-entropy of probabilities. Logarithms are held above -100."""
    op = "binary_cross_entropy"
    input, label = paired(input, label, op)
    require_shape(label, input._type.shape, "the labels", op, input)
    losses = _binary_cross_entropy(input, label)
    return reduce_loss(losses if weight is None else losses * weight, reduction, op)


@fused
def _logistic_loss(logit: Tensor, label: Tensor) -> Tensor:
    negative = logit < 0
    tail = ew.log1p(ew.exp(where(negative, logit, -logit)))
    return logit * where(negative, -label, 1 - label) + tail


def binary_cross_entropy_with_logits(
    logit: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """Return the cross-entropy of `sigmoid(logit)`; `pos_weight` scales the positive term."""
    op = "binary_cross_entropy_with_logits"
    logit, label = paired(logit, label, op)
    require_shape(label, logit._type.shape, "the labels", op, logit)
    losses = _logistic_loss(logit, label)
    if pos_weight is not None:
        losses = losses - (as_tensor(pos_weight, logit.dtype) - 1) * label * log_sigmoid(logit)
    return reduce_loss(losses if weight is None else losses * weight, reduction, op)


def log_loss(
    input: Tensor, label: Tensor, epsilon: float = 0.0001, name: str | None = None
) -> Tensor:
    """Return the cross-entropy of each probability, with `epsilon` added inside the logarithms."""
    input, label = paired(input, label, "log_loss")
    require_shape(label, input._type.shape, "the labels", "log_loss", input)
    return -(label * ew.log(input + epsilon) + (1 - label) * ew.log(1 - input + epsilon))


def kl_div(
    input: Tensor,
    label: Tensor,
    reduction: str = "mean",
    log_target: bool = False,
    name: str | None = None,
) -> Tensor:
    """Return the divergence of log-probabilities from `label`; "batchmean" divides by the rows."""
    input, label = paired(input, label, "kl_div")
    if log_target:
        losses = ew.exp(label) * (label - input)
    else:
        absent = label <= 0
        losses = label * where(absent, 0, ew.log(where(absent, 1, label)) - input)
    if reduction == "batchmean":
        return reduce_loss(losses, "sum", "kl_div") / (input.shape[0] if input.ndim else 1)
    return reduce_loss(losses, reduction, "kl_div")

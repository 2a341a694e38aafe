"""Losses for ranking, embeddings, detection, segmentation and counts."""

from __future__ import annotations

import math
from collections.abc import Callable

from twinstep.framework.arithmetic import minimum, where
from twinstep.framework.operands import as_tensor, astype, floating
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops.shape import reshape
from twinstep.framework.tensor import Tensor
from twinstep.nn.functional.activation import log_sigmoid, relu, sigmoid
from twinstep.nn.functional.common import at_least, one_hot, pairwise_distance
from twinstep.nn.functional.loss import binary_cross_entropy_with_logits, paired, reduce_loss
from twinstep.nn.functional.options import require_shape

__all__ = [
    "cosine_embedding_loss", "dice_loss", "gaussian_nll_loss", "hinge_embedding_loss",
    "margin_ranking_loss", "multi_label_soft_margin_loss", "multi_margin_loss", "poisson_nll_loss",
    "sigmoid_focal_loss", "soft_margin_loss", "triplet_margin_loss",
    "triplet_margin_with_distance_loss",
]  # fmt: skip


def margin_ranking_loss(
    input: Tensor,
    other: Tensor,
    label: Tensor,
    margin: float = 0.0,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Return `max(0, margin - label * (input - other))`."""
    gap, label = paired(floating(input) - other, label, "margin_ranking_loss")
    return reduce_loss(relu(margin - label * gap), reduction, "margin_ranking_loss")


def _by_sign(label: Tensor, similar: Tensor, different: Tensor) -> Tensor:
    label = as_tensor(label)
    return where(label == 1, similar, ew.masked(label == -1, different))


def hinge_embedding_loss(
    input: Tensor,
    label: Tensor,
    margin: float = 1.0,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Return `input` where the label is 1, and `max(0, margin - input)` where it is -1."""
    input = floating(input)
    losses = _by_sign(label, input, relu(margin - input))
    return reduce_loss(losses, reduction, "hinge_embedding_loss")


def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    label: Tensor,
    margin: float = 0,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Return `1 - cos` where the label is 1, and `max(0, cos - margin)` where it is -1."""
    a, b = paired(input1, input2, "cosine_embedding_loss")
    cosine = (a * b).sum(-1) / ew.sqrt(((a * a).sum(-1) + 1e-11) * ((b * b).sum(-1) + 1e-11))
    losses = _by_sign(label, 1 - cosine, at_least(cosine - margin, 0))
    return reduce_loss(losses, reduction, "cosine_embedding_loss")


def triplet_margin_with_distance_loss(
    input: Tensor,
    positive: Tensor,
    negative: Tensor,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Return how much `negative` fails to be `margin` further from `input` than `positive` is."""
    distance = distance_function or pairwise_distance
    far = distance(input, negative)
    if swap:
        far = minimum(far, distance(positive, negative))
    losses = at_least(distance(input, positive) - far + margin, 0)
    return reduce_loss(losses, reduction, "triplet_margin_loss")


def triplet_margin_loss(
    input: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    epsilon: float = 1e-6,
    swap: bool = False,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Do as `triplet_margin_with_distance_loss`, with the p-norm."""
    return triplet_margin_with_distance_loss(
        input,
        positive,
        negative,
        lambda x, y: pairwise_distance(x, y, p, epsilon),
        margin,
        swap,
        reduction,
    )


def soft_margin_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """Return `log(1 + exp(-label * input))`."""
    input, label = paired(input, label, "soft_margin_loss")
    return reduce_loss(-log_sigmoid(input * label), reduction, "soft_margin_loss")


def multi_label_soft_margin_loss(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Return the mean over the last axis of each class's logistic loss."""
    losses = binary_cross_entropy_with_logits(input, label, weight, "none").mean(-1)
    return reduce_loss(losses, reduction, "multi_label_soft_margin_loss")


def multi_margin_loss(
    input: Tensor,
    label: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Return the mean hinge loss of each wrong class against the labelled one."""
    input, label = floating(input), as_tensor(label).flatten()
    marks = astype(one_hot(label, input.shape[1]), input.dtype)
    right = (input * marks).sum(1, keepdim=True)
    losses = (at_least(margin - right + input, 0) ** p * (1 - marks)).mean(1)
    if weight is not None:
        losses = losses * as_tensor(weight)[label]
    return reduce_loss(losses, reduction, "multi_margin_loss")


def sigmoid_focal_loss(
    logit: Tensor,
    label: Tensor,
    normalizer: Tensor | None = None,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: str = "sum",
    name: str | None = None,
) -> Tensor:
    """Return the logistic loss, times the chance of the wrong answer to the power `gamma`."""
    logit, label = paired(logit, label, "sigmoid_focal_loss")
    wrong = label * sigmoid(-logit) + (1 - label) * sigmoid(logit)
    balance = alpha * label + (1 - alpha) * (1 - label)
    losses = binary_cross_entropy_with_logits(logit, label, balance * wrong**gamma, "none")
    losses = losses if normalizer is None else losses / normalizer
    return reduce_loss(losses, reduction, "sigmoid_focal_loss")


def dice_loss(
    input: Tensor, label: Tensor, epsilon: float = 1e-5, name: str | None = None
) -> Tensor:
    """Return 1 less the mean overlap of probabilities [N, ..., C] with labels [N, ..., 1]."""
    input, label = floating(input), as_tensor(label)
    require_shape(label, (*input._type.shape[:-1], 1), "the labels", "dice_loss", input)
    marks = astype(one_hot(label.squeeze(-1), input.shape[-1]), input.dtype)
    axes = list(range(1, input.ndim))
    return (1 - 2 * (input * marks).sum(axes) / ((input + marks).sum(axes) + epsilon)).mean()


def poisson_nll_loss(
    input: Tensor,
    label: Tensor,
    log_input: bool = True,
    full: bool = False,
    epsilon: float = 1e-8,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Return the Poisson loss of a rate, or its logarithm; `full` adds Stirling's term."""
    input, label = paired(input, label, "poisson_nll_loss")
    rate, log_rate = (ew.exp(input), input) if log_input else (input, ew.log(input + epsilon))
    losses = rate - label * log_rate
    if full:
        count = at_least(label, 1)
        stirling = count * ew.log(count) - count + 0.5 * ew.log(2 * math.pi * count)
        losses = losses + ew.masked(label > 1, stirling)
    return reduce_loss(losses, reduction, "poisson_nll_loss")


def gaussian_nll_loss(
    input: Tensor,
    label: Tensor,
    variance: Tensor,
    full: bool = False,
    epsilon: float = 1e-6,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Return the loss of a normal distribution, whose variance is held above `epsilon`."""
    (input, label), variance = paired(input, label, "gaussian_nll_loss"), floating(variance)
    if variance.ndim == input.ndim - 1:
        variance = reshape(variance, shape=(*variance._type.shape, 1))
    variance = at_least(variance, epsilon)
    losses = 0.5 * (
        ew.log(variance) + (input - label) ** 2 / variance + full * math.log(2 * math.pi)
    )
    return reduce_loss(losses, reduction, "gaussian_nll_loss")

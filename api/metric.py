"""Metrics that accumulate over batches."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from twinstep.framework import dtypes
from twinstep.framework.context import using
from twinstep.framework.dtypes import Array
from twinstep.framework.errors import op_error
from twinstep.framework.operands import TensorLike, as_tensor, astype, scalar
from twinstep.framework.ops.elementwise import bitwise_and, masked
from twinstep.framework.ops.reduce import argmax, mean, reduce_sum, sum_over
from twinstep.framework.ops.shape import iota, reshape
from twinstep.framework.sizes import differ, product
from twinstep.framework.tensor import Tensor
from twinstep.framework.views import assign

__all__ = ["Accuracy", "Auc", "Metric", "Precision", "Recall", "accuracy"]


def _hits(scores: TensorLike, label: TensorLike, k: int, op: str) -> Tensor:
    """Return bools [..., k] that mark the place of the label's score, if it is in the top `k`.

    The place is the count of better scores, which needs no sort. Ties go to the lower class, and
    a label that is no class, or whose score is NaN, is a miss.
    """
    scores, label = as_tensor(scores), as_tensor(label)
    if not scores.ndim:
        raise op_error(ValueError, op, "the scores need an axis of classes", scores)
    *leading, classes = scores._type.shape
    last = scores.ndim - 1
    if label.ndim == scores.ndim and label._type.shape[-1] != 1:  # one-hot or soft
        label = argmax(label, axis=last, keepdim=True)
    if differ(label._type.size, product(leading)):
        raise op_error(ValueError, op, "expected one label for each row of scores", scores, label)
    label = reshape(astype(label, dtypes.int64), shape=(*leading, 1))
    with using(recording=False):
        numbers = iota(size=classes)
        own = sum_over(masked(numbers == label, scores), last)
        better = (scores > own) | ((scores == own) & (numbers < label))
        place = sum_over(astype(better, dtypes.int64), last)
        valid = (label >= 0) & (label < classes) & (own == own)
        return bitwise_and(place == iota(size=k), valid)


def accuracy(
    input: TensorLike,
    label: TensorLike,
    k: int = 1,
    correct: Tensor | None = None,
    total: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """Return the share of rows whose label is among the `k` best scores, as a 0-D tensor.

    `correct` and `total`, if given, receive the two counts.
    """
    hits = astype(_hits(input, label, k, "accuracy"), dtypes.float32)
    rows = reduce_sum(hits, axes=(hits.ndim - 1,), keepdim=False)
    axes = tuple(range(rows.ndim))
    if correct is not None:
        count = reduce_sum(astype(rows, correct.dtype), axes=axes, keepdim=False)
        assign(correct, reshape(count, shape=correct._type.shape), "accuracy")
    if total is not None:
        count = scalar(rows._type.size, total.dtype)
        assign(total, reshape(count, shape=total._type.shape), "accuracy")
    return mean(rows, axes=axes, keepdim=False)


class Metric(ABC):
    """Base class. `compute` runs on tensors, and its results go to `update`."""

    def __init__(self) -> None:  # noqa: B027
        pass

    def compute(self, *args: Any) -> Any:
        """Return what `update` needs of the predictions and labels: by default, all of them."""
        return args

    @abstractmethod
    def update(self, *args: Any, **kwargs: Any) -> Any:
        """Count one batch."""

    @abstractmethod
    def accumulate(self) -> Any:
        """Return the metric over all batches since `reset`."""

    @abstractmethod
    def reset(self) -> None:
        """Forget all batches."""

    @abstractmethod
    def name(self) -> Any:
        """Return the name, or one for each value."""


class _Named(Metric):
    def __init__(self, name: Any) -> None:
        self._name = name
        self.reset()

    def name(self) -> Any:
        """Return the name, or one for each value."""
        return self._name


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0


class Accuracy(_Named):
    """The share of samples whose label is among the best `k` scores, for each `k` of `topk`."""

    total: list[float]
    count: list[int]

    def __init__(self, topk: Sequence[int] = (1,), name: str | None = None) -> None:
        self.topk, self.maxk = topk, max(topk)
        stem = name or "acc"
        super().__init__([stem] if self.maxk == 1 else [f"{stem}_top{k}" for k in topk])

    def compute(self, pred: TensorLike, label: TensorLike, *args: Any) -> Tensor:
        """Return float32 [..., max(topk)], with 1 at the place of each label among the scores."""
        return astype(_hits(pred, label, self.maxk, "Accuracy"), dtypes.float32)

    def update(self, correct: TensorLike, *args: Any) -> float | list[float]:
        """Count what `compute` returned, and return this batch's accuracy."""
        marks = np.asarray(correct, np.float64)
        samples = int(np.prod(marks.shape[:-1]))
        found = [float(marks[..., :k].sum()) for k in self.topk]
        self.total = [before + new for before, new in zip(self.total, found, strict=True)]
        self.count = [before + samples for before in self.count]
        return self._shares(found, samples)

    def _shares(self, totals: list[float], samples: int) -> float | list[float]:
        shares = [_share(total, samples) for total in totals]
        return shares[0] if len(shares) == 1 else shares

    def accumulate(self) -> float | list[float]:
        """Return the accuracy so far, or one for each of `topk`."""
        return self._shares(self.total, self.count[0])

    def reset(self) -> None:
        """Forget all batches."""
        self.total = [0.0] * len(self.topk)
        self.count = [0] * len(self.topk)


def _paired(preds: TensorLike, labels: TensorLike, op: str) -> tuple[Array, Array]:
    chances, truth = np.asarray(preds), np.asarray(labels)
    if chances.size != truth.size:
        problem = f"{chances.size} predictions do not pair with {truth.size} labels"
        raise op_error(ValueError, op, problem)
    return chances.ravel(), truth.ravel()


class Precision(_Named):
    """Of the samples with a predicted probability of at least 0.5, the share labelled 1."""

    def __init__(self, name: str = "precision") -> None:
        super().__init__(name)

    def update(self, preds: TensorLike, labels: TensorLike) -> None:
        """Count one batch."""
        chances, truth = _paired(preds, labels, "Precision")
        claimed = truth[chances >= 0.5]
        self.tp += int(np.sum(claimed == 1))
        self.fp += int(np.sum(claimed != 1))

    def accumulate(self) -> float:
        """Return the precision so far."""
        return _share(self.tp, self.tp + self.fp)

    def reset(self) -> None:
        """Forget all batches."""
        self.tp: int = 0
        self.fp: int = 0


class Recall(_Named):
    """Of the samples labelled 1, the share with a predicted probability above 0.5."""

    def __init__(self, name: str = "recall") -> None:
        super().__init__(name)

    def update(self, preds: TensorLike, labels: TensorLike) -> None:
        """Count one batch."""
        chances, truth = _paired(preds, labels, "Recall")
        found = chances[truth == 1] > 0.5
        self.tp += int(np.sum(found))
        self.fn += int(np.sum(~found))

    def accumulate(self) -> float:
        """Return the recall so far."""
        return _share(self.tp, self.tp + self.fn)

    def reset(self) -> None:
        """Forget all batches."""
        self.tp: int = 0
        self.fn: int = 0


class Auc(_Named):
    """The area under the ROC curve, from probabilities counted in `num_thresholds` buckets."""

    def __init__(self, curve: str = "ROC", num_thresholds: int = 4095, name: str = "auc") -> None:
        if curve != "ROC":
            raise op_error(NotImplementedError, "Auc", f"curve {curve!r} is not supported")
        self._num_thresholds = num_thresholds
        super().__init__(name)

    def update(self, preds: TensorLike, labels: TensorLike) -> None:
        """Count one batch. `preds` is [N, 2], with the probability of label 1 second."""
        preds = np.asarray(preds)
        if preds.ndim != 2 or preds.shape[1] < 2:
            raise op_error(ValueError, "Auc", f"preds must be [N, 2], not {list(preds.shape)}")
        chances, truth = _paired(preds[:, 1], labels, "Auc")
        if not np.all((chances >= 0) & (chances <= 1)):
            raise op_error(ValueError, "Auc", "the predictions must be probabilities, in [0, 1]")
        wide = chances.astype(np.promote_types(chances.dtype, np.float32))
        buckets = (wide * self._num_thresholds).astype(np.int64)
        np.add.at(self._stat_pos, buckets[truth != 0], 1)
        np.add.at(self._stat_neg, buckets[truth == 0], 1)

    def accumulate(self) -> float:
        """Return the chance that a positive outranks a negative; a shared bucket counts half."""
        outranked = np.cumsum(self._stat_neg) - self._stat_neg / 2
        pairs = self._stat_pos.sum() * self._stat_neg.sum()
        return _share(float(np.sum(self._stat_pos * outranked)), pairs)

    def reset(self) -> None:
        """Forget all batches."""
        self._stat_pos, self._stat_neg = np.zeros((2, self._num_thresholds + 1))

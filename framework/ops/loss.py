"""Softmax cross-entropy with class labels, and its gradient.

The labels have the logits' shape without the class axis, or with size 1 there. The loss has the
labels' shape, or with `average` is their mean, in which ignored labels count as 0.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from twinstep.framework.dtypes import Array
from twinstep.framework.ops.activation import log_softmax, softmax
from twinstep.framework.ops.checks import reduced, require_axis, require_dtype, same_shape
from twinstep.framework.ops.index import require_in_range
from twinstep.framework.registry import Op, register_op
from twinstep.framework.tensor import Tensor
from twinstep.framework.types import CPU, TensorType


def _loss_type(
    logits: TensorType, label: TensorType, *, axis: int, ignore_index: int, average: bool
) -> TensorType:
    require_dtype("f", logits)
    require_axis(logits, axis)
    if label.dtype.kind != "i":
        raise TypeError("class labels must be integers; for probabilities pass soft_label=True")
    rows = reduced(logits.shape, (axis,), label.ndim == logits.ndim)
    same_shape(rows, label.shape, "the shapes of the logits' rows and the labels")
    return logits.like(() if average else label.shape)


def _loss_grad_type(
    grad: TensorType, logits: TensorType, label: TensorType, **attrs: Any
) -> TensorType:
    same_shape(grad.shape, _loss_type(logits, label, **attrs).shape)
    return logits


def _marks(logits: Array, label: Array, axis: int, ignore_index: int) -> tuple[Any, Any]:
    """Return which rows count, and where their labelled logits are."""
    label = label.reshape(*logits.shape[:axis], 1, *logits.shape[axis + 1 :])
    counted = label != ignore_index
    require_in_range(label[counted], logits.shape[axis], wrap=False)
    classes = np.arange(logits.shape[axis]).reshape(-1, *[1] * (logits.ndim - axis - 1))
    return counted, counted & (classes == label)


def _loss(logits: Array, label: Array, *, axis: int, ignore_index: int, average: bool) -> Any:
    surprise = -log_softmax.kernels[CPU](logits, axis=axis)
    losses = np.add.reduce(surprise, axis, where=_marks(logits, label, axis, ignore_index)[1])
    return losses.sum() / label.size if average else losses.reshape(label.shape)


def _loss_grad(
    grad: Array, logits: Array, label: Array, *, axis: int, ignore_index: int, average: bool
) -> Any:
    counted, labelled = _marks(logits, label, axis, ignore_index)
    share = grad / label.size if average else grad.reshape(counted.shape)
    return np.where(counted, (softmax.kernels[CPU](logits, axis=axis) - labelled) * share, 0)


cross_entropy = register_op(
    "cross_entropy",
    _loss_type,
    _loss,
    [lambda g, logits, label, **attrs: cross_entropy_grad(g, logits, label, **attrs)],
)
cross_entropy_grad: Op[Tensor] = register_op("cross_entropy_grad", _loss_grad_type, _loss_grad)

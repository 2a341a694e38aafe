"""Connectionist temporal classification, by the forward recursion in log space."""

from __future__ import annotations

import math
from typing import Any

from twinstep.framework import dtypes
from twinstep.framework.arithmetic import maximum, where
from twinstep.framework.operands import as_tensor, astype, floating, full
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops.batch_norm import along
from twinstep.framework.ops.fused import fused, unrolled
from twinstep.framework.ops.index import check_index, take
from twinstep.framework.ops.reduce import reduce_max
from twinstep.framework.ops.shape import iota, reshape
from twinstep.framework.tensor import Tensor, snapshot
from twinstep.framework.types import TensorType
from twinstep.nn.functional.activation import log_softmax
from twinstep.nn.functional.loss import reduce_loss
from twinstep.nn.functional.options import require_rank, require_shape
from twinstep.nn.functional.padding import pad_axes
from twinstep.nn.functional.recurrence import time_steps

__all__ = ["ctc_loss"]


def _log_sum(*terms: Tensor) -> Tensor:
    """Return the logarithm of the sum of exponentials, with no gradient where all are -inf."""
    top = terms[0]
    for term in terms[1:]:
        top = maximum(top, term)
    impossible = top == -math.inf
    shift = snapshot(where(impossible, 0, top), tracked=False)
    total = sum(ew.exp(term - shift) for term in terms)
    return where(impossible, -math.inf, ew.log(where(impossible, 1, total)) + shift)


def _moved(paths: Tensor, places: int) -> Tensor:
    return pad_axes(paths, {1: (places, -places)}, value=-math.inf)


@fused
def _ctc_step(paths: Tensor, emitted: Tensor, may_skip: Tensor, running: Tensor) -> Tensor:
    skipping = where(may_skip, _moved(paths, 2), -math.inf)
    return where(running, _log_sum(paths, _moved(paths, 1), skipping) + emitted, paths)


def _paths_type(*tensors: TensorType, **_: Any) -> TensorType:
    return tensors[0].like(tensors[0].shape[1:])


@unrolled(_paths_type)
def _ctc_paths(emitted: Tensor, may_skip: Tensor, lengths: Tensor) -> Tensor:
    """Return the log-probability of ending at each place of the padded labels."""
    shape = emitted._type.shape[1:]
    paths = where(iota(size=shape[1]) == 0, full(shape, 0, emitted.dtype), -math.inf)
    for time, step in enumerate(time_steps(emitted)):
        paths = _ctc_step(paths, step, may_skip, lengths > time)
    return paths


def ctc_loss(
    log_probs: Tensor,
    labels: Tensor,
    input_lengths: Tensor,
    label_lengths: Tensor,
    blank: int = 0,
    reduction: str = "mean",
    norm_by_times: bool = False,
    zero_infinity: bool = False,
) -> Tensor:
    """Return the CTC loss of logits [time, batch, classes] and padded labels [batch, length].

    The mean first divides each loss by its label's length. `norm_by_times` divides only the
    gradient, by the input's length. A label that cannot fit costs infinity and has no gradient.
    """
    op, logits, labels = "ctc_loss", floating(log_probs), as_tensor(labels)
    require_rank(logits, [3], op)
    require_rank(labels, [2], op)
    (time, batch, classes), longest = logits._type.shape, labels._type.shape[1]
    require_shape(labels, (batch, longest), "the labels", op, logits)
    frames, counts = (
        reshape(check_index(as_tensor(lengths), size=limit + 1, wrap=False), shape=(batch, 1))
        for lengths, limit in ((input_lengths, time), (label_lengths, longest))
    )
    # A blank goes before each label and after the last; one more place lets an empty label skip.
    places = iota(size=2 * longest + 2)
    spread = take(pad_axes(astype(labels, dtypes.int64), {1: (0, 1)}), places // 2, axis=1)
    padded = where((places % 2 == 1) & (places < 2 * counts), spread, blank)
    padded = check_index(padded, size=classes, wrap=False)
    may_skip = padded != pad_axes(padded, {1: (2, -2)}, value=blank)
    scores = log_softmax(logits, dtype=dtypes.common_dtype(logits.dtype, dtypes.float32))
    columns = along(iota(size=batch), 0, 2) * classes + padded
    emitted = take(reshape(scores, shape=(time, batch * classes)), columns, axis=1)
    paths = _ctc_paths(emitted, may_skip, frames)
    ends = (where(places == 2 * counts - back, paths, -math.inf) for back in (0, 1))
    losses = -_log_sum(*(reduce_max(end, axes=(1,), keepdim=False) for end in ends))
    finite = ew.masked(losses != math.inf, losses)
    if norm_by_times:
        slope = (finite - snapshot(finite, False)) / astype(
            maximum(frames.flatten(), 1), finite.dtype
        )
        finite = snapshot(finite, False) + slope
    losses = finite if zero_infinity else where(losses == math.inf, math.inf, finite)
    if reduction == "mean":
        losses = losses / astype(maximum(counts.flatten(), 1), losses.dtype)
    return astype(reduce_loss(losses, reduction, op), logits.dtype)

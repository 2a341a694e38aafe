"""Cases for losses."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from twinstep.check.cases.activation import functional
from twinstep.check.cases.forms import FEW_SHAPES, Form, T, call, labels
from twinstep.check.cases.values import Domain, Shape, positive, probabilities, real, signs, unit
from twinstep.framework.dtypes import Array

_REDUCTIONS = ("mean", "sum", "none")
_BATCHES = [(1,), (7,), (0,), (2, 3)]
_WEIGHT = T((5,), positive, fixed=True)
_BAD_LABEL = call(T((2, 5)), np.array([1, 5])).raising(IndexError)


def paired(first: Domain = real, second: Domain = real, **kwargs: Any) -> list[Form]:
    """Return a prediction and a target of each shape, with each reduction."""
    pairs = itertools.product(FEW_SHAPES, _REDUCTIONS)
    return [call(T(x, first), T(x, second), reduction=how, **kwargs) for x, how in pairs]


def _cross_entropies() -> Iterator[Form]:
    for batch, how in itertools.product(_BATCHES, _REDUCTIONS):
        logits, hard = T((*batch, 5)), labels(batch, 5)
        yield call(logits, hard, reduction=how)
        yield call(logits, labels((*batch, 1), 5), _WEIGHT, ignore_index=2, reduction=how)
        yield call(
            logits, T((*batch, 5), probabilities, fixed=True), soft_label=True, reduction=how
        )
    yield call(T((3, 130)), labels((3,), 130), label_smoothing=0.1)
    yield call(T((2, 5, 3)), labels((2, 3), 5), axis=1)
    yield call(T((5, 2, 3)), labels((1, 2, 3), 5), axis=0, reduction="none")
    yield call(T((3, 1)), labels((3,), 1))
    yield call(T((4, 5), probabilities), labels((4,), 5), use_softmax=False)
    yield _BAD_LABEL


def _reduced(losses: Array, reduction: str) -> Any:
    total = losses.sum()
    return {"none": losses, "sum": total, "mean": total / losses.size}[reduction]


functional("cross_entropy", _cross_entropies())
functional(
    "softmax_with_cross_entropy",
    [
        call(T((*x, 5)), labels((*x, 1), 5), return_softmax=both)
        for x in _BATCHES
        for both in (False, True)
    ],
)
functional(
    "nll_loss",
    [
        *(
            call(T((n, 5, *rest)), labels((n, *rest), 5), reduction=how, **options)
            for (n, *rest), how in itertools.product(_BATCHES, _REDUCTIONS)
            for options in ({}, {"weight": _WEIGHT, "ignore_index": 2})
        ),
        _BAD_LABEL,
    ],
)
functional(
    "mse_loss", paired(), reference=lambda x, y, reduction: _reduced((x - y) ** 2, reduction)
)
functional("l1_loss", paired(), reference=lambda x, y, reduction: _reduced(abs(x - y), reduction))
functional("smooth_l1_loss", paired(delta=0.5))
functional("kl_div", [*paired(real, unit), call(T((2, 3)), T((2, 3), unit), "batchmean")])
functional("binary_cross_entropy", paired(unit, unit), without=["special"])
functional(
    "binary_cross_entropy_with_logits",
    [
        *paired(real, unit),
        call(T((2, 5)), T((2, 5), unit), _WEIGHT, pos_weight=_WEIGHT),
    ],
)
functional(
    "square_error_cost", [call(T(x), T(x)) for x in FEW_SHAPES], reference=lambda x, y: (x - y) ** 2
)
functional("log_loss", [call(T((n, 1), unit), T((n, 1), unit, fixed=True)) for n in (0, 1, 19)])
functional("label_smooth", [call(T((*x, 5), probabilities)) for x in _BATCHES])


def _each_batch(*operands: tuple[Shape, Domain], **kwargs: Any) -> list[Form]:
    """Return operands with a batch axis before their own. Signs are targets, without a gradient."""
    return [
        call(
            *(T((n, *x), domain, fixed=domain is signs) for x, domain in operands),
            reduction=how,
            **kwargs,
        )
        for n, how in itertools.product((0, 1, 7), _REDUCTIONS)
    ]


_ROW, _SCORE, _SIGN = ((5,), real), ((), real), ((), signs)
functional("cosine_embedding_loss", _each_batch(_ROW, _ROW, _SIGN))
functional("hinge_embedding_loss soft_margin_loss", _each_batch(_SCORE, _SIGN))
functional("margin_ranking_loss", _each_batch(_SCORE, _SCORE, _SIGN, margin=0.5))
functional(
    "triplet_margin_loss triplet_margin_with_distance_loss",
    _each_batch(_ROW, _ROW, _ROW, swap=True),
)
functional("gaussian_nll_loss", _each_batch(_ROW, _ROW, ((5,), positive), full=True))
functional("poisson_nll_loss", _each_batch(_ROW, ((5,), positive), full=True))
functional("multi_label_soft_margin_loss sigmoid_focal_loss", _each_batch(_ROW, ((5,), unit)))
functional(
    "multi_margin_loss", [call(T((n, 5)), labels((n,), 5), p) for n in (0, 1, 7) for p in (1, 2)]
)
functional(
    "dice_loss", [call(T((*x, 5), probabilities), labels((*x, 1), 5)) for x in ((1,), (2, 3))]
)
_WORDS: Array = np.array([[1, 2, 2], [3, 1, 0]], "int32")
functional(
    "ctc_loss",
    [
        call(T((5, 2, 4)), _WORDS, np.array([5, 3]), np.array([3, 1]), reduction=how)
        for how in _REDUCTIONS
    ],
    unknown="none",
)

"""Cases for sorting, searching and counting."""

from __future__ import annotations

from typing import Any

import numpy as np

from twinstep.check.cases.case import define
from twinstep.check.cases.forms import FEW_SHAPES, T, along_axes, call, each_shape, labels, size_at
from twinstep.check.cases.reduce import by_numpy, reductions
from twinstep.check.cases.values import counts, crowded, increasing, real, signed_zeros
from twinstep.framework.dtypes import Array

_ALONG = list(along_axes())
_FILLED = [(shape, axis) for shape, axis in _ALONG if size_at(shape, axis)]

# Many long rows take another way than a few short ones, and so do a few out of a long row.
_LONG = [
    (T(shape, domain, fixed=True), axis)
    for shape, axis in (((70, 65), 0), ((65, 70), -1), ((2, 67, 33), 1))
    for domain in (real, crowded, counts, signed_zeros)
]
_SORTS = [
    call(x, axis, descending=down, stable=True)
    for at, (x, axis) in enumerate([(T(shape), axis) for shape, axis in _ALONG] + _LONG)
    for down in ((False, True) if x.fixed else (at % 2 == 1,))
]


def _order(x: Array, axis: int, descending: bool, stable: bool = True) -> Any:
    """Sort by one key after another, with NaN as the greatest value."""
    sign = -1 if descending else 1
    return np.lexsort([sign * x, sign * np.isnan(x)], axis) if x.ndim else np.array(0)


def _picked(x: Array, order: Array, axis: int) -> Any:
    return np.take_along_axis(x, order, axis) if x.ndim else x


def _topk(x: Array, k: int, axis: int, largest: bool) -> Any:
    order = _order(x, axis, largest)
    order = order.take(range(k), axis) if x.ndim else order
    return _picked(x, order, axis), order


def _kthvalue(x: Array, k: int, axis: int) -> Any:
    return [part.take(k - 1, axis) if x.ndim else part for part in _topk(x, k, axis, False)]


def _unique(x: Array, axis: int | None = None, **extras: bool) -> Any:
    return np.unique(x if axis == 0 else x.ravel(), axis=axis, equal_nan=False, **extras)  # type: ignore[call-overload]


define(
    "sort",
    _SORTS,
    kinds="if",
    reference=lambda x, axis, **options: _picked(x, _order(x, axis, **options), axis),
)
define("argsort", _SORTS, kinds="if", reference=_order)
define("msort", each_shape(shapes=FEW_SHAPES[1:]), reference=lambda x: np.sort(x, 0))
define(
    "topk",
    [
        *(
            call(T(x), min(size_at(x, axis), 2), axis, largest=at % 2 == 0)
            for at, (x, axis) in enumerate(_FILLED)
        ),
        *(call(x, 7, axis, largest=largest) for x, axis in _LONG for largest in (False, True)),
        *(call(T((2, 9)), k, -1, largest=True) for k in (0, 1, 9)),
    ],
    kinds="if",
    reference=_topk,
)
define(
    "kthvalue",
    [call(T(x), min(size_at(x, axis), 2), axis) for x, axis in _FILLED],
    kinds="if",
    reference=_kthvalue,
)
define("mode", [call(T(shape), axis) for shape, axis in _FILLED], kinds="if")
_MIDDLES = list(reductions(several=False, of_nothing=False))
define("median", _MIDDLES, reference=by_numpy(np.median), without=["special"])
define("nanmedian", _MIDDLES)
for name in ("quantile", "nanquantile"):
    define(
        name,
        [call(T(x), q, axis) for x, axis in _FILLED[2:] for q in (0.3, [0.0, 0.5])],
        reference=np.quantile,
        without=["special"],
    )
define(
    "unique",
    each_shape(
        real,
        {},
        {"return_index": True, "return_inverse": True, "return_counts": True},
        {"axis": 0},
        shapes=[*FEW_SHAPES[1:], (19,), (9, 1)],
    ),
    kinds="if",
    reference=_unique,
    order=0,
)
define(
    "unique_consecutive",
    each_shape(real, {}, {"return_inverse": True, "return_counts": True}, shapes=FEW_SHAPES[1:]),
    kinds="if",
    order=0,
)
define(
    "searchsorted",
    [
        *(call(T((n,), increasing), T(x), right=n == 1) for n in (0, 1, 9) for x in FEW_SHAPES),
        *(call(T((*rows, 4), increasing), T((*rows, 5)), right=True) for rows in ((2,), (2, 3))),
    ],
    reference=lambda edges, x, right: (np.less_equal if right else np.less)(
        edges[..., None, :] if edges.ndim > 1 else edges, x[..., None]
    ).sum(-1),
    without=["special"],
)
define("bucketize", [call(T(x), T((5,), increasing)) for x in FEW_SHAPES], without=["special"])
define(
    "isin", [call(T(x), T((n,))) for x in FEW_SHAPES for n in (0, 4)], kinds="if", reference=np.isin
)
define(
    "bincount",
    [call(labels((n,), 5), weights, 2) for n in (0, 9) for weights in (None, T((n,)))],
    reference=lambda x, weights, least: (
        np.bincount(x, weights, least) * (1 if weights is None else 1.0)
    ),
)
define(
    "histogram histogram_bin_edges",
    [call(T(x), 5, *span) for x in FEW_SHAPES for span in ((), (-1.0, 1.0))],
    order=0,
    without=["special", "offset"],
)

"""Cases for sorting, searching and counting."""

from __future__ import annotations

import numpy as np

from twinstep.check.cases.case import define
from twinstep.check.cases.forms import FEW_SHAPES, T, along_axes, call, each_shape, labels, size_at
from twinstep.check.cases.reduce import by_numpy, reductions
from twinstep.check.cases.values import crowded, increasing, real

_ALONG = list(along_axes())
_FILLED = [(shape, axis) for shape, axis in _ALONG if size_at(shape, axis)]

define(
    "sort",
    [
        *(call(T(shape), axis, descending=at % 2 == 1) for at, (shape, axis) in enumerate(_ALONG)),
        *(call(T((70, 65), domain, fixed=True), 0, descending=False) for domain in (real, crowded)),
    ],
    kinds="if",
    reference=lambda x, axis, descending: (
        x if not x.ndim else np.flip(np.sort(x, axis), axis) if descending else np.sort(x, axis)
    ),
)
define(
    "argsort",
    [
        *(call(T(shape), axis, stable=True) for shape, axis in _ALONG),
        call(T((70, 65), crowded), -1, stable=True),
    ],
    kinds="if",
    reference=lambda x, axis, stable: x.argsort(axis, stable=stable) if x.ndim else np.array(0),
)
define("msort", each_shape(shapes=FEW_SHAPES[1:]), reference=lambda x: np.sort(x, 0))
define(
    "topk",
    [
        call(T(x), min(size_at(x, axis), 2), axis, largest=at % 2 == 0)
        for at, (x, axis) in enumerate(_FILLED)
    ],
    kinds="if",
)
define("kthvalue", [call(T(x), min(size_at(x, axis), 2), axis) for x, axis in _FILLED], kinds="if")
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
        shapes=FEW_SHAPES[1:],
    ),
    kinds="if",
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
    [call(T((n,), increasing), T(shape), right=n == 1) for n in (0, 1, 9) for shape in FEW_SHAPES],
    reference=lambda edges, x, right: np.searchsorted(edges, x, "right" if right else "left"),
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

"""Cases for reductions and scans."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from twinstep.check.cases.case import define
from twinstep.check.cases.forms import SHAPES, Form, T, along_axes, axes_of, call, size_at
from twinstep.check.cases.values import Domain, Shape, counts, real, sparse
from twinstep.framework.dtypes import Array

_LONG = [(1030,), (530, 3), (2, 270, 3), (2, 3, 2, 5)]


def _reduced_sizes(shape: Shape, axis: Any) -> list[int]:
    axes = [axis] if isinstance(axis, int) else axis or range(len(shape))
    return [size_at(shape, one) for one in axes]


def reductions(
    *, several: bool = True, of_nothing: bool = True, domain: Domain = real, **kwargs: Any
) -> Iterator[Form]:
    """Yield each shape with each way to name axes; with `of_nothing`, empty axes too."""
    for shape in SHAPES + _LONG:
        axes: list[Any] = [None, *axes_of(shape)]
        if several:
            axes += [[]] * (len(shape) < 2) + [[0, -1]] * (len(shape) > 1)
        for at, axis in enumerate(axes):
            if of_nothing or 0 not in _reduced_sizes(shape, axis):
                yield call(
                    T(shape, domain), axis=axis, keepdim=(at + len(shape)) % 3 == 0, **kwargs
                )


def by_numpy(function: Callable[..., Any], **fixed: Any) -> Callable[..., Any]:
    """Return a reference that gives Paddle's `axis` and `keepdim` to a NumPy reduction."""

    def reference(x: Array, axis: Any = None, keepdim: bool = False, **kwargs: Any) -> Any:
        axis = (tuple(axis) or None) if isinstance(axis, list) else axis
        with warnings.catch_warnings(action="ignore"):  # NumPy warns of a mean over nothing
            return function(x, axis=axis if x.ndim else None, keepdims=keepdim, **fixed, **kwargs)

    return reference


def _logsumexp(x: Array, axis: Any, keepdims: bool) -> Any:
    return np.logaddexp.reduce(x, axis=axis, keepdims=keepdims)  # type: ignore[call-overload]


_TOTALS: list[tuple[str, str, Any]] = [
    ("sum", "bifc", np.sum),
    ("mean", "ifc", np.mean),
    ("nansum", "f", np.nansum),
    ("nanmean", "f", np.nanmean),
    ("logsumexp", "f", _logsumexp),
    ("all", "bif", np.all),
    ("any", "bif", np.any),
    ("count_nonzero", "bif", np.count_nonzero),
]
for name, kinds, function in _TOTALS:
    define(name, reductions(), kinds=kinds, reference=by_numpy(function), unknown="all")

_SHORT = [
    form for form in reductions() if form.args[0].shape not in _LONG
]  # long products overflow
_WITH_ZEROS = call(T((19, 3), sparse), axis=1)
_EACH_COUNT_OF_ZEROS = call(T((6, 5), lambda rng, shape: np.triu(real(rng, shape))), axis=1)
define(
    "prod",
    [*_SHORT, _WITH_ZEROS, _EACH_COUNT_OF_ZEROS],
    kinds="ifc",
    reference=by_numpy(np.prod),
    order=3,  # only then do three zeros in a row count
    without=["large", "offset"],
)

for name, function in [("max", np.max), ("amax", np.max), ("min", np.min), ("amin", np.min)]:
    forms = [*reductions(of_nothing=False), call(T((2, 0)), axis=1).raising(ValueError)]
    define(name, forms, kinds="if", reference=by_numpy(function), unknown="all")
for name, function in [("argmax", np.argmax), ("argmin", np.argmin)]:
    forms = list(reductions(several=False, of_nothing=False))
    define(name, forms, kinds="if", reference=by_numpy(function), unknown="all")
for name, function in [("var", np.var), ("std", np.std)]:
    define(name, reductions(), reference=by_numpy(function, ddof=1))


def scans(axis_name: str = "axis", flattens: bool = True) -> list[Form]:
    """Return each shape with each axis and, if the function `flattens`, with none."""
    forms = [call(T(shape), **{axis_name: axis}) for shape, axis in along_axes()]
    return forms + [call(T(shape)) for shape in SHAPES if flattens]


def scan_by(ufunc: np.ufunc) -> Callable[..., Any]:
    """Return a reference that accumulates along an axis, or along the flattened input."""

    def reference(x: Array, axis: int | None = None, dim: int | None = None) -> Any:
        axis = dim if axis is None else axis
        if axis is None:
            return ufunc.accumulate(x.ravel())
        return ufunc.accumulate(x, axis) if x.ndim else x

    return reference


define(
    "cumsum", [*scans(), call(T((1030,)))], kinds="ifc", reference=scan_by(np.add), unknown="all"
)
define(
    "reduce_as",
    [call(T((2, 3, 4)), T(shape, fixed=True)) for shape in ((), (4,), (3, 1), (2, 3, 4))],
    kinds="if",
)
define(
    "cumprod",
    [*scans("dim"), call(T((19, 3), sparse), dim=1)],
    kinds="ifc",
    reference=scan_by(np.multiply),
    without=["large", "offset"],
)
define("logcumsumexp", scans(), reference=scan_by(np.logaddexp))


def _records(x: Array, axis: int | None = None, *, ufunc: np.ufunc) -> Any:
    """Return the running extreme, and the last position so far that holds it."""
    best = scan_by(ufunc)(x, axis)
    line, at = (x.ravel(), 0) if axis is None or not x.ndim else (x, axis)
    holds = np.moveaxis((line == best) | np.isnan(line), at, -1)
    last = (holds * np.arange(holds.shape[-1]))[..., None, :] * np.tri(holds.shape[-1], dtype=int)
    return best, np.moveaxis(last.max(-1, initial=0), -1, at).reshape(best.shape)


for name, ufunc in [("cummax", np.maximum), ("cummin", np.minimum)]:
    forms = [*scans(), call(T((2, 9, 3), counts), axis=1)]
    define(name, forms, kinds="if", reference=functools.partial(_records, ufunc=ufunc))
_LINES = [(shape, axis) for shape, axis in along_axes(SHAPES[1:]) if shape[axis]]
define(
    "diff",
    [call(T(x), n, axis) for x, axis in _LINES for n in (1, 2)],
    kinds="if",
    reference=np.diff,
)
define("trapezoid", [call(T(x), dx=0.5, axis=axis) for x, axis in _LINES], reference=np.trapezoid)
define("cumulative_trapezoid", [call(T(x), T(x), axis=axis) for x, axis in _LINES])

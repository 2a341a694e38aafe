"""Quantiles, histograms, running products and differences."""

from __future__ import annotations

import math
from typing import Any

from twinstep.framework import arithmetic, dtypes
from twinstep.framework.dtypes import DTypeLike
from twinstep.framework.errors import op_error
from twinstep.framework.operands import (
    TensorLike,
    as_axes,
    as_axis,
    as_tensor,
    astype,
    floating,
    full,
    full_like,
)
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops import reduce, scan
from twinstep.framework.ops.checks import reduced
from twinstep.framework.ops.index import check_index, scatter_add
from twinstep.framework.ops.search import bind_sizes, required
from twinstep.framework.ops.shape import reshape
from twinstep.framework.sizes import product
from twinstep.framework.tensor import Tensor, snapshot
from twinstep.tensor import reduction
from twinstep.tensor.convention import Int, Ints, Name, Out, one_of, public
from twinstep.tensor.creation import linspace
from twinstep.tensor.indexing import take_along_axis
from twinstep.tensor.joining import concat
from twinstep.tensor.manipulation import flatten, moveaxis
from twinstep.tensor.reduction import along
from twinstep.tensor.search import Picked, argsort, searchsorted

_ROUNDINGS = {"lower": ew.floor, "higher": ew.ceil, "nearest": ew.round}


def _quantiles(
    x: Tensor, q: Any, axis: Ints, keepdim: bool, how: str, skip_nan: bool, op: str
) -> Picked:
    """Return the quantiles, along a first axis if there are several, and the positions below."""
    one_of(how, ("linear", "midpoint", *_ROUNDINGS), "interpolation", op)
    axes, fractions = as_axes(axis, x, op), flatten(as_tensor(q, dtypes.float64))
    valid = (fractions >= 0) & (fractions <= 1)
    fractions = required(fractions, valid, problem=f"q of {op} must be between 0 and 1")
    size = product(x._type.shape[at] for at in axes)
    if size == 0:
        raise op_error(ValueError, op, "there are no elements to choose from", x)
    rows = moveaxis(x, axes, range(-len(axes), 0))
    rows = reshape(rows, shape=(*reduced(x._type.shape, axes, False), size))
    last = astype(reduction.count_nonzero(rows == rows, -1, keepdim=True), dtypes.float64) - 1
    place = arithmetic.maximum(last, 0) * fractions
    if not skip_nan:  # NaN is sorted to the end, so pointing there gives NaN
        place = arithmetic.where(last < size - 1, size - 1, place)
    order = argsort(rows)

    def at_rank(rank: Tensor) -> Picked:
        positions = take_along_axis(order, astype(rank, dtypes.int64), -1)
        return Picked(take_along_axis(rows, positions, -1), positions)

    values, positions = at_rank(_ROUNDINGS.get(how, ew.floor)(place))
    if how not in _ROUNDINGS:
        weight = astype(place - ew.floor(place), x.dtype)
        weight = ew.ceil(weight) * 0.5 if how == "midpoint" else weight
        above = at_rank(ew.ceil(place)).values
        values = ew.where(weight == 0, values, values * (1 - weight) + above * weight)
    several = () if fractions._type.size == 1 else fractions._type.shape
    shape = (*several, *reduced(x._type.shape, axes, keepdim))
    return Picked(*(reshape(moveaxis(one, -1, 0), shape=shape) for one in (values, positions)))


@public
def quantile(
    x: Tensor,
    q: TensorLike,
    axis: Ints = None,
    keepdim: bool = False,
    interpolation: str = "linear",
    name: Name = None,
    *,
    out: Out = None,
) -> Tensor:
    """Return the `q` quantiles over `axis`; several go along a new first axis."""
    return _quantiles(floating(x), q, axis, keepdim, interpolation, False, "quantile").values


@public
def nanquantile(
    x: Tensor,
    q: TensorLike,
    axis: Ints = None,
    keepdim: bool = False,
    interpolation: str = "linear",
) -> Tensor:
    """Return `quantile` of the elements that are not NaN."""
    return _quantiles(floating(x), q, axis, keepdim, interpolation, True, "nanquantile").values


def _median(x: Tensor, axis: Ints, keepdim: bool, mode: str, skip_nan: bool, op: str) -> Any:
    one_of(mode, ("avg", "min"), "mode", op)
    if mode == "avg":
        return _quantiles(floating(x), 0.5, axis, keepdim, "midpoint", skip_nan, op).values
    lower = _quantiles(x, 0.5, axis, keepdim, "lower", skip_nan, op)
    return lower if isinstance(axis, int) else lower.values


@public
def median(
    x: Tensor,
    axis: Ints = None,
    keepdim: bool = False,
    mode: str = "avg",
    name: Name = None,
    *,
    out: Out = None,
) -> Any:
    """Return the median over `axis`: the mean of the middle two, or ("min") the lower of them.

    With "min" and one axis, the positions come too.
    """
    return _median(x, axis, keepdim, mode, False, "median")


@public
def nanmedian(
    x: Tensor, axis: Ints = None, keepdim: bool = False, mode: str = "avg", name: Name = None
) -> Any:
    """Return `median` of the elements that are not NaN."""
    return _median(x, axis, keepdim, mode, True, "nanmedian")


@public
def bincount(
    x: Tensor, weights: Tensor | None = None, minlength: Int = 0, name: Name = None
) -> Tensor:
    """Count, or sum the weights of, each of the integers from 0 to the greatest in a vector."""
    if x.ndim != 1 or (isinstance(minlength, int) and minlength < 0):
        raise op_error(ValueError, "bincount", "the input must be 1-D and minlength at least 0", x)
    index = check_index(x, size=2**62, wrap=False)
    greatest = reduce.reduce_max(index, axes=(0,), keepdim=False)
    bins = bind_sizes(arithmetic.maximum(greatest + 1, minlength))._type.shape[1:]
    terms = full_like(index, 1)
    if weights is not None:
        terms = weights if weights.dtype.differentiable else astype(weights, dtypes.float64)
    return scatter_add(full(bins, 0, terms.dtype), index, terms, axis=0)


def _edges(x: Tensor, bins: int, low: float, high: float, room: float, op: str) -> Tensor:
    """A range of a single number gets `room` on either side."""
    if bins < 1 or not -math.inf < low <= high < math.inf:
        raise op_error(ValueError, op, f"cannot make {bins} bins from {low} to {high}")
    first, last = as_tensor(low, dtypes.float64), as_tensor(high, dtypes.float64)
    if low == high == 0:
        values = flatten(astype(snapshot(x, tracked=False), dtypes.float64))
        ends = [
            op(values, axes=(0,), keepdim=False) for op in (reduce.reduce_min, reduce.reduce_max)
        ]
        is_empty = ends[0] > ends[1]  # which a Program may learn only when it runs
        first, last = (ew.masked(~is_empty, end) for end in ends)
        first = required(first, last - first < math.inf, problem=f"the range of {op} is not finite")
    margin = astype(first == last, dtypes.float64) * room
    return linspace(first - margin, last + margin, bins + 1, dtypes.float64)


@public
def histogram_bin_edges(
    input: Tensor, bins: int = 100, min: float = 0.0, max: float = 0.0, name: Name = None
) -> Tensor:
    """Return the edges of equal bins from `min` to `max`, or, if both are 0, over the range."""
    return astype(_edges(input, bins, min, max, 0.5, "histogram_bin_edges"), dtypes.default.float)


@public
def histogram(
    input: Tensor,
    bins: int = 100,
    min: float = 0.0,
    max: float = 0.0,
    weight: Tensor | None = None,
    density: bool = False,
    name: Name = None,
) -> Tensor:
    """Count the elements in equal bins from `min` to `max`, or, if these tie, over their range."""
    low, high = (0, 0) if min == max and math.isfinite(min) else (min, max)
    edges = _edges(input, bins, low, high, 1, "histogram")
    values = astype(flatten(input), "float64")
    terms = full(values._type.shape, 1, dtypes.int64) if weight is None else flatten(weight)
    terms = ew.masked((values >= edges[0]) & (values <= edges[-1]), terms)
    which = searchsorted(edges[1:-1], values, right=True)
    counts = scatter_add(full((bins,), 0, terms.dtype), which, terms, axis=0)
    if density:
        counts = astype(counts, dtypes.float64) / (reduction.sum(counts) * (edges[1] - edges[0]))
    return astype(counts, dtypes.float32) if density or weight is not None else counts


def _scanned(x: Tensor, axis: Int, op: Any) -> Tensor:
    line, at = along(x, axis, op.name)
    return reshape(op(line, axis=at), shape=(line if axis is None else x)._type.shape)


@public
def cumprod(
    x: Tensor,
    dim: Int = None,
    *,
    dtype: DTypeLike | None = None,
    out: Out = None,
    name: Name = None,
) -> Tensor:
    """Return the running products along an axis, or of the flattened tensor."""
    return _scanned(as_tensor(x, dtype), dim, scan.cumprod)


@public
def logcumsumexp(
    x: Tensor, axis: Int = None, dtype: DTypeLike | None = None, name: Name = None
) -> Tensor:
    """Return `log(cumsum(exp(x)))`, without overflow."""
    return _scanned(floating(as_tensor(x, dtype)), axis, scan.logcumsumexp)


def _neighbours(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    before = (slice(None),) * as_axis(axis, x, "diff")
    return x[(*before, slice(-1))], x[(*before, slice(1, None))]


@public
def diff(
    x: Tensor,
    n: int = 1,
    axis: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
    name: Name = None,
    *,
    out: Out = None,
) -> Tensor:
    """Return the differences of neighbours along an axis, taken `n` times."""
    if n < 0:
        raise op_error(ValueError, "diff", f"n must not be negative, but is {n}")
    x = concat([part for part in (prepend, x, append) if part is not None], axis)
    for _ in range(n):
        earlier, later = _neighbours(x, axis)
        x = later ^ earlier if x.dtype is dtypes.bool_ else later - earlier
    return x


def _trapezoids(y: Tensor, x: Tensor | None, dx: TensorLike, axis: int) -> Tensor:
    if x is not None and dx is not None:
        raise op_error(ValueError, "trapezoid", "give x or dx, not both")
    if x is not None and x.ndim == 1:
        x = reshape(x, shape=(x._type.size, *[1] * (y.ndim - 1 - as_axis(axis, y, "trapezoid"))))
    widths = (1 if dx is None else dx) if x is None else diff(x, axis=axis % y.ndim - y.ndim)
    return arithmetic.multiply(arithmetic.add(*_neighbours(y, axis)) * 0.5, widths)


@public
def trapezoid(
    y: Tensor, x: Tensor | None = None, dx: TensorLike = None, axis: int = -1, name: Name = None
) -> Tensor:
    """Integrate samples at the points `x`, or `dx` apart, by the trapezoidal rule."""
    return reduction.sum(_trapezoids(y, x, dx, axis), axis)


@public
def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, dx: TensorLike = None, axis: int = -1, name: Name = None
) -> Tensor:
    """Return the running integrals of `trapezoid`."""
    return reduction.cumsum(_trapezoids(y, x, dx, axis), axis)

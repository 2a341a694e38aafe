"""Sums, extremes and moments over axes. `axis=None` and `axis=[]` mean every axis."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Protocol

from twinstep.framework import arithmetic, dtypes
from twinstep.framework.dtypes import DTypeLike
from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_axes, as_axis, astype, floating, scalar
from twinstep.framework.ops import activation, reduce
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops.checks import reduced
from twinstep.framework.ops.complex import absolute
from twinstep.framework.ops.shape import reshape, sum_to
from twinstep.framework.sizes import product
from twinstep.framework.tensor import Tensor, snapshot
from twinstep.tensor.convention import Int, Ints, Name, Out, named, public
from twinstep.tensor.math import on_floats


class Reduction(Protocol):
    """A function that reduces a tensor over some of its axes."""

    def __call__(
        self,
        x: Tensor,
        axis: Ints = None,
        keepdim: bool = False,
        name: Name = None,
        *,
        out: Out = None,
    ) -> Tensor:
        """Return the reduced tensor; with `keepdim`, the axes stay with size 1."""


def _reduction(title: str, what: str, compute: Callable[..., Tensor]) -> Reduction:
    def function(
        x: Tensor, axis: Ints = None, keepdim: bool = False, name: Name = None, *, out: Out = None
    ) -> Tensor:
        return compute(x, axes=as_axes(axis, x, title), keepdim=bool(keepdim))

    return named(title, f"Return {what}, over `axis`.", function)


def _on_truth(compute: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, **how: compute(astype(x, dtypes.bool_), **how)


def _logsumexp(x: Tensor, axes: reduce.Axes, keepdim: bool) -> Tensor:
    def compute(x: Tensor) -> Tensor:
        peak = reduce.reduce_max(snapshot(x, tracked=False), axes=axes, keepdim=True)
        shift = ew.masked(ew.abs(peak) < math.inf, peak)
        total = reduce.sum_over(ew.exp(x - shift), *axes)
        # Where every term is -inf the gradient is 0, not 0 / 0.
        nothing = total == 0
        result = arithmetic.where(nothing, -math.inf, ew.log(arithmetic.where(nothing, 1, total)))
        return reshape(result + shift, shape=reduced(x._type.shape, axes, keepdim))

    return on_floats(compute)(x)


def _count(x: Tensor, axes: reduce.Axes, keepdim: bool) -> Tensor:
    return reduce.reduce_sum(astype(x, dtypes.int64), axes=axes, keepdim=keepdim)


def _nanmean(x: Tensor, axes: reduce.Axes, keepdim: bool) -> Tensor:
    def compute(x: Tensor) -> Tensor:
        return nansum(x, axes, keepdim=keepdim) / astype(_count(x == x, axes, keepdim), x.dtype)

    return on_floats(compute)(x)


max = _reduction("max", "the greatest element", reduce.max_)
min = _reduction("min", "the least element", reduce.min_)
amax = _reduction("amax", "the greatest element", reduce.max_)
amin = _reduction("amin", "the least element", reduce.min_)
all = _reduction("all", "whether no element is zero", _on_truth(reduce.reduce_min))
any = _reduction("any", "whether some element is not zero", _on_truth(reduce.reduce_max))
count_nonzero = _reduction("count_nonzero", "how many elements are not zero", _on_truth(_count))
logsumexp = _reduction("logsumexp", "`log(sum(exp(x)))`, without overflow", _logsumexp)
nanmean = _reduction("nanmean", "the mean of the elements that are not NaN", _nanmean)


def summable(x: Tensor, dtype: DTypeLike | None) -> Tensor:
    """Return `x` in the dtype that its sum has."""
    widens = x.dtype in (dtypes.bool_, dtypes.int32)
    return astype(x, dtype or (dtypes.int64 if widens else x.dtype))


@public
def sum(
    x: Tensor,
    axis: Ints = None,
    dtype: DTypeLike | None = None,
    keepdim: bool = False,
    name: Name = None,
    *,
    out: Out = None,
) -> Tensor:
    """Return the sum over `axis`. That of bools or int32 is int64."""
    if isinstance(dtype, bool):  # PyTorch's order, which Paddle accepts too
        dtype, keepdim = None, dtype
    x, axes = summable(x, dtype), as_axes(axis, x, "sum")
    add_up = reduce.reduce_max if x.dtype is dtypes.bool_ else reduce.reduce_sum
    return add_up(x, axes=axes, keepdim=bool(keepdim))


@public
def nansum(
    x: Tensor,
    axis: Ints = None,
    dtype: DTypeLike | None = None,
    keepdim: bool = False,
    name: Name = None,
) -> Tensor:
    """Return the sum over `axis` of the elements that are not NaN."""
    return sum(ew.masked(x == x, x), axis, dtype, keepdim)


@public
def mean(
    x: Tensor,
    axis: Ints = None,
    keepdim: bool = False,
    name: Name = None,
    *,
    dtype: DTypeLike | None = None,
    out: Out = None,
) -> Tensor:
    """Return the mean over `axis`. That of integers is an integer."""
    x = astype(x, dtype) if dtype else x
    return reduce.mean(x, axes=as_axes(axis, x, "mean"), keepdim=bool(keepdim))


@public
def prod(
    x: Tensor,
    axis: Ints = None,
    keepdim: bool = False,
    dtype: DTypeLike | None = None,
    out: Out = None,
    name: Name = None,
) -> Tensor:
    """Return the product over `axis`."""
    x = astype(x, dtype or (dtypes.int64 if x.dtype is dtypes.bool_ else x.dtype))
    return reduce.reduce_prod(x, axes=as_axes(axis, x, "prod"), keepdim=bool(keepdim))


def _variance(x: Tensor, axis: Ints, keepdim: bool, correction: float, op: str) -> Tensor:
    """Return the variance in at least float32."""
    axes = as_axes(axis, x, op)
    x = astype(floating(x), dtypes.common_dtype(x.dtype, dtypes.float32))
    deviation = x - reduce.mean(x, axes=axes, keepdim=True)
    size = absolute(deviation) if x.dtype.kind == "c" else deviation
    count = scalar(product(x._type.shape[at] for at in axes), size.dtype)
    total = reduce.reduce_sum(size * size, axes=axes, keepdim=bool(keepdim))
    return total / arithmetic.maximum(count - correction, 0)


@public
def var(
    x: Tensor,
    axis: Ints = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    name: Name = None,
    *,
    correction: float = 1,
    out: Out = None,
) -> Tensor:
    """Return the variance over `axis`, dividing by n - `correction`, or by n if not `unbiased`."""
    if unbiased is not None and correction != 1:
        raise op_error(ValueError, "var", "give unbiased or correction, not both")
    result = _variance(x, axis, keepdim, correction if unbiased is None else bool(unbiased), "var")
    return astype(result, x.dtype) if x.dtype.is_half else result


def flat_root(x: Tensor, power: float = 2) -> Tensor:
    """Return a root of `x`, with a gradient of 0 at 0, where the true slope is infinite."""
    return ew.masked(x != 0, arithmetic.power(arithmetic.where(x == 0, 1, x), 1 / power))


@public
def std(
    x: Tensor, axis: Ints = None, unbiased: bool = True, keepdim: bool = False, name: Name = None
) -> Tensor:
    """Return the standard deviation over `axis`."""
    result = flat_root(_variance(x, axis, keepdim, bool(unbiased), "std"))
    return astype(result, x.dtype) if x.dtype.is_half else result


@public
def softmax(
    input: Tensor, dim: Int = None, dtype: DTypeLike | None = None, *, out: Out = None
) -> Tensor:
    """Return the softmax along `dim`; by default axis 0 of a tensor with 1 or 3 axes, else 1."""
    x = astype(input, dtype or input.dtype)
    line, at = along(x, int(x.ndim not in (0, 1, 3)) if dim is None else dim, "softmax")
    return reshape(activation.softmax(line, axis=at), shape=x._type.shape)


@public
def reduce_as(x: Tensor, target: Tensor, name: Name = None) -> Tensor:
    """Sum `x` down to the shape of `target`, which must broadcast to `x`."""
    total = sum_to(summable(x, None), target._type.shape)
    return reshape(total, shape=target._type.shape)


def along(x: Tensor, axis: Int, op: str) -> tuple[Tensor, int]:
    """Return `x` and an axis of it to work along: flattened if it is 0-D or `axis` is None."""
    position = 0 if axis is None else as_axis(axis, x, op)
    return reshape(x, shape=(x._type.size,)) if axis is None or not x.ndim else x, position


def _position(title: str, what: str, find: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def function(
        x: Tensor,
        axis: Int = None,
        keepdim: bool = False,
        dtype: DTypeLike = "int64",
        name: Name = None,
    ) -> Tensor:
        line, at = along(x, axis, title)
        found = find(line, axis=at, keepdim=bool(keepdim) and line is x)
        if keepdim and line is not x:
            found = reshape(found, shape=(1,) * x.ndim)
        return astype(found, dtype)

    return named(title, f"Return the index of the first {what} element along `axis`.", function)


argmax = _position("argmax", "greatest", reduce.argmax)
argmin = _position("argmin", "least", reduce.argmin)


@public
def cumsum(
    x: Tensor,
    axis: Int = None,
    dtype: DTypeLike | None = None,
    name: Name = None,
    *,
    out: Out = None,
) -> Tensor:
    """Return the running sums along `axis`, or of the flattened tensor."""
    small = dtype is None and x.dtype.kind == "i"
    line, at = along(summable(x, dtypes.int64 if small else dtype), axis, "cumsum")
    sums = reduce.cumsum(line, axis=at)
    return sums if x.ndim or axis is None else reshape(sums, shape=())

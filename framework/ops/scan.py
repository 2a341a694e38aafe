"""Library ops that run along an axis. Their gradients are one linear recurrence."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from twinstep.framework import dtypes
from twinstep.framework.dtypes import Array
from twinstep.framework.operands import full
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops.checks import replaced, require_axis, require_dtype, same_shape
from twinstep.framework.ops.shape import concat, flip_axis, slice_axis
from twinstep.framework.registry import Op, register_op
from twinstep.framework.tensor import Tensor
from twinstep.framework.types import TensorType


def _scan_type(x: TensorType, terms: TensorType | None = None, *, axis: int) -> TensorType:
    require_dtype("ifc", x, terms or x)
    require_axis(x, axis)
    same_shape(x.shape, (terms or x).shape)
    return x


def _previous(x: Tensor, axis: int, first: float) -> Tensor:
    """Return `x` moved one place on along `axis`, with `first` in the gap."""
    padded = concat(full(replaced(x._type.shape, axis, 1), first, x.dtype), x, axis=axis)
    return slice_axis(padded, axis, 0, x._type.shape[axis])


def _linear_scan(x: Array, terms: Array, *, axis: int) -> Array:
    """Return h with h[i] = x[i] * h[i - 1] + terms[i], in a logarithmic number of passes."""
    factors, sums = (np.moveaxis(one, axis, 0).copy() for one in (x, terms))
    reach = 1
    while reach < len(sums):
        sums[reach:] += factors[reach:] * sums[:-reach]
        factors[reach:] = factors[reach:] * factors[:-reach]
        reach *= 2
    return np.moveaxis(sums, 0, axis)


def _carried_back(g: Tensor, factors: Tensor, axis: int) -> Tensor:
    """Return r with r[i] = g[i] + factors[i + 1] * r[i + 1]."""
    backwards = _previous(flip_axis(factors, axis), axis, 0)
    return flip_axis(linear_scan(backwards, flip_axis(g, axis), axis=axis), axis)


def _linear_scan_grad(g: Tensor, x: Tensor, out: Tensor, axis: int) -> list[Tensor]:
    carried = _carried_back(g, x, axis)
    return [carried * _previous(out, axis, 0), carried]


linear_scan: Op[Tensor] = register_op(
    "linear_scan", _scan_type, _linear_scan, _linear_scan_grad, holomorphic=True
)
cumprod = register_op(
    "cumprod",
    _scan_type,
    lambda x, *, axis: x.cumprod(axis, x.dtype),
    lambda g, x, out, axis: _previous(out, axis, 1) * _carried_back(g, x, axis),
    holomorphic=True,
)


def _logcumsumexp_grad(g: Tensor, x: Tensor, out: Tensor, axis: int) -> Tensor:
    total = ew.masked(out != -math.inf, out)  # a leading run of -inf has no gradient
    decay = ew.exp(_previous(out, axis, -math.inf) - total)
    return ew.exp(x - total) * _carried_back(g, decay, axis)


logcumsumexp = register_op(
    "logcumsumexp",
    _scan_type,
    lambda x, *, axis: np.logaddexp.accumulate(x, axis, np.float64).astype(x.dtype),
    _logcumsumexp_grad,
)


def _record_positions(x: Array, *, axis: int, largest: bool) -> Any:
    best = (np.maximum if largest else np.minimum).accumulate(x, axis)
    positions = np.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - axis - 1))
    return np.maximum.accumulate(np.where((x == best) | (x != x), positions, 0), axis)


# For each element, the last position so far that holds the extreme, or NaN.
record_positions = register_op(
    "record_positions",
    lambda x, *, axis, largest: _scan_type(x, axis=axis).like(dtype=dtypes.int64),
    _record_positions,
)

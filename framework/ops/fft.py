"""Fourier transforms along one axis, on NumPy. None of them is normalised."""

from __future__ import annotations

from typing import Any

import numpy as np

from twinstep.framework import dtypes
from twinstep.framework.dtypes import Array
from twinstep.framework.operands import full
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops.checks import replaced, require_axis, require_dtype
from twinstep.framework.ops.shape import concat, iota, reshape, slice_axis
from twinstep.framework.registry import Op, register_op
from twinstep.framework.sizes import Extent, derive
from twinstep.framework.tensor import Tensor
from twinstep.framework.types import TensorType


def resized(x: Tensor, axis: int, size: Extent) -> Tensor:
    """Return `x` cut, or padded with zeros, to `size` along one axis."""
    missing = derive("max", size - x._type.shape[axis], 0)
    if missing != 0:
        x = concat(x, full(replaced(x._type.shape, axis, missing), 0, x.dtype), axis=axis)
    return x if x._type.shape[axis] == size else slice_axis(x, axis, 0, size)


def _require(kinds: str, x: TensorType, axis: int, points: Extent | None = None) -> None:
    require_dtype(kinds, x)
    require_axis(x, axis)
    if x.dtype.is_half or (x.shape[axis] if points is None else points) == 0:
        raise ValueError("a transform needs at least one point, in at least single precision")


def _fft_type(x: TensorType, *, axis: int, inverse: bool) -> TensorType:
    _require("c", x, axis)
    return x


def _fft(x: Array, *, axis: int, inverse: bool) -> Any:
    return np.fft.ifft(x, axis=axis, norm="forward") if inverse else np.fft.fft(x, axis=axis)


fft: Op[Tensor] = register_op(
    "fft", _fft_type, _fft, lambda g, axis, inverse: fft(g, axis=axis, inverse=not inverse)
)


def _rfft_type(x: TensorType, *, axis: int) -> TensorType:
    _require("f", x, axis)
    return x.like(replaced(x.shape, axis, x.shape[axis] // 2 + 1), dtypes.with_imaginary(x.dtype))


rfft = register_op(
    "rfft",
    _rfft_type,
    lambda x, *, axis: np.fft.rfft(x, axis=axis),
    lambda g, types, axis: fft(resized(g, axis, types[0].shape[axis]), axis=axis, inverse=True),
)


def _irfft_type(x: TensorType, *, axis: int, size: Extent) -> TensorType:
    _require("c", x, axis, size)
    return x.like(replaced(x.shape, axis, size), dtypes.real_part(x.dtype))


def _irfft_grad(g: Tensor, axis: int, size: Extent) -> Tensor:
    """Count twice each frequency that also stands for its mirror image."""
    spectrum, count = rfft(g, axis=axis), size // 2 + 1
    frequency = reshape(iota(size=count), shape=(count, *[1] * (g.ndim - axis - 1)))
    return ew.where((frequency == 0) | (frequency * 2 == size), spectrum, spectrum * 2)


# `x` has the `size // 2 + 1` frequencies of a real signal.
irfft = register_op(
    "irfft",
    _irfft_type,
    lambda x, *, axis, size: np.fft.irfft(x, size, axis, norm="forward"),
    _irfft_grad,
)

"""Ops that take complex numbers apart and put them together. They run on NumPy only."""

import numpy as np

from twinstep.framework import dtypes
from twinstep.framework.dtypes import Array
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops.checks import broadcast_shapes, require_dtype
from twinstep.framework.registry import Op, register_op
from twinstep.framework.tensor import Tensor
from twinstep.framework.types import TensorType


def _part_type(x: TensorType) -> TensorType:
    require_dtype("c", x)
    return x.like(dtype=dtypes.real_part(x.dtype))


def _complex_type(real: TensorType, imag: TensorType) -> TensorType:
    require_dtype("f", real, imag)
    return real.like(broadcast_shapes(real.shape, imag.shape), dtypes.with_imaginary(real.dtype))


def _complex(real: Array, imag: Array) -> Array:
    result = np.empty(np.broadcast_shapes(real.shape, imag.shape), np.result_type(real, 1j))
    result.real, result.imag = real, imag
    return result


def _modulus_grad(g: Tensor, x: Tensor, out: Tensor) -> Tensor:
    return x * (g / ew.where(out == 0, ew.number_like(out, 1), out))


complex_: Op[Tensor] = register_op(
    "complex", _complex_type, _complex, [lambda g: real(g), lambda g: imag(g)], broadcasts=True
)
real: Op[Tensor] = register_op("real", _part_type, np.real, lambda g: g)
imag: Op[Tensor] = register_op(
    "imag", _part_type, np.imag, lambda g: complex_(ew.number_like(g, 0), g)
)
conjugate: Op[Tensor] = register_op("conj", lambda x: x, np.conj, lambda g: conjugate(g))
modulus = register_op("modulus", _part_type, np.abs, _modulus_grad)


def conj(x: Tensor) -> Tensor:
    """Return the complex conjugate; a real tensor is returned as it is."""
    return conjugate(x) if x.dtype.kind == "c" else x


def absolute(x: Tensor) -> Tensor:
    """Return the absolute value of a real or complex tensor."""
    return modulus(x) if x.dtype.kind == "c" else ew.abs(x)

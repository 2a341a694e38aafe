"""Elementwise library ops: the less common functions, on NumPy and SciPy."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from twinstep.framework import dtypes
from twinstep.framework.dtypes import Array, DType
from twinstep.framework.gradient_rule import Rule
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops.checks import broadcast_shapes, require_dtype
from twinstep.framework.registry import Op, register_op
from twinstep.framework.tensor import Tensor
from twinstep.framework.types import TensorType


def _lgamma(x: Array) -> Any:
    return _scipy().gammaln(np.where(np.isinf(x), abs(x), x))  # SciPy keeps -inf, unlike C99.


def _op(
    name: str, kinds: str, kernel: Rule, *grads: Rule | None, result: DType | None = None
) -> Op[Tensor]:
    def shape(x: TensorType, y: TensorType | None = None, **_: Any) -> TensorType:
        require_dtype(kinds, x, y or x)
        return x.like(broadcast_shapes(x.shape, (y or x).shape), result)

    return register_op(name, shape, kernel, grads, broadcasts=True, holomorphic=True)


def _scipy() -> Any:
    from scipy import special

    return special


def _below_one(x: Tensor) -> Tensor:
    """Return `1 - x * x`, without cancellation near 1."""
    return (1 - x) * (1 + x)


tan = _op("tan", "fc", np.tan, lambda g, out: g * (1 + out * out))
asin = _op("asin", "fc", np.arcsin, lambda g, x: g / ew.sqrt(_below_one(x)))
acos = _op("acos", "fc", np.arccos, lambda g, x: -g / ew.sqrt(_below_one(x)))
atan = _op("atan", "fc", np.arctan, lambda g, x: g / (1 + x * x))
sinh: Op[Tensor] = _op("sinh", "fc", np.sinh, lambda g, x: g * cosh(x))
cosh: Op[Tensor] = _op("cosh", "fc", np.cosh, lambda g, x: g * sinh(x))
asinh = _op("asinh", "fc", np.arcsinh, lambda g, out: g / cosh(out))
acosh = _op("acosh", "fc", np.arccosh, lambda g, out: g / sinh(out))
atanh = _op("atanh", "fc", np.arctanh, lambda g, x: g / _below_one(x))
# Not a multiple of `log`, which would miss the whole numbers at powers of the base.
log2 = _op("log2", "fc", np.log2, lambda g, x: g / (x * math.log(2)))
log10 = _op("log10", "fc", np.log10, lambda g, x: g / (x * math.log(10)))
erfinv = _op(
    "erfinv",
    "f",
    lambda x: _scipy().erfinv(x),
    lambda g, out: g * ew.exp(out * out) * (math.sqrt(math.pi) / 2),
)
lgamma = _op("lgamma", "f", _lgamma, lambda g, x: g * polygamma(x, n=0))
polygamma: Op[Tensor] = _op(
    "polygamma",
    "f",
    lambda x, *, n: np.asarray(_scipy().polygamma(n, x), x.dtype),
    lambda g, x, n: g * polygamma(x, n=n + 1),
)


def _bessel(x: Array, *, order: int, scaled: bool) -> Array:
    special = _scipy()
    if order not in (0, 1):
        return np.asarray((special.ive if scaled else special.iv)(order, x), x.dtype)
    functions = (special.i0e, special.i1e) if scaled else (special.i0, special.i1)
    return np.asarray(functions[order](x), x.dtype)


def _bessel_grad(g: Tensor, x: Tensor, out: Tensor, order: int, scaled: bool) -> Tensor:
    below, above = (bessel_i(x, order=abs(order + step), scaled=scaled) for step in (-1, 1))
    slope = (below + above) * 0.5
    return g * (slope - ew.sign(x) * out if scaled else slope)


# The modified Bessel function of the first kind; if `scaled`, times exp(-|x|).
bessel_i: Op[Tensor] = _op("bessel_i", "f", _bessel, _bessel_grad)


def _incomplete_gamma_grad(g: Tensor, x: Tensor, y: Tensor, upper: bool) -> Tensor:
    density = ew.exp(ew.masked(x != 1, (x - 1) * ew.log(y)) - y - lgamma(x))
    return -(g * density) if upper else g * density


def _no_shape_grad(g: Tensor) -> Tensor:
    raise NotImplementedError("gammainc: there is no gradient for the first input")


incomplete_gamma = _op(
    "incomplete_gamma",
    "f",
    lambda x, y, *, upper: (_scipy().gammaincc if upper else _scipy().gammainc)(x, y),
    _no_shape_grad,
    _incomplete_gamma_grad,
)


def _leg_grad(g: Tensor, leg: Tensor, out: Tensor) -> Tensor:
    return g * leg / ew.where(out == 0, ew.number_like(out, 1), out)


hypot = _op(
    "hypot",
    "f",
    np.hypot,
    lambda g, x, out: _leg_grad(g, x, out),
    lambda g, y, out: _leg_grad(g, y, out),
)
signbit = _op("signbit", "if", np.signbit, result=dtypes.bool_)
binary_exponent = _op("binary_exponent", "f", lambda x: np.frexp(x)[1], result=dtypes.int32)
gcd = _op("gcd", "i", np.gcd)
lcm = _op("lcm", "i", np.lcm)
shift_left = _op("shift_left", "i", np.left_shift)


def _shift_right(x: Array, y: Array, *, arithmetic: bool) -> Any:
    bits = x.dtype if arithmetic else np.dtype(f"u{x.itemsize}")
    return np.right_shift(x.astype(bits), y.astype(bits)).astype(x.dtype)


shift_right = _op("shift_right", "i", _shift_right)


def _bitcast_type(x: TensorType, *, dtype: DType) -> TensorType:
    if dtype.itemsize == x.dtype.itemsize:
        return x.like(dtype=dtype)
    if not x.ndim or x.shape[-1] * x.dtype.itemsize % dtype.itemsize not in (0, -1):
        raise ValueError(f"the last axis does not hold a whole number of {dtype.name} values")
    return x.like((*x.shape[:-1], x.shape[-1] * x.dtype.itemsize // dtype.itemsize), dtype)


def _bitcast(x: Array, *, dtype: DType) -> Array:
    bits = np.array(x, order="C").view(np.uint8 if dtype is dtypes.bool_ else dtype.numpy)
    return bits.astype(dtype.numpy, copy=False)  # a bool must hold 0 or 1


bitcast = register_op("bitcast", _bitcast_type, _bitcast, [None], moves=True)

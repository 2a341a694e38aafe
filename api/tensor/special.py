"""Trigonometric, hyperbolic and special functions, and the parts of numbers."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

from twinstep.framework import arithmetic, dtypes
from twinstep.framework.errors import op_error
from twinstep.framework.operands import TensorLike, as_tensor, astype, floating, full_like
from twinstep.framework.ops import complex as complex_ops
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops import special as ops
from twinstep.framework.ops.shape import reshape
from twinstep.framework.tensor import Tensor
from twinstep.tensor.convention import Name, Out, export, public
from twinstep.tensor.creation import clone
from twinstep.tensor.joining import stack
from twinstep.tensor.math import Binary, Unary, binary, on_floats, unary

_unary = functools.partial(unary, module=__name__)
_binary = functools.partial(binary, module=__name__)


def _of_float(title: str, what: str, compute: Callable[..., Tensor], **attrs: object) -> Unary:
    return _unary(title, what, on_floats(functools.partial(compute, **attrs)))


def _of_floats(title: str, what: str, compute: Callable[..., Tensor], **attrs: object) -> Binary:
    def function(x: TensorLike, y: TensorLike) -> Tensor:
        return compute(*map(floating, arithmetic.promote(x, y, title)), **attrs)

    return _binary(title, what, function)


def _sinc(x: Tensor) -> Tensor:
    # Near 0 the quotient's derivatives cancel badly, so its series takes over.
    near = ew.abs(x) < 0.05
    angle, square = arithmetic.where(near, 1, x) * math.pi, (ew.masked(near, x) * math.pi) ** 2
    series = ew.number_like(x, 1)
    for power in range(10, 0, -2):
        series = 1 - series * square / (power * (power + 1))
    return ew.where(near, series, ew.sin(angle) / angle)


tan = _of_float("tan", "the tangent", ops.tan)
asin = _of_float("asin", "the inverse sine", ops.asin)
acos = _of_float("acos", "the inverse cosine", ops.acos)
atan = _of_float("atan", "the inverse tangent", ops.atan)
sinh = _of_float("sinh", "the hyperbolic sine", ops.sinh)
cosh = _of_float("cosh", "the hyperbolic cosine", ops.cosh)
asinh = _of_float("asinh", "the inverse hyperbolic sine", ops.asinh)
acosh = _of_float("acosh", "the inverse hyperbolic cosine", ops.acosh)
atanh = _of_float("atanh", "the inverse hyperbolic tangent", ops.atanh)
log2 = _of_float("log2", "the logarithm to base 2", ops.log2)
log10 = _of_float("log10", "the logarithm to base 10", ops.log10)
sinc = _of_float("sinc", "`sin(pi * x) / (pi * x)`", _sinc)
erfinv = _of_float("erfinv", "the inverse error function", ops.erfinv)
lgamma = _of_float("lgamma", "the logarithm of the gamma function's size", ops.lgamma)
gammaln = export("gammaln", lgamma)
digamma = _of_float("digamma", "the derivative of `lgamma`", ops.polygamma, n=0)
i0 = _of_float("i0", "the Bessel function I0", ops.bessel_i, order=0, scaled=False)
i1 = _of_float("i1", "the Bessel function I1", ops.bessel_i, order=1, scaled=False)
i0e = _of_float("i0e", "`i0(x) * exp(-|x|)`", ops.bessel_i, order=0, scaled=True)
i1e = _of_float("i1e", "`i1(x) * exp(-|x|)`", ops.bessel_i, order=1, scaled=True)
signbit = _unary("signbit", "whether the sign bit is set", ops.signbit)

hypot = _of_floats("hypot", "`sqrt(x * x + y * y)`, without overflow", ops.hypot)
gammainc = _of_floats(
    "gammainc", "the lower incomplete gamma ratio", ops.incomplete_gamma, upper=False
)
gammaincc = _of_floats(
    "gammaincc", "the upper incomplete gamma ratio", ops.incomplete_gamma, upper=True
)
gcd = _binary("gcd", "the greatest common divisor", arithmetic.binary(ops.gcd))
lcm = _binary("lcm", "the least common multiple", arithmetic.binary(ops.lcm))


@public
def polygamma(x: Tensor, n: int, name: Name = None) -> Tensor:
    """Return the `n`th derivative of `digamma`, for each element."""
    if n < 0:
        raise op_error(ValueError, "polygamma", f"n must not be negative, but is {n}")
    return ops.polygamma(floating(x), n=operator.index(n))


@public
def multigammaln(x: Tensor, p: int, name: Name = None) -> Tensor:
    """Return the logarithm of the multivariate gamma function of dimension `p`."""
    constant = p * (p - 1) / 4 * math.log(math.pi)
    return sum((lgamma(x - term / 2) for term in range(1, p)), lgamma(x)) + constant


@public
def copysign(x: Tensor, y: TensorLike, name: Name = None) -> Tensor:
    """Return the size of `x` with the sign of `y`."""
    return ew.where(ops.signbit(x) == ops.signbit(as_tensor(y)), x, -x)


@public
def ldexp(x: Tensor, y: Tensor, name: Name = None) -> Tensor:
    """Return `x * 2 ** y`."""
    dtype = dtypes.float64 if dtypes.float64 in (x.dtype, y.dtype) else dtypes.default.float
    power = astype(y, dtype)
    half = ew.floor(power * 0.5)  # in two steps, since 2 ** y alone may overflow
    return astype(x, dtype) * 2**half * 2 ** (power - half)


@public
def frexp(x: Tensor, name: Name = None) -> tuple[Tensor, Tensor]:
    """Return a mantissa of size in [0.5, 1) and an exponent of 2, both in `x`'s dtype."""
    exponent = astype(ops.binary_exponent(x), x.dtype)
    return astype(ldexp(x, -exponent), x.dtype), exponent


@public
def bitwise_left_shift(
    x: TensorLike, y: TensorLike, is_arithmetic: bool = True, out: Out = None, name: Name = None
) -> Tensor:
    """Return `x << y`, which is the same arithmetically and logically."""
    return ops.shift_left(*arithmetic.promote(x, y, "bitwise_left_shift"))


@public
def bitwise_right_shift(
    x: TensorLike, y: TensorLike, is_arithmetic: bool = True, out: Out = None, name: Name = None
) -> Tensor:
    """Return `x >> y`, filling with the sign bit if `is_arithmetic` and else with zeros."""
    operands = arithmetic.promote(x, y, "bitwise_right_shift")
    return ops.shift_right(*operands, arithmetic=bool(is_arithmetic))


def _real(x: Tensor) -> Tensor:
    return complex_ops.real(x) if x.dtype.kind == "c" else clone(x)


def _imag(x: Tensor) -> Tensor:
    return complex_ops.imag(x) if x.dtype.kind == "c" else full_like(x, 0)


def _angle(x: Tensor) -> Tensor:
    return ew.atan2(_imag(x), arithmetic.where(x == 0, 1, _real(x)))


real = _unary("real", "the real part", _real)
imag = _unary("imag", "the imaginary part", _imag)
conj = _unary("conj", "the complex conjugate", lambda x: clone(complex_ops.conj(x)))
angle = _of_float("angle", "the angle in the complex plane", _angle)
isreal = _unary("isreal", "whether the imaginary part is 0", lambda x: _imag(x) == 0)


@public
def complex(real: Tensor, imag: Tensor, name: Name = None, *, out: Out = None) -> Tensor:
    """Return the complex numbers with these parts."""
    return complex_ops.complex_(real, imag)


@public
def polar(abs: Tensor, angle: Tensor, name: Name = None, *, out: Out = None) -> Tensor:
    """Return the complex numbers with these sizes and angles."""
    return complex_ops.complex_(abs * ew.cos(angle), abs * ew.sin(angle))


@public
def as_complex(x: Tensor, name: Name = None) -> Tensor:
    """Return complex numbers from pairs along the last axis."""
    if x._type.shape[-1:] not in ((2,), (-1,)):
        raise op_error(ValueError, "as_complex", "the last axis must have size 2", x)
    pairs = reshape(x, shape=(*x._type.shape[:-1], 2))
    return complex_ops.complex_(pairs[..., 0], pairs[..., 1])


@public
def as_real(x: Tensor, name: Name = None) -> Tensor:
    """Return the real and imaginary parts as pairs along a new last axis."""
    return stack([complex_ops.real(x), complex_ops.imag(x)], -1)


@public
def view_as_complex(input: Tensor) -> Tensor:
    """Return `as_complex`."""
    return as_complex(input)


@public
def view_as_real(input: Tensor) -> Tensor:
    """Return `as_real`."""
    return as_real(input)

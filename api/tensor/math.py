"""Elementwise arithmetic."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from twinstep.framework import arithmetic, dtypes, views
from twinstep.framework.arithmetic import promote
from twinstep.framework.dtypes import DTypeLike, as_dtype
from twinstep.framework.errors import op_error
from twinstep.framework.operands import TensorLike, as_tensor, astype, floating
from twinstep.framework.ops import activation
from twinstep.framework.ops import complex as complex_ops
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops.checks import same_shape
from twinstep.framework.ops.shape import reshape
from twinstep.framework.registry import register_op
from twinstep.framework.tensor import Tensor
from twinstep.tensor.attribute import finfo
from twinstep.tensor.convention import Name, Out, export, named, one_of, public
from twinstep.tensor.creation import clone


class Unary(Protocol):
    """An elementwise function of one tensor."""

    def __call__(self, x: Tensor, name: Name = None, *, out: Out = None) -> Tensor:
        """Return the function of each element."""


class Binary(Protocol):
    """An elementwise function of two tensors or numbers, which broadcast."""

    def __call__(
        self, x: TensorLike, y: TensorLike, name: Name = None, *, out: Out = None
    ) -> Tensor:
        """Return the function of each pair of elements."""


def unary(title: str, what: str, compute: Callable[[Tensor], Tensor], module: str) -> Unary:
    """Return `compute` as the public function `title` of `module`."""

    def function(x: Tensor, name: Name = None, *, out: Out = None) -> Tensor:
        return compute(x)

    function.__module__ = module
    return named(title, f"Return {what}, for each element.", function)


def binary(title: str, what: str, compute: arithmetic.Binary, module: str) -> Binary:
    """Return `compute` as the public function `title` of `module`."""

    def function(x: TensorLike, y: TensorLike, name: Name = None, *, out: Out = None) -> Tensor:
        return compute(x, y)

    function.__module__ = module
    return named(title, f"Return {what}, for each pair of elements.", function)


def on_floats(compute: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """Return `compute` for any dtype: integers become float32, and half precision rounds once."""

    def function(x: Tensor) -> Tensor:
        if x._type.dtype.is_half:
            return astype(compute(astype(x, dtypes.float32)), x.dtype)
        return compute(floating(x))

    return function


_unary = functools.partial(unary, module=__name__)
_binary = functools.partial(binary, module=__name__)


def _of_float(title: str, what: str, compute: Callable[[Tensor], Tensor]) -> Unary:
    return _unary(title, what, on_floats(compute))


def _whole(compute: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: compute(x) if x.dtype.differentiable else clone(x)


def _truncated(x: Tensor) -> Tensor:
    return ew.where(x < 0, ew.ceil(x), ew.floor(x))


def _sign(x: Tensor) -> Tensor:
    if x.dtype.kind != "c":
        return ew.sign(x)
    return x / arithmetic.where(x == 0, 1, complex_ops.modulus(x))


exp = _of_float("exp", "e to the power `x`", ew.exp)
expm1 = _of_float("expm1", "`exp(x) - 1`, accurately near 0", ew.expm1)
log = _of_float("log", "the natural logarithm", ew.log)
log1p = _of_float("log1p", "`log(1 + x)`, accurately near 0", ew.log1p)
sqrt = _of_float("sqrt", "the square root", ew.sqrt)
rsqrt = _of_float("rsqrt", "`1 / sqrt(x)`", lambda x: 1 / ew.sqrt(x))
reciprocal = _of_float("reciprocal", "`1 / x`", lambda x: 1 / x)
sin = _of_float("sin", "the sine", ew.sin)
cos = _of_float("cos", "the cosine", ew.cos)
tanh = _of_float("tanh", "the hyperbolic tangent", ew.tanh)
erf = _of_float("erf", "the error function", ew.erf)
sigmoid = _of_float("sigmoid", "`1 / (1 + exp(-x))`", activation.sigmoid)
deg2rad = _of_float("deg2rad", "degrees as radians", lambda x: x * (math.pi / 180))
rad2deg = _of_float("rad2deg", "radians as degrees", lambda x: x * (180 / math.pi))
abs = _unary("abs", "the absolute value", complex_ops.absolute)
neg = _unary("neg", "`-x`", ew.neg)
negative = export("negative", neg)
positive = _unary("positive", "`+x`", views.view_of)
square = _unary("square", "`x * x`", lambda x: x * x)
sign = _unary("sign", "-1, 0 or 1; for a complex number, its direction", _sign)
sgn = export("sgn", sign)
floor = _unary("floor", "the whole number below", _whole(ew.floor))
ceil = _unary("ceil", "the whole number above", _whole(ew.ceil))
frac = _unary("frac", "what `trunc` drops", lambda x: x - trunc(x))

multiply = _binary("multiply", "`x * y`", arithmetic.multiply)
mul = export("mul", multiply)
floor_divide = _binary("floor_divide", "`x // y`", arithmetic.floor_divide)
remainder = _binary("remainder", "`x % y`, which has `y`'s sign", arithmetic.remainder)
mod = export("mod", remainder)
floor_mod = export("floor_mod", remainder)
pow = _binary("pow", "`x ** y`", arithmetic.power)
maximum = _binary("maximum", "the greater value, or NaN if either is", arithmetic.maximum)
minimum = _binary("minimum", "the smaller value, or NaN if either is", arithmetic.minimum)
atan2 = _binary("atan2", "the angle of the point (`y`, `x`)", arithmetic.atan2)


def _promoting(title: str, what: str, compute: Callable[[Tensor, Tensor], Tensor]) -> Binary:
    return _binary(title, what, lambda x, y: compute(*promote(x, y, title)))


def _heaviside(x: Tensor, y: Tensor) -> Tensor:
    return ew.where(x == 0, y, ew.maximum(ew.sign(x), ew.number_like(x, 0)))


def _logaddexp(x: Tensor, y: Tensor) -> Tensor:
    x, y = floating(x), floating(y)
    high, low = ew.where(x < y, y, x), ew.where(x < y, x, y)
    return high + ew.log1p(ew.exp(ew.masked(~((x == y) & (ew.abs(x) == math.inf)), low - high)))


fmax = _promoting("fmax", "the greater value, ignoring NaN", lambda x, y: _unless(x < y, x, y))
fmin = _promoting("fmin", "the smaller value, ignoring NaN", lambda x, y: _unless(x > y, x, y))
heaviside = _promoting("heaviside", "0 below zero, 1 above it and `y` at it", _heaviside)
logaddexp = _promoting("logaddexp", "`log(exp(x) + exp(y))`, without overflow", _logaddexp)


def _unless(beaten: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return ew.where(beaten | (x != x), y, x)


@public
def trunc(input: Tensor, name: Name = None) -> Tensor:
    """Round each element toward zero."""
    return _whole(_truncated)(input)


@public
def round(x: Tensor, decimals: int = 0, name: Name = None, *, out: Out = None) -> Tensor:
    """Round each element to `decimals` places; a tie goes to the even neighbour."""
    if not x.dtype.differentiable and decimals >= 0:
        return clone(x)
    if not decimals or x.dtype.kind == "c":
        return ew.round(x)
    unit = 10.0 ** builtins.abs(decimals)
    wide = astype(x, dtypes.float32 if x.dtype.kind == "f" and x.dtype.itemsize < 8 else "float64")
    rounded = ew.round(wide * unit) / unit if decimals > 0 else ew.round(wide / unit) * unit
    return astype(rounded, x.dtype)


@public
def add(
    x: TensorLike, y: TensorLike, name: Name = None, *, alpha: complex = 1, out: Out = None
) -> Tensor:
    """Return `x + alpha * y`."""
    return arithmetic.add(x, y if alpha == 1 else arithmetic.multiply(y, alpha))


@public
def subtract(
    x: TensorLike, y: TensorLike, name: Name = None, *, alpha: complex = 1, out: Out = None
) -> Tensor:
    """Return `x - alpha * y`."""
    return arithmetic.subtract(x, y if alpha == 1 else arithmetic.multiply(y, alpha))


@public
def divide(
    x: TensorLike,
    y: TensorLike,
    name: Name = None,
    *,
    rounding_mode: str | None = None,
    out: Out = None,
) -> Tensor:
    """Return `x / y`, rounded down ("floor") or toward zero ("trunc") if asked."""
    if rounding_mode is None:
        return arithmetic.divide(x, y)
    one_of(rounding_mode, ("floor", "trunc"), "rounding_mode", "divide")
    x, y = promote(x, y, "divide")
    if rounding_mode == "floor":
        return ew.floor_divide(x, y)
    if x.dtype.differentiable:
        return _truncated(ew.divide(x, y))
    rounded_away = ((x < 0) != (y < 0)) & (x % y != 0)
    return ew.floor_divide(x, y) + astype(rounded_away, x.dtype)


sub = export("sub", subtract)
div = export("div", divide)


@public
def true_divide(input: TensorLike, other: TensorLike, *, out: Out = None) -> Tensor:
    """Return `input / other`."""
    return arithmetic.divide(input, other)


@public
def add_n(inputs: Tensor | Sequence[Tensor], name: Name = None) -> Tensor:
    """Return the sum of tensors of one shape."""
    terms = [inputs] if isinstance(inputs, Tensor) else list(map(as_tensor, inputs))
    if not terms:
        raise op_error(ValueError, "add_n", "there must be at least one input")
    total = clone(terms[0])
    for term in terms[1:]:
        total = ew.add(total, reshape(term, shape=_same_shape(total, term, "add_n")))
    return total


def _same_shape(x: Tensor, y: Tensor, op: str) -> Any:
    try:
        return same_shape(x._type.shape, y._type.shape)
    except ValueError as error:
        raise op_error(ValueError, op, str(error), x, y) from None


@public
def cast(x: Tensor, dtype: DTypeLike) -> Tensor:
    """Return a copy of `x` in `dtype`."""
    return ew.cast(x, dtype=as_dtype(dtype))


def _single(value: TensorLike) -> Any:
    """Return a tensor of one element as 0-D, so that it adds no axis to a result."""
    single = isinstance(value, Tensor) and value.ndim and value._type.size == 1
    return reshape(value, shape=()) if single else value


@public
def scale(
    x: Tensor,
    scale: TensorLike = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
    name: Name = None,
) -> Tensor:
    """Return `x * scale + bias`, or `(x + bias) * scale`, in `x`'s dtype; then apply `act`."""
    activations: dict[str, Callable[[Tensor], Tensor]] = {
        "relu": activation.relu,
        "tanh": tanh,
        "sigmoid": sigmoid,
    }
    one_of(act, (None, *activations), "act", "scale")
    factor, shift = (as_tensor(_single(value), x.dtype) for value in (scale, bias))
    if isinstance(bias, int | float) and bias == 0:
        result = x * factor
    else:
        result = x * factor + shift if bias_after_scale else (x + shift) * factor
    return result if act is None else activations[act](result)


@public
def increment(x: Tensor, value: float = 1.0, name: Name = None) -> Tensor:
    """Add `value` to a tensor of one element, in place."""
    return views.assign(x, x + as_tensor(value, x.dtype), "increment")


def _clip(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    raised = ew.where(x < low, low, x)
    return ew.where(raised > high, high, raised)


_clip_op = register_op("clip", composite=_clip)


@public
def clip(
    x: Tensor, min: TensorLike = None, max: TensorLike = None, name: Name = None, *, out: Out = None
) -> Tensor:
    """Limit each element to [`min`, `max`]. NaN stays NaN, and the gradient on a bound is 1."""
    if isinstance(min, int | float) and isinstance(max, int | float) and min > max:
        raise op_error(ValueError, "clip", f"min {min} is greater than max {max}", x)
    if isinstance(min, float) or isinstance(max, float):
        x = floating(x)
    low, high = (None if end is None else _bound(end, x) for end in (min, max))
    if low is None:
        return clone(x) if high is None else ew.where(x > high, high, x)
    return ew.where(x < low, low, x) if high is None else _clip_op(x, low, high)


def _bound(end: TensorLike, x: Tensor) -> Tensor:
    if type(end) is int and x.dtype.kind == "i":  # beyond the dtype's range, it would wrap
        span = 2 ** (8 * x.dtype.itemsize)
        least = -span // 2 if x.dtype.signed else 0
        end = sorted([least, end, least + span - 1])[1]
    return as_tensor(_single(end), x.dtype)


clamp = export("clamp", clip)


@public
def lerp(x: Tensor, y: Tensor, weight: TensorLike, name: Name = None) -> Tensor:
    """Return the point at the fraction `weight` of the way from `x` to `y`."""
    return x + arithmetic.multiply(y - x, weight)


@public
def stanh(x: Tensor, scale_a: float = 0.67, scale_b: float = 1.7159, name: Name = None) -> Tensor:
    """Return `scale_b * tanh(scale_a * x)`."""
    return tanh(x * scale_a) * scale_b


@public
def logit(x: Tensor, eps: float | None = None, name: Name = None) -> Tensor:
    """Return `log(x / (1 - x))`, with `x` first limited to [`eps`, 1 - `eps`]."""
    x = clip(x, eps, 1 - eps) if eps else x
    return log(x / (1 - x))


@public
def nan_to_num(
    x: Tensor,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
    name: Name = None,
) -> Tensor:
    """Replace NaN and the infinities, by default with 0 and the extreme finite numbers."""
    if x.dtype.kind == "c":
        parts = complex_ops.real(x), complex_ops.imag(x)
        return complex_ops.complex_(*(nan_to_num(part, nan, posinf, neginf) for part in parts))
    if x.dtype.kind != "f":
        return clone(x)
    largest = finfo(x.dtype).max
    finite = arithmetic.where(x == math.inf, largest if posinf is None else posinf, x)
    finite = arithmetic.where(x == -math.inf, -largest if neginf is None else neginf, finite)
    return arithmetic.where(x != x, nan, finite)

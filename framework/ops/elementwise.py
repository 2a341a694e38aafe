"""Elementwise primitives. They broadcast, and all their operands have one dtype."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from twinstep.framework import dtypes
from twinstep.framework.context import context
from twinstep.framework.dtypes import Array, DType
from twinstep.framework.gradient_rule import Rule
from twinstep.framework.ops.checks import broadcast_shapes, require_dtype
from twinstep.framework.registry import Op, register_op
from twinstep.framework.tensor import Tensor
from twinstep.framework.types import TensorType


def _unary(name: str, kinds: str, kernel: Rule, grad: Rule | None = None) -> Op[Tensor]:
    def shape(x: TensorType) -> TensorType:
        require_dtype(kinds, x)
        return x

    return register_op(name, shape, kernel, [grad], primitive=True, holomorphic=True)


def _binary(
    name: str, kinds: str, kernel: Rule, *grads: Rule | None, result: DType | None = None
) -> Op[Tensor]:
    def shape(x: TensorType, y: TensorType) -> TensorType:
        require_dtype(kinds, x, y)
        return x.like(broadcast_shapes(x.shape, y.shape), result)

    return register_op(
        name, shape, kernel, grads, primitive=True, broadcasts=True, holomorphic=True
    )


def number_like(x: Tensor, value: float) -> Tensor:
    """Return a 0-D tensor of `x`'s dtype."""
    return context.mode.constant(np.array(value, x.dtype.numpy))


def masked(keep: Tensor, x: Tensor) -> Tensor:
    """Return `x` where `keep` holds and 0 elsewhere, even where `x` is NaN or infinite."""
    return where(keep, x, number_like(x, 0))


def _flat(g: Tensor) -> Tensor:
    return context.mode.zeros(g._type)


def _erf(x: Array) -> Any:
    from scipy import special

    return special.erf(x)


exp = _unary("exp", "fc", np.exp, lambda g, out: g * out)
expm1 = _unary("expm1", "fc", np.expm1, lambda g, x: g * exp(x))
log = _unary("log", "fc", np.log, lambda g, x: g / x)
log1p = _unary("log1p", "fc", np.log1p, lambda g, x: g / (x + 1))
sqrt = _unary("sqrt", "fc", np.sqrt, lambda g, out: g * 0.5 / out)
tanh = _unary("tanh", "fc", np.tanh, lambda g, out: g * (1 - out * out))
erf = _unary("erf", "f", _erf, lambda g, x: g * exp(-(x * x)) * (2 / math.sqrt(math.pi)))
sin = _unary("sin", "fc", np.sin, lambda g, x: g * cos(x))
cos: Op[Tensor] = _unary("cos", "fc", np.cos, lambda g, x: -(g * sin(x)))
floor = _unary("floor", "f", np.floor, _flat)
ceil = _unary("ceil", "f", np.ceil, _flat)
round = _unary("round", "f", np.rint, _flat)
neg = _unary("neg", "ifc", np.negative, lambda g: -g)
abs = _unary("abs", "if", np.abs, lambda g, x: g * sign(x))
sign: Op[Tensor] = _unary("sign", "if", np.sign, _flat)
bitwise_not = _unary("bitwise_not", "bi", np.invert)


def _dividing(ufunc: np.ufunc) -> Rule:
    def kernel(x: Array, y: Array) -> Any:
        result = ufunc(x, y)
        if y.dtype.kind in "iu" and result.size and not y.all():
            raise ZeroDivisionError("integer division by zero")
        return result

    return kernel


def _pow(x: Array, y: Array) -> Any:
    if y.dtype.kind != "i":
        return np.power(x, y)
    # A negative power of an integer is a fraction that truncates to 0, except for 1 and -1.
    return np.where((y < 0) & (x != 1) & (x != -1), 0, np.power(x, np.where(y < 0, y & 1, y)))


def _pow_grad_x(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    # x ** 0 is flat, even at 0, where x ** -1 is infinite.
    return g * y * pow(x, masked((y != 0) | (x != 0), y - 1))


def _pow_grad_y(g: Tensor, x: Tensor, out: Tensor) -> Tensor:
    return g * out * log(where(x == 0, number_like(x, 1), x))


def _share(g: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Return `g` where `high` is the greater, and half of it at a tie."""
    return where(low < high, g, masked(low == high, g * 0.5))


add = _binary("add", "ifc", np.add, lambda g: g, lambda g: g)
subtract = _binary("subtract", "ifc", np.subtract, lambda g: g, lambda g: -g)
multiply = _binary("multiply", "ifc", np.multiply, lambda g, y: g * y, lambda g, x: g * x)
divide = _binary("divide", "fc", np.divide, lambda g, y: g / y, lambda g, y, out: -(g * out / y))
floor_divide = _binary("floor_divide", "if", _dividing(np.floor_divide), _flat, _flat)
remainder = _binary(
    "remainder", "if", _dividing(np.remainder), lambda g: g, lambda g, x, y: -(g * (x // y))
)
pow = _binary("pow", "ifc", _pow, _pow_grad_x, _pow_grad_y)
maximum = _binary(
    "maximum", "if", np.maximum, lambda g, x, y: _share(g, y, x), lambda g, x, y: _share(g, x, y)
)
minimum = _binary(
    "minimum", "if", np.minimum, lambda g, x, y: _share(g, x, y), lambda g, x, y: _share(g, y, x)
)
atan2 = _binary(
    "atan2",
    "f",
    np.arctan2,
    lambda g, x, y: g * y / (x * x + y * y),
    lambda g, x, y: -(g * x / (x * x + y * y)),
)
equal = _binary("equal", "bifc", np.equal, result=dtypes.bool_)
not_equal = _binary("not_equal", "bifc", np.not_equal, result=dtypes.bool_)
less_than = _binary("less_than", "bif", np.less, result=dtypes.bool_)
less_equal = _binary("less_equal", "bif", np.less_equal, result=dtypes.bool_)
bitwise_and = _binary("bitwise_and", "bi", np.bitwise_and)
bitwise_or = _binary("bitwise_or", "bi", np.bitwise_or)
bitwise_xor = _binary("bitwise_xor", "bi", np.bitwise_xor)


def _where_type(condition: TensorType, x: TensorType, y: TensorType) -> TensorType:
    require_dtype("b", condition)
    require_dtype("bifc", x, y)
    return x.like(broadcast_shapes(condition.shape, x.shape, y.shape))


where: Op[Tensor] = register_op(
    "where",
    _where_type,
    np.where,
    [None, lambda g, condition: masked(condition, g), lambda g, condition: masked(~condition, g)],
    primitive=True,
    broadcasts=True,
    moves=True,
)


def convert(x: Array, *, dtype: DType) -> Array:
    """Return a copy of `x` in `dtype`.

    Floats go to integers as they do in compiled code: NaN gives 0, the rest is cut to int64's
    range and then wraps. Complex numbers lose their imaginary part.
    """
    if x.dtype.kind == "c" and dtype.kind in "if":
        x = x.real
    if dtype.kind == "i" and x.dtype.kind not in "biu":
        wide = x.astype(np.float64)
        whole = np.where(np.abs(wide) < 2.0**63, wide, 0).astype(np.int64)
        x = np.where(wide >= 2.0**63, 2**63 - 1, np.where(wide <= -(2.0**63), -(2**63), whole))
    return x.astype(dtype.numpy)


cast: Op[Tensor] = register_op(
    "cast",
    lambda x, *, dtype: x.like(dtype=dtype),
    convert,
    lambda g: g,  # the backward walk casts it to the input's dtype
    primitive=True,
    moves=True,
)

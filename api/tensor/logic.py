"""Comparisons, truth values and bit operations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from twinstep.framework import arithmetic, dtypes
from twinstep.framework.operands import TensorLike, as_tensor, astype, full
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops.complex import absolute, imag, real
from twinstep.framework.sizes import shapes_differ
from twinstep.framework.tensor import Tensor
from twinstep.tensor import reduction
from twinstep.tensor.convention import Name, Out, export, public
from twinstep.tensor.math import Binary, binary, unary

_unary = functools.partial(unary, module=__name__)
_binary = functools.partial(binary, module=__name__)

equal = _binary("equal", "`x == y`", arithmetic.equal)
not_equal = _binary("not_equal", "`x != y`", arithmetic.not_equal)
less_than = _binary("less_than", "`x < y`", arithmetic.less_than)
less_equal = _binary("less_equal", "`x <= y`", arithmetic.less_equal)
greater_than = _binary("greater_than", "`x > y`", lambda x, y: arithmetic.less_than(y, x))
greater_equal = _binary("greater_equal", "`x >= y`", lambda x, y: arithmetic.less_equal(y, x))
eq = export("eq", equal)
ne = export("ne", not_equal)
lt = export("lt", less_than)
le = export("le", less_equal)
gt = export("gt", greater_than)
ge = export("ge", greater_equal)
less = export("less", less_than)
greater = export("greater", greater_than)


def _logical(title: str, what: str, op: Callable[[Tensor, Tensor], Tensor]) -> Binary:
    return _binary(title, what, lambda x, y: op(as_tensor(x, "bool"), as_tensor(y, "bool")))


logical_and = _logical("logical_and", "whether neither is zero", ew.bitwise_and)
logical_or = _logical("logical_or", "whether either is not zero", ew.bitwise_or)
logical_xor = _logical("logical_xor", "whether exactly one is zero", ew.bitwise_xor)
logical_not = _unary("logical_not", "whether it is zero", lambda x: ~astype(x, "bool"))


@public
def bitwise_and(x: TensorLike, y: TensorLike, out: Out = None, name: Name = None) -> Tensor:
    """Return `x & y`."""
    return arithmetic.bitwise_and(x, y)


@public
def bitwise_or(x: TensorLike, y: TensorLike, out: Out = None, name: Name = None) -> Tensor:
    """Return `x | y`."""
    return arithmetic.bitwise_or(x, y)


@public
def bitwise_xor(x: TensorLike, y: TensorLike, out: Out = None, name: Name = None) -> Tensor:
    """Return `x ^ y`."""
    return arithmetic.bitwise_xor(x, y)


@public
def bitwise_not(x: Tensor, out: Out = None, name: Name = None) -> Tensor:
    """Return `~x`."""
    return ~x


bitwise_invert = export("bitwise_invert", bitwise_not)


def _is_infinite(x: Tensor) -> Tensor:
    if x.dtype.kind == "c":
        return _is_infinite(real(x)) | _is_infinite(imag(x))
    return (x == math.inf) | (x == -math.inf)


isnan = _unary("isnan", "whether it is NaN", lambda x: x != x)
isinf = _unary("isinf", "whether it is infinite", _is_infinite)
isposinf = _unary("isposinf", "whether it is +infinity", lambda x: x == math.inf)
isneginf = _unary("isneginf", "whether it is -infinity", lambda x: x == -math.inf)
isfinite = _unary("isfinite", "whether it is a finite number", lambda x: (x == x) & ~isinf(x))


@public
def isclose(
    x: Tensor,
    y: Tensor,
    rtol: float = 1e-05,
    atol: float = 1e-08,
    equal_nan: bool = False,
    name: Name = None,
) -> Tensor:
    """Tell, for each pair of elements, whether `|x - y| <= atol + rtol * |y|`."""
    x, y = (astype(one, dtypes.common_dtype(one.dtype, dtypes.float64)) for one in (x, y))
    close = (x == y) | (isfinite(y) & (absolute(x - y) <= absolute(y) * rtol + atol))
    return close | (isnan(x) & isnan(y)) if equal_nan else close


@public
def allclose(
    x: Tensor,
    y: Tensor,
    rtol: float = 1e-05,
    atol: float = 1e-08,
    equal_nan: bool = False,
    name: Name = None,
) -> Tensor:
    """Tell, as a 0-D tensor, whether `isclose` holds everywhere."""
    return reduction.all(isclose(x, y, rtol, atol, equal_nan))


@public
def equal_all(x: Tensor, y: Tensor, name: Name = None) -> Tensor:
    """Tell, as a 0-D tensor, whether two tensors have the same shape and elements."""
    if shapes_differ(x._type.shape, y._type.shape):
        return full((), False, dtypes.bool_)
    same = reduction.all(x == y)
    for first, second in zip(x._type.shape, y._type.shape, strict=True):
        if first is not second and not isinstance(first - second, int):
            same = same & (as_tensor(first) == second)
    return same

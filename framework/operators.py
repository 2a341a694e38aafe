"""Binds Python's operators to Tensor, so that gradient and composite rules can use them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from twinstep.framework import arithmetic, indexing
from twinstep.framework.arithmetic import Binary
from twinstep.framework.dtypes import DTypeLike, as_dtype
from twinstep.framework.methods import TensorMethods
from twinstep.framework.operands import TensorLike, as_tensor, astype
from twinstep.framework.ops import complex as complex_ops
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops.matmul import matmul
from twinstep.framework.tensor import Tensor
from twinstep.framework.views import view_of


def _swapped(function: Binary) -> Binary:
    def swapped(x: TensorLike, y: TensorLike) -> Tensor:
        return function(y, x)

    return swapped


def _equality(function: Binary) -> Binary:
    def compare(x: TensorLike, y: TensorLike) -> Tensor:
        return NotImplemented if y is None or isinstance(y, str) else function(x, y)

    return compare


def _matmul(x: TensorLike, y: TensorLike) -> Tensor:
    x, y = as_tensor(x), as_tensor(y)
    first, second = x._type.dtype, y._type.dtype
    if first is not second and first.kind == second.kind == "f":
        y = astype(y, first)  # as in Paddle, although `matmul` itself refuses
    return matmul(x, y, transpose_x=False, transpose_y=False)


def _unary(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    def method(x: Tensor) -> Tensor:
        return function(x)

    return method


def _astype(x: Tensor, dtype: DTypeLike) -> Tensor:
    """Return the tensor in `dtype`; a view if it has that dtype already."""
    dtype = as_dtype(dtype)
    return view_of(x) if dtype is x._type.dtype else ew.cast(x, dtype=dtype)


_REFLECTED = {
    "add": arithmetic.add,
    "sub": arithmetic.subtract,
    "mul": arithmetic.multiply,
    "truediv": arithmetic.divide,
    "floordiv": arithmetic.floor_divide,
    "mod": arithmetic.remainder,
    "pow": arithmetic.power,
    "matmul": _matmul,
    "and": arithmetic.bitwise_and,
    "or": arithmetic.bitwise_or,
    "xor": arithmetic.bitwise_xor,
}
_METHODS: dict[str, Callable[..., Any]] = {
    **{f"__{name}__": function for name, function in _REFLECTED.items()},
    **{f"__r{name}__": _swapped(function) for name, function in _REFLECTED.items()},
    "__eq__": _equality(arithmetic.equal),
    "__ne__": _equality(arithmetic.not_equal),
    "__lt__": arithmetic.less_than,
    "__le__": arithmetic.less_equal,
    "__gt__": _swapped(arithmetic.less_than),
    "__ge__": _swapped(arithmetic.less_equal),
    "__neg__": _unary(ew.neg),
    "__pos__": _unary(view_of),
    "__abs__": _unary(complex_ops.absolute),
    "__invert__": _unary(ew.bitwise_not),
    "__getitem__": indexing.get_item,
    "__setitem__": indexing.set_item,
    "astype": _astype,
}
for _name, _method in _METHODS.items():
    setattr(TensorMethods, _name, _method)

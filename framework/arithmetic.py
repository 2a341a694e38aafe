"""Binary functions with Paddle's type promotion, over primitives that promote nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from twinstep.framework import dtypes
from twinstep.framework.context import context
from twinstep.framework.dtypes import KINDS, DType, common_dtype
from twinstep.framework.errors import op_error
from twinstep.framework.followed import Followed
from twinstep.framework.operands import TensorLike, as_tensor, astype, scalar
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.registry import Op
from twinstep.framework.sizes import Dim
from twinstep.framework.tensor import Tensor

Binary: TypeAlias = Callable[[TensorLike, TensorLike], Tensor]

_SCALAR_KINDS = {bool: "b", int: "i", Dim: "i", Followed: "i", float: "f", complex: "c"}
_REAL = (float, int)
_FULL_FLOATS = (dtypes.float32, dtypes.float64)


def _with_scalar(dtype: DType, kind: str) -> DType:
    """Return the dtype of a tensor combined with a Python scalar, which lifts only the kind."""
    if KINDS.index(kind) <= KINDS.index(dtype.kind):
        return dtype
    if kind == "c":
        return dtypes.with_imaginary(dtype)
    return dtypes.default.float if kind == "f" else dtypes.int64


def _with_tensor(x: Tensor, y: Tensor, op: str, strict: bool) -> DType:
    first, second = x._type.dtype, y._type.dtype
    if bool(x.ndim) != bool(y.ndim):  # a 0-D operand is weak
        strong, weak = (first, second) if x.ndim else (second, first)
        if KINDS.index(weak.kind) <= KINDS.index(strong.kind):
            return strong
    elif x.ndim and strict and first is not second:
        kinds = first.kind + second.kind
        if kinds != "ff" and "c" not in kinds:
            problem = "only floats and complex numbers promote; cast one operand with astype"
            raise op_error(TypeError, op, problem, x, y)
    return common_dtype(first, second)


def _operand(value: TensorLike) -> Any:
    if isinstance(value, Tensor) or type(value) in _SCALAR_KINDS:
        return value
    return value.item() if isinstance(value, np.generic) else as_tensor(value)


def _promoted(x: Any, y: Any, op: str, strict: bool = True) -> tuple[Any, Any, DType]:
    """Return each operand as a tensor or a Python scalar, and the dtype of their result."""
    x, y = _operand(x), _operand(y)
    if not isinstance(x, Tensor) and not isinstance(y, Tensor):
        x = as_tensor(x)
    if not isinstance(y, Tensor):
        return x, y, _with_scalar(x._type.dtype, _SCALAR_KINDS[type(y)])
    if not isinstance(x, Tensor):
        return x, y, _with_scalar(y._type.dtype, _SCALAR_KINDS[type(x)])
    return x, y, _with_tensor(x, y, op, strict)


def _in(value: Any, dtype: DType) -> Tensor:
    return astype(value, dtype) if isinstance(value, Tensor) else scalar(value, dtype)


def promote(x: TensorLike, y: TensorLike, op: str, strict: bool = True) -> tuple[Tensor, Tensor]:
    """Return two operands as tensors of one dtype. Unless `strict`, any two dtypes meet."""
    x, y, dtype = _promoted(x, y, op, strict)
    return _in(x, dtype), _in(y, dtype)


def _working_dtype(dtype: DType, number: Any) -> DType:
    """Return a dtype that holds a scalar operand which `dtype` would wrap or round coarsely."""
    if dtype.is_half:
        return dtypes.float32
    if dtype.kind == "i" and type(number) is int and not 0 <= number <= 127:
        limits = np.iinfo(dtype.numpy)
        return dtype if limits.min <= number <= limits.max else dtypes.int64
    return dtype


def binary(
    op: Op[Tensor],
    *,
    on_bool: Op[Tensor] | None = None,
    floats: bool = False,
    compares: bool = False,
) -> Binary:
    """Return `op` as a function that promotes its operands.

    `on_bool` serves for bools, `floats` converts integers, and `compares` marks a bool result.
    """
    direct = "fc" if floats else "ifc"

    def function(x: TensorLike, y: TensorLike) -> Tensor:
        if isinstance(x, Tensor):  # the common cases first
            dtype = x._type.dtype
            if isinstance(y, Tensor):
                if dtype is y._type.dtype and dtype.kind in direct:
                    return context.mode.apply(op, (x, y), {})  # type: ignore[no-any-return]
            elif type(y) in _REAL and dtype in _FULL_FLOATS:
                return context.mode.apply(op, (x, scalar(y, dtype)), {})  # type: ignore[no-any-return]
        elif type(x) in _REAL and isinstance(y, Tensor) and y._type.dtype in _FULL_FLOATS:
            return op(scalar(x, y._type.dtype), y)
        x, y, dtype = _promoted(x, y, op.name)
        if floats and not dtype.differentiable:
            dtype = dtypes.float32
        working = dtype
        if not ((isinstance(x, Tensor) and isinstance(y, Tensor)) or (compares and dtype.is_half)):
            working = _working_dtype(dtype, y if isinstance(x, Tensor) else x)
        chosen = on_bool if on_bool is not None and dtype is dtypes.bool_ else op
        result = chosen(_in(x, working), _in(y, working))
        return result if compares else astype(result, dtype)

    return function


add = binary(ew.add, on_bool=ew.bitwise_or)
subtract = binary(ew.subtract)
multiply = binary(ew.multiply, on_bool=ew.bitwise_and)
divide = binary(ew.divide, floats=True)
floor_divide = binary(ew.floor_divide)
remainder = binary(ew.remainder)
maximum = binary(ew.maximum, on_bool=ew.bitwise_or)
minimum = binary(ew.minimum, on_bool=ew.bitwise_and)
atan2 = binary(ew.atan2, floats=True)
equal = binary(ew.equal, compares=True)
not_equal = binary(ew.not_equal, compares=True)
less_than = binary(ew.less_than, compares=True)
less_equal = binary(ew.less_equal, compares=True)
bitwise_and = binary(ew.bitwise_and)
bitwise_or = binary(ew.bitwise_or)
bitwise_xor = binary(ew.bitwise_xor)
_general_power = binary(ew.pow)


def power(x: TensorLike, y: TensorLike) -> Tensor:
    """Return `x ** y`. The commonest exponents become cheaper ops."""
    if isinstance(x, Tensor) and type(y) in _REAL and x.dtype in _FULL_FLOATS:
        if y in (2, 3):
            return x * x if y == 2 else x * x * x
        if y == 0.5:
            return ew.sqrt(x)
    return _general_power(x, y)


def where(condition: Tensor, x: TensorLike, y: TensorLike) -> Tensor:
    """Return `x` where `condition` holds and `y` elsewhere; either may be a number."""
    return ew.where(condition, *promote(x, y, "where"))

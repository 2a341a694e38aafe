"""Turns what users pass (numbers, lists, arrays, axes, shapes) into what ops take."""

from __future__ import annotations

import functools
import operator
from typing import Any, TypeAlias

import numpy as np

from twinstep.framework import dtypes
from twinstep.framework.context import context
from twinstep.framework.devices.placement import placed
from twinstep.framework.dtypes import Array, DType, DTypeLike, as_dtype
from twinstep.framework.errors import op_error
from twinstep.framework.followed import Followed
from twinstep.framework.ops.elementwise import cast, convert
from twinstep.framework.ops.shape import broadcast_to, concat, reshape, size_value
from twinstep.framework.signature import quiet
from twinstep.framework.sizes import Dim, Extent, Shape
from twinstep.framework.tensor import Tensor

TensorLike: TypeAlias = Any
"""A Tensor, or what `as_tensor` makes one of: a number, a size, nested lists or an array."""


def astype(x: Tensor, dtype: DTypeLike) -> Tensor:
    """Return `x` in `dtype`: the same handle if it has that dtype already."""
    held = x._type.dtype
    return x if held is dtype or held is (dtype := as_dtype(dtype)) else cast(x, dtype=dtype)


def floating(x: TensorLike) -> Tensor:
    """Return `x` as a tensor, with integers and bools converted to float32."""
    tensor = as_tensor(x)
    return tensor if tensor._type.dtype.differentiable else cast(tensor, dtype=dtypes.float32)


def as_array(value: Any, dtype: DTypeLike | None = None) -> Array:
    """Copy `value` into an array. Python floats take the default dtype; arrays keep theirs."""
    try:
        array = np.array(value, order="C")
    except ValueError as error:
        raise op_error(ValueError, "to_tensor", str(error)) from None
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    wanted = None if dtype is None else as_dtype(dtype)
    if array.dtype == np.uint16 and wanted in (None, dtypes.bfloat16):
        return array.view(dtypes.bfloat16.numpy)
    if array.dtype.kind not in "biufc" and array.dtype.name != "bfloat16":
        problem = f"cannot make a tensor of a {type(value).__name__} that holds {array.dtype}"
        raise op_error(TypeError, "to_tensor", problem)
    if wanted is None:
        wanted = as_dtype(array.dtype)
        if wanted.differentiable and not hasattr(value, "__array__"):
            default = dtypes.default.float
            wanted = default if wanted.kind == "f" else dtypes.with_imaginary(default)
    return array if array.dtype == wanted.numpy else quiet.copy().run(convert, array, dtype=wanted)


def _holds_tensors(value: Any) -> bool:
    if not isinstance(value, (list, tuple)):
        return isinstance(value, (Tensor, Dim))
    return not set(map(type, value)) <= {float, int, bool} and any(map(_holds_tensors, value))


def as_tensor(value: TensorLike, dtype: DTypeLike | None = None) -> Tensor:
    """Return `value` as a tensor: the same handle if it is one already, in the right dtype."""
    if isinstance(value, Tensor):
        return value if dtype is None else astype(value, dtype)
    if type(value) in (Dim, Followed):
        return as_tensor(placed(size_value(value=value)), dtype)
    if not _holds_tensors(value):
        return placed(context.mode.constant(as_array(value, dtype)))
    parts = [as_tensor(item, dtype) for item in value]
    common = functools.reduce(dtypes.common_dtype, [part.dtype for part in parts])
    return concat(*(reshape(astype(x, common), shape=(1, *x._type.shape)) for x in parts), axis=0)


def scalar(value: complex | Dim, dtype: DType) -> Tensor:
    """Return a 0-D tensor of a number or an unknown size."""
    if type(value) in (Dim, Followed):
        return as_tensor(value, dtype)
    return context.mode.constant(quiet.copy().run(np.array, value, dtype.numpy))


def full(shape: Shape, value: complex | Dim, dtype: DType) -> Tensor:
    """Return a tensor filled with `value`, which takes no memory until it is written to."""
    return broadcast_to(placed(scalar(value, dtype)), shape=shape)


def full_like(x: Tensor, value: complex) -> Tensor:
    """Return a tensor of `x`'s shape and dtype, filled with `value`."""
    return full(x._type.shape, value, x.dtype)


def as_size(size: Any, op: str) -> Extent:
    """Return a size given as an int, a NumPy integer, an integer tensor or an unknown size."""
    if type(size) is int or isinstance(size, Dim):
        return size
    if isinstance(size, Tensor) and size.dtype.kind == "i" and size._type.size == 1:
        return context.mode.read_sizes(size)[0]
    try:
        return operator.index(size)
    except TypeError:
        raise op_error(TypeError, op, f"expected an integer, not {size!r}") from None


def as_shape(shape: Any, op: str) -> Shape:
    """Return a shape given as one size, a sequence of sizes or an integer tensor."""
    if type(shape) is int:
        return (shape,)
    if isinstance(shape, (list, tuple, range)):
        for size in shape:
            if type(size) is not int:
                return tuple([as_size(size, op) for size in shape])
        return tuple(shape)
    if isinstance(shape, Tensor) and shape.dtype.kind == "i":
        return context.mode.read_sizes(shape)
    return as_shape(shape.tolist(), op) if isinstance(shape, np.ndarray) else (as_size(shape, op),)


def as_axis(axis: Any, x: Tensor, op: str, extra: int = 0) -> int:
    """Return `axis` of `x` counted from the front, with `extra` more axes allowed.

    A 0-D tensor accepts 0 and -1.
    """
    rank = x._type.ndim + extra or 1
    position = axis if type(axis) is int else operator.index(as_size(axis, op))
    if not -rank <= position < rank:
        raise op_error(ValueError, op, f"axis {position} is not in [{-rank}, {rank})", x)
    return position % rank


def as_axes(axis: Any, x: Tensor, op: str) -> tuple[int, ...]:
    """Return the sorted axes of `x` to reduce over; None and [] mean all."""
    if axis is None:
        return tuple(range(x._type.ndim))
    if type(axis) is int and x._type.ndim:
        return (as_axis(axis, x, op),)
    axes = [as_axis(one, x, op) for one in as_shape(axis, op)]
    if len(set(axes)) != len(axes):
        raise op_error(ValueError, op, f"axis {axis} repeats an axis", x)
    return tuple(sorted(axes) if axes and x._type.ndim else range(x._type.ndim))

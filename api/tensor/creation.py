"""Functions that make tensors from data, fill values and ranges."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from twinstep.framework import dtypes, operands
from twinstep.framework.dtypes import Array, DType, DTypeLike, as_dtype
from twinstep.framework.errors import op_error
from twinstep.framework.operands import TensorLike, as_shape, as_size, astype
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops.linalg import above_diagonal
from twinstep.framework.ops.shape import broadcast_to, iota, reshape
from twinstep.framework.sizes import Dim, Extent, derive, is_symbol
from twinstep.framework.tensor import Tensor, snapshot
from twinstep.tensor.convention import (
    Int,
    Ints,
    Name,
    Out,
    named,
    overwrite,
    placed,
    public,
    spreads,
)


def _or_default(dtype: DTypeLike | None) -> DType:
    return dtypes.default.float if dtype is None else as_dtype(dtype)


@public
def to_tensor(
    data: TensorLike, dtype: DTypeLike | None = None, place: Any = None, stop_gradient: bool = True
) -> Tensor:
    """Copy a number, nested lists, an array or a tensor into a new tensor with no history."""
    return placed(
        snapshot(operands.as_tensor(data, dtype), tracked=False), place, not stop_gradient
    )


@public
def asarray(
    obj: TensorLike,
    *,
    dtype: DTypeLike | None = None,
    device: Any = None,
    copy: bool | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return `obj` as a tensor: itself if it is one of that dtype, unless `copy` is set."""
    tensor = operands.as_tensor(obj, dtype)
    if copy is False and tensor is not obj:
        raise op_error(ValueError, "asarray", "the data cannot be used without a copy")
    return clone(tensor) if copy else tensor


@public
def as_tensor(
    data: TensorLike,
    dtype: DTypeLike | None = None,
    device: Any = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """Return `to_tensor`, with PyTorch's arguments."""
    return placed(to_tensor(data, dtype), device, requires_grad, pin_memory)


@public
def from_numpy(ndarray: Array) -> Tensor:
    """Copy a NumPy array into a tensor."""
    return to_tensor(ndarray)


@public
def clone(x: Tensor, name: Name = None) -> Tensor:
    """Return a copy of `x`, through which gradients flow."""
    return reshape(x, shape=x._type.shape)


@public
def assign(x: TensorLike, output: Tensor | None = None) -> Tensor:
    """Return a copy of `x`, which is also stored in `output` if that is given.

    Python numbers become a vector, and Python floats float64.
    """
    if isinstance(x, int | float):
        x = np.array([x])
    elif isinstance(x, list | tuple) and not builtins.any(isinstance(one, Tensor) for one in x):
        x = np.array(x)
    value = operands.as_tensor(x)
    return clone(value) if output is None else overwrite(output, value, "assign")


@public
def full(
    shape: Ints,
    fill_value: TensorLike,
    dtype: DTypeLike | None = None,
    name: Name = None,
    *,
    out: Out = None,
    device: Any = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """Return a tensor filled with a number. Integers take the default float dtype too."""
    if dtype is None and isinstance(fill_value, bool | np.bool_):
        dtype = dtypes.bool_
    elif dtype is None and isinstance(fill_value, complex | np.complexfloating):
        dtype = dtypes.complex128
    value = float(fill_value) if isinstance(fill_value, str) else fill_value
    filling = reshape(operands.as_tensor(value, _or_default(dtype)), shape=())
    return broadcast_to(filling, shape=as_shape(shape, "full"))


@public
def full_like(
    x: Tensor,
    fill_value: TensorLike,
    dtype: DTypeLike | None = None,
    name: Name = None,
    *,
    device: Any = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """Return a tensor of `x`'s shape and dtype, filled with a number."""
    return beside(x, full(x._type.shape, fill_value, dtype or x.dtype))


def beside(x: Tensor, new: Tensor) -> Tensor:
    """Return `new` on the device of `x`."""
    return new if new._type.device == x._type.device else placed(new, x._type.device)


class Maker(Protocol):
    """A function that makes a tensor from a shape, or from a tensor whose shape it copies."""

    def __call__(
        self, shape: Ints, /, dtype: DTypeLike | None = ..., name: Name = ..., **options: Any
    ) -> Tensor:
        """Return the new tensor."""


def _filling(title: str, value: int, doc: str) -> tuple[Maker, Maker]:
    @spreads(0)
    def of_shape(
        shape: Ints,
        dtype: DTypeLike | None = None,
        name: Name = None,
        *,
        out: Out = None,
        device: Any = None,
        requires_grad: bool = False,
        pin_memory: bool = False,
    ) -> Tensor:
        return operands.full(as_shape(shape, title), value, _or_default(dtype))

    def like(
        x: Tensor,
        dtype: DTypeLike | None = None,
        name: Name = None,
        *,
        device: Any = None,
        requires_grad: bool = False,
        pin_memory: bool = False,
    ) -> Tensor:
        return beside(x, operands.full(x._type.shape, value, _or_default(dtype or x.dtype)))

    makers: Any = (
        named(title, f"Return {doc}.", of_shape),
        named(f"{title}_like", f"Return {doc}, with `x`'s shape and dtype.", like),
    )
    return makers[0], makers[1]


zeros, zeros_like = _filling("zeros", 0, "a tensor of zeros")
ones, ones_like = _filling("ones", 1, "a tensor of ones")
empty, empty_like = _filling("empty", 0, "a tensor to be filled later (it holds zeros)")


def _typed_constructor(title: str, dtype: DType) -> Callable[..., Tensor]:
    def construct(*data: Any) -> Tensor:
        if builtins.all(isinstance(item, int) for item in data):
            return zeros(data or [0], dtype)
        (values,) = data
        return to_tensor(values, dtype)

    return named(
        title, f"Return {dtype.name} data as a tensor, or zeros of these sizes.", construct
    )


BoolTensor = _typed_constructor("BoolTensor", dtypes.bool_)
IntTensor = _typed_constructor("IntTensor", dtypes.int32)
LongTensor = _typed_constructor("LongTensor", dtypes.int64)
FloatTensor = _typed_constructor("FloatTensor", dtypes.float32)
DoubleTensor = _typed_constructor("DoubleTensor", dtypes.float64)


def _is_float(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.dtype.kind == "f"
    return isinstance(value, float | np.floating)


def whole(sizes: Any) -> Any:
    """Return a size, or several, with floats rounded towards zero."""
    sizes = sizes.tolist() if isinstance(sizes, np.ndarray) else sizes
    if isinstance(sizes, list | tuple):
        return [whole(size) for size in sizes]
    if not _is_float(sizes):
        return sizes
    return astype(sizes, dtypes.int64) if isinstance(sizes, Tensor) else int(sizes)


def _number(value: Any, op: str) -> Any:
    return float(value) if _is_float(value) else as_size(value, op)


@public
def arange(
    start: TensorLike = 0,
    end: TensorLike = None,
    step: TensorLike = 1,
    dtype: DTypeLike | None = None,
    *,
    out: Out = None,
    device: Any = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
    name: Name = None,
) -> Tensor:
    """Return the numbers from `start` up to, but without, `end`; one argument is the end."""
    bounds = (0, start, step) if end is None else (start, end, step)
    start, end, step = numbers = [_number(value, "arange") for value in bounds]
    if not isinstance(step, Dim) and step == 0:
        raise op_error(ValueError, "arange", "the step cannot be zero")
    if floats := builtins.any(map(_is_float, numbers)):
        count: Extent = _float_count(start, end, step)
    else:
        count = derive("max", -((start - end) // step), 0)
    if is_symbol(end) and (start, step) == (0, 1):
        count = end  # a size is never negative, and it should stay the same symbol
    values = astype(iota(size=count), dtypes.float64 if floats else dtypes.int64)
    if (start, step) != (0, 1):
        values = values * step + start
    return astype(values, dtype or (dtypes.default.float if floats else dtypes.int64))


@public
def range(
    start: TensorLike = 0,
    end: TensorLike = None,
    step: TensorLike = 1,
    dtype: DTypeLike | None = None,
    *,
    out: Out = None,
    device: Any = None,
    requires_grad: bool = False,
    name: Name = None,
) -> Tensor:
    """Return floats from `start` up to `end`, which is included."""
    start, end, step = map(float, (0, start, step) if end is None else (start, end, step))
    steps = arange(math.floor((end - start) / step) + 1, dtype=dtypes.float64)
    return astype(steps * step + start, _or_default(dtype))


def _float_count(start: Any, end: Any, step: Any) -> Extent:
    if isinstance(end, Dim) and start == int(start) and step == int(step):
        return derive("max", -((int(start) - end) // int(step)), 0)
    return builtins.max(math.ceil((float(end) - float(start)) / float(step)), 0)


@public
def linspace(
    start: TensorLike,
    stop: TensorLike,
    num: Int,
    dtype: DTypeLike | None = None,
    name: Name = None,
    *,
    out: Out = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return `num` evenly spaced numbers from `start` to `stop`, both included."""
    first, last = (
        reshape(operands.as_tensor(end, dtypes.float64), shape=()) for end in (start, stop)
    )
    count = as_size(whole(num), "linspace")
    position, gaps = iota(size=count), derive("max", count - 1, 1)
    values = first + astype(position, dtypes.float64) * ((last - first) / gaps)
    return astype(ew.where(position == gaps, last, values), _or_default(dtype))


@public
def logspace(
    start: TensorLike,
    stop: TensorLike,
    num: Int,
    base: TensorLike = 10.0,
    dtype: DTypeLike | None = None,
    name: Name = None,
) -> Tensor:
    """Return `base` to the power of `num` evenly spaced numbers."""
    powers = operands.as_tensor(base, dtypes.float64) ** linspace(start, stop, num, dtypes.float64)
    return astype(powers, _or_default(dtype))


@public
def eye(
    num_rows: Int,
    num_columns: Int = None,
    dtype: DTypeLike | None = None,
    name: Name = None,
    *,
    out: Out = None,
    device: Any = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """Return a matrix with ones on the diagonal and zeros elsewhere."""
    sizes = as_shape([num_rows, num_rows if num_columns is None else num_columns], "eye")
    return astype(above_diagonal(*sizes) == 0, _or_default(dtype))


@public
def meshgrid(*args: Any, indexing: str = "ij", name: Name = None) -> list[Tensor]:
    """Return each 1-D tensor spread over the grid of all of them."""
    if indexing not in ("ij", "xy"):
        raise op_error(ValueError, "meshgrid", f"indexing must be 'ij' or 'xy', not {indexing!r}")
    listed = len(args) == 1 and isinstance(args[0], list | tuple)
    lines = [operands.as_tensor(line) for line in (args[0] if listed else args)]
    if builtins.any(line.ndim > 1 for line in lines):
        raise op_error(ValueError, "meshgrid", "each input must be 0-D or 1-D", *lines)
    axes = list(builtins.range(len(lines)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = tuple(lines[axis]._type.size for axis in axes)
    return [
        broadcast_to(reshape(x, shape=(x._type.size, *[1] * (len(axes) - 1 - axis))), shape=shape)
        for x, axis in zip(lines, axes, strict=True)
    ]

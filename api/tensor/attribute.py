"""What a tensor or a dtype is, and the settings for default dtype and printing."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from twinstep.framework import dtypes
from twinstep.framework.dtypes import DTypeLike, as_dtype
from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_shape, as_tensor
from twinstep.framework.ops import checks
from twinstep.framework.tensor import Tensor, print_options
from twinstep.tensor.convention import Ints, Name, public


@public
def shape(input: Tensor) -> Tensor:
    """Return the shape as an int64 tensor, which in a Program has the sizes that are fed."""
    return as_tensor(list(input._type.shape), dtypes.int64)


@public
def rank(input: Tensor) -> Tensor:
    """Return the number of axes as a 0-D int32 tensor."""
    return as_tensor(input.ndim, dtypes.int32)


@public
def numel(x: Tensor, name: Name = None) -> Tensor:
    """Return the number of elements as a 0-D int64 tensor."""
    return as_tensor(x._type.size)


@public
def is_empty(x: Tensor, name: Name = None) -> Tensor:
    """Tell, as a 0-D tensor, whether `x` has no elements."""
    return numel(x) == 0


@public
def is_tensor(x: object) -> bool:
    """Tell whether `x` is a Tensor."""
    return isinstance(x, Tensor)


@public
def is_floating_point(x: Tensor) -> bool:
    """Tell whether `x` holds real floats."""
    return x.dtype.kind == "f"


@public
def is_integer(x: Tensor) -> bool:
    """Tell whether `x` holds integers."""
    return x.dtype.kind == "i"


@public
def is_complex(x: Tensor) -> bool:
    """Tell whether `x` holds complex numbers."""
    return x.dtype.kind == "c"


@public
def tolist(x: Tensor) -> Any:
    """Return the value as nested Python lists."""
    return Tensor.tolist(x)


@public
def broadcast_shapes(*shapes: Ints) -> list[Any]:
    """Return the shape that all of `shapes` broadcast to."""
    return list(checks.broadcast_shapes(*(as_shape(one, "broadcast_shapes") for one in shapes)))


@public
def broadcast_shape(x_shape: Ints, y_shape: Ints) -> list[Any]:
    """Return the shape that two shapes broadcast to."""
    return broadcast_shapes(x_shape, y_shape)


class FloatInfo(NamedTuple):
    """The limits of a floating-point dtype."""

    min: float
    max: float
    eps: float
    resolution: float
    smallest_normal: float
    tiny: float
    bits: int
    dtype: str


class IntegerInfo(NamedTuple):
    """The limits of an integer dtype."""

    min: int
    max: int
    bits: int
    dtype: str


@public
def finfo(dtype: DTypeLike) -> FloatInfo:
    """Return the limits of a floating-point dtype, or of a complex one's parts."""
    real = dtypes.real_part(as_dtype(dtype))
    limits: Any = np.finfo
    if real is dtypes.bfloat16:
        import ml_dtypes

        limits = ml_dtypes.finfo
    info = limits(real.numpy)
    numbers: Any = (float(getattr(info, field)) for field in FloatInfo._fields[:-2])
    return FloatInfo._make([*numbers, info.bits, real.name])


@public
def iinfo(dtype: DTypeLike) -> IntegerInfo:
    """Return the limits of an integer dtype."""
    info = np.iinfo(as_dtype(dtype).numpy)
    return IntegerInfo(info.min, info.max, info.bits, info.dtype.name)


@public
def get_default_dtype() -> str:
    """Return the name of the dtype that Python floats and new parameters take."""
    return dtypes.default.float.name


@public
def set_default_dtype(d: DTypeLike) -> None:
    """Choose the floating-point dtype that Python floats and new parameters take."""
    if as_dtype(d).kind != "f":
        raise op_error(TypeError, "set_default_dtype", f"{d!r} is not a floating-point dtype")
    dtypes.default.float = as_dtype(d)


@public
def set_printoptions(
    precision: int | None = None,
    threshold: int | None = None,
    edgeitems: int | None = None,
    sci_mode: bool | None = None,
    linewidth: int | None = None,
) -> None:
    """Choose how tensors print. An option that is None stays as it is."""
    given = {
        "precision": precision,
        "threshold": threshold,
        "edgeitems": edgeitems,
        "max_line_width": linewidth,
        "suppress_small": None if sci_mode is None else not sci_mode,
    }
    print_options.update({key: value for key, value in given.items() if value is not None})
    if sci_mode is not None:
        print_options["formatter"] = {"float_kind": _scientific} if sci_mode else None


def _scientific(value: float) -> str:
    return f"{value:.{print_options['precision']}e}"

"""Element types, and the default floating-point one."""

from __future__ import annotations

from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from twinstep.framework.errors import op_error

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DTypeLike: TypeAlias = "DType | str | type | np.dtype[Any]"

_known: dict[object, DType] = {}


class DType:
    """An element type. There is one object for each, so compare with `is` or `==`.

    `kind` is "b" (bool), "i" (integer), "f" (float) or "c" (complex).
    """

    def __init__(self, name: str, kind: str, itemsize: int) -> None:
        self.name, self.kind, self.itemsize = name, kind, itemsize
        self.signed = name not in ("bool", "uint8")
        self.is_half = kind == "f" and itemsize == 2
        self.differentiable = kind in "fc"
        _known[name] = _known[self] = self

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """The NumPy dtype that stores it."""
        if self.name == "bfloat16":
            import ml_dtypes

            stored: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
            return stored
        return np.dtype(self.name)

    def __repr__(self) -> str:
        return f"twinstep.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)


bool_ = DType("bool", "b", 1)
uint8 = DType("uint8", "i", 1)
int8 = DType("int8", "i", 1)
int16 = DType("int16", "i", 2)
int32 = DType("int32", "i", 4)
int64 = DType("int64", "i", 8)
float16 = DType("float16", "f", 2)
bfloat16 = DType("bfloat16", "f", 2)
float32 = DType("float32", "f", 4)
float64 = DType("float64", "f", 8)
complex64 = DType("complex64", "c", 8)
complex128 = DType("complex128", "c", 16)

ALL = tuple(dict.fromkeys(_known.values()))
KINDS = "bifc"

_known["uint16"] = bfloat16  # which is how Paddle keeps it in NumPy


def as_dtype(dtype: DTypeLike) -> DType:
    """Return the DType for a DType, a name, or a NumPy or Python type."""
    try:
        return _known[dtype]
    except KeyError:
        _known[dtype] = found = _by_numpy_name(dtype)
        return found


def _by_numpy_name(dtype: Any) -> DType:
    try:
        if dtype is not None:
            return _known[np.dtype(dtype).name]
    except (KeyError, TypeError):
        pass
    names = ", ".join(known.name for known in ALL)
    raise op_error(TypeError, "dtype", f"{dtype!r} is not supported; use one of {names}")


class default:
    """Holds the dtype that Python floats and new parameters take."""

    float = float32


def real_part(dtype: DType) -> DType:
    """Return the dtype of a complex dtype's parts; any other dtype is its own."""
    return {complex64: float32, complex128: float64}.get(dtype, dtype)


def with_imaginary(dtype: DType) -> DType:
    """Return the smallest complex dtype that holds `dtype`."""
    return complex128 if dtype in (float64, complex128) else complex64


def common_dtype(first: DType, second: DType) -> DType:
    """Return the dtype that two operands meet in: the higher kind, then the wider type."""
    low, high = sorted((first, second), key=lambda dtype: (KINDS.index(dtype.kind), dtype.itemsize))
    if high.kind == "c" and low is float64:
        return complex128
    if low is not high and (low.kind, low.itemsize) == (high.kind, high.itemsize):
        return float32 if high.kind == "f" else int16
    return high

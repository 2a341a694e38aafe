"""The type of a value: its shape, dtype and device."""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Iterable
from typing import Any

from twinstep.framework.context import context
from twinstep.framework.dtypes import Array, DType, DTypeLike, as_dtype
from twinstep.framework.followed import Followed, simplest
from twinstep.framework.sizes import Dim, Extent, Shape, product

CPU = "cpu"
MOST_ELEMENTS = 2**48  # keeps the index arithmetic of generated code from overflowing


class TensorType:
    """Shape, dtype and device. Equal types are one object, which makes them cheap keys."""

    __slots__ = ("__weakref__", "device", "dtype", "ndim", "shape", "size")
    shape: Shape
    dtype: DType
    device: str
    ndim: int
    size: Extent

    def like(
        self, shape: Iterable[Extent] | None = None, dtype: DTypeLike | None = None
    ) -> TensorType:
        """Return this type with another shape or dtype."""
        return tensor_type(self.shape if shape is None else shape, dtype or self.dtype, self.device)

    def __repr__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}" + (f"@{self.device}" * (self.device != CPU))

    def __reduce__(self) -> tuple[Any, ...]:
        return tensor_type, (self.shape, self.dtype, self.device)


_interned: weakref.WeakValueDictionary[object, TensorType] = weakref.WeakValueDictionary()


def tensor_type(shape: Iterable[Extent], dtype: DTypeLike, device: str = CPU) -> TensorType:
    """Return the type with this shape, dtype and device."""
    key = (tuple(shape), as_dtype(dtype), device)
    known: Any = _interned
    if (tape := context.tape) is not None:
        key = (tuple(map(simplest, key[0])), *key[1:])
        known = tape.caches[TensorType] if Followed in map(type, key[0]) else known
    found: TensorType | None = known.get(key)
    if found is None:
        found = TensorType()
        found.shape = tuple(n if type(n) in (Dim, Followed) else operator.index(n) for n in key[0])
        if any(isinstance(n, int) and n < 0 for n in found.shape):
            raise ValueError(f"shape {list(found.shape)} has a negative size")
        if math.prod(n for n in found.shape if isinstance(n, int) and n) > MOST_ELEMENTS:
            raise ValueError(f"shape {list(found.shape)} has more than 2**48 elements")
        found.dtype, found.device = key[1], device
        found.ndim, found.size = len(found.shape), product(found.shape)
        found = known.setdefault(key, found)
    return found


def type_of(array: Array) -> TensorType:
    """Return the type of a NumPy array."""
    return tensor_type(array.shape, array.dtype)

"""Reads pickles of plain data and arrays without running anything that the file names.

Not even NumPy's own constructors are offered: they would let a file make an array of objects out
of raw pointers. Stand-ins collect what an array is made of, and build only arrays of plain bytes.
"""

from __future__ import annotations

import collections
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

from twinstep.framework.dtypes import Array


class _StoredDType:
    __slots__ = ("dtype",)

    def __init__(self, code: str, *flags: object) -> None:
        self.dtype = np.dtype(str(code))
        if self.dtype.kind not in "biufcSU":
            raise pickle.UnpicklingError(f"it holds an array of {self.dtype}, not of numbers")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class StoredArray:
    """An array as it comes out of the pickle."""

    __slots__ = ("array",)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, stored, fortran, raw = state[-4:]
        if isinstance(raw, str):  # written by Python 2
            raw = raw.encode("latin1")
        flat = np.frombuffer(raw, stored.dtype)
        shaped = flat.reshape(shape, order="F" if fortran else "C")
        self.array: Array = shaped.astype(shaped.dtype.newbyteorder("="), order="C")


def _from_buffer(raw: bytes, stored: _StoredDType, shape: Any, order: str) -> StoredArray:
    array = StoredArray()
    array.__setstate__((shape, stored, order == "F", raw))
    return array


def _scalar(stored: _StoredDType, raw: bytes) -> Any:
    return _from_buffer(raw, stored, (), "C").array[()]


def _dense_tensor(expression: str, names: dict[str, Any]) -> Any:
    """Stand in for `eval("data", {"data": array})`, Paddle's form for a static tensor."""
    if expression != "data":
        raise pickle.UnpicklingError("it asks to run builtins.eval, and loading runs no code")
    return names["data"]


MAKERS: dict[str, Callable[..., Any]] = {
    "_codecs.encode": lambda text, encoding: str.encode(text, "latin1"),
    "builtins.bytes": lambda: b"",
    "builtins.complex": complex,
    "builtins.eval": _dense_tensor,
    "builtins.frozenset": frozenset,
    "builtins.list": list,
    "builtins.set": set,
    "builtins.tuple": tuple,
    "collections.OrderedDict": collections.OrderedDict,
    "numpy._core.multiarray._reconstruct": lambda *_: StoredArray(),
    "numpy._core.multiarray.scalar": _scalar,
    "numpy._core.numeric._frombuffer": _from_buffer,
    "numpy.dtype": _StoredDType,
    "numpy.ndarray": lambda: None,  # only ever an argument of _reconstruct
}


class PlainUnpickler(pickle.Unpickler):
    """An unpickler that knows only containers, numbers, strings and arrays."""

    def find_class(self, module: str, name: str) -> Any:
        """Return a throwaway function for an allowed name, so that the file can alter nothing."""
        today = module.replace("numpy.core.", "numpy._core.").replace("__builtin__", "builtins")
        maker = MAKERS.get(f"{today}.{name}")
        if maker is None:
            raise pickle.UnpicklingError(f"it needs {module}.{name}, and loading runs no code")
        return lambda *arguments: maker(*arguments)

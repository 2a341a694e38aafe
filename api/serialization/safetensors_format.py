"""Flat dicts of tensors in the safetensors format, through its own library."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from twinstep.framework.context import context
from twinstep.framework.dtypes import bfloat16
from twinstep.framework.tensor import Tensor
from twinstep.serialization.paddle_format import as_loaded

_KINDS = {"F": "float", "I": "int", "U": "uint", "C": "complex"}


def begins_like(head: bytes) -> bool:
    """Tell whether a file's first nine bytes are a header's length and the start of its JSON."""
    return head[4:9] == b"\0\0\0\0{"


def write(value: Any, file: Any) -> None:
    """Write a dict of tensors or arrays."""
    import safetensors.numpy

    if not isinstance(value, Mapping):
        raise TypeError(f"safetensors holds a dict of tensors, not a {type(value).__name__}")
    arrays = {}
    for key, item in value.items():
        if not (isinstance(key, str) and isinstance(item, Tensor | np.ndarray)):
            raise TypeError(f"safetensors holds only tensors under string keys, and not {key!r}")
        # The library takes an array's memory as it lies, whatever its strides.
        array = context.mode.read(item) if isinstance(item, Tensor) else item
        arrays[key] = np.asarray(array, order="C")
    file.write(safetensors.numpy.save(arrays))


def _dtype(code: str) -> np.dtype[Any]:
    if code in ("BF16", "BOOL"):
        return bfloat16.numpy if code == "BF16" else np.dtype(bool)
    return np.dtype(_KINDS[code[0]] + code[1:])


def read(file: BinaryIO, return_numpy: bool) -> dict[str, Any]:
    """Read a dict of tensors or arrays, sorted by key."""
    import safetensors

    state = {}
    entries = dict(safetensors.deserialize(file.read()))  # type: ignore[no-untyped-call]
    for key, entry in sorted(entries.items()):
        array = np.frombuffer(entry.pop("data"), _dtype(entry["dtype"])).reshape(entry["shape"])
        kept = return_numpy or entry["dtype"] == "U16"  # here uint16 does not stand for bfloat16
        state[key] = array.copy() if kept else as_loaded(array.copy())
    return state

"""Writes values as Python source, for reproductions."""

from __future__ import annotations

import keyword
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from twinstep.framework.dtypes import Array, DType


def literal(value: Any, names: Mapping[int, str] | None = None) -> str:
    """Return an expression for `value`. An object whose id is in `names` is written by name."""
    if names and id(value) in names:
        return names[id(value)]
    if isinstance(value, np.ndarray):
        return _array(value)
    if isinstance(value, np.generic):
        return literal(value.item())
    if isinstance(value, list | tuple):
        items = ", ".join(literal(item, names) for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if isinstance(value, dict):
        items = ", ".join(f"{literal(key)}: {literal(item, names)}" for key, item in value.items())
        return f"{{{items}}}"
    if isinstance(value, complex):
        return f"complex({literal(value.real)}, {literal(value.imag)})"
    if isinstance(value, float) and not math.isfinite(value):
        return "np.nan" if math.isnan(value) else "-np.inf" if value < 0 else "np.inf"
    if isinstance(value, DType):
        return repr(value)
    if value is None or value is ... or isinstance(value, int | float | str | bytes | slice):
        return repr(value)
    raise ValueError(f"a {type(value).__name__} cannot be written into a reproduction")


def _array(array: Array) -> str:
    dtype = "twinstep.bfloat16.numpy" if array.dtype.name == "bfloat16" else repr(array.dtype.name)
    if not array.size:
        return f"np.zeros({array.shape}, {dtype})"
    if array.dtype.kind in "fV":  # the shortest digits that give the same number back
        digits = array.astype(np.float32) if array.dtype.kind == "V" else array
        array = digits.astype(str).astype(np.float64)
    return f"np.array({literal(array.tolist())}, {dtype})"


def argument_list(args: Sequence[Any], kwargs: Mapping[str, Any], names: Mapping[int, str]) -> str:
    """Return what stands between the brackets of a call."""
    named = (
        f"{name}={literal(value, names)}"
        if name.isidentifier() and not keyword.iskeyword(name)
        else f"**{literal({name: value}, names)}"
        for name, value in kwargs.items()
    )
    return ", ".join([*(literal(arg, names) for arg in args), *named])

"""The layout of `.pdparams` and `.pdopt` files: pickles in which tensors are NumPy arrays."""

from __future__ import annotations

import collections
import pickle
import warnings
from collections.abc import Callable, Mapping
from types import BuiltinFunctionType, FunctionType
from typing import Any, BinaryIO

import numpy as np

from twinstep.framework import dtypes
from twinstep.framework.context import context
from twinstep.framework.dtypes import Array
from twinstep.framework.ir import Program
from twinstep.framework.tensor import Size, Tensor, wrap
from twinstep.framework.types import type_of
from twinstep.serialization.unpickling import MAKERS, PlainUnpickler, StoredArray

NAME_TABLE = "StructuredToParameterName@@"
_SPLIT_TABLE = "UnpackBigParamInfor@@"
_TENSOR_DTYPES = {dtype.name for dtype in dtypes.ALL} | {"uint16"}


def _stored(array: Array) -> Array:
    return array.view(np.uint16) if array.dtype.name == "bfloat16" else array


def _is_plain(value: object) -> bool:
    """Tell whether `read` can load a value that pickle has no opcode for."""
    if type(value) is np.ndarray or isinstance(value, np.generic):
        return value.dtype.kind in "biufcSU"
    return type(value) in (complex, collections.OrderedDict) or isinstance(value, np.dtype)


class _Pickler(pickle.Pickler):
    """Writes tensors as Paddle does, and notes the types that loading would refuse."""

    def __init__(self, file: Any, protocol: int) -> None:
        super().__init__(file, protocol)
        self.unloadable: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return tuple, ((value.name, _stored(context.mode.read(value))),)
        if isinstance(value, Size):
            return list, (tuple(value),)
        if isinstance(value, Program) or hasattr(type(value), "named_sublayers"):
            raise ValueError(f"cannot save a {type(value).__name__}; save its state_dict()")
        if type(value) is np.ndarray and value.dtype.name == "bfloat16":
            return _stored(value).__reduce__()
        if isinstance(value, type | FunctionType | BuiltinFunctionType):
            if f"{value.__module__}.{value.__name__}" not in MAKERS or value is eval:
                self.unloadable.add(value.__name__)
        elif not _is_plain(value):
            self.unloadable.add(type(value).__name__)
        return NotImplemented


def _holds_tensor(value: object) -> bool:
    if isinstance(value, dict):
        return any(map(_holds_tensor, value.values()))
    if isinstance(value, list | tuple):
        return any(map(_holds_tensor, value))
    return isinstance(value, Tensor)


def _is_state_dict(value: object) -> bool:
    """Tell whether `value` maps keys to tensors, and perhaps to dicts without any."""
    return isinstance(value, dict) and all(
        isinstance(item, Tensor) or (isinstance(item, dict) and not _holds_tensor(item))
        for item in value.values()
    )


def write(value: Any, file: Any, protocol: int) -> None:
    """Write `value` as Paddle would."""
    if _is_state_dict(value):
        tensors = {key: item for key, item in value.items() if isinstance(item, Tensor)}
        arrays = {key: _stored(context.mode.read(item)) for key, item in tensors.items()}
        value = {**value, **arrays, NAME_TABLE: {key: x.name for key, x in tensors.items()}}
    pickler = _Pickler(file, protocol)
    pickler.dump(value)
    if pickler.unloadable:
        kinds = ", ".join(sorted(pickler.unloadable))
        advice = "save dicts, lists, numbers, strings and arrays instead"
        warnings.warn(f"load() runs no code and will refuse {kinds}; {advice}", stacklevel=3)


def as_loaded(array: Array, name: str | None = None) -> Tensor | Array:
    """Return an eager tensor that takes over `array`, or `array` if no tensor has its dtype."""
    if array.dtype.name not in _TENSOR_DTYPES:
        return array
    declared = type_of(array)
    tensor = wrap(array.view(declared.dtype.numpy), declared)
    tensor._name = name
    return tensor


def _is_named(value: object) -> bool:
    return type(value) is tuple and list(map(type, value)) == [str, StoredArray]


def _rebuilt(root: Any, convert: Callable[[Any], Any]) -> Any:
    """Return `root` with each stored array and (name, array) pair converted, sharing as it does."""
    done: dict[int, Any] = {}

    def visit(value: Any) -> Any:
        if id(value) in done:
            return done[id(value)]
        if isinstance(value, StoredArray) or _is_named(value):
            done[id(value)] = convert(value)
        elif isinstance(value, dict):
            done[id(value)] = new = type(value)()
            new.update((key, visit(item)) for key, item in value.items())
        elif isinstance(value, list):
            done[id(value)] = items = list[Any]()
            items.extend(map(visit, value))
        elif isinstance(value, tuple):
            done[id(value)] = tuple(map(visit, value))
        return done.get(id(value), value)

    return visit(root)


def _join_pieces(state: dict[Any, Any]) -> None:
    """Put together the arrays that Paddle splits under protocols 2 and 3."""
    for key, layout in state.pop(_SPLIT_TABLE, {}).items():
        pieces = [state.pop(name).array for name in layout["slices"]]
        state[key] = StoredArray()
        state[key].array = np.concatenate(pieces).reshape(layout["OriginShape"])


def read(file: BinaryIO, return_numpy: bool, keep_name_table: bool) -> Any:
    """Read one value that `write` or Paddle wrote."""
    root = PlainUnpickler(file, encoding="latin1").load()
    names: Mapping[Any, str] | None = None
    if isinstance(root, dict):
        _join_pieces(root)
        names = root.get(NAME_TABLE) if keep_name_table else root.pop(NAME_TABLE, None)
    for key, name in (names or {}).items():
        if isinstance(root.get(key), StoredArray):
            root[key] = (name, root[key])
    # As in Paddle, bare arrays become tensors only in a file that marks no tensor as one.
    found: list[Any] = []
    _rebuilt(root, found.append)
    bare_too = names is None and not any(map(_is_named, found))

    def convert(value: Any) -> Any:
        name, stored = value if _is_named(value) else (None, value)
        wanted = not return_numpy and (name is not None or bare_too)
        return as_loaded(stored.array, name) if wanted else stored.array

    return _rebuilt(root, convert)

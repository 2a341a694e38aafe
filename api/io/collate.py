"""From samples to batches of arrays, and from those to tensors."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from twinstep.framework.context import context
from twinstep.framework.devices.placement import on_device
from twinstep.framework.dtypes import Array
from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_array
from twinstep.framework.tensor import Tensor, wrap
from twinstep.framework.types import type_of


def values_of(field: Any) -> Any:
    """Return a tensor's array, which must not be changed or kept; anything else as it is."""
    return context.mode.read(field) if isinstance(field, Tensor) else field


def _stacked(fields: Sequence[Any]) -> Array:
    try:
        return np.array(fields)  # several times faster than np.stack on small samples
    except ValueError:
        shapes = list(dict.fromkeys(map(np.shape, fields)))[:4]
        problem = f"samples of shapes {shapes} cannot be stacked; give a collate_fn that pads them"
        raise op_error(ValueError, "DataLoader", problem) from None


def default_collate_fn(batch: Sequence[Any]) -> Any:
    """Stack each field of the samples into a new array. Strings stay in a list."""
    first = batch[0]
    if isinstance(first, str | bytes):
        return list(batch)
    if isinstance(first, np.ndarray | np.generic | numbers.Number):
        return _stacked(batch)
    if isinstance(first, Tensor):
        return _stacked(list(map(values_of, batch)))
    if isinstance(first, Mapping):
        return {key: default_collate_fn([sample[key] for sample in batch]) for key in first}
    if not isinstance(first, Sequence):
        problem = f"cannot batch a {type(first).__name__}; give a collate_fn"
        raise op_error(TypeError, "DataLoader", problem)
    if len(set(map(len, batch))) > 1:
        raise op_error(ValueError, "DataLoader", "the samples have different numbers of fields")
    return [default_collate_fn(fields) for fields in zip(*batch, strict=True)]


def _map_fields(convert: Callable[[Any], Any], batch: Any) -> Any:
    if isinstance(batch, np.ndarray | Tensor):
        return convert(batch)
    if isinstance(batch, list | tuple):
        return [_map_fields(convert, field) for field in batch]
    if isinstance(batch, Mapping):
        return {key: _map_fields(convert, field) for key, field in batch.items()}
    return batch


def own_arrays(batch: Any) -> Any:
    """Return `batch` with a copy of each array and tensor, which its maker may fill again."""
    return _map_fields(lambda field: np.array(values_of(field), order="C"), batch)


def _adopted(array: Array) -> Tensor:
    if array.dtype.kind in "OSU" or not array.dtype.isnative:
        array = as_array(array)  # converts it, or says why it cannot be a tensor
    try:
        declared = type_of(array)
    except TypeError as error:
        raise op_error(TypeError, "DataLoader", f"cast the samples first; {error}") from None
    return on_device(wrap(array.view(declared.dtype.numpy), declared), context.device)


def as_tensors(batch: Any) -> Any:
    """Return `batch` with each array, which the caller gives up, as an eager tensor."""
    return _map_fields(_adopted, batch)

"""Values nested in lists, tuples, dicts and dataclasses."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from twinstep.framework.tensor import Tensor


def _fields(value: Any) -> dict[Any, Any] | None:
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value if isinstance(value, dict) else None


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Return a copy of the nest with `function` applied to each leaf, in order."""
    if isinstance(value, list | tuple):
        items = [map_leaves(function, item) for item in value]
        return getattr(value, "_make", type(value))(items)
    if (fields := _fields(value)) is None:
        return function(value)
    new = copy.copy(value)
    store = type(new).__setitem__ if isinstance(new, dict) else object.__setattr__
    for key, item in fields.items():
        store(new, key, map_leaves(function, item))
    return new


def leaves(value: Any) -> list[Any]:
    """Return the leaves of a nest."""
    found: list[Any] = []
    map_leaves(found.append, value)
    return found


def describe(value: Any, is_tensor: Callable[[Any], bool] = lambda x: isinstance(x, Tensor)) -> Any:
    """Return a nest's structure as JSON data. Named tuples become tuples, and dataclasses dicts."""
    if isinstance(value, list | tuple):
        kind = "list" if isinstance(value, list) else "tuple"
        return {kind: [describe(item, is_tensor) for item in value]}
    if (fields := _fields(value)) is not None:
        return {"dict": [[key, describe(item, is_tensor)] for key, item in fields.items()]}
    return "tensor" if is_tensor(value) else {"value": value}


def rebuild(structure: Any, tensors: Iterator[Any]) -> Any:
    """Return the nest that `describe` described, around the next of `tensors`."""
    if structure == "tensor":
        return next(tensors)
    ((kind, content),) = structure.items()
    if kind == "dict":
        return {key: rebuild(item, tensors) for key, item in content}
    if kind == "value":
        return content
    items = [rebuild(item, tensors) for item in content]
    return items if kind == "list" else tuple(items)

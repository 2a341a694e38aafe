"""Values nested in lists, tuples and dicts, whose leaves come in the order of the sorted keys."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from twinstep.framework.errors import op_error


def map_structure(func: Callable[..., Any], *structure: Any) -> Any:
    """Apply `func` to the matching leaves of nests of one structure."""
    first = structure[0]
    if isinstance(first, dict):
        items = {key: map_structure(func, *(x[key] for x in structure)) for key in sorted(first)}
        return type(first)((key, items[key]) for key in first)
    if not isinstance(first, list | tuple):
        return func(*structure)
    parts = [map_structure(func, *group) for group in zip(*structure, strict=True)]
    return getattr(type(first), "_make", type(first))(parts)


def flatten(nest: Any) -> list[Any]:
    """Return the leaves of a nest."""
    found: list[Any] = []
    map_structure(found.append, nest)
    return found


def pack_sequence_as(structure: Any, flat_sequence: Sequence[Any]) -> Any:
    """Return a nest like `structure`, with these leaves."""
    if (count := len(flatten(structure))) != len(flat_sequence):
        problem = f"{len(flat_sequence)} values for {count} leaves"
        raise op_error(ValueError, "pack_sequence_as", problem)
    leaves = iter(flat_sequence)
    return map_structure(lambda _: next(leaves), structure)

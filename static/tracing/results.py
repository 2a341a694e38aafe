"""Builds a traced function's result again, around the tensors of a later call."""

from __future__ import annotations

import collections
import operator
import types
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from twinstep.framework.tensor import Tensor, _Count
from twinstep.static.tracing import purity
from twinstep.static.tracing.facts import fill, items_of, slots_of

Maker: TypeAlias = Callable[[list[Any]], Any]


class Unrepeatable(Exception):
    """The result holds something that only running the Python can make again."""


class ResultMaker:
    """Makes functions that build a value from a call's list of objects.

    `place` gives the position of a tensor in that list, or of another object that the function
    did not make itself; `is_given` tells which those are.
    """

    def __init__(self, is_given: Callable[[object], bool], place: Callable[[object], int]) -> None:
        self._is_given, self._place = is_given, place
        self._made: set[int] = set()

    def maker(self, value: Any) -> Maker:
        """Return the function that builds `value`."""
        if purity.is_constant(value) or type(value) is _Count:
            return lambda _: value
        if isinstance(value, Tensor) or self._is_given(value):
            return operator.itemgetter(self._place(value))
        kind = type(value)
        if id(value) in self._made and kind is not tuple:
            raise Unrepeatable(f"it returns the same new {kind.__name__} twice")
        self._made.add(id(value))
        if kind is np.ndarray and not value.dtype.hasobject and value.base is None:
            array = value.copy()
            return lambda _: array.copy()
        if purity.hides_state(kind) or isinstance(value, _REFUSED):
            raise Unrepeatable(f"it returns a new {kind.__name__}")
        if kind in (tuple, list):
            parts = list(map(self.maker, value))
            return lambda objects: kind([part(objects) for part in parts])
        return self._object_maker(value)

    def _object_maker(self, value: Any) -> Maker:
        kind = type(value)
        base: Any = next(base for base in (*_BASES, object) if isinstance(value, base))
        items = (
            []
            if base in (object, types.SimpleNamespace)
            else list(map(self.maker, items_of(value)))
        )
        attributes = [
            (name, self.maker(item)) for name, item in getattr(value, "__dict__", {}).items()
        ]
        slots = [
            (slot, self.maker(slot.__get__(value)))
            for name, slot in slots_of(kind)
            if hasattr(value, name)
        ]

        def make(objects: list[Any]) -> Any:
            parts = [item(objects) for item in items]
            new = base.__new__(kind, parts) if base in (tuple, frozenset) else base.__new__(kind)
            if parts and base not in (tuple, frozenset):
                fill(new, parts)
            for name, item in attributes:
                vars(new)[name] = item(objects)
            for slot, item in slots:
                slot.__set__(new, item(objects))
            return new

        return make


_BASES = (collections.OrderedDict, dict, tuple, frozenset, list, set, types.SimpleNamespace)
_REFUSED = (collections.defaultdict, collections.deque, int, float, str)

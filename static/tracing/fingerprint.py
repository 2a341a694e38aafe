"""Compares many pointers inside Python objects in one native call.

A match proves that facts hold. A mismatch proves nothing: 0.5 may have been replaced by another
0.5. Whoever adds a check keeps its objects alive, so that no address is reused.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from twinstep.compiler.native.function import Function, Value, as_value, constant
from twinstep.static import layouts
from twinstep.static.layouts import field

_WORD, _ITEMS, _ENTRIES, _LOOKUP, _CALL, _ATTRIBUTES = range(6)
_HEAD = 5  # kind, label, object, and two more words; a list's or dict's expected pointers follow


class Fingerprint:
    """A table of checks. Each is marked with the `label` in force when it was added."""

    def __init__(self) -> None:
        self.label = 0
        self._words: list[int] = []
        self._held: list[object] = []

    def _add(self, kind: int, owner: object, first: int, second: int, *more: int) -> None:
        self._words += (kind, self.label, id(owner), first, second, *more)

    def word(self, owner: object, offset: int, expected: int) -> None:
        """Check the word `offset` bytes into an object."""
        self._add(_WORD, owner, offset, expected)

    def length(self, owner: object, expected: int) -> None:
        """Check the length of a list or a dict."""
        self.word(owner, layouts.LENGTH, expected)

    def items(self, owner: list[Any], expected: Sequence[object]) -> None:
        """Check every item of a list."""
        self.length(owner, len(expected))
        self._add(_ITEMS, owner, len(expected), 0, *map(id, expected))

    def entries(self, owner: dict[Any, Any], expected: Sequence[tuple[object, int]]) -> None:
        """Check a dict's keys in order, and each value whose address is not given as 0."""
        self.length(owner, len(expected))
        self._held.append(expected)
        pairs = (word for key, value in expected for word in (id(key), value))
        self._add(_ENTRIES, owner, len(expected), 0, *pairs)

    def lookup(self, owner: dict[str, Any], name: str, expected: int) -> None:
        """Check one value of a dict; the address 0 stands for an absent name."""
        self._add(_LOOKUP, owner, id(name), expected)

    def call(self, getter: Callable[[Any], Any], owner: object, expected: object) -> bool:
        """Check what a native getter gives."""
        self._add(_ATTRIBUTES if getter is vars else _CALL, owner, id(getter), id(expected))
        return True

    def compile(self) -> Callable[[], int]:
        """Return a function that gives the label of the first check that fails, or else -1."""
        table = np.array([8 * (1 + len(self._words)), *self._words], np.int64)
        check = functools.partial(_native(), ctypes.c_void_p(table.ctypes.data))
        vars(check)["held"] = table, self._held
        return check


@functools.cache
def _native() -> Callable[..., int]:
    f = Function(("i64",), "i64")
    (table,) = f.parameters
    end = f.add(table, field(f, table))
    cursor, position, key, value = (f.alloca("i64") for _ in range(4))
    f.store(f.add(table, 8), cursor)
    with f.forever() as done:
        at = f.load("i64", cursor)
        f.leave_if(f.compare("==", at, end), done)
        kind, label, owner, first, second = (field(f, at, 8 * n) for n in range(_HEAD))
        more = f.add(at, 8 * _HEAD)
        f.store(more, cursor)

        def require(found: Value, expected: Value) -> None:
            f.return_if(f.compare("!=", found, expected), label)

        def require_new(reference: Value) -> None:
            f.call("void", "Py_DecRef", reference)
            require(reference, second)

        with f.when(f.compare("==", kind, _WORD)):
            require(field(f, owner, first), second)
        with f.when(f.compare("==", kind, _ITEMS)):
            items = field(f, owner, layouts.LIST_ITEMS)
            with f.loop(0, f.mul(first, 8), 8) as item:
                require(field(f, items, item.index), field(f, more, item.index))
            f.store(f.add(more, f.mul(first, 8)), cursor)
        with f.when(f.compare("==", kind, _ENTRIES)):
            f.store(constant("i64", 0), position)
            with f.loop(more, f.add(more, f.mul(first, 16)), 16) as entry:
                f.call("i32", "PyDict_Next", owner, position, key, value)
                require(f.load("i64", key), field(f, entry.index))
                expected, found = field(f, entry.index, 8), f.load("i64", value)
                require(found, f.select(f.compare("==", expected, 0), found, expected))
            f.store(f.add(more, f.mul(first, 16)), cursor)
        with f.when(f.compare("==", kind, _LOOKUP)):
            require(f.call("i64", "PyDict_GetItem", owner, first), second)
        with f.when(f.compare("==", kind, _CALL)):
            require_new(f.call("i64", "PyObject_CallOneArg", first, owner))
        with f.when(f.compare("==", kind, _ATTRIBUTES)):
            require_new(f.call("i64", "PyObject_GenericGetDict", owner, as_value(0)))
    f.do("ret i64 -1")
    f.start(f.fresh("unreached"))
    return layouts.holding_the_gil(f, ctypes.c_int64, ctypes.c_void_p)

"""Compares many pointers inside Python objects in one native call.

A match proves that facts hold. A mismatch proves nothing: 0.5 may have been replaced by another
0.5. Whoever adds a check keeps its objects alive, so that no address is reused.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

from twinstep.compiler.native import objects
from twinstep.compiler.native.function import Value, as_value
from twinstep.compiler.native.objects import field

_ITEMS, _ENTRIES, _LOOKUP, _CALL = range(4)
_WORDS = 6  # of a check: kind, label, object, two operands, and where its expected pointers are
# Up to Python 3.12 every write to a dict changes its version, so an unchanged one needs no scan.
_DICTS_HAVE_VERSIONS = sys.version_info < (3, 13)


class Fingerprint:
    """A table of checks. Each is marked with the `label` in force when it was added."""

    def __init__(self) -> None:
        self.label = 0
        self._words: list[int] = []  # an address, what it must hold, and a label
        self._others: list[int] = []
        self._pointers: list[int] = []
        self._held: list[object] = []

    def _add(self, kind: int, owner: object, first: int, second: int, *more: int) -> None:
        self._others += (kind, self.label, id(owner), first, second, 8 * len(self._pointers))
        self._pointers += more

    def word(self, owner: object, offset: int, expected: int) -> None:
        """Check the word `offset` bytes into an object."""
        self._words += (id(owner) + offset, expected, self.label)

    def length(self, owner: object, expected: int) -> None:
        """Check the length of a list or a dict."""
        self.word(owner, objects.LENGTH, expected)

    def items(self, owner: list[Any], expected: Sequence[object]) -> None:
        """Check every item of a list."""
        self._add(_ITEMS, owner, len(expected), 0, *map(id, expected))

    def entries(self, owner: dict[Any, Any], expected: Sequence[tuple[object, int]]) -> None:
        """Check a dict's keys in order, and each value whose address is not given as 0."""
        self._held.append(expected)
        pairs = (word for key, value in expected for word in (id(key), value))
        self._add(_ENTRIES, owner, len(expected), -1, *pairs)

    def lookup(self, owner: dict[str, Any], name: str, expected: int) -> None:
        """Check one value of a dict; the address 0 stands for an absent name."""
        self._add(_LOOKUP, owner, id(name), expected)

    def call(self, getter: Callable[[Any], Any], owner: object, expected: object) -> None:
        """Check what a native getter gives."""
        self._add(_CALL, owner, id(getter), id(expected))

    def compile(self) -> Callable[[], int]:
        """Return a function that gives the label of a check that fails, or else -1."""
        ends = [8 * (2 + len(self._words)), 8 * (2 + len(self._words) + len(self._others))]
        return _native().bind([*ends, *self._words, *self._others, *self._pointers], self._held)


@functools.cache
def _native() -> objects.Builtin:
    f = objects.NativeMethod()
    table = f.table
    middle, end = (f.add(table, field(f, table, offset)) for offset in (0, 8))
    with f.loop(f.add(table, 16), middle, 24) as word:
        differs = f.compare("!=", field(f, field(f, word.index)), field(f, word.index, 8))
        with f.when(differs):
            f.give_integer(field(f, word.index, 16))
    with f.loop(middle, end, 8 * _WORDS) as check:
        _emit_check(f, check.index, end)
    f.give_integer(-1)
    return f.load_as_builtin()


def _emit_check(f: objects.NativeMethod, at: Value, pointers: Value) -> None:
    """Emit the check whose entry is at this address."""
    kind, label, owner, first, second, offset = f.words(at, _WORDS)
    more = f.add(pointers, offset)

    def require(found: Value, expected: Value) -> None:
        with f.when(f.compare("!=", found, expected)):
            f.give_integer(label)

    with f.when(f.compare("==", kind, _ITEMS)):
        require(field(f, owner, objects.LENGTH), first)
        items = field(f, owner, objects.LIST_ITEMS)
        with f.loop(0, f.mul(first, 8), 8) as item:
            require(field(f, items, item.index), field(f, more, item.index))
    with f.when(f.compare("==", kind, _ENTRIES)):
        version = field(f, owner, objects.DICT_VERSION)
        with f.when(f.compare("!=", version, second)):
            require(field(f, owner, objects.LENGTH), first)
            position, key, value = (f.alloca("i64") for _ in range(3))
            f.store(as_value(0), position)
            with f.loop(more, f.add(more, f.mul(first, 16)), 16) as entry:
                f.call("i32", "PyDict_Next", owner, position, key, value)
                require(f.load("i64", key), field(f, entry.index))
                expected, found = field(f, entry.index, 8), f.load("i64", value)
                require(found, f.select(f.compare("==", expected, 0), found, expected))
            if _DICTS_HAVE_VERSIONS:
                f.store(version, f.convert("inttoptr", f.add(at, 32), "ptr"))
    with f.when(f.compare("==", kind, _LOOKUP)):
        require(f.call("i64", "PyDict_GetItem", owner, first), second)
    with f.when(f.compare("==", kind, _CALL)):
        result = f.call("i64", "PyObject_CallOneArg", first, owner)
        f.drop(result)
        require(result, second)

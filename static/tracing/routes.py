"""Writes the function that finds the objects which may be new ones on every call."""

from __future__ import annotations

import functools
import reprlib
from collections.abc import Callable
from types import CodeType
from typing import Any

from twinstep.static.tracing.facts import ABSENT, bits_of, items_of, read
from twinstep.static.tracing.purity import is_constant, same

_HELPERS = {each.__name__: each for each in (bits_of, items_of, read, same)}


@functools.lru_cache(256)
def _compiled(source: str) -> CodeType:
    return compile(source, "<twinstep guard>", "exec")


class Routes:
    """The ways to a call's arguments, to what those hold, and to the tensors' gradients.

    The function returns them in a list, or a text that says how they differ from `objects`. Only
    names that are made here appear in its source; the user's keys and values are its globals.
    """

    def __init__(self) -> None:
        self.objects: list[Any] = []
        self.positions: dict[int, int] = {}  # by id
        self._lines: list[str] = []
        self._globals: dict[str, Any] = {**_HELPERS, "ABSENT": ABSENT}

    def constant(self, value: object) -> str:
        """Return the name of `value` in the function."""
        name = f"c{len(self._globals)}"
        self._globals[name] = value
        return name

    def name_of(self, value: object) -> str | None:
        """Return the variable that holds the object which stands for `value`, if there is one."""
        return f"v{self.positions[id(value)]}" if id(value) in self.positions else None

    def require(self, condition: str, otherwise: str) -> None:
        """Add a check."""
        self._lines.append(f"if not ({condition}): return {self.constant(otherwise)}")

    def require_same(self, expression: str, value: object, where: str) -> None:
        """Check that `expression` gives `value` itself, or an equal constant."""
        shown = f" from {reprlib.repr(value)}" if is_constant(value) else ""
        name = self.constant(value)
        self.require(f"(x := {expression}) is {name} or same(x, {name})", f"{where} changed{shown}")

    def let(self, expression: str) -> str:
        """Return a new variable for an intermediate result."""
        name = f"t{len(self._lines)}"
        self._lines.append(f"{name} = {expression}")
        return name

    def bind(self, expression: str, value: object, where: str) -> str:
        """Return a new variable for `expression`, which must give an object of `value`'s class."""
        name = f"v{len(self.objects)}"
        self.positions[id(value)] = len(self.objects)
        self.objects.append(value)
        self._lines.append(f"{name} = {expression}")
        self.require(f"type({name}) is {self.constant(type(value))}", f"{where} changed its type")
        return name

    def compile(self) -> Callable[[Any, Any], list[Any] | str]:
        """Return the function, which takes a call's `args` and `kwargs`."""
        found = ", ".join(f"v{at}" for at in range(len(self.objects)))
        lines = ["def find(args, kwargs):", *self._lines, f"return [{found}]"]
        exec(_compiled("\n    ".join(lines)), self._globals)
        return self._globals.pop("find")  # type: ignore[no-any-return]

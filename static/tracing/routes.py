"""Writes the function that finds the objects which may be new ones on every call."""

from __future__ import annotations

import reprlib
from collections.abc import Callable
from typing import Any

from twinstep.static.tracing.facts import ABSENT, bits_of, items_of, read
from twinstep.static.tracing.purity import is_constant, same
from twinstep.static.tracing.source import Source


class Miss(str):
    """Why a trace does not serve a call."""


class Routes(Source):
    """The ways to a call's arguments, to what those hold, and to the tensors' gradients.

    The function returns them in a list, or a `Miss` that says how they differ from `objects`.
    """

    def __init__(self) -> None:
        super().__init__(bits_of, items_of, read, same)
        self.objects: list[Any] = []
        self.positions: dict[int, int] = {}  # by id
        self._globals["ABSENT"] = ABSENT

    def name_of(self, value: object) -> str | None:
        """Return the variable that holds the object which stands for `value`, if there is one."""
        return f"v{self.positions[id(value)]}" if id(value) in self.positions else None

    def require(self, condition: str, otherwise: str) -> None:
        """Add a check."""
        self.lines.append(f"if not ({condition}): return {self.constant(Miss(otherwise))}")

    def require_same(self, expression: str, value: object, where: str) -> None:
        """Check that `expression` gives `value` itself, or an equal constant."""
        shown = f" from {reprlib.repr(value)}" if is_constant(value) else ""
        name = self.constant(value)
        self.require(f"(x := {expression}) is {name} or same(x, {name})", f"{where} changed{shown}")

    def let(self, expression: str) -> str:
        """Return a new variable for an intermediate result."""
        name = f"t{len(self.lines)}"
        self.lines.append(f"{name} = {expression}")
        return name

    def bind(self, expression: str, value: object, where: str) -> str:
        """Return a new variable for `expression`, which must give an object of `value`'s class."""
        name = f"v{len(self.objects)}"
        self.positions[id(value)] = len(self.objects)
        self.objects.append(value)
        self.lines.append(f"{name} = {expression}")
        self.require(f"type({name}) is {self.constant(type(value))}", f"{where} changed its type")
        return name

    @property
    def found(self) -> str:
        """The expression for the list of objects."""
        return f"[{', '.join(f'v{at}' for at in range(len(self.objects)))}]"

    def compile(self) -> Callable[[Any, Any], list[Any] | str]:
        """Return the function, which takes a call's `args` and `kwargs`."""
        return self.function("args, kwargs", self.found)

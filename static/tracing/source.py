"""Writes the small functions that run on every call of a trace, where loops cost too much."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import CodeType
from typing import Any


@functools.lru_cache(256)
def _compiled(text: str) -> CodeType:
    return compile(text, "<twinstep trace>", "exec")


class Source:
    """The `lines` of one function, which may call the `helpers` by their names.

    Only names that are made here appear in the text; the user's keys and values are its globals.
    """

    def __init__(self, *helpers: Callable[..., Any]) -> None:
        self.lines: list[str] = []
        self._globals: dict[str, Any] = {helper.__name__: helper for helper in helpers}

    def copy(self, *helpers: Callable[..., Any]) -> Source:
        """Return another that begins with the same lines, and has more `helpers`."""
        other = Source(*helpers)
        other.lines += self.lines
        other._globals |= self._globals
        return other

    def constant(self, value: object) -> str:
        """Return the name of `value` in the function."""
        name = f"c{len(self._globals)}"
        self._globals[name] = value
        return name

    def function(self, parameters: str, result: str) -> Callable[..., Any]:
        """Return the function that runs the lines and returns the expression `result`."""
        lines = [f"def function({parameters}):", *self.lines, f"return {result}"]
        exec(_compiled("\n    ".join(lines)), self._globals)
        function: Any = self._globals.pop("function")
        function.__code__ = function.__code__.replace()  # Python tunes code to one set of globals.
        return function  # type: ignore[no-any-return]

"""The check that Python's state is as it was when a function was traced."""

from __future__ import annotations

import functools
import reprlib
from collections.abc import Callable
from types import CodeType
from typing import Any

from twinstep.framework.context import Context
from twinstep.framework.tensor import Tensor
from twinstep.static.tracing.facts import ABSENT, Fact, items_of, read, same_array
from twinstep.static.tracing.fingerprint import Fingerprint
from twinstep.static.tracing.purity import is_constant, same


def tracking(tensor: Tensor) -> int:
    """Return 0 if gradients stop at a tensor, 1 if it is a leaf that takes them, and else 2."""
    node = (tensor if tensor._view is None else Context.mode.own(tensor))._node
    return 0 if node is None else 1 if node is vars(tensor).get("_leaf") else 2


_HELPERS = {helper.__name__: helper for helper in (items_of, read, same, same_array, tracking)} | {
    "ABSENT": ABSENT
}


@functools.lru_cache(256)
def _compiled(source: str) -> CodeType:
    return compile(source, "<twinstep guard>", "exec")


class Routes:
    """Writes the function that finds this call's objects, which may be new ones on every call.

    They are the arguments and what those hold, and the tensors' gradients. The function returns
    them in a list, or a text that says how they differ from `objects`. Only names that are made
    here appear in its source; the user's keys and values are its globals.
    """

    def __init__(self) -> None:
        self.objects: list[Any] = []
        self.positions: dict[int, int] = {}  # by id, of the objects whose identity can matter
        self._lines: list[str] = []
        self._globals: dict[str, Any] = dict(_HELPERS)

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
        self.require(f"same({expression}, {self.constant(value)})", f"{where} changed{shown}")

    def bind(self, expression: str, value: object, where: str) -> str:
        """Return a new variable for `expression`, which must give an object of `value`'s class."""
        name = f"v{len(self.objects)}"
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


class Guard:
    """Holds `facts` about lasting objects, and the `routes` to those of one call."""

    def __init__(self, facts: list[Fact], routes: Routes) -> None:
        self.facts = facts
        self._find = routes.compile()
        self._imprint(set())

    def _imprint(self, by_value: set[Fact]) -> None:
        fingerprint, others = Fingerprint(), []
        for fingerprint.label, fact in enumerate(self.facts):
            if fact in by_value or not fact.imprint(fingerprint):
                others.append(fact)
        self._checks = fingerprint.compile(), others, fingerprint

    def check(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any] | str:
        """Return this call's objects, or a text that says what has changed."""
        first_mismatch, others, _table = self._checks
        if (at := first_mismatch()) >= 0:
            if change := self.facts[at].change():
                return change
            # Only addresses differ. Where that has happened once it will again.
            self._imprint({*others, self.facts[at]})
            return self.check(args, kwargs)
        for fact in others:
            if change := fact.change():
                return change
        return self._find(args, kwargs)

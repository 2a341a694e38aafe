"""The check that Python's state is as it was when a function was traced."""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import Any

from twinstep.static.tracing.facts import Fact
from twinstep.static.tracing.fingerprint import Fingerprint
from twinstep.static.tracing.routes import Routes


class Guard:
    """Holds `facts` about lasting objects, and the `routes` to those of one call."""

    def __init__(self, facts: list[Fact], routes: Routes) -> None:
        self.facts = facts
        self._find = routes.compile()
        self._mismatches: collections.Counter[Fact] = collections.Counter()
        # Until it is first used, the guard has no fingerprint and checks every fact in Python.
        self._checks: tuple[Callable[[], int], list[Fact]] | None = None

    def check(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any] | str:
        """Return this call's objects, or a text that says what has changed."""
        if self._checks is not None:
            first_mismatch, others = self._checks
            if (at := first_mismatch()) < 0:
                for fact in others:
                    if change := fact.change():
                        return change
                return self._find(args, kwargs)
            if change := self.facts[at].change():
                return change
            self._mismatches[self.facts[at]] += 1
        found = self.check_in_python(args, kwargs)
        if not isinstance(found, str):
            self._imprint()
        return found

    def check_in_python(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any] | str:
        """Do as `check` does, comparing values and not addresses."""
        found = self._find(args, kwargs)
        if isinstance(found, str):
            return found
        return next(filter(None, (fact.change() for fact in self.facts)), found)

    def _imprint(self) -> None:
        """Take the fingerprint of facts that hold, other than those whose addresses keep moving."""
        fingerprint, others = Fingerprint(), []
        for at, fact in enumerate(self.facts):
            fingerprint.label = at
            if self._mismatches[fact] > 1 or not fact.imprint(fingerprint):
                others.append(fact)
        self._checks = fingerprint.compile(), others

"""The check that Python's state is as it was when a function was traced."""

from __future__ import annotations

import collections
from collections.abc import Callable

from twinstep.static.tracing.facts import Fact
from twinstep.static.tracing.fingerprint import Fingerprint
from twinstep.static.tracing.routes import Miss, Routes
from twinstep.static.tracing.source import Source


class Facts:
    """Facts about lasting objects, which the lines that mention `names` have reached."""

    def __init__(self, facts: list[Fact], names: object) -> None:
        self.facts, self._names = facts, names
        self._mismatches: collections.Counter[Fact] = collections.Counter()
        # Until they are first relied on they have no fingerprint, and are all checked in Python.
        self._checks: tuple[Callable[[], int], list[Fact]] | None = None

    def change(self) -> str | None:
        """Say what is different now, if anything is."""
        if self._checks is not None:
            first_mismatch, others = self._checks
            if (at := first_mismatch()) < 0:
                return _first_change(others) if others else None
            if change := self.facts[at].change():
                return change
            self._mismatches[self.facts[at]] += 1
        if not (change := self.change_in_python()):
            self._imprint()
        return change

    def change_in_python(self) -> str | None:
        """Do as `change` does, comparing values and not addresses."""
        return _first_change(self.facts)

    def _imprint(self) -> None:
        """Take the fingerprint of facts that hold, other than those whose addresses keep moving."""
        fingerprint, others = Fingerprint(), []
        for at, fact in enumerate(self.facts):
            fingerprint.label = at
            if self._mismatches[fact] > 1 or not fact.imprint(fingerprint):
                others.append(fact)
        self._checks = fingerprint.compile(), others

    def has_subjects_of(self, other: Facts) -> bool:
        """Tell whether two sets of facts are about the same things."""
        pairs = zip(self.facts, other.facts, strict=True)
        alike = len(self.facts) == len(other.facts) and self._names == other._names
        return alike and all(a.subject() == b.subject() for a, b in pairs)


def _first_change(facts: list[Fact]) -> str | None:
    for fact in facts:
        if change := fact.change():
            return change
    return None


class Guard:
    """Holds `facts` about lasting objects, and can `find` the passing ones of a call."""

    def __init__(self, facts: Facts, routes: Routes) -> None:
        self.facts, self.find = facts, routes.compile()
        self._routes = routes.copy(Miss)  # without the objects of the traced call
        self._routes.lines.append(f"o = {routes.found}")

    def source(self) -> Source:
        """Return lines that put the passing objects in the list `o`, or return a `Miss`."""
        source = self._routes.copy()
        source.lines.insert(
            0, f"if why := {source.constant(self)}.facts.change(): return Miss(why)"
        )
        return source

    def share(self, earlier: Facts | None) -> Facts:
        """Use `earlier` facts if they say the same, as those for other shapes often do."""
        if earlier and earlier.has_subjects_of(self.facts) and not earlier.change():
            self.facts = earlier
        return self.facts

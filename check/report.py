"""The outcome of checking one function: what failed, which op is at fault, and a test for it."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import textwrap
from pathlib import Path
from typing import Any

from twinstep.check.culprit import find_culprit
from twinstep.check.findings import FAILED, Culprit, Failure, Node, Outcome
from twinstep.check.fragment import Fragment
from twinstep.check.lanes import Examination
from twinstep.check.page import graph_html, graph_of, write_page
from twinstep.check.reproduction import Call, test_source
from twinstep.check.shrink import smallest_inputs
from twinstep.check.subject import Subject
from twinstep.framework.context import using


class Report:
    """What the checker found. It is true if all is well, and `str()` explains it.

    Attributes:
        lanes: For each lane, "ok", "failed" or "skipped". A lane is skipped only after an earlier
            one has failed.
        failures: The first wrong result of each lane that failed, with its culprit.
    """

    def __init__(
        self, *subjects: Subject, original: Call | None = None, line: str | None = None
    ) -> None:
        """Check `subjects` in turn, until one fails.

        `original` is the user's own call, and `line` is shown for generated cases.
        """
        self._original = original
        self._checked = 0
        for subject in subjects:
            with using(line=line):
                self.examination = Examination(subject)
            self._checked += len(next(iter(self.examination.results.values()), ()))
            if self.examination.failures:
                break
        self.name = subject.name
        self.lanes = self.examination.lanes
        self.failures = self.examination.failures
        self._fragments = []
        for failure in self.failures:
            # The compiler starts from the decomposed Program, and inherits its faults.
            if not (failure.lane == "compiled" and self.lanes["composite"] == FAILED):
                with using(line=line):
                    self._fragments.append((failure, find_culprit(self.examination, failure)))

    @property
    def ok(self) -> bool:
        """True if every lane ran and passed."""
        return not self.failures

    @property
    def culprit(self) -> Culprit | None:
        """The first op that could be named as the cause of a failure."""
        return next((failure.culprit for failure in self.failures if failure.culprit), None)

    def shrink(self) -> Report:
        """Return the report of the fewest ops and smallest inputs that fail in the same way.

        A failure that comes from the Python code and not from its ops is returned as it is.
        """
        failure, fragment = self._smallest()
        return self if fragment is None else Report(smallest_inputs(fragment, failure).subject())

    @property
    def ops(self) -> list[str]:
        """The ops of a shrunken failure, or else of the function and its gradients."""
        function = self.examination.subject.function
        if isinstance(function, Fragment):
            return [call.op.name for call in function.calls]
        return self.examination.trace.program.ops if hasattr(self.examination, "trace") else []

    def _smallest(self) -> tuple[Failure, Fragment | None]:
        if self.ok:
            raise ValueError(f"{self.name} is consistent, so there is nothing to shrink")
        return next((pair for pair in self._fragments if pair[1]), self._fragments[0])

    def test_source(self) -> str:
        """Return a stand-alone pytest file for the shrunken failure."""
        small = self.shrink()
        return test_source(small._smallest()[0], small.examination.subject, self._original)

    def write_test(self, path: str | os.PathLike[str]) -> None:
        """Write `test_source()` to a file."""
        Path(path).write_text(self.test_source(), encoding="utf-8")

    def _graph(self) -> tuple[Node, ...]:
        fragment = None if self.ok else self._smallest()[1]
        if fragment is not None:
            return graph_of(fragment.source, lambda call: call is fragment.calls[-1])
        if not hasattr(self.examination, "trace"):
            return ()
        place = self.culprit and (self.culprit.op, self.culprit.line)
        return graph_of(
            self.examination.trace.program, lambda call: (call.op.name, call.line) == place
        )

    def _repr_html_(self) -> str:
        return graph_html(self._graph(), str(self))

    def outcome(self, op: str, detailed: bool = False) -> Outcome:
        """Return the report as plain data; if `detailed`, with its graph and reproduction."""
        outcome = Outcome(op, self.name, self.lanes, self.failures)
        if not detailed:
            return outcome
        outcome.graph = self._graph()
        with contextlib.suppress(ValueError):  # it passed, or a test could not load its function
            outcome.reproduction = self.test_source()
        return outcome

    def write_html(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained page with the lanes, the graph and the culprit."""
        write_page(Path(path), self.name, [self.outcome(self.name, detailed=True)])

    def to_dict(self) -> dict[str, Any]:
        """Return the name, the lanes and the failures, ready for JSON."""
        failures = list(map(dataclasses.asdict, self.failures))
        return {"name": self.name, "ok": self.ok, "lanes": self.lanes, "failures": failures}

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        lanes = ", ".join(f"{lane} {status}" for lane, status in self.lanes.items())
        verdict = f"consistent in {self._checked} results" if self.ok else "INCONSISTENT"
        details = (textwrap.indent(str(failure), "  ") for failure in self.failures)
        return "\n".join([f"{self.name}: {verdict} ({lanes})", *details])

    __repr__ = __str__


class InconsistencyError(AssertionError):
    """Raised for a failed check. `report` has the details."""

    def __init__(self, report: Report) -> None:
        super().__init__(str(report))
        self.report = report


def require_ok(report: Report) -> Report:
    """Return the report if it is ok, and raise it otherwise."""
    __tracebackhide__ = True
    if not report.ok:
        raise InconsistencyError(report)
    return report

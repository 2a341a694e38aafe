"""What the checker finds, as plain data."""

from __future__ import annotations

import re
import textwrap
import traceback
from dataclasses import dataclass
from typing import NamedTuple

LANES = ("reference", "eager", "static", "composite", "compiled")
OK, FAILED, SKIPPED, REFUSED = "ok", "failed", "skipped", "refused"


class UsageError(ValueError):
    """The command was asked for something that does not exist or makes no sense."""


@dataclass(frozen=True)
class Culprit:
    """The first op that goes wrong when it is fed the reference's own inputs.

    `call` shows its operands and attributes, `line` is the user's, `introduced_by` names the pass,
    and `detail` says how the op alone fails.
    """

    op: str
    call: str
    line: str
    introduced_by: str
    detail: str

    def __str__(self) -> str:
        lines = [f"culprit: {self.call}", f"pass: {self.introduced_by}", f"at: {self.line}"]
        return "\n".join(lines + [f"alone: {self.detail}"] * bool(self.detail))


@dataclass
class Failure:
    """One lane's first wrong result.

    `run` names which of the lane's runs failed. `kind` is "shape", "dtype", "value", "gradient",
    "accuracy", "undecomposed", "error", "crash" or "hang", and `label` names the result.
    """

    lane: str
    run: str
    kind: str
    label: str
    detail: str
    culprit: Culprit | None = None

    @property
    def problem(self) -> str:
        """The result and what is wrong with it."""
        return f"{self.label}: {self.detail}" if self.label else self.detail

    def raiser(self) -> tuple[str, str] | None:
        """Return the op and the user's line that an error names, if it does."""
        op = re.search(r"\A\w+: ([\w.]+): |^in ([\w.]+)$", self.detail, re.MULTILINE)
        line = re.search(r"^  at (.*)$", self.detail, re.MULTILINE)
        return (op[1] or op[2], line[1]) if self.kind == "error" and op and line else None

    def __str__(self) -> str:
        body = self.problem + (f"\n{self.culprit}" if self.culprit else "")
        return f"{self.lane} lane ({self.run}):\n{textwrap.indent(body, '  ')}"


class Node(NamedTuple):
    """An input or op in the picture of a Program. `sources` are positions of earlier nodes."""

    title: str
    types: str
    line: str
    sources: list[int]
    culprit: bool


@dataclass
class Outcome:
    """One case of one op. A graph and a reproduction are made only for the cases that are shown."""

    op: str
    case: str
    lanes: dict[str, str]
    failures: list[Failure]
    reproduction: str = ""
    graph: tuple[Node, ...] = ()


def error_text(error: BaseException) -> str:
    """Return an exception's type, message and notes."""
    return "\n".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())])


def located_error(error: BaseException) -> str:
    """Return `error_text` with the user's last line that it passed, unless it names one itself."""
    text, place = error_text(error), ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        package = (frame.f_globals.get("__name__") or "").partition(".")[0]
        if package not in ("twinstep", "numpy", "contextlib"):
            place = f"\n  raised at {frame.f_code.co_filename}:{line}"
    return text if "\n  at " in text else text + place

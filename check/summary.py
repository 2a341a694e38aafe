"""Sums up many outcomes: the table of op by lane, and the failures grouped by cause."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from twinstep.check.findings import FAILED, OK, Outcome


@dataclass
class Row:
    """How many cases of one op had each status in each lane."""

    cases: int = 0
    failed: bool = False
    lanes: dict[str, Counter[str]] = field(default_factory=dict)

    def cell(self, lane: str) -> tuple[str, str]:
        """Return the lane's worst status, and the text to show for it."""
        counts = self.lanes.get(lane, Counter())
        status = FAILED if counts[FAILED] else min(counts.keys() - {OK}, default=OK)
        if not counts:
            return "", "-"
        return status, OK if status == OK else f"{counts[status]} {status}"


def matrix(outcomes: Sequence[Outcome]) -> tuple[list[str], dict[str, Row]]:
    """Return the lanes, and a row for each op, in order of name."""
    rows = {op: Row() for op in sorted({outcome.op for outcome in outcomes})}
    for outcome in outcomes:
        row = rows[outcome.op]
        row.cases += 1
        row.failed |= bool(outcome.failures)
        for lane, status in outcome.lanes.items():
            row.lanes.setdefault(lane, Counter())[status] += 1
    lanes = [list(outcome.lanes) for outcome in outcomes]
    return max(lanes, key=len, default=[]), rows


def _cause(outcome: Outcome) -> tuple[object, ...]:
    first = outcome.failures[0]
    lanes = tuple(failure.lane for failure in outcome.failures)
    if first.culprit is not None:
        return first.culprit.op, first.kind, lanes
    words = re.sub(r"[^A-Za-z]+", " ", first.detail)[:60] if first.kind == "error" else ""
    return outcome.op, first.kind, lanes, first.label.partition(" ")[0], words


def by_cause(outcomes: Sequence[Outcome]) -> list[list[Outcome]]:
    """Group the failed outcomes. Each group starts with its simplest case."""
    groups: dict[object, list[Outcome]] = {}
    for outcome in sorted(outcomes, key=lambda x: (x.op, len(x.case), x.case)):
        if outcome.failures:
            groups.setdefault(_cause(outcome), []).append(outcome)
    return list(groups.values())

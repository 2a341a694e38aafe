"""Shows progress and results in the terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from twinstep.check.findings import FAILED, OK, Outcome
from twinstep.check.summary import by_cause, matrix

Item = TypeVar("Item")

_STYLES = {OK: "green", FAILED: "bold red"}


def with_progress(items: Iterable[Item], total: int | None) -> list[Item]:
    """Collect `items` under a progress bar, which only a terminal shows."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        return list(bar.track(items, total, description="checking"))


def show(outcomes: Sequence[Outcome], seconds: float) -> None:
    """Print the table of op by lane, each cause of failure, and the verdict."""
    console = Console(markup=False, emoji=False, highlight=False)
    lanes, rows = matrix(outcomes)
    table = Table("op", "cases", *lanes, box=None, padding=(0, 1, 0, 0))
    table.columns[0].overflow = "fold"
    for op, row in rows.items():
        cells = [Text(text, _STYLES.get(status, "dim")) for status, text in map(row.cell, lanes)]
        table.add_row(Text(op.replace("nn.functional.", "F.")), str(row.cases), *cells)
    console.print(table)
    groups = by_cause(outcomes)
    for first, *others in groups:
        more = f" (and {len(others)} more like it)" if others else ""
        console.print(first.case + more, style="bold", soft_wrap=True)
        console.print(
            textwrap.indent("\n".join(map(str, first.failures)), "  ") + "\n", soft_wrap=True
        )
    failed = sum(map(len, groups))
    verdict = f"{failed} failed, from {len(groups)} cause(s)" if failed else "all consistent"
    summary = f"{len(outcomes)} case(s) of {len(rows)} op(s) in {seconds:.1f} s: {verdict}"
    console.print(summary, style=_STYLES[FAILED if failed else OK])

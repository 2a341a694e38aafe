"""Where compiled code spends its time: each fused kernel, its rates and the user's lines."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from twinstep.compiler.native.driver import Note, observers
from twinstep.framework.dtypes import Array

__all__ = ["KernelRecord", "Profiler"]

_LINES_SHOWN = 3
_FIGURES = ("us", "Share", "Calls", "GFLOP/s", "GB/s")


@dataclass(frozen=True)
class KernelRecord:
    """The totals of one kernel over every call that was profiled."""

    name: str
    lines: tuple[str, ...]
    calls: int
    seconds: float
    flops: int
    bytes: int

    @property
    def gflops(self) -> float:
        """Billions of arithmetic operations a second."""
        return self.flops / self.seconds / 1e9

    @property
    def gbytes(self) -> float:
        """Gigabytes of operands and results a second."""
        return self.bytes / self.seconds / 1e9


class Profiler:
    """Times every native kernel that any thread runs between `start` and `stop`, or in a `with`.

    Call `step` after each training step to get times per step.
    """

    def __init__(self) -> None:
        self.steps = 0
        self.seconds = 0.0
        self._started: float | None = None
        self._lock = threading.Lock()
        # By the identity of a table's notes, so that a run costs one addition of arrays.
        self._tables: dict[int, tuple[Sequence[Note], Array, Array]] = {}

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Begin or resume timing."""
        if self._started is None:
            observers.append(self._observe)
            self._started = time.perf_counter()

    def stop(self) -> None:
        """Stop timing. What was recorded stays."""
        if self._started is not None:
            self.seconds += time.perf_counter() - self._started
            self._started = None
            observers.remove(self._observe)

    def step(self) -> None:
        """Count one step."""
        self.steps += 1

    def _observe(self, notes: Sequence[Note], nanoseconds: Array) -> None:
        ran = nanoseconds >= 0
        with self._lock:
            _, totals, calls = self._tables.get(id(notes), (notes, 0, 0))
            self._tables[id(notes)] = (notes, totals + nanoseconds * ran, calls + ran)

    def kernels(self) -> list[KernelRecord]:
        """Return a record for each kernel, the most costly first. Equal kernels are merged."""
        nanoseconds: Counter[Note] = Counter()
        calls: Counter[Note] = Counter()
        with self._lock:
            for notes, totals, counts in self._tables.values():
                for note, total, count in zip(notes, totals.tolist(), counts.tolist(), strict=True):
                    nanoseconds[note] += total
                    calls[note] += count
        return [
            KernelRecord(
                note.name, note.lines, n, max(total, 1) / 1e9, n * note.flops, n * note.bytes
            )
            for note, total in nanoseconds.most_common()
            if (n := calls[note])
        ]

    def summary(self, rows: int = 20) -> None:
        """Print the `rows` most costly kernels, and the time spent outside kernels."""
        from rich.console import Console
        from rich.table import Column, Table
        from rich.text import Text

        records, steps = self.kernels(), max(self.steps, 1)
        running = 0.0 if self._started is None else time.perf_counter() - self._started
        inside = sum(record.seconds for record in records)
        total = max(self.seconds + running, inside, 1e-9)
        figures = (Column(title, justify="right", no_wrap=True) for title in _FIGURES)
        table = Table(
            *figures,
            Column("Kernel", overflow="fold"),
            Column("Lines", overflow="fold"),
            title=f"{total / steps * 1e6:,.1f} us" + (" a step" if self.steps else ""),
            box=None,
        )

        def add_row(seconds: float, *cells: str) -> None:
            share = f"{seconds / total:.1%}"
            table.add_row(f"{seconds / steps * 1e6:,.1f}", share, *map(Text, cells))

        for record in records[:rows]:
            rates = f"{record.calls / steps:g}", f"{record.gflops:.1f}", f"{record.gbytes:.1f}"
            add_row(record.seconds, *rates, record.name, _short_lines(record.lines))
        if rest := records[rows:]:
            add_row(sum(record.seconds for record in rest), "", "", "", f"{len(rest)} more kernels")
        add_row(total - inside, "", "", "", "outside kernels: Python, NumPy, compiling")
        Console().print(table)


def _short_lines(lines: Sequence[str]) -> str:
    names = [line.rpartition("/")[2] for line in lines[:_LINES_SHOWN]]
    return " ".join(names) + " ..." * (len(lines) > _LINES_SHOWN)

"""The compiler's thresholds, and the two ways in which tests and the checker change them."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple


class Options(NamedTuple):
    """Thresholds. Work is counted in vector instructions per element, summed over elements."""

    stressed: bool = False
    thread_work: int = 200_000  # From this much work on, a kernel is shared among threads.
    tile: int = 8192  # Elements in a tile.
    row_tile: int = 2048  # Elements in a tile that is visited several times, so stays in L1.
    eager_size: float = 1024  # From this many elements on, eager ops use compiled kernels.


class _Setting(threading.local):
    changed: Options | None = None


setting = _Setting()
# An entry for each change in force in any thread. It is the cheapest test for eager mode to make.
open_changes: list[None] = []
_DEFAULT = Options()


def current() -> Options:
    """The options in force in this thread."""
    return setting.changed or _DEFAULT


@contextmanager
def _changing(**changes: Any) -> Iterator[None]:
    before, setting.changed = setting.changed, current()._replace(**changes)
    open_changes.append(None)
    try:
        yield
    finally:
        open_changes.pop()
        setting.changed = before


def stressed() -> AbstractContextManager[None]:
    """Force the thresholds low, so that small tensors are tiled, threaded and compiled."""
    return _changing(stressed=True, thread_work=8, tile=16, row_tile=16, eager_size=0)


def numpy_only() -> AbstractContextManager[None]:
    """Keep eager ops on their NumPy kernels, whatever their size."""
    return _changing(eager_size=float("inf"))

"""The compiler's thresholds, and the two ways in which tests and the checker change them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class Options(NamedTuple):
    """Thresholds. Work is counted in vector instructions per element, summed over elements."""

    stressed: bool = False
    thread_work: int = 200_000  # From this much work on, a kernel is shared among threads.
    tile: int = 8192  # Elements in a tile.
    row_tile: int = 2048  # Elements in a tile that is visited several times, so stays in L1.
    eager_size: float = 1024  # From this many elements on, eager ops use compiled kernels.


_current: ContextVar[Options | None] = ContextVar("twinstep compiler options", default=None)
_DEFAULT = Options()
changed = _current.get  # Gives None under the default options, at the cost of one C call.


def current() -> Options:
    """The options in force in this thread."""
    return _current.get() or _DEFAULT


@contextmanager
def _using(options: Options) -> Iterator[None]:
    token = _current.set(options)
    try:
        yield
    finally:
        _current.reset(token)


def stressed() -> AbstractContextManager[None]:
    """Force the thresholds low, so that small tensors are tiled, threaded and compiled."""
    return _using(Options(stressed=True, thread_work=8, tile=16, row_tile=16, eager_size=0))


def numpy_only() -> AbstractContextManager[None]:
    """Keep eager ops on their NumPy kernels, whatever their size."""
    return _using(current()._replace(eager_size=float("inf")))

"""Paddle's older way to batch: functions that return iterators."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from twinstep.io.samplers import in_batches, positive

T = TypeVar("T")


def batch(
    reader: Callable[[], Iterable[T]], batch_size: int, drop_last: bool = False
) -> Callable[[], Iterator[list[T]]]:
    """Return a reader that yields lists of `batch_size` samples of `reader`."""
    size = positive(batch_size, "batch_size", "batch")
    return lambda: in_batches(reader(), size, drop_last)

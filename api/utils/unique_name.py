"""The numbering of layers and parameters, on which an optimizer's saved keys depend."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from twinstep.nn.parameter import name_counters
from twinstep.nn.parameter import unique_name as generate

__all__ = ["generate", "guard"]


@contextmanager
def guard() -> Iterator[None]:
    """Number from 0 in a `with` block, as in a new process."""
    outer = dict(name_counters)
    name_counters.clear()
    try:
        yield
    finally:
        name_counters.clear()
        name_counters.update(outer)

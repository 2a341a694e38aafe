"""What each thread is doing now: its Mode, whether it records gradients, and for which line."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from twinstep.framework.mode import Mode


class Context(threading.local):
    """Per-thread settings. The class attributes are the defaults; `eager` installs the Mode."""

    mode: Mode
    recording = True
    line: str | None = None


context = Context()


@contextmanager
def using(**settings: object) -> Iterator[None]:
    """Change attributes of this thread's `context` for the length of a `with` block."""
    before = {name: getattr(context, name) for name in settings}
    try:
        vars(context).update(settings)
        yield
    finally:
        vars(context).update(before)


def user_line() -> str:
    """Return `file:line` of the user's code that led here, or of the op being replayed."""
    if context.line is not None:
        return context.line
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("twinstep", "contextlib"):
            return f"{frame.f_code.co_filename}:{frame.f_lineno}"
        frame = frame.f_back
    return "<unknown>"

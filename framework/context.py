"""What each thread is doing now: its Mode, whether it records gradients, and for which line."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from twinstep.framework.mode import Mode
    from twinstep.framework.registry import Op
    from twinstep.framework.tensor import Tensor


class Context(threading.local):
    """Per-thread settings. The class attributes are the defaults; `eager` installs the Mode."""

    mode: Mode
    recording = True
    line: str | None = None
    device = "cpu"
    autocast: Callable[[Op[Any], Sequence[Tensor]], Sequence[Tensor]] | None = None


context = Context()


class using:
    """Change attributes of this thread's `context` for the length of a `with` block."""

    __slots__ = ("_settings",)

    def __init__(self, **settings: object) -> None:
        self._settings = settings

    def _swap(self, *_: object) -> None:
        settings = self._settings
        for name, value in settings.items():
            settings[name] = getattr(context, name)
            setattr(context, name, value)

    __enter__ = __exit__ = _swap


_API = tuple(f"twinstep.{part}" for part in ("tensor", "nn.functional", "linalg", "fft"))


def _is_own(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] in ("twinstep", "contextlib")


def own_frames() -> Iterator[FrameType]:
    """Yield twinstep's frames from the caller outwards, as far as the user's code."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and _is_own(frame):
        yield frame
        frame = frame.f_back


class Line(str):
    """The user's `file:line`, with the name of the public function that was called there."""

    called = ""


def user_line() -> str:
    """Return `file:line` of the user's code that led here, or of the op being replayed."""
    if context.line is not None:
        return context.line
    called = ""
    for frame in own_frames():
        name = frame.f_code.co_qualname
        if name.isidentifier() and name[0] != "_" and frame.f_globals["__name__"].startswith(_API):
            called = name
    user = frame.f_back
    line = Line("<unknown>" if user is None else f"{user.f_code.co_filename}:{user.f_lineno}")
    line.called = called
    return line

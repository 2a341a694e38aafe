"""What each thread is doing now: its Mode, whether it records gradients, and for which line."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from twinstep.framework.followed import Tape
    from twinstep.framework.mode import Mode
    from twinstep.framework.registry import Op
    from twinstep.framework.tensor import Tensor


class Context(threading.local):
    """Per-thread settings. The class attributes are the defaults; `eager` installs the Mode."""

    mode: Mode
    recording = True
    line: str | None = None
    device = "cpu"
    tape: Tape | None = None  # while sizes are being followed
    autocast: Callable[[Op[Any], Sequence[Tensor]], Sequence[Tensor]] | None = None


context = Context()


class using:
    """Change attributes of this thread's `context` for the length of a `with` block."""

    __slots__ = ("_before", "_settings")

    def __init__(self, **settings: object) -> None:
        self._settings = settings

    def __enter__(self) -> None:
        own = vars(context)  # this thread's; a name that is not in it follows the default
        self._before = own.copy()
        own |= self._settings

    def __exit__(self, *_: object) -> None:
        own, before = vars(context), self._before
        for name in self._settings:
            if name in before:
                own[name] = before[name]
            else:
                del own[name]


_API = tuple(f"twinstep.{part}" for part in ("tensor", "nn.functional", "linalg", "fft"))


_own_code: dict[int, tuple[CodeType, str]] = {}  # by id; the code is held so that none is reused


def _public_name(frame: FrameType) -> str | None:
    """Return None for the user's code, and for twinstep's the name of an API function, or ""."""
    code = frame.f_code
    if id(code) not in _own_code:
        module, name = frame.f_globals.get("__name__") or "", code.co_qualname
        if module.partition(".")[0] not in ("twinstep", "contextlib"):
            return None
        public = module.startswith(_API) and name.isidentifier() and name[0] != "_"
        _own_code[id(code)] = code, name if public else ""
    return _own_code[id(code)][1]


def own_frames() -> Iterator[FrameType]:
    """Yield twinstep's frames from the caller outwards, as far as the user's code."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and _public_name(frame) is not None:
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
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and (name := _public_name(frame)) is not None:
        called, frame = name or called, frame.f_back
    line = Line("<unknown>" if frame is None else f"{frame.f_code.co_filename}:{frame.f_lineno}")
    line.called = called
    return line

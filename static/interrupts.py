"""Holds back Ctrl-C while state is half written."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` wraps it at ten times the cost
import threading
from types import FrameType
from typing import Any


class uninterrupted:
    """Delivers a Ctrl-C that arrives in a `with` block at its end. A second one is not held."""

    _handler: Any = None
    _held = False

    def __enter__(self) -> None:
        handler = _signal.getsignal(_signal.SIGINT)
        if callable(handler) and threading.current_thread() is threading.main_thread():
            self._handler = handler
            _signal.signal(_signal.SIGINT, self._hold)

    def _hold(self, number: int, frame: FrameType | None) -> None:
        self._held = not self._held
        if not self._held:
            self._handler(number, frame)

    def __exit__(self, *_: object) -> None:
        if self._handler is not None:
            _signal.signal(_signal.SIGINT, self._handler)
            if self._held:
                self._handler(_signal.SIGINT, None)

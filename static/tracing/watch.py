"""Watches which lines a function runs, and hands the names in them to the walk."""

from __future__ import annotations

import builtins
import contextlib
import gc
import importlib.util
import os
import re
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from types import CodeType, FrameType, ModuleType
from typing import Any, TypeVar

from twinstep.framework import backward
from twinstep.framework.context import user_line
from twinstep.framework.tape import Node
from twinstep.static.tracing.contents import visit
from twinstep.static.tracing.lines import IMPLIED, Line, lines_of, sets_attributes
from twinstep.static.tracing.purity import (
    BY_NAME,
    Trust,
    in_standard_library,
    trust_in,
)
from twinstep.static.tracing.reach import EVERY_NAME, WHOLE_VALUE, Reach, called

T = TypeVar("T")

_ONLY_BY_LINE = {EVERY_NAME, WHOLE_VALUE}  # trusted code is too general for these to mean much
_BACK_DOORS = frozenset({"__closure__", "__globals__", "__subclasses__()", "tofile()"})
_unwatched: dict[int, CodeType] = {}


class SideEffect(BaseException):
    """Raised instead of running a line that may have an effect, where none is allowed."""


class _Watching(threading.local):
    watch: Watch | None = None


_thread = _Watching()


def _reporting(original: Callable[..., Any]) -> Callable[..., Any]:
    """Return `getattr` or its like, made to report the names that are computed."""

    def report(owner: object, name: str, /, *more: Any) -> Any:
        if _thread.watch is not None and isinstance(name, str):
            _thread.watch.computed(name, sys._getframe(1))
        return original(owner, name, *more)

    return report


_ORIGINALS = {name: vars(builtins)[name] for name in BY_NAME}
_REPORTERS = {name: _reporting(original) for name, original in _ORIGINALS.items()}


class _Interception:
    """While any thread watches, `getattr` reports and the collector runs no finalizers."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._count, self._collected = 0, False

    def __enter__(self) -> None:
        with self._lock:
            self._count += 1
            self._collected |= gc.isenabled()
            gc.disable()
            vars(builtins).update(_REPORTERS)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._count = max(self._count - 1, 0)
            if not self._count:
                vars(builtins).update(_ORIGINALS)
                if self._collected:
                    gc.enable()
                self._collected = False

    def after_fork(self) -> None:
        self._lock = threading.RLock()
        if self._count and _thread.watch is None:  # the threads that watched are gone
            self._count = 1
            self.__exit__()


_interception = _Interception()
os.register_at_fork(after_in_child=_interception.after_fork)


class Watch:
    """Runs a function once and finds the Python state that it depends on.

    `refuse` is told of anything that a guard cannot cover.
    """

    def __init__(
        self, refuse: Callable[[str, str], None], stores: Collection[tuple[int, object]]
    ) -> None:
        self.reach = Reach(visit, self._refuse, stores)
        self.walks: list[tuple[Node, str]] = []  # where backward passes began, and their lines
        self._report = refuse
        self._line: str | None = None
        self._started: dict[int, tuple[CodeType, Trust]] = {}
        self._done: set[tuple[int, int | None]] = set()
        self._writers: dict[str, set[str]] = {}  # the names in each line that may write
        self._without_effects = False
        self._paused = False

    def _refuse(self, problem: str) -> None:
        self._report(problem, self._line or user_line())
        if self._without_effects:
            raise SideEffect

    def call(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Return `function(*args, **kwargs)`."""
        self.reach.start(function, args, kwargs)
        outer, tracer = _thread.watch, sys.gettrace()
        with _interception:
            try:
                _thread.watch = self
                sys.settrace(self._on_call)
                return function(*args, **kwargs)
            finally:
                if sys.gettrace() != self._on_call:
                    self._report("a debugger or an overflow ended the watch", user_line())
                sys.settrace(tracer)
                _thread.watch = outer

    def unwatched(self, function: Callable[..., T], *args: Any) -> T:
        """Return `function(*args)`, which is no part of what is being watched."""
        before, self._paused = self._paused, True
        try:
            return function(*args)
        finally:
            self._paused = before

    @contextlib.contextmanager
    def without_effects(self) -> Iterator[None]:
        """Raise `SideEffect` before any line in a `with` block that may have one."""
        before, self._without_effects = self._without_effects, True
        try:
            yield
        finally:
            self._without_effects = before
            sys.settrace(self._on_call)  # Python drops a trace function that raises

    def line_of(self, change: str) -> str | None:
        """Return the line most likely to have made a change that a guard reports."""
        words = set(re.findall(r"\w+", change.partition(" changed")[0].partition(" was")[0]))
        best = max(self._writers, key=lambda line: len(words & self._writers[line]), default=None)
        return best if best and words & self._writers[best] else None

    def computed(self, name: str, caller: FrameType) -> None:
        """Follow a name that was given to `getattr` or its like."""
        if not self._paused and id(caller.f_code) in self._started:
            self.unwatched(self.reach.mention, [name], True)
            if name in IMPLIED:
                self.unwatched(self.reach.mention, [IMPLIED[name]], True)

    def _on_call(self, frame: FrameType, event: str, arg: object) -> Any:
        code = frame.f_code
        if id(code) in _unwatched or self._paused:
            return None
        started = self._started.get(id(code))
        trust = started[1] if started else trust_in(frame.f_globals.get("__name__"))
        if self._without_effects and trust is Trust.API and sets_attributes(frame):
            raise SideEffect
        if started:
            return self._on_line if trust is Trust.USER else None
        if code is backward.walk.__code__:
            self.walks += [(node, user_line()) for node, _ in frame.f_locals["seeds"] if node]
            return None
        if trust is Trust.OPAQUE:
            _unwatched[id(code)] = code
            return None
        if code.co_name == "_find_and_load" and in_standard_library(code):
            self._paused = True
            return self._until_imported
        if in_standard_library(code) and not self._called_by_user(frame):
            return None
        self._started[id(code)] = code, trust
        self.reach.mention([id(code), called(code.co_name)], by_user=trust is not Trust.API)
        if trust is Trust.USER:
            if id(code) not in self.reach.functions:
                self._refuse(f"{code.co_qualname} was reached in a way that no guard can follow")
            self.reach.functions.update(id(inner) for inner in code.co_consts)
            self._read(frame, None)
            return self._on_line
        names = {name for line in lines_of(code).values() for name in line.attributes}
        self.reach.mention(names - _ONLY_BY_LINE, by_user=trust is Trust.HELPER)
        if trust is Trust.API:
            self._read_settings(frame)
        return None

    def _called_by_user(self, frame: FrameType) -> bool:
        caller = frame.f_back
        while caller is not None and in_standard_library(caller.f_code):
            caller = caller.f_back
        return caller is not None and trust_in(caller.f_globals.get("__name__")) is Trust.USER

    def _until_imported(self, frame: FrameType, event: str, arg: object) -> Any:
        self._paused = event != "return"
        return self._until_imported

    def _read_settings(self, frame: FrameType) -> None:
        """Follow the globals of twinstep's own API that are neither code nor constants."""
        for name in frame.f_code.co_names:
            value = frame.f_globals.get(name, frame)
            if type(value) is tuple and set(map(type, value)) == {str}:
                self.reach.mention(value)  # they may be looked up in `vars(self)`
            elif not (value is frame or name.isupper() or callable(value)) and not (
                isinstance(value, ModuleType) or trust_in(type(value).__module__) is Trust.OPAQUE
            ):
                self.reach.mention_global(frame, name)

    def _on_line(self, frame: FrameType, event: str, arg: object) -> Any:
        if event == "line" and not self._paused:
            self._read(frame, frame.f_lineno)
        return self._on_line

    def _read(self, frame: FrameType, number: int | None) -> None:
        key = id(frame.f_code), number
        if key in self._done and not self._without_effects:
            return
        line = lines_of(frame.f_code).get(number, Line())
        if self._without_effects and line.has_effects(frame):
            raise SideEffect
        self._done.add(key)
        self._line = f"{frame.f_code.co_filename}:{frame.f_lineno}"
        if line.rebinds or line.mutates:
            self._writers[self._line] = {
                name.strip("<>()") for name in (*line.attributes, *line.globals)
            }
        for name in line.globals:
            self.reach.mention_global(frame, name)
        for name in _BACK_DOORS.intersection(line.attributes):
            self._refuse(f"it uses {name}")
        for name, level in line.imports:
            self._read_import(frame, name, level)
        self.reach.mention(line.attributes, by_user=True)
        self._line = None

    def _read_import(self, frame: FrameType, name: str, level: int) -> None:
        with contextlib.suppress(ImportError):  # the line itself will raise it
            name = importlib.util.resolve_name(
                "." * level + name, frame.f_globals.get("__package__")
            )
        for imported in {name, name.partition(".")[0]}:
            if imported in sys.modules:
                self.reach.lasts(sys.modules[imported], imported)
            else:
                self._refuse(f"it imports {imported}")

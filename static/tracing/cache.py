"""A function's traces, and the choice on each call: reuse one, trace again, or run eagerly."""

from __future__ import annotations

import collections
import dataclasses
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from twinstep.framework.context import Context, context, user_line
from twinstep.framework.dtypes import default
from twinstep.framework.tensor import Tensor
from twinstep.static.tracing.facts import Bits
from twinstep.static.tracing.guard import Facts
from twinstep.static.tracing.input_spec import as_spec
from twinstep.static.tracing.purity import is_constant
from twinstep.static.tracing.replay import Departure
from twinstep.static.tracing.routes import Miss
from twinstep.static.tracing.structure import Routines
from twinstep.static.tracing.trace import Effects, Trace, Traced, settings, trace_call
from twinstep.static.tracing.tracer import BY_REQUEST, Read, Reason

SIGNATURES_KEPT = 256
TRACES_KEPT = 32  # for each signature
EVENTS_KEPT = 40
_PATIENCE = 8  # calls in a row that found no trace, before watching them stops being worth it
_WATCH_EVERY = 32  # calls after that, in case the function has settled
_MOST_NEW_NUMBERS = 3  # calls in a row that read a floating-point value not seen before
_MOST_NEW_PROGRAMS = 16  # calls in a row that each needed compiling
_FIRST_PAUSE = 64  # eager calls before tracing is tried again; it doubles each time
_NO_LATEST: tuple[object, Any] = None, None


class TracingWarning(UserWarning):
    """A traced function gives the right result by a slower way."""


@dataclasses.dataclass
class Counts:
    """How calls went: by a `reused` trace, `traced` and then compiled, or `eager`."""

    reused: int = 0
    traced: int = 0
    eager: int = 0


@dataclasses.dataclass
class Group:
    """The traces for one signature, latest first, and how the calls since the last reuse went."""

    traces: list[Trace] = dataclasses.field(default_factory=list)
    misses: int = 0
    new_numbers: int = 0
    new_programs: int = 0
    last_reads: list[Bits] = dataclasses.field(default_factory=list)
    last_line: str | None = None  # where it read a value
    eager_calls: int = 0
    pause: int = _FIRST_PAUSE


def _shapes(values: Iterable[Any], depth: int = 3) -> tuple[Any, ...]:
    """Return the types of the tensors in some arguments. Guards check everything else."""
    found: list[Any] = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value._type)
        elif depth and isinstance(value, list | tuple | dict) and len(value) < 1000:
            found += _shapes(dict.values(value) if isinstance(value, dict) else value, depth - 1)
        elif depth and dataclasses.is_dataclass(type(value)):
            found += _shapes(getattr(value, "__dict__", {}).values(), depth - 1)
    return tuple(found)


def _specs(args: tuple[Any, ...]) -> list[Any] | None:
    plain = all(isinstance(arg, Tensor) or is_constant(arg) for arg in args)
    return list(map(as_spec, args)) if plain else None


class Cache:
    """Calls one function through its traces."""

    def __init__(self, name: str, full_graph: bool) -> None:
        self.name, self.full_graph = name, full_graph
        self.groups: dict[tuple[Any, ...], Group] = {}
        self.routines = Routines()
        self.counts = Counts()
        self.events: collections.OrderedDict[str, int] = collections.OrderedDict()
        self.last_spec: list[Any] | None = None
        self.lock = threading.RLock()
        self._facts: Facts | None = None  # of the latest trace
        self._effects = Effects()
        self._changes_state = False
        self._latest = _NO_LATEST  # if the last call reused a trace: its `settings`, and the call
        self._warned: set[str] = set()
        _caches.add(self)

    def call(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Return `function(*args, **kwargs)`."""
        # Most calls repeat the one before. A trace's guard covers the tensors' types too.
        surroundings, call = self._latest
        if (context.__dict__, Context.device, default.float) == surroundings:
            if self._changes_state:
                with self.lock:
                    result = call(args, kwargs)
            else:
                result = call(args, kwargs)
            if type(result) is not Miss:
                self.counts.reused += 1
                return result
        return self._search(function, args, kwargs)

    def _search(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        self._latest, key = _NO_LATEST, settings()
        for value in (*args, *kwargs.values()) if kwargs else args:
            key += (value._type,) if type(value) is Tensor else _shapes((value,))
        # Calls that only read may overlap. Those that write take turns from the guard onwards.
        if not self._changes_state and (group := self.groups.get(key)):
            result = self._reuse(group, args, kwargs)
            if type(result) is not Miss:
                return result
        with self.lock:
            group = self.groups.get(key) or self._new_group(key)
            result = self._reuse(group, args, kwargs)
            if type(result) is not Miss:
                return result
            if not group.eager_calls:
                return self._trace(group, function, args, kwargs, result)
            group.eager_calls -= 1
            self.counts.eager += 1
        return function(*args, **kwargs)

    def _new_group(self, key: tuple[Any, ...]) -> Group:
        if len(self.groups) >= SIGNATURES_KEPT:
            del self.groups[next(iter(self.groups))]
        self.groups[key] = Group()
        return self.groups[key]

    def _reuse(self, group: Group, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Return the result by a trace that holds, or else why the latest one does not."""
        why = ""
        seen: list[Bits] = []
        traces = group.traces
        for trace in traces:
            if seen and not trace.replay.could_follow(seen):
                continue
            try:
                result = trace.call(args, kwargs)
            except Departure as departure:
                seen = departure.seen or seen
                why = "the kept trace failed"
                if departure.seen:
                    why = f"the value read at {trace.read_lines[len(seen) - 1]} changed"
                continue
            if type(result) is Miss:
                why = why or result
                continue
            if trace is not traces[0]:
                group.traces = [trace, *(other for other in traces if other is not trace)]
            group.misses = group.new_numbers = group.new_programs = 0
            if not trace.replay.is_tentative:
                self._latest = (dict(vars(context)), Context.device, default.float), trace.call
            self.counts.reused += 1
            return result
        return Miss(why)

    def _trace(
        self,
        group: Group,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        why: str,
    ) -> Any:
        if unsteady := self._unsteadiness(group):
            if self.full_graph:
                raise RuntimeError(f"to_static: {self.name} cannot stay compiled: {unsteady}")
            group.traces = [trace for trace in group.traces if not trace.read_lines]
            group.eager_calls, group.pause = group.pause, group.pause * 2
            group.new_numbers = group.new_programs = 0
            self._say("runs eagerly", unsteady)
            self.counts.eager += 1
            return function(*args, **kwargs)
        group.misses += 1
        watched = group.misses <= _PATIENCE or group.misses % _WATCH_EVERY == 0
        compiled = self.routines.compiled
        traced = trace_call(function, args, kwargs, self.routines, self._effects, watched)
        self.counts.traced += 1
        self._changes_state |= traced.replay.changes_state
        group.new_programs = group.new_programs + 1 if self.routines.compiled > compiled else 0
        self._note_reads(group, traced.reads)
        if traced.trace is not None:
            self.last_spec = None if kwargs else _specs(args)
            self._facts = traced.trace.guard.share(self._facts)
            group.traces = [traced.trace, *group.traces[: TRACES_KEPT - 1]]
        if watched:
            self._report(group, traced, why)
        return traced.result

    def _note_reads(self, group: Group, reads: list[Read]) -> None:
        numbers = [read for read in reads if read.var.type.dtype.differentiable]
        pairs = zip(numbers, group.last_reads, strict=False)
        new = next((read for read, old in pairs if read.bits != old), None)
        group.last_reads = [read.bits for read in numbers]
        group.new_numbers = group.new_numbers + 1 if new else 0
        group.last_line = (new or reads[0]).line if reads else None

    def _unsteadiness(self, group: Group) -> Reason | None:
        """Return why tracing on would be slower than eager mode, if it would."""
        line = group.last_line or user_line()
        if group.new_numbers >= _MOST_NEW_NUMBERS:
            return Reason("it reads a tensor's value, which differs on every call", line)
        if group.new_programs >= _MOST_NEW_PROGRAMS and not self.full_graph:
            return Reason("every call builds another Program", line)
        return None

    def _report(self, group: Group, traced: Traced, why: str) -> None:
        first = "the first call with these shapes" if group.misses == 1 else "no trace was kept"
        self._note(f"traced at {user_line()}: {why or first}")
        if traced.obstacles:
            reason = traced.obstacles[0]
            # A first call often sets things up, and the second is then kept.
            settles = reason.text.startswith(
                ("it changes", "it creates", "it imports", "it catches")
            )
            quiet = reason.text == BY_REQUEST or (settles and group.misses < 3)
            self._say("runs its Python on each call", reason, quiet)
        elif group.misses == _PATIENCE and why:
            self._say("runs its Python on each call", Reason(why, user_line()))

    def _say(self, what: str, reason: Reason, quiet: bool = False) -> None:
        self._note(f"{'did not keep the trace' if quiet else what}: {reason}")
        if not quiet and what not in self._warned:
            self._warned.add(what)
            file, _, line = reason.line.rpartition(":")
            message = f"to_static: {self.name} {what}, because {reason}"
            warnings.warn_explicit(message, TracingWarning, file, int(line) if file else 0)

    def _note(self, event: str) -> None:
        self.events[event] = self.events.pop(event, 0) + 1
        if len(self.events) > EVENTS_KEPT:
            self.events.popitem(last=False)


_caches: weakref.WeakSet[Cache] = weakref.WeakSet()


def _renew_locks() -> None:
    for cache in _caches:
        cache.lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_locks)

"""One traced call, from running its Python to deciding whether later calls may skip that."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from twinstep.framework import dtypes, random
from twinstep.framework.context import context, using
from twinstep.static.tracing.closing import Closing
from twinstep.static.tracing.facts import ABSENT, Fact
from twinstep.static.tracing.gradients import recorded_calls
from twinstep.static.tracing.guard import Guard
from twinstep.static.tracing.replay import Replay
from twinstep.static.tracing.stores import Store, stores_in
from twinstep.static.tracing.structure import Routines
from twinstep.static.tracing.tensor_guards import COMPUTED, guard_writes, tracking
from twinstep.static.tracing.tracer import Read, Reason, Tracer

_STORES_KEPT = 1024


class Trace(NamedTuple):
    """Stands for the function wherever `guard` holds and the values read are the same."""

    guard: Guard
    replay: Replay
    call: Callable[[tuple[Any, ...], dict[str, Any]], Any]  # gives the result, or a `Miss`
    read_lines: list[str]


class Traced(NamedTuple):
    """What came of tracing a call. Without `obstacles`, a watched call gives a `trace`."""

    result: Any
    trace: Trace | None
    obstacles: list[Reason]
    reads: list[Read]
    replay: Replay


@dataclasses.dataclass
class Effects:
    """What earlier calls have shown a function to change in Python's state."""

    changed: list[Fact] = dataclasses.field(default_factory=list)  # by the last watched call
    stores: dict[tuple[int, object], Store] = dataclasses.field(default_factory=dict)

    def learn(self, tracer: Tracer) -> None:
        """Note what a watched call has changed."""
        self.changed = _changed(tracer)
        latest = [*self.stores.items(), *stores_in(self.changed).items()]
        self.stores = dict(latest[-_STORES_KEPT:])


def settings() -> tuple[Any, ...]:
    """Return the settings of this thread that ops obey."""
    return context.recording, context.autocast, context.device, dtypes.default.float


def trace_call(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    routines: Routines,
    effects: Effects,
    watched: bool,
) -> Traced:
    """Run the function's Python on symbolic tensors, and then the Program that this builds.

    If the Program fails or Ctrl-C comes first, tensors stay as they were, and what is known to
    have changed in Python's state is put back.
    """
    tracer, before = Tracer(watched, effects.stores), settings()
    closing, surroundings = None, dict(vars(context))
    undo = [] if watched else [fact.undo(as_noted=False) for fact in effects.changed]
    held = [(store, old) for store in effects.stores.values() if (old := store.get()) is not ABSENT]
    try:
        try:
            with using(mode=tracer):
                if tracer.watch is None:
                    result = function(*args, **kwargs)
                else:
                    result = tracer.watch.call(function, args, kwargs)
                if context.mode is not tracer:
                    tracer.refuse("it switches between static and eager mode")
        except Exception:
            # What came before the error has happened, as it would have in eager mode.
            closing = Closing(tracer, routines)
            closing.close(compiled=False)
            closing.finish()
            raise
        if settings() != before:
            tracer.refuse("it leaves no_grad, auto_cast, the device or the default dtype changed")
        with _as_before(held) as stored:
            guard = _guard(tracer, args, kwargs)
        if watched and guard is None:
            effects.learn(tracer)
        closing = Closing(tracer, routines)
        maker = None if guard is None else closing.result_maker(result, stored)
        gc.collect(0)  # tensors that only garbage holds are not results
        closing.close(compiled=not tracer.evaluator.had_effects)
        closing.finish()
        trace = None
        if guard is not None and maker is not None and not tracer.obstacles:
            call = closing.replay.compile(guard.source(), maker)
            trace = Trace(guard, closing.replay, call, [read.line for read in tracer.reads])
        return Traced(result, trace, tracer.obstacles, tracer.reads, closing.replay)
    except BaseException as error:
        if not isinstance(error, Exception):  # it may have come in the middle of a `using`
            vars(context).clear()
            vars(context).update(surroundings)
        if closing is None or not closing.is_finished:
            for restore in filter(
                None, undo or [fact.undo(as_noted=True) for fact in _changed(tracer)]
            ):
                restore()
            _put(held)
        raise
    finally:
        tracer.release()


def _put(values: list[tuple[Store, Any]]) -> None:
    for store, value in values:
        if store.get() is not ABSENT:
            store.set(value)


@contextlib.contextmanager
def _as_before(held: list[tuple[Store, Any]]) -> Iterator[list[Store]]:
    """Have the stores hold their old values for a `with` block, and yield those that changed."""
    now = [(store, new) for store, old in held if (new := store.get()) is not old]
    _put(held)
    try:
        yield [store for store, _ in now]
    finally:
        _put(now)


def _changed(tracer: Tracer) -> list[Fact]:
    return [fact for fact in tracer.watch.reach.facts if fact.change()] if tracer.watch else []


def _guard(tracer: Tracer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Guard | None:
    """Return the guard, if the call left alone all the Python state that it reached."""
    if tracer.watch is None:
        return None
    reach, used = tracer.watch.reach, [shadow.given for shadow in tracer.shadows]
    walks, tracer.watch.walks = dict(tracer.watch.walks), []
    computed = {tensor._node for tensor in used if tracking(tensor) == COMPUTED}
    if computed and computed.intersection(recorded_calls(walks, computed.__contains__)[1]):
        problem = "a backward pass in it may go on into a graph that was recorded outside"
        tracer.refuse(problem, next(iter(walks.values())))
    nodes = [shadow.first_node for shadow in tracer.shadows if shadow.first_node is not None]
    if len(set(nodes)) < len(nodes):
        tracer.refuse("two of its tensors are one node of the graph")
    if tracer.reads and any(call.op.effectful for call in tracer.program.instructions):
        tracer.refuse("it reads a value and has an op with effects", tracer.reads[0].line)
    if tracer.obstacles:
        return None
    guard_writes(reach, tracer.shadows)
    guard = reach.guard()
    found = guard.facts.change_in_python() or guard.find(args, kwargs)
    if isinstance(found, str):
        tracer.refuse(f"it changes Python state: {found}", tracer.watch.line_of(found))
    elif any(map(operator.is_not, found, reach.routes.objects)):
        tracer.refuse("it replaces something inside an argument")
    elif tracer.is_new_state:
        tracer.refuse("it creates parameters or other lasting tensors")
    elif not all(reach.has(tensor) or tensor is random.state for tensor in used):
        tracer.refuse("it uses a tensor that no guard can follow")
    return None if tracer.obstacles else guard

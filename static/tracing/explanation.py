"""The text of `explain()`."""

from __future__ import annotations

import textwrap

from twinstep.framework.types import TensorType
from twinstep.static.tracing.cache import Cache
from twinstep.static.tracing.trace import Trace

_TRACES_SHOWN = 8
_NAMES_SHOWN = 40


def explain(cache: Cache) -> str:
    """Describe a function's calls, the traces that it keeps and the events that led to them."""
    counts = cache.counts
    lines = [
        f"{cache.name}: {counts.reused} calls reused a trace, {counts.traced} were traced and"
        f" {counts.eager} ran eagerly; {cache.routines.compiled} Programs were compiled"
    ]
    kept = [(key, trace) for key, group in cache.groups.items() for trace in group.traces]
    for key, trace in kept[-_TRACES_SHOWN:]:
        shapes = ", ".join(str(part) for part in key if isinstance(part, TensorType))
        lines += [f"trace for ({shapes}){'' if key[0] else ' under no_grad'}:", *_described(trace)]
    if len(kept) > _TRACES_SHOWN:
        lines.append(f"and {len(kept) - _TRACES_SHOWN} more traces")
    lines.append("events:")
    lines += [f"  {event}{f' ({n} times)' * (n > 1)}" for event, n in cache.events.items()]
    return "\n".join(lines)


def _described(trace: Trace) -> list[str]:
    replay = trace.replay
    assert replay.routine is not None
    names = list(dict.fromkeys(name for fact in trace.guard.facts.facts for name in fact.names()))
    more = f" and {len(names) - _NAMES_SHOWN} more" * (len(names) > _NAMES_SHOWN)
    guarded = f"guarded: the arguments, {', '.join(names[:_NAMES_SHOWN])}{more}"
    return [
        f"  compiled: {len(replay.routine.program.instructions)} ops; updates"
        f" {len(replay.routine.written) + len(replay.writes)} tensors; its backward pass has"
        f" {len(replay.attachments)} parts",
        *textwrap.wrap(guarded, 100, initial_indent="  ", subsequent_indent="    "),
        *(f"  guarded: the value read at {line}" for line in dict.fromkeys(trace.read_lines)),
    ]

"""Makes a failing fragment small: first its graph, then its shapes, then its values."""

from __future__ import annotations

import dataclasses
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from twinstep.check.findings import Failure
from twinstep.check.fragment import Fragment, Recording, with_inputs
from twinstep.check.subject import is_inexact
from twinstep.check.widened import widen
from twinstep.framework.dtypes import Array
from twinstep.framework.ir import Instruction

SECONDS = 10.0  # for each phase; what has been reached by then still fails
_SHAPE_ATTRS = ("shape", "sizes", "size", "mask_shape")


def fewest_ops(recording: Recording, failure: Failure) -> Fragment | None:
    """Return few instructions that fail together, by delta debugging; None if all of them pass."""
    calls: Sequence[Instruction] = recording.calls
    if not recording.fragment(calls).fails_like(failure):
        return None
    deadline = time.monotonic() + SECONDS
    length = len(calls) // 2
    while length and time.monotonic() < deadline:
        start, before = 0, len(calls)
        while start < len(calls) and time.monotonic() < deadline:
            rest = [*calls[:start], *calls[start + length :]]
            if rest and recording.fragment(rest).fails_like(failure):
                calls = rest
            else:
                start += length
        length = length // 2 or int(len(calls) < before)
    plain = recording.fragment(calls, fewest_outputs=True)
    return plain if plain.fails_like(failure) else recording.fragment(calls)


def _resized(value: Any, old: int, new: int) -> Any:
    if isinstance(value, tuple):
        return tuple(_resized(item, old, new) for item in value)
    return new if type(value) is int and value == old else value


def _cut(array: Array, sizes: Sequence[int], from_end: bool) -> Array:
    return np.array(array[tuple(slice(-n, None) if from_end and n else slice(n) for n in sizes)])


def _smaller_sizes(size: int) -> list[int]:
    return sorted({n for n in (1, 2, 3, size // 2, size - 1) if 0 < n < size})


def _smaller_shapes(fragment: Fragment) -> Iterator[Fragment]:
    """Yield the fragment with one size cut everywhere, or in one place, or without an axis."""
    inputs = fragment.inputs
    for old in sorted({size for array in inputs.values() for size in array.shape}, reverse=True):
        for new, from_end in itertools.product(_smaller_sizes(old), (False, True)):
            cut = {var: _cut(x, _resized(x.shape, old, new), from_end) for var, x in inputs.items()}
            calls = [
                dataclasses.replace(
                    call,
                    attrs={
                        name: _resized(value, old, new) if name in _SHAPE_ATTRS else value
                        for name, value in call.attrs.items()
                    },
                )
                for call in fragment.calls
            ]
            yield dataclasses.replace(fragment, calls=calls, inputs=cut)
    for var, array in inputs.items():
        for axis, size in enumerate(array.shape):
            for new in _smaller_sizes(size)[:2]:
                yield with_inputs(fragment, {var: array.take(range(new), axis)})
    leading = {var: np.array(x[0]) for var, x in inputs.items() if x.shape[:1] == (1,)}
    if leading:
        yield with_inputs(fragment, leading)


def _simpler_values(fragment: Fragment) -> Iterator[Fragment]:
    """Yield the fragment with one input plainer than it is: ones, a count, or rounded."""
    for var, array in fragment.inputs.items():
        counting = np.arange(1, array.size + 1).reshape(array.shape)
        choices: list[Array] = [np.zeros(array.shape)]
        if is_inexact(array):
            rounded = [np.round(widen(array), digits) for digits in (0, 1, 3)]
            choices = [np.ones(array.shape), counting, *rounded]
        for choice in choices:
            simpler = np.array(choice).astype(array.dtype)
            if simpler.tobytes() == array.tobytes():
                break
            yield with_inputs(fragment, {var: simpler})


def _descend(
    fragment: Fragment, failure: Failure, candidates: Callable[[Fragment], Iterator[Fragment]]
) -> Fragment:
    deadline = time.monotonic() + SECONDS
    while True:
        timely = itertools.takewhile(lambda _: time.monotonic() < deadline, candidates(fragment))
        smaller = next((other for other in timely if other.fails_like(failure)), None)
        if smaller is None:
            return fragment
        fragment = smaller


def smallest_inputs(fragment: Fragment, failure: Failure) -> Fragment:
    """Return the fragment with the smallest shapes and plainest values that still fail."""
    return _descend(_descend(fragment, failure, _smaller_shapes), failure, _simpler_values)

"""Holds shape rules to their kernels just past the calls that a Program makes.

A rule that lets bad input through leaves it to NumPy in eager mode, and to unchecked loops in
compiled code. So whatever a rule accepts, the kernel must compute, with the declared shape.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from twinstep.check.findings import error_text
from twinstep.check.tolerance import Mismatch
from twinstep.framework.dtypes import Array
from twinstep.framework.interpreter import interpret
from twinstep.framework.ir import Instruction, Program
from twinstep.framework.registry import Op
from twinstep.framework.signature import Signature
from twinstep.framework.sizes import shapes_differ, symbols_in
from twinstep.framework.types import type_of

_MOST_ELEMENTS = 1000  # larger operands show nothing more
_STUMBLED = "tuple index out of range"  # a rule read an axis before checking that it is there
_BAD_INDEX = "is out of range ["


def _other_shapes(x: Array) -> Iterator[Array]:
    """Yield `x` with an axis more or fewer, and with each size one more or less."""
    yield x[None]
    if x.size and x.ndim:
        yield x[0, ...]
    for axis, size in enumerate(x.shape):
        for new in (size + 1, size - 1) if size else ():
            yield x.take(np.arange(new), axis, mode="wrap")


def _other_numbers(value: Any) -> Iterator[Any]:
    """Yield an attribute with each of its integers one more or less."""
    if type(value) is int:
        yield from (other for other in (value + 1, value - 1) if other >= 0)
    elif type(value) is tuple:
        for at, item in enumerate(value):
            yield from ((*value[:at], other, *value[at + 1 :]) for other in _other_numbers(item))


def _problem(op: Op[Any], operands: Sequence[Array], attrs: dict[str, Any]) -> str | None:
    try:
        signature = Signature(op, tuple(map(type_of, operands)), attrs)
    except (ValueError, TypeError, IndexError) as error:
        return error_text(error) if _STUMBLED in str(error) else None
    try:
        results = signature.run(operands)
    except np.linalg.LinAlgError:  # this and a bad index depend on values, which no rule sees
        return None
    except Exception as error:
        return None if _BAD_INDEX in str(error) else error_text(error)
    for result, declared in zip(results, signature.outputs, strict=True):
        if shapes_differ(result.shape, declared.shape):
            problem = f"the kernel gave {type_of(result)}, but the shape rule declares {declared}"
            return error_text(signature.blame(ValueError(problem)))
    return None


def lax_shape_rule(programs: Sequence[Program], arrays: Sequence[Array]) -> Mismatch | None:
    """Return the first near miss of a call that its shape rule accepts and its kernel does not."""
    calls: dict[object, tuple[Instruction, Sequence[Array]]] = {}

    def watch(call: Instruction, operands: Sequence[Array], _: Sequence[Array]) -> None:
        small = all(x.size <= _MOST_ELEMENTS for x in operands)
        if small and call.op.kernels and not symbols_in(call.attrs.values()):
            calls[call.op] = call, operands

    for program in programs:
        interpret(program, arrays, watch)
    for call, operands in calls.values():
        misses = [
            ([*operands[:at], other, *operands[at + 1 :]], call.attrs)
            for at, operand in enumerate(operands)
            for other in _other_shapes(operand)
        ]
        misses += [
            (list(operands), call.attrs | {name: other})
            for name, value in call.attrs.items()
            for other in _other_numbers(value)
        ]
        for miss in misses:
            if problem := _problem(call.op, *miss):
                return Mismatch("error", "", problem)
    return None

"""A blueprint made ready to run."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from twinstep.compiler import options
from twinstep.compiler.blueprint import Blueprint, Check, HostStep
from twinstep.compiler.native.driver import CallTable
from twinstep.compiler.native.entry import Buffer, Entry, entry
from twinstep.framework.context import using
from twinstep.framework.dtypes import Array
from twinstep.framework.errors import op_error
from twinstep.framework.interpreter import interpret
from twinstep.framework.ir import Program
from twinstep.framework.types import TensorType


class _Steps(NamedTuple):
    """The part of a run that is Python's: several steps, a profiled run, or a failed check."""

    steps: list[CallTable | HostStep]
    checks: list[Check]
    operands: int
    results: int
    overwrite: Mapping[int, int]
    reference: Program | None

    def finish(self, arrays: tuple[Array, ...], failed: int) -> list[Array]:
        """Run the steps, unless the only one has `failed` already."""
        for at, step in enumerate(self.steps):
            if failed := failed or step.run(arrays):
                check = next(check for check in self.checks if check[:2] == (at, failed))
                return self._after_failure(arrays[: self.operands], check)
        return list(arrays[self.operands : self.operands + self.results])

    def _after_failure(self, arrays: Sequence[Array], check: Check) -> list[Array]:
        if self.reference is not None:
            with options.numpy_only():
                outputs = [np.array(out, order="C") for out in interpret(self.reference, arrays)]
            for output, position in self.overwrite.items():
                arrays[position][...] = outputs[output]
            return [out for at, out in enumerate(outputs) if at not in self.overwrite]
        with using(line=check.line):
            if check.op == "check_divisor":
                raise op_error(ZeroDivisionError, "divide", "integer division by zero")
            raise op_error(IndexError, "index", "an index is out of range")


class Runnable:
    """What runs a bound Program.

    `attempt` updates the overwritten inputs in place and returns the other outputs. Whatever can
    fail runs before the first write to an input, and the writes are one native call. If an operand
    does not fit, it does nothing and returns that operand's position; see `native.entry`.
    """

    attempt: Entry

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        """As `attempt`, for arrays that are known to fit."""
        results = self.attempt(arrays)
        if isinstance(results, int):
            raise TypeError(f"operand {results} lacks the shape or layout that was planned for")
        return results


def operands_of(program: Program, overwrite: Mapping[int, int]) -> list[Buffer]:
    """What a run asks of each input of a bound Program, on row-major arrays."""
    written = set(overwrite.values())
    return [Buffer(var.type, None, at in written) for at, var in enumerate(program.inputs)]


class Plan(Runnable):
    """Runs a blueprint, which was drafted with `overwrite`, and gives `results` of these types.

    When a check fails, the Program `reference` is interpreted instead: it raises its own error, or
    computes what generated code cannot.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        operands: Sequence[Buffer],
        results: Sequence[TensorType],
        overwrite: Mapping[int, int],
        reference: Program | None = None,
    ) -> None:
        self.arena_bytes = blueprint.arena_bytes
        self._steps = steps = [
            step if isinstance(step, HostStep) else CallTable(step) for step in blueprint.steps
        ]
        # The entry holds this and not the plan, so that no cycle keeps a plan alive.
        python = _Steps(steps, blueprint.checks, len(operands), len(results), overwrite, reference)
        buffers = list(map(Buffer, results, blueprint.result_strides))
        table = steps[0] if len(steps) == 1 and isinstance(steps[0], CallTable) else None
        self.attempt = entry(operands, buffers, self.arena_bytes, table, python.finish)

    @property
    def is_native(self) -> bool:
        """Whether a run needs no Python between its start and its end."""
        return self.native_segments == len(self._steps)

    @property
    def native_segments(self) -> int:
        """How many native calls one run makes."""
        return sum(isinstance(step, CallTable) for step in self._steps)

    def describe(self) -> str:
        """The steps of a run, one a line."""
        lines = []
        for step in self._steps:
            if isinstance(step, HostStep):
                lines.append(f"python: {step.instruction.op.name}")
                continue
            lines.append(f"native: {len(step.calls)} kernels")
            for call in step.calls:
                shared = " (threads)" if 0 < call.chunk < call.items else ""
                lines.append(f"  {call.note.name if call.note else 'kernel'}{shared}")
        return "\n".join([*lines, f"arena: {self.arena_bytes} bytes"])

"""One run of a Program: read its state, compute, and commit the updates last."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from twinstep.framework.context import Context, context, using
from twinstep.framework.devices.backend import type_of_value
from twinstep.framework.dtypes import Array
from twinstep.framework.errors import op_error
from twinstep.framework.interpreter import interpret
from twinstep.framework.ir import Program
from twinstep.framework.passes import prune
from twinstep.framework.sizes import known
from twinstep.framework.tensor import Tensor
from twinstep.framework.types import CPU
from twinstep.framework.variable import Var
from twinstep.framework.views import assign
from twinstep.static.interrupts import uninterrupted

_PLANS_KEPT = 256


class _Updating:
    """Runs that update state take turns, and a fork waits for the one in progress."""

    lock = threading.RLock()


os.register_at_fork(
    before=lambda: _Updating.lock.acquire(),
    after_in_parent=lambda: _Updating.lock.release(),
    after_in_child=lambda: setattr(_Updating, "lock", threading.RLock()),
)


def value_of(operand: Any) -> Any:
    """Return the array that an operand is or holds."""
    return Context.mode.own(operand)._data if isinstance(operand, Tensor) else operand


class Routine:
    """Runs a Program on operands, each an array or a tensor.

    The Program's last outputs are the new values of the tensors at the positions `written`. A run
    that fails or is interrupted changes all of them or none.
    """

    def __init__(
        self, program: Program, written: Sequence[int] = (), compiled: bool = True
    ) -> None:
        self.program, self.written = program, list(written)
        self._count = len(program.outputs) - len(written)
        self._unbound = [at for at, var in enumerate(program.inputs) if not known(var.type.shape)]
        self._plans: dict[object, Any] = {}
        self.runner = None
        if compiled and all(var.type.device == CPU for var in program.variables()):
            # These load LLVM.
            from twinstep.compiler.runner import Runner
            from twinstep.static.gather import gatherer

            self.runner = Runner(program, dict(enumerate(written, self._count)))
            self._gather = gatherer([var.type for var in program.inputs], self.written)

    def plan(self, operands: Sequence[Any]) -> Any:
        """Return the compiled plan for operands like these."""
        key = tuple([operands[at].shape for at in self._unbound]) if self._unbound else ()
        plan = self._plans.get(key)
        if plan is None and self.runner is not None:
            if len(self._plans) >= _PLANS_KEPT:
                self._plans.clear()
            types = [var.type for var in self.program.inputs]
            for at in self._unbound:
                types[at] = type_of_value(operands[at])
            with using(autocast=None):
                plan = self._plans[key] = self.runner.plan(types)
        return plan

    def __call__(self, operands: list[Any]) -> list[Array]:
        """Return the outputs that are not updates. `operands` may be changed."""
        if context.autocast is not None:
            with using(autocast=None):  # the Program has its casts already
                return self(operands)
        plan = self._plans.get(()) or self.plan(operands)
        if not self.written:
            return self._run(plan, operands)
        with _Updating.lock:
            return self._run(plan, operands)

    def _run(self, plan: Any, operands: list[Any]) -> list[Array]:
        while plan is not None:
            arrays = self._gather(operands)
            if type(arrays) is tuple:
                return plan.run(arrays)  # type: ignore[no-any-return]
            if not self._make_fit(operands, arrays):
                break
        return self._run_on_copies(operands)

    def _make_fit(self, operands: list[Any], at: int) -> bool:
        """Give one operand a buffer that native code can use, and tell whether that is possible."""
        operand, declared = operands[at], self.program.inputs[at].type
        if isinstance(operand, Tensor) and operand._type is not declared:
            problem = f"{operand.name!r} was {declared} when the Program was built"
            raise op_error(ValueError, "Program", problem, operand)
        if at not in self.written:
            operands[at] = np.require(value_of(operand), requirements=["C", "A", "E"])
        elif operand._view is None:
            operand._data = np.array(value_of(operand), order="C")
        else:
            return False
        return True

    def _run_on_copies(self, operands: list[Any]) -> list[Array]:
        arrays = list(map(value_of, operands))
        if self.runner is not None:
            results: list[Array] = self.runner(arrays)
        else:
            results = [
                np.array(out, order="C") if isinstance(out, np.ndarray) else out
                for out in interpret(self.program, arrays)
            ]
        with uninterrupted(), using(mode=Context.mode, recording=False):
            for at, value in zip(self.written, results[self._count :], strict=True):
                assign(operands[at], Context.mode.constant(value))
        return results[: self._count]


class Step:
    """Computes `outputs` of a Program and updates its state.

    `inputs` lists the inputs that the caller must supply: those that are needed and not state.
    """

    def __init__(self, program: Program, outputs: Sequence[Var], compiled: bool = True) -> None:
        updates = program.updates()
        self.program = prune(program, [*outputs, *(s.final for s in updates)], drop_inputs=True)
        handles = {state.var: state.handle for state in program.state.values()}
        self.inputs = [var for var in self.program.inputs if var not in handles]
        written = [state.var for state in updates]
        held = dict.fromkeys([*written, *(var for var in self.program.inputs if var in handles)])
        self.program.inputs = [*self.inputs, *held]
        self._state = [handles[var] for var in held]
        first = len(self.inputs)
        self.routine = Routine(self.program, range(first, first + len(written)), compiled)

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        """Run on an array for each of `inputs`, and return an array for each output."""
        return self.routine([*arrays, *self._state])

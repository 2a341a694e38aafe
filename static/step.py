"""One run of a Program: read its state, compute, and commit the updates last."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from twinstep.framework.context import Context, using
from twinstep.framework.devices.backend import type_of_value
from twinstep.framework.dtypes import Array
from twinstep.framework.errors import op_error
from twinstep.framework.interpreter import interpret
from twinstep.framework.ir import Program
from twinstep.framework.passes import bind_inputs, prune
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
        self._fixed_plan: Any = None  # the only one, if all shapes are known
        self.runner = None
        if compiled and all(var.type.device == CPU for var in program.variables()):
            from twinstep.compiler.runner import Runner  # This loads LLVM.

            self.runner = Runner(program, dict(enumerate(written, self._count)))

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
            self._fixed_plan = None if self._unbound else plan
        return plan

    @property
    def attempt(self) -> Callable[[list[Any]], Any] | None:
        """If there is one, a built-in function that either does as `run` does or gives no list."""
        return self._fixed_plan.attempt if self._fixed_plan and not self.written else None

    def run(self, operands: list[Any]) -> list[Array]:
        """Return the outputs that are not updates. `operands` may be changed."""
        plan = self._fixed_plan or self.plan(operands)
        if plan is None:
            results = None
        elif self.written:
            with _Updating.lock:
                results = plan.attempt(operands)
        else:
            results = plan.attempt(operands)
        return results if type(results) is list else self._run_unfit(plan, operands, results)

    def _run_unfit(self, plan: Any, operands: list[Any], unfit: Any) -> list[Array]:
        """Go on without a plan, or when the operand at the position `unfit` does not suit it."""
        lock = _Updating.lock if self.written else contextlib.nullcontext()
        with lock, using(autocast=None):  # the Program has its casts already
            while plan is not None and self._make_fit(operands, unfit):
                if type(unfit := plan.attempt(operands)) is list:
                    return unfit
            return self._run_on_copies(operands)

    def _make_fit(self, operands: list[Any], at: int) -> bool:
        """Give one operand a buffer that native code can use, and tell whether that is possible."""
        operand, declared = operands[at], self.program.inputs[at].type
        if isinstance(operand, Tensor) and operand._type is not declared:
            problem = f"{operand.name!r} was {declared} when the Program was built"
            raise op_error(ValueError, "Program", problem, operand)
        if at not in self._unbound and operand.shape != declared.shape:
            bind_inputs(self.program, [type_of_value(value_of(each)) for each in operands])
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
        return self.routine.run([*arrays, *self._state])

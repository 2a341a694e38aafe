"""One run of a Program: read its state, compute, and commit the updates last."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from twinstep.framework.buffers import holds_alone
from twinstep.framework.context import Context
from twinstep.framework.dtypes import Array
from twinstep.framework.interpreter import interpret
from twinstep.framework.ir import Program
from twinstep.framework.passes import prune
from twinstep.framework.variable import Var


class Step:
    """Computes `outputs` of a Program and updates its state.

    `inputs` lists the inputs that the caller must supply: those that are needed and not state.
    """

    def __init__(self, program: Program, outputs: Sequence[Var], compiled: bool = True) -> None:
        updates = program.updates()
        self.program = prune(program, [*outputs, *(s.final for s in updates)], drop_inputs=True)
        handles = {state.var: state.handle for state in program.state.values()}
        self.inputs = [var for var in self.program.inputs if var not in handles]
        read = [var for var in self.program.inputs if var in handles]
        self.program.inputs = self.inputs + read
        self._read = [handles[var] for var in read]
        self._written = [state.handle for state in updates]
        self._count = len(outputs)
        positions = {var: at for at, var in enumerate(self.program.inputs)}
        overwrite = {
            self._count + at: positions[state.var]
            for at, state in enumerate(updates)
            if state.var in positions
        }
        self.runner = None
        if compiled:
            from twinstep.compiler.runner import Runner  # loads LLVM

            self.runner = Runner(self.program, overwrite)

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        """Run on an array for each of `inputs`, and return an array for each output."""
        donated = all(holds_alone(x) and x._data.flags.c_contiguous for x in self._written)
        operands = [*arrays, *map(Context.mode.read, self._read)]
        if self.runner is None:
            results = [np.array(out, order="C") for out in interpret(self.program, operands)]
        else:
            results = self.runner(operands, donated)
        for handle, value in zip(self._written, results[self._count :], strict=True):
            handle._data = value
        return results[: self._count]

"""Finds the values of a Program that is still being traced, op by op and each only once."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from twinstep.framework.context import Context, using
from twinstep.framework.interpreter import run_instruction
from twinstep.framework.ir import Instruction, Program
from twinstep.framework.sizes import Bindings, Extent, new_symbol, substitute, symbols_in
from twinstep.framework.tensor import Tensor
from twinstep.framework.types import TensorType
from twinstep.framework.variable import Var
from twinstep.static.step import value_of


@functools.cache
def _symbol(number: int) -> Extent:
    return new_symbol()


class Evaluator:
    """Runs the instructions that a value needs. `had_effects` once one of them was effectful."""

    def __init__(self, program: Program) -> None:
        self.had_effects = False
        self._program = program
        self._values: dict[Var, Any] = {}
        self._producers: dict[Var, Instruction] = {}
        self._bindings: Bindings = {}
        self._symbols: set[Extent] = set()
        self._seen = 0

    def value(self, var: Var) -> Any:
        """Return the value of a variable, after the effects and sizes that come before it."""
        for call in self._program.instructions[self._seen :]:
            self._seen += 1
            self._producers.update(dict.fromkeys(call.outputs, call))
            if call.op.effectful or call.op.dynamic:
                self._run(call)
        if var in self._producers:
            self._run(self._producers[var])
        return self._known(var)

    def add_input(self, var: Var, tensor: Tensor) -> None:
        """Say where an input's value is."""
        self._values[var] = tensor

    def forget(self) -> None:
        """Drop the values, so that new state is held alone and can be updated in place."""
        self._values.clear()

    def _known(self, var: Var) -> Any:
        return value_of(self._values[var]) if var.constant is None else var.constant

    def _run(self, last: Instruction) -> None:
        stack = [last]
        while stack:
            call = stack[-1]
            if waiting := [self._producers[var] for var in call.inputs if var in self._producers]:
                stack += waiting
                continue
            stack.pop()
            if call is last or call.outputs[0] in self._producers:
                self.had_effects |= call.op.effectful
                with using(mode=Context.mode, autocast=None):
                    results = run_instruction(
                        call, list(map(self._known, call.inputs)), self._bindings
                    )
                self._values.update(zip(call.outputs, results, strict=True))
                for var in call.outputs:
                    del self._producers[var]

    def rename_sizes(self, outputs: Sequence[Var]) -> list[TensorType]:
        """Give the new unknown sizes of `outputs` the next standard symbols; return their types."""
        renamed: Bindings = {}
        for var in outputs:
            for symbol in symbols_in([var.type.shape]) - self._symbols - renamed.keys():
                renamed[symbol] = standard = _symbol(len(self._symbols))
                self._symbols.add(standard)
            var.type = var.type.like(substitute(var.type.shape, renamed))
        return [var.type for var in outputs]

"""Runs a Program op by op on the reference kernels, for the checker and for debugging."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from twinstep.framework.context import using
from twinstep.framework.devices.backend import type_of_value
from twinstep.framework.dtypes import Array
from twinstep.framework.errors import op_error
from twinstep.framework.ir import Instruction, Program
from twinstep.framework.passes import bind_inputs, bound_attrs
from twinstep.framework.sizes import Bindings, bind_shape
from twinstep.framework.variable import Var

Watch: TypeAlias = Callable[[Instruction, Sequence[Array], Sequence[Array]], None]


def run_instruction(
    instruction: Instruction, arrays: Sequence[Array], bindings: Bindings | None = None
) -> list[Array]:
    """Run one instruction, and hold its results against the declared types.

    `bindings` has the sizes known so far, and gains those that depend on the data.
    """
    bindings = {} if bindings is None else bindings
    with using(line=instruction.line, autocast=None):
        attrs = bound_attrs(instruction, bindings)
        results = instruction.op.signature(list(map(type_of_value, arrays)), attrs).run(arrays)
        for var, result in zip(instruction.outputs, results, strict=True):
            declared, real = var.type, type_of_value(result)
            if real.dtype is not declared.dtype or not bind_shape(
                declared.shape, real.shape, bindings
            ):
                problem = f"the kernel gave {real}, but the Program declares {declared}"
                raise op_error(
                    ValueError, instruction.op.name, problem, *map(type_of_value, arrays)
                )
    return results


def interpret(program: Program, arrays: Sequence[Array], watch: Watch | None = None) -> list[Array]:
    """Return a Program's outputs, which may share memory with its inputs and constants.

    `watch` sees each instruction with its inputs and results.
    """
    bindings = bind_inputs(program, list(map(type_of_value, arrays)))
    values = dict(zip(program.inputs, arrays, strict=True))
    last_use: dict[Var, Instruction | None] = {
        var: call for call in program.instructions for var in (*call.outputs, *call.inputs)
    }
    last_use.update(dict.fromkeys(program.outputs))

    def value_of(var: Var) -> Array:
        return values[var] if var.constant is None else var.constant

    for instruction in program.instructions:
        operands = list(map(value_of, instruction.inputs))
        results = run_instruction(instruction, operands, bindings)
        if watch is not None:
            watch(instruction, operands, results)
        values.update(zip(instruction.outputs, results, strict=True))
        for var in (*instruction.inputs, *instruction.outputs):
            if last_use[var] is instruction:
                values.pop(var, None)
    return list(map(value_of, program.outputs))

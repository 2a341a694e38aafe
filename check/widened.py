"""Runs a Program in float64, as the measure of rounding error and for finite differences."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from twinstep.check.subject import is_inexact
from twinstep.framework import dtypes
from twinstep.framework.dtypes import Array, DType
from twinstep.framework.interpreter import run_instruction
from twinstep.framework.ir import Instruction, Program
from twinstep.framework.passes import bind_inputs, bound_attrs
from twinstep.framework.sizes import Bindings, bind_shape
from twinstep.framework.types import type_of
from twinstep.framework.variable import Var

# Takes an instruction with its operands, or with its results, and returns those to use instead.
Change: TypeAlias = Callable[[Instruction, list[Array]], list[Array]]

_WIDE = {"f": dtypes.float64, "c": dtypes.complex128}
_MANTISSA_BITS = {"bfloat16": 7, "float16": 10, "float32": 23, "float64": 52}


def epsilon(dtype: DType) -> float:
    """Return the spacing of `dtype`'s numbers at 1; integers are exact."""
    return 2.0 ** -_MANTISSA_BITS[dtypes.real_part(dtype).name] if dtype.differentiable else 0.0


def widen(array: Array) -> Array:
    """Return floats as float64 and complex numbers as complex128."""
    if not is_inexact(array):
        return array
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, copy=False)


def _wide_attr(value: Any) -> Any:
    return _WIDE.get(value.kind, value) if isinstance(value, DType) else value


class Widened:
    """Evaluates a Program with every float held as float64.

    `epsilon` is the precision reached, which is lower once an op has refused float64.
    """

    def __init__(self, program: Program, arrays: Sequence[Array]) -> None:
        self.program = program
        self.epsilon = epsilon(dtypes.float64)
        self._bindings = bind_inputs(program, list(map(type_of, arrays)))

    def values(
        self,
        arrays: Sequence[Array],
        *,
        before: Change = lambda call, operands: operands,
        after: Change = lambda call, results: results,
    ) -> dict[Var, Array]:
        """Return the value of every variable. `before` changes operands, and `after` results."""
        bindings = dict(self._bindings)
        values = dict(zip(self.program.inputs, map(widen, arrays), strict=True))
        for call in self.program.instructions:
            operands = before(call, [value_of(var, values) for var in call.inputs])
            results = after(call, list(map(widen, self._run(call, operands, bindings))))
            for var, result in zip(call.outputs, results, strict=True):
                values[var] = result
                if call.op.dynamic:
                    bind_shape(var.type.shape, result.shape, bindings)
        return values

    def __call__(self, arrays: Sequence[Array], **options: Any) -> list[Array]:
        """Return the outputs; `options` are those of `values`."""
        values = self.values(arrays, **options)
        return [value_of(var, values) for var in self.program.outputs]

    def _run(self, call: Instruction, operands: list[Array], bindings: Bindings) -> list[Array]:
        attrs = bound_attrs(call, bindings)
        if from_floats := any(map(is_inexact, operands)):  # integers round as they do in eager
            attrs = {name: _wide_attr(value) for name, value in attrs.items()}
        results = None
        # The body of a loop has fixed dtypes, and a user's op may have.
        if not any(isinstance(value, Program) or callable(value) for value in attrs.values()):
            with contextlib.suppress(TypeError, ValueError):
                results = call.op.signature(list(map(type_of, operands)), attrs).run(operands)
        if results is None:
            pairs = zip(operands, call.inputs, strict=True)
            narrow = [operand.astype(var.type.dtype.numpy) for operand, var in pairs]
            results = run_instruction(call, narrow, bindings)
            self._lower_precision(narrow)
        if from_floats:
            self._lower_precision(results)
        return results

    def _lower_precision(self, arrays: Sequence[Array]) -> None:
        self.epsilon = max([self.epsilon, *(epsilon(dtypes.as_dtype(x.dtype)) for x in arrays)])


def value_of(var: Var, values: Mapping[Var, Array]) -> Array:
    """Return a variable's value, or a constant's widened."""
    return values[var] if var.constant is None else widen(var.constant)

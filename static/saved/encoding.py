"""Writes a Program as JSON values and a set of arrays. `decoding.py` is the inverse."""

from __future__ import annotations

import itertools
from typing import Any

from twinstep.framework.context import using
from twinstep.framework.dtypes import Array, DType
from twinstep.framework.errors import op_error
from twinstep.framework.ir import Instruction, Program
from twinstep.framework.registry import OPS
from twinstep.framework.sizes import Atom, Dim
from twinstep.framework.types import TensorType
from twinstep.framework.variable import Var


class Encoder:
    """Encodes Programs, and gathers the unknown `sizes` and the constant `arrays` they refer to."""

    def __init__(self) -> None:
        self.sizes: list[Any] = []
        self.arrays: dict[str, Array] = {}
        self._size_numbers: dict[Dim | Atom, int] = {}
        self._array_names: dict[int, str] = {}

    def program(self, program: Program) -> dict[str, Any]:
        """Return a Program's inputs, instructions and outputs. Variables go by position."""
        numbers = dict(zip(program.variables(), itertools.count()))

        def operand(var: Var) -> Any:
            return numbers[var] if var.constant is None else self._constant(var.constant)

        return {
            "inputs": [self._type(var.type) for var in program.inputs],
            "instructions": [
                {
                    "op": call.op.name,
                    "inputs": list(map(operand, call.inputs)),
                    "attrs": self._attrs(call),
                    "outputs": [self._type(var.type) for var in call.outputs],
                }
                for call in program.instructions
            ],
            "outputs": list(map(operand, program.outputs)),
        }

    def _constant(self, array: Array) -> str:
        name = self._array_names.setdefault(id(array), f"constant:{len(self._array_names)}")
        self.arrays[name] = array
        return name

    def _type(self, type: TensorType) -> dict[str, Any]:
        return {"dtype": type.dtype.name, "shape": self._value(type.shape)}

    def _attrs(self, call: Instruction) -> dict[str, Any]:
        try:
            if OPS.get(call.op.name) is not call.op or call.op.effectful:
                raise TypeError("it runs Python code or has effects")
            return {name: self._value(value) for name, value in call.attrs.items()}
        except TypeError as error:
            with using(line=call.line):
                raise op_error(ValueError, call.op.name, f"cannot be saved: {error}") from None

    def _value(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, str):
            return value
        if type(value) is float:
            return {"float": value.hex()}  # JSON has no infinity or NaN
        if type(value) in (tuple, list):
            return list(map(self._value, value))
        if isinstance(value, DType):
            return {"dtype": value.name}
        if isinstance(value, Dim):
            return {"size": self._size(value.atom or value)}
        if isinstance(value, Program):
            return {"program": self.program(value)}
        raise TypeError(f"an attribute is a {type(value).__name__}")

    def _size(self, size: Dim | Atom) -> int:
        if size not in self._size_numbers:
            entry: dict[str, Any]
            if isinstance(size, Dim):
                entry = {"sum": [[n, *map(self._size, atoms)] for atoms, n in size.terms.items()]}
            elif size.function == "symbol":
                entry = {"call": "symbol", "of": []}
            else:
                entry = {"call": size.function, "of": self._value(size.arguments)}
            self._size_numbers[size] = len(self.sizes)
            self.sizes.append(entry)
        return self._size_numbers[size]

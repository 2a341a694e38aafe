"""Reads a Program from JSON values, trusting nothing: every op's shape rule runs again."""

from __future__ import annotations

import importlib
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from twinstep.framework import dtypes
from twinstep.framework.dtypes import Array, DType
from twinstep.framework.ir import Instruction, Program
from twinstep.framework.passes import verify
from twinstep.framework.registry import OPS
from twinstep.framework.sizes import FUNCTIONS, Dim, Extent, derive, new_symbol, product
from twinstep.framework.types import TensorType, tensor_type, type_of
from twinstep.framework.variable import Var

T = TypeVar("T")

_DTYPES = {dtype.name: dtype for dtype in dtypes.ALL}
_MOST_FACTORS = 64
_DEFINE_OPS = ("fft", "linalg", "nn", "static.control_ops")  # modules that load on first use


def expect(value: Any, kind: type[T]) -> T:
    """Return `value` if it is exactly of this JSON type."""
    if (isinstance(value, int) and abs(value) >= 2**63) or type(value) is not kind:
        raise ValueError(f"expected {kind.__name__}, not {str(value)[:40]!r}")
    return value


def _earlier(items: Sequence[T], number: Any) -> T:
    if not 0 <= (position := expect(number, int)) < len(items):
        raise ValueError(f"number {number} is used before it is defined")
    return items[position]


class Decoder:
    """Decodes the Programs of one file. `line` stands for the user's line in their errors."""

    def __init__(self, sizes: Any, arrays: Mapping[str, Array], line: str) -> None:
        for module in _DEFINE_OPS:
            importlib.import_module(f"twinstep.{module}")
        self._arrays, self._line = arrays, line
        self._sizes: list[Extent] = []
        for entry in expect(sizes, list):
            self._sizes.append(self._size(entry))

    def _size(self, entry: Any) -> Extent:
        if "sum" in entry:
            return sum(map(self._term, entry["sum"]))
        if entry["call"] == "symbol":
            return new_symbol()
        if entry["call"] not in FUNCTIONS:
            raise ValueError(f"{entry['call']!r} is not a function of sizes")
        return derive(entry["call"], *(None if n is None else self._extent(n) for n in entry["of"]))

    def _term(self, term: Any) -> Extent:
        scale, *numbers = term
        factors = [_earlier(self._sizes, number) for number in numbers]
        if len(factors) > _MOST_FACTORS or not all(isinstance(n, Dim) and n.atom for n in factors):
            raise ValueError("a size is not a sum of short products")
        return product(factors) * expect(scale, int)

    def _extent(self, value: Any) -> Extent:
        return _earlier(self._sizes, value["size"]) if type(value) is dict else expect(value, int)

    def _type(self, entry: Any) -> TensorType:
        return tensor_type(map(self._extent, expect(entry["shape"], list)), _DTYPES[entry["dtype"]])

    def _value(self, value: Any) -> Any:
        if type(value) is list:
            return tuple(map(self._value, value))
        if type(value) in (int, float) or (type(value) is dict and "size" in value):
            return self._extent(value)
        if type(value) is not dict:
            return value
        if "float" in value:
            return float.fromhex(value["float"])
        return _DTYPES[value["dtype"]] if "dtype" in value else self.program(value["program"])

    def program(self, entry: Any) -> Program:
        """Return the verified Program."""
        program = Program()
        program.inputs = [Var(self._type(type), program.key) for type in entry["inputs"]]
        defined = list(program.inputs)

        def operand(reference: Any) -> Var:
            if type(reference) is str:
                array = self._arrays[reference]
                return Var(type_of(array), program.key, array)
            return _earlier(defined, reference)

        for call in entry["instructions"]:
            op = OPS.get(call["op"])
            if op is None or op.effectful:
                raise ValueError(f"op {call['op']!r} is not registered, or cannot be loaded")
            attrs = {name: self._value(value) for name, value in call["attrs"].items()}
            if op.primitive and op.composite is None:
                _require_plain(op.name, attrs)
            inputs = tuple(map(operand, call["inputs"]))
            outputs = tuple(Var(self._type(type), program.key) for type in call["outputs"])
            program.instructions.append(Instruction(op, inputs, attrs, outputs, self._line))
            defined += outputs
        program.outputs = list(map(operand, entry["outputs"]))
        verify(program)
        return program


def _require_plain(op: str, attrs: dict[str, Any]) -> None:
    """Let only integers and dtypes into the attributes from which machine code is generated."""
    stack = list(attrs.values())
    while stack:
        value = stack.pop()
        if type(value) is tuple:
            stack += value
        elif not isinstance(value, int | Dim | DType):
            raise ValueError(f"{op} has the attribute {value!r}")

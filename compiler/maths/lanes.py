"""Python's operators on IR values, so that a formula reads as a formula."""

from collections.abc import Sequence
from dataclasses import dataclass

from twinstep.compiler.native.function import Function, Operand, Value, as_value

_SAME_WIDTH = {"float": "i32", "i32": "float", "double": "i64", "i64": "double"}


@dataclass(frozen=True)
class Lanes:
    """A scalar or vector in a function. Each operator emits one instruction; `>>` is logical."""

    f: Function
    value: Value

    def _new(self, value: Value) -> "Lanes":
        return Lanes(self.f, value)

    def _binary(self, opcode: str, other: "Term") -> "Lanes":
        return self._new(self.f.binary(opcode, self.value, _operand(other)))

    def __add__(self, other: "Term") -> "Lanes":
        return self._new(self.f.add(self.value, _operand(other)))

    def __sub__(self, other: "Term") -> "Lanes":
        return self._new(self.f.sub(self.value, _operand(other)))

    def __mul__(self, other: "Term") -> "Lanes":
        return self._new(self.f.mul(self.value, _operand(other)))

    def __truediv__(self, other: "Term") -> "Lanes":
        return self._binary("fdiv", other)

    def __and__(self, other: "Term") -> "Lanes":
        return self._binary("and", other)

    def __or__(self, other: "Term") -> "Lanes":
        return self._binary("or", other)

    def __xor__(self, other: "Term") -> "Lanes":
        return self._binary("xor", other)

    def __lshift__(self, bits: int) -> "Lanes":
        return self._binary("shl", bits)

    def __rshift__(self, bits: int) -> "Lanes":
        return self._binary("lshr", bits)

    def __neg__(self) -> "Lanes":
        return self._new(self.f.emit(self.value.type, f"fneg {self.value}"))

    def __abs__(self) -> "Lanes":
        return self.intrinsic("fabs")

    def __lt__(self, other: "Term") -> "Lanes":
        return self.compare("<", other)

    def __gt__(self, other: "Term") -> "Lanes":
        return self.compare(">", other)

    def compare(self, predicate: str, other: "Term") -> "Lanes":
        """Any comparison that `Function.compare` knows."""
        return self._new(self.f.compare(predicate, self.value, _operand(other)))

    def intrinsic(self, name: str, *others: "Term") -> "Lanes":
        """An LLVM intrinsic with this value as its first operand."""
        return self._new(self.f.intrinsic(name, self.value, *map(_operand, others)))

    def fma(self, factor: "Term", addend: "Term") -> "Lanes":
        """`self * factor + addend` with one rounding."""
        return self.intrinsic("fma", factor, addend)

    def convert(self, opcode: str, element: str) -> "Lanes":
        """An LLVM conversion of each lane."""
        return self._new(self.f.convert(opcode, self.value, element))

    def reinterpret(self) -> "Lanes":
        """A float's bits as an integer, or the reverse."""
        return self.convert("bitcast", _SAME_WIDTH[self.value.element])

    def unless(self, condition: "Lanes", replacement: "Term") -> "Lanes":
        """This value, with `replacement` in the lanes where `condition` holds."""
        return self._new(self.f.select(condition.value, _operand(replacement), self.value))

    def at_most(self, limit: float) -> "Lanes":
        """This value capped at `limit`; NaN stays NaN."""
        return self.unless(self > limit, limit)

    def polynomial(self, coefficients: Sequence[float]) -> "Lanes":
        """The polynomial in this value with these coefficients, lowest power first."""
        total = self._new(as_value(coefficients[-1], self.value.type))
        for coefficient in reversed(coefficients[:-1]):
            total = total.fma(self, coefficient)
        return total


Term = Lanes | int | float


def _operand(term: Term) -> Operand:
    return term.value if isinstance(term, Lanes) else term

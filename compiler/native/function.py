"""A small builder of LLVM IR as text, shared by every kernel generator.

Types are LLVM's own spellings ("float", "<8 x i32>", "ptr"). Wherever an operand may be a Python
number, it takes the type of the operand beside it. No instruction carries a fast-math flag.
"""

import ctypes
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

LINE_BYTES = 64
WRITE_AHEAD_BYTES = 1024  # A store stalls while its line is taken from the core that read it last.
_LEVEL_TWO, _DATA_CACHE = 2, 1  # Arguments of llvm.prefetch.
ELEMENT_BYTES = {
    "i1": 1, "i8": 1, "i16": 2, "i32": 4, "i64": 8, "half": 2, "float": 4, "double": 8, "ptr": 8,
}  # fmt: skip
KERNEL_NAME = "kernel"
_FLOAT_PREDICATES = {"==": "oeq", "!=": "une", "<": "olt", "<=": "ole", ">": "ogt", ">=": "oge"}
_SIGNED_PREDICATES = {"==": "eq", "!=": "ne", "<": "slt", "<=": "sle", ">": "sgt", ">=": "sge"}


class Value(NamedTuple):
    """A typed SSA name or constant. It formats as an operand: `float %v3`."""

    type: str
    ref: str

    def __str__(self) -> str:
        return f"{self.type} {self.ref}"

    @property
    def element(self) -> str:
        """The type of one lane."""
        return element_of(self.type)

    @property
    def lanes(self) -> int:
        """The number of lanes; 1 for a scalar."""
        return int(self.type[1 : self.type.index(" ")]) if self.type[0] == "<" else 1

    @property
    def is_float(self) -> bool:
        """Whether the lanes are floating-point numbers."""
        return self.element in ("float", "double")

    def like(self, element: str) -> str:
        """The type with this value's lanes and another element."""
        return vector(element, self.lanes)


Operand = Value | int | float


def vector(element: str, lanes: int) -> str:
    """The type of `lanes` elements; one lane is the scalar type itself."""
    return element if lanes == 1 else f"<{lanes} x {element}>"


def element_of(type_: str) -> str:
    """The type of one lane of a scalar or vector type."""
    return type_[type_.rindex(" ") + 1 : -1] if type_[0] == "<" else type_


def _literal(element: str, number: float) -> str:
    if element[0] == "i":
        return str(int(number))
    if element == "float":
        number = ctypes.c_float(number).value
    return "0x" + struct.pack(">d", number).hex()


def constant(type_: str, number: float) -> Value:
    """The constant with `number` in every lane."""
    element = element_of(type_)
    literal = _literal(element, number)
    return Value(type_, f"splat ({element} {literal})" if type_[0] == "<" else literal)


def constant_vector(element: str, numbers: Sequence[float]) -> Value:
    """The constant with one given number per lane."""
    if len(numbers) == 1:
        return constant(element, numbers[0])
    lanes = ", ".join(f"{element} {_literal(element, number)}" for number in numbers)
    return Value(vector(element, len(numbers)), f"<{lanes}>")


def as_value(operand: Operand, type_: str = "i64") -> Value:
    """The operand itself, or a Python number as a constant of `type_`."""
    return operand if isinstance(operand, Value) else constant(type_, operand)


def _pair(left: Operand, right: Operand) -> tuple[Value, Value]:
    first = as_value(left, right.type if isinstance(right, Value) else "i64")
    return first, as_value(right, first.type)


@dataclass
class Loop:
    """An open counted loop. Its body reads `index` and `carried`, and assigns `carried` anew.

    After the loop, `carried` holds the final values (the initial ones if it never ran).
    """

    index: Value
    carried: list[Value]
    step: Operand  # The body may choose another.


class Function:
    """One LLVM function under construction. By default it has a kernel's signature."""

    def __init__(
        self,
        parameters: Sequence[str] = ("ptr", "i64", "i64"),
        returns: str = "i32",
        converts_float16: bool = False,
    ) -> None:
        self.returns = returns
        self.converts_float16 = converts_float16  # Its target is known to have the instructions.
        self.parameters = [Value(type_, f"%p{i}") for i, type_ in enumerate(parameters)]
        self.block = "entry"
        self._declarations: dict[str, None] = {}
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._count = 0

    def fresh(self, prefix: str = "%v") -> str:
        """A name not used before."""
        self._count += 1
        return f"{prefix}{self._count}"

    def do(self, instruction: str) -> None:
        """Append an instruction that has no result."""
        self._lines.append(instruction)

    def emit(self, type_: str, instruction: str) -> Value:
        """Append an instruction whose result has type `type_`."""
        name = self.fresh()
        self._lines.append(f"{name} = {instruction}")
        return Value(type_, name)

    def declare(self, line: str) -> None:
        """Add a module-level line (a declaration or a global), once."""
        self._declarations[line] = None

    def text(self) -> str:
        """The finished module. Falling off the end returns zero."""
        parameters = ", ".join(map(str, self.parameters))
        attributes = 'nounwind "probe-stack"="inline-asm"'
        header = f"define {self.returns} @{KERNEL_NAME}({parameters}) {attributes} {{\nentry:"
        end = "ret void" if self.returns == "void" else f"ret {constant(self.returns, 0)}"
        return "\n".join([*self._declarations, header, *self._entry, *self._lines, end, "}\n"])

    def binary(self, opcode: str, left: Operand, right: Operand) -> Value:
        """Any two-operand instruction: "and", "lshr", "sdiv", "fdiv", ..."""
        a, b = _pair(left, right)
        return self.emit(a.type, f"{opcode} {a}, {b.ref}")

    def _arithmetic(self, opcode: str, left: Operand, right: Operand) -> Value:
        a, b = _pair(left, right)
        return self.binary("f" + opcode if a.is_float else opcode, a, b)

    def add(self, left: Operand, right: Operand) -> Value:
        """Integer or floating-point sum."""
        return self._arithmetic("add", left, right)

    def sub(self, left: Operand, right: Operand) -> Value:
        """Integer or floating-point difference."""
        return self._arithmetic("sub", left, right)

    def mul(self, left: Operand, right: Operand) -> Value:
        """Integer or floating-point product."""
        return self._arithmetic("mul", left, right)

    def fma(self, a: Value, b: Operand, c: Operand) -> Value:
        """`a * b + c` with one rounding."""
        return self.intrinsic("fma", a, b, c)

    def compare(self, predicate: str, left: Operand, right: Operand) -> Value:
        """Python's "<", "==", ... (integers are signed), or LLVM's own "ult", "uno", ..."""
        a, b = _pair(left, right)
        opcode, known = ("fcmp", _FLOAT_PREDICATES) if a.is_float else ("icmp", _SIGNED_PREDICATES)
        return self.emit(a.like("i1"), f"{opcode} {known.get(predicate, predicate)} {a}, {b.ref}")

    def select(self, condition: Value, chosen: Operand, otherwise: Operand) -> Value:
        """`chosen` where `condition` holds, else `otherwise`."""
        a, b = _pair(chosen, otherwise)
        return self.emit(a.type, f"select {condition}, {a}, {b}")

    def convert(self, opcode: str, value: Value, element: str) -> Value:
        """A lane-by-lane conversion: "bitcast", "zext", "sitofp", "fpext", ..."""
        type_ = value.like(element)
        return self.emit(type_, f"{opcode} {value} to {type_}")

    def call(self, returns: str, name: str, *arguments: Value) -> Value:
        """Call an intrinsic (its name needs no type suffix) or a function of the C library."""
        if not name.startswith("llvm."):
            self.declare(f"declare {returns} @{name}({', '.join(a.type for a in arguments)})")
        instruction = f"call {returns} @{name}({', '.join(map(str, arguments))})"
        if returns == "void":
            self.do(instruction)
            return Value("void", "")
        return self.emit(returns, instruction)

    def intrinsic(self, name: str, first: Value, *others: Operand) -> Value:
        """An intrinsic whose operands and result share one type: "fabs", "smin", "sqrt", ..."""
        operands = [as_value(other, first.type) for other in others]
        return self.call(first.type, f"llvm.{name}", first, *operands)

    def splat(self, scalar: Value, lanes: int) -> Value:
        """A scalar copied to every lane."""
        if lanes == 1:
            return scalar
        type_ = vector(scalar.type, lanes)
        first = self.insert(Value(type_, "poison"), scalar, 0)
        return self.emit(
            type_, f"shufflevector {first}, {type_} poison, <{lanes} x i32> zeroinitializer"
        )

    def shuffle(self, first: Value, second: Value, picks: Sequence[int]) -> Value:
        """Two or more lanes picked from the concatenation of two vectors."""
        mask = constant_vector("i32", picks)
        return self.emit(mask.like(first.element), f"shufflevector {first}, {second}, {mask}")

    def extract(self, value: Value, lane: Operand) -> Value:
        """One lane of a value."""
        if value.lanes == 1:
            return value
        return self.emit(value.element, f"extractelement {value}, {as_value(lane)}")

    def insert(self, value: Value, scalar: Value, lane: Operand) -> Value:
        """A value with one lane replaced."""
        if value.lanes == 1:
            return scalar
        return self.emit(value.type, f"insertelement {value}, {scalar}, {as_value(lane)}")

    def lane_mask(self, count: Operand, lanes: int) -> Value:
        """The mask of the first `count` lanes; a constant when `count` is a Python number."""
        if not isinstance(count, Value):
            return constant_vector("i1", [lane < count for lane in range(lanes)])
        active = self.convert("trunc", self.intrinsic("smin", count, lanes), "i32")
        return self.compare("<", constant_vector("i32", range(lanes)), self.splat(active, lanes))

    def offset(self, pointer: Value, element: str, index: Operand) -> Value:
        """The address `index` elements on. A vector of indices gives a vector of addresses."""
        steps = as_value(index)
        type_ = pointer.type if steps.lanes == 1 else steps.like("ptr")
        return self.emit(type_, f"getelementptr {element}, {pointer}, {steps}")

    def argument(self, position: int, type_: str = "ptr") -> Value:
        """Word `position` of a kernel's argument table, loaded on entry so that it is in scope."""
        address, word = self.fresh(), self.fresh()
        self._entry.append(f"{address} = getelementptr i64, {self.parameters[0]}, i64 {position}")
        self._entry.append(f"{word} = load {type_}, ptr {address}")
        return Value(type_, word)

    def alloca(self, type_: str, count: int = 1) -> Value:
        """Stack space on a cache line of its own, reserved on entry. Keep it under 512 KB."""
        name = self.fresh()
        self._entry.append(f"{name} = alloca {type_}, i64 {count}, align 64")
        return Value("ptr", name)

    def load(self, type_: str, address: Value, mask: Value | None = None, fill: float = 0) -> Value:
        """Load, or gather from a vector of addresses. Lanes that are masked off hold `fill`."""
        if mask is None and address.lanes == 1:
            return self.emit(type_, f"load {type_}, {address}, align 1")
        name = "llvm.masked.load" if address.lanes == 1 else "llvm.masked.gather"
        mask = mask or constant(address.like("i1"), 1)
        return self.call(type_, name, address, mask, constant(type_, fill))

    def store(self, value: Value, address: Value, mask: Value | None = None) -> None:
        """Store, or scatter to a vector of addresses. Lanes that are masked off touch nothing."""
        if mask is None and address.lanes == 1:
            self.do(f"store {value}, {address}, align 1")
        else:
            name = "llvm.masked.store" if address.lanes == 1 else "llvm.masked.scatter"
            self.call("void", name, value, address, mask or constant(address.like("i1"), 1))

    def prefetch(self, address: Value, nbytes: int = 1, writes: bool = False) -> None:
        """Start fetching the cache lines of `nbytes` from `address` on. This cannot fault."""
        hints = [constant("i32", hint) for hint in (int(writes), _LEVEL_TWO, _DATA_CACHE)]
        for start in range(0, nbytes, LINE_BYTES):
            line = self.offset(address, "i8", start) if start else address
            self.call("void", "llvm.prefetch", line, *hints)

    def start(self, label: str) -> None:
        """Begin the block `label`; the one before it must have ended in a branch or return."""
        self._lines.append(f"{label}:")
        self.block = label

    def jump(self, label: str) -> None:
        """End this block with a branch to `label`."""
        self.do(f"br label %{label}")

    def branch(self, condition: Value, taken: str, otherwise: str) -> None:
        """End this block with a conditional branch."""
        self.do(f"br {condition}, label %{taken}, label %{otherwise}")

    def return_if(self, condition: Value, result: Operand = 1) -> None:
        """Leave the function when `condition` holds; a kernel's non-zero is a failed check."""
        with self.when(condition):
            self.do(f"ret {as_value(result, self.returns)}")
            self.start(self.fresh("unreached"))

    @contextmanager
    def when(self, condition: Value, carried: Sequence[Value] = ()) -> Iterator[list[Value]]:
        """Run the body if `condition` holds.

        The body may overwrite items of the yielded copy of `carried`; afterwards that list holds
        the values of whichever path ran.
        """
        before, body, after = self.block, self.fresh("then"), self.fresh("endif")
        self.branch(condition, body, after)
        self.start(body)
        values = list(carried)
        yield values
        values[:] = self._join(after, before, carried, values)

    @contextmanager
    def loop(
        self, start: Operand, stop: Operand, step: Operand = 1, carried: Sequence[Value] = ()
    ) -> Iterator[Loop]:
        """`for index in range(start, stop, step)` over i64, with a positive step."""
        before, body, after = self.block, self.fresh("loop"), self.fresh("endloop")
        self.branch(self.compare("<", start, stop), body, after)
        self.start(body)
        initial = [as_value(start), *carried]
        current = [Value(value.type, self.fresh()) for value in initial]
        place = len(self._lines)
        self._lines.append("")  # The phis go here, once the body has named the next values.
        loop = Loop(current[0], current[1:], step)
        yield loop
        following = [self.binary("add nsw", loop.index, loop.step), *loop.carried]
        self._lines[place] = "\n".join(
            f"{now.ref} = phi {now.type} [{first.ref}, %{before}], [{then.ref}, %{self.block}]"
            for now, first, then in zip(current, initial, following, strict=True)
        )
        done = self.fresh("exit")
        self.branch(self.compare("<", following[0], stop), body, done)
        self.start(done)
        loop.carried = self._join(after, before, carried, loop.carried)

    @contextmanager
    def forever(self) -> Iterator[str]:
        """Repeat the body until it passes the yielded label to `leave_if`."""
        body, after = self.fresh("again"), self.fresh("left")
        self.jump(body)
        self.start(body)
        yield after
        self.jump(body)
        self.start(after)

    def leave_if(self, condition: Value, label: str) -> None:
        """Branch to `label` when `condition` holds, and otherwise go on."""
        onward = self.fresh("stay")
        self.branch(condition, label, onward)
        self.start(onward)

    def _join(
        self, label: str, other_block: str, others: Sequence[Value], values: Sequence[Value]
    ) -> list[Value]:
        block = self.block
        self.jump(label)
        self.start(label)
        return [
            self.emit(a.type, f"phi {a.type} [{a.ref}, %{other_block}], [{b.ref}, %{block}]")
            for a, b in zip(others, values, strict=True)
        ]

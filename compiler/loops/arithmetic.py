"""The elementwise primitives as LLVM IR, on scalars or vectors.

In registers a bool is an i1, and a half is its bits: each op widens it and rounds the result.
"""

import math
from collections.abc import Callable, Sequence

from twinstep.compiler.maths import halves
from twinstep.compiler.maths.elementary import FUNCTIONS
from twinstep.compiler.native.function import Function, Value, constant
from twinstep.framework.dtypes import DType, bool_

_INTRINSICS = {"sqrt": "sqrt", "floor": "floor", "ceil": "ceil", "round": "roundeven"}
_BITWISE = {"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor"}
_PREDICATES = {
    "equal": ("==", "=="), "not_equal": ("!=", "!="),
    "less_than": ("<", "ult"), "less_equal": ("<=", "ule"),
}  # fmt: skip


def storage_element(dtype: DType) -> str:
    """The LLVM type of an element in memory."""
    if dtype.kind == "f" and not dtype.is_half:
        return "float" if dtype.itemsize == 4 else "double"
    return f"i{8 * dtype.itemsize}"


def register_element(dtype: DType) -> str:
    """The LLVM type of an element in a register."""
    return "i1" if dtype is bool_ else storage_element(dtype)


def from_storage(f: Function, value: Value, dtype: DType) -> Value:
    """A loaded value as it is held in a register."""
    return f.compare("!=", value, 0) if dtype is bool_ else value


def to_storage(f: Function, value: Value, dtype: DType) -> Value:
    """A register's value as it is stored."""
    return f.convert("zext", value, "i8") if dtype is bool_ else value


def identity(op: str, dtype: DType) -> float:
    """The number that leaves the other operand of `op` as it is."""
    if op in ("add", "multiply"):
        return int(op == "multiply")
    if dtype.kind == "f":
        return -math.inf if op == "maximum" else math.inf
    if not _is_signed(dtype):
        return 0 if op == "maximum" else -1
    largest = (1 << 8 * dtype.itemsize - 1) - 1
    return -largest - 1 if op == "maximum" else largest


def compute(f: Function, op: str, source: DType, result: DType, args: Sequence[Value]) -> Value:
    """Apply `op` to operands of dtype `source`. A failed check returns from the kernel."""
    if op in ("copy", "where"):
        return f.select(*args) if op == "where" else args[0]
    if source.is_half:
        args = [halves.widen(f, bits, source.name) for bits in args]
    if op == "cast":
        value = _cast(f, args[0], source, result)
    elif op in _OPS:
        value = _OPS[op](f, source, *args)
    elif op in _PREDICATES:
        value = f.compare(_PREDICATES[op][not _is_signed(source)], *args)
    elif op in _BITWISE:
        value = f.binary(_BITWISE[op], *args)
    elif op in _INTRINSICS:
        value = f.intrinsic(_INTRINSICS[op], *args)
    else:
        value = FUNCTIONS[op](f, *args)
    return halves.narrow(f, value, result.name) if result.is_half else value


def _is_signed(dtype: DType) -> bool:
    return dtype.numpy.kind not in "bu"


def _resize(f: Function, value: Value, element: str, signed: bool) -> Value:
    have, want = int(value.element[1:]), int(element[1:])
    if have == want:
        return value
    return f.convert("trunc" if want < have else "sext" if signed else "zext", value, element)


def _truncate(f: Function, value: Value, element: str) -> Value:
    """Toward zero, saturating at int64. Only the conversion to int32 is a vector instruction."""
    usual = _resize(f, f.convert("fptosi", value, "i32"), element, True)
    is_unusual = f.compare("uge", f.intrinsic("fabs", value), 2.0**31)
    with f.when(_any(f, is_unusual), [usual]) as whole:
        whole[0] = _resize(f, f.call(value.like("i64"), "llvm.fptosi.sat", value), element, True)
    return whole[0]


def _cast(f: Function, value: Value, source: DType, result: DType) -> Value:
    element = "float" if result.is_half else register_element(result)
    if result is bool_:
        return f.compare("!=", value, 0)
    if result.kind != "f":
        if value.is_float:
            return _truncate(f, value, element)
        return _resize(f, value, element, _is_signed(source))
    if source is bool_:
        return f.select(value, constant(value.like(element), 1), 0)
    if not value.is_float:
        value = f.convert("sitofp" if _is_signed(source) else "uitofp", value, element)
    if result.is_half or value.element == element:  # A double is rounded to a half only once.
        return value
    return f.convert("fpext" if element == "double" else "fptrunc", value, element)


def _extreme(predicate: str, signed: str, unsigned: str) -> Callable[..., Value]:
    def emit(f: Function, dtype: DType, a: Value, b: Value) -> Value:
        if not a.is_float:
            return f.intrinsic(signed if _is_signed(dtype) else unsigned, a, b)
        if not b.ref.startswith("%"):  # A literal, which is never NaN.
            return f.select(f.compare("u" + predicate, a, b), a, b)
        # The first select is one instruction on x86, and gives b if either is NaN.
        chosen = f.select(f.compare("o" + predicate, a, b), a, b)
        return f.select(f.compare("uno", a, a), a, chosen)

    return emit


def _neg(f: Function, _: DType, x: Value) -> Value:
    return f.emit(x.type, f"fneg {x}") if x.is_float else f.sub(0, x)


def _abs(f: Function, dtype: DType, x: Value) -> Value:
    if x.is_float:
        return f.intrinsic("fabs", x)
    return f.select(f.compare("<", x, 0), f.sub(0, x), x) if _is_signed(dtype) else x


def _sign(f: Function, dtype: DType, x: Value) -> Value:
    if x.is_float:
        zero_or_nan = f.select(f.compare("==", x, 0), 0, x)
        return f.select(f.compare(">", x, 0), 1, f.select(f.compare("<", x, 0), -1, zero_or_nan))
    if _is_signed(dtype):
        return f.intrinsic("smax", f.intrinsic("smin", x, 1), -1)
    return f.intrinsic("umin", x, 1)


def _overshoots(f: Function, rest: Value, divisor: Value) -> Value:
    """Whether truncating division, which left `rest`, gave one more than the floor."""
    opposed = f.binary("xor", f.compare("<", rest, 0), f.compare("<", divisor, 0))
    return f.binary("and", f.compare("!=", rest, 0), opposed)


def _divmod(f: Function, dtype: DType, a: Value, b: Value) -> tuple[Value, Value]:
    if a.is_float:
        return _float_divmod(f, a, b)
    if not _is_signed(dtype):
        return f.binary("udiv", a, b), f.binary("urem", a, b)
    # The processor traps on MIN / -1, where NumPy wraps.
    negates = f.compare("==", b, -1)
    quotient = f.select(negates, f.sub(0, a), f.binary("sdiv", a, f.select(negates, 1, b)))
    rest = f.sub(a, f.mul(quotient, b))
    over = _overshoots(f, rest, b)
    return f.select(over, f.sub(quotient, 1), quotient), f.select(over, f.add(rest, b), rest)


def _float_divmod(f: Function, a: Value, b: Value) -> tuple[Value, Value]:
    """Python's divmod, but a zero divisor gives `a / b` and NaN."""
    zero, plain = constant(a.type, 0), f.binary("fdiv", a, b)
    rest = FUNCTIONS["fmod"](f, a, b)
    over = _overshoots(f, rest, b)
    near = f.binary("fdiv", f.sub(a, rest), b)
    near = f.select(over, f.sub(near, 1), near)
    whole = f.intrinsic("floor", near)
    whole = f.select(f.compare(">", f.sub(near, whole), 0.5), f.add(whole, 1), whole)
    whole = f.select(f.compare("==", near, 0), f.intrinsic("copysign", zero, plain), whole)
    moved = f.select(over, f.add(rest, b), rest)
    return (
        f.select(f.compare("==", b, 0), plain, whole),
        f.select(f.compare("==", rest, 0), f.intrinsic("copysign", zero, b), moved),
    )


def _pow(f: Function, dtype: DType, base: Value, exponent: Value) -> Value:
    if base.is_float:
        return FUNCTIONS["pow"](f, base, exponent)
    with f.loop(0, 8 * dtype.itemsize, carried=[constant(base.type, 1), base, exponent]) as loop:
        power, square, bits = loop.carried
        odd = f.compare("!=", f.binary("and", bits, 1), 0)
        power = f.select(odd, f.mul(power, square), power)
        loop.carried = [power, f.mul(square, square), f.binary("lshr", bits, 1)]
    if not _is_signed(dtype):
        return loop.carried[0]
    # A negative power truncates to 0, unless the base is 1 or -1, where only its parity counts.
    is_fraction = f.compare("!=", _abs(f, dtype, base), 1)
    return f.select(f.binary("and", f.compare("<", exponent, 0), is_fraction), 0, loop.carried[0])


def _any(f: Function, flags: Value) -> Value:
    return flags if flags.lanes == 1 else f.call("i1", "llvm.vector.reduce.or", flags)


def _check_index(f: Function, _: DType, index: Value, size: Value) -> Value:
    f.return_if(_any(f, f.compare("uge", index, size)))
    return index


def _wrap_index(f: Function, dtype: DType, index: Value, size: Value) -> Value:
    wrapped = f.select(f.compare("<", index, 0), f.add(index, size), index)
    return _check_index(f, dtype, wrapped, size)


def _check_divisor(f: Function, _: DType, divisor: Value) -> Value:
    f.return_if(_any(f, f.compare("==", divisor, 0)))
    return divisor


_OPS: dict[str, Callable[..., Value]] = {
    "add": lambda f, dtype, a, b: f.binary("or", a, b) if dtype is bool_ else f.add(a, b),
    "subtract": lambda f, _, a, b: f.sub(a, b),
    "multiply": lambda f, _, a, b: f.mul(a, b),
    "divide": lambda f, _, a, b: f.binary("fdiv", a, b),
    "floor_divide": lambda f, dtype, a, b: _divmod(f, dtype, a, b)[0],
    "remainder": lambda f, dtype, a, b: _divmod(f, dtype, a, b)[1],
    "bitwise_not": lambda f, _, x: f.binary("xor", x, -1),
    "maximum": _extreme("gt", "smax", "umax"),
    "minimum": _extreme("lt", "smin", "umin"),
    "neg": _neg,
    "abs": _abs,
    "sign": _sign,
    "pow": _pow,
    "check_index": _check_index,
    "wrap_index": _wrap_index,
    "check_divisor": _check_divisor,
}

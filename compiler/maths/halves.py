"""Conversions between float16 or bfloat16, held as i16, and the wider formats.

Most use integer arithmetic. Where a target has no instruction, LLVM's own conversions need helper
symbols that may be missing, and AVX-512's bfloat16 instruction flushes subnormal numbers.
"""

from twinstep.compiler.maths.formats import FORMATS
from twinstep.compiler.maths.lanes import Lanes
from twinstep.compiler.native.function import Function, Value

_SIGN = 0x8000


def widen(f: Function, bits: Value, name: str) -> Value:
    """The float that `bits` stand for in the format `name`, exactly."""
    half, single = FORMATS[name], FORMATS["float"]
    if name == "float16" and f.converts_float16:
        return f.convert("fpext", f.convert("bitcast", bits, "half"), "float")
    wide = Lanes(f, bits).convert("zext", "i32")
    if half.bias == single.bias:
        return (wide << 16).reinterpret().value
    size = wide & (_SIGN - 1)
    placed = size << (single.fraction - half.fraction)
    subnormal = size.convert("sitofp", "float") * 2.0 ** (1 - half.bias - half.fraction)
    result = placed + ((single.bias - half.bias) << single.fraction)
    result = result.unless(size < (1 << half.fraction), subnormal.reinterpret())
    result = result.unless(size > half.infinity - 1, placed | single.infinity)
    return (result | ((wide & _SIGN) << 16)).reinterpret().value


def narrow(f: Function, value: Value, name: str) -> Value:
    """The bits of a float or double in the format `name`, rounded once to nearest even."""
    half, source = FORMATS[name], FORMATS["float"]
    if value.element == "double":
        # Two places past the half's, the last set if any later one is, decide the same rounding.
        rest = (1 << FORMATS["double"].fraction - half.fraction - 2) - 1
        wide = Lanes(f, value).reinterpret()
        value = ((wide | ((wide & rest) + rest)) & ~rest).reinterpret().value
        value = f.convert("fptrunc", value, "float")
    if name == "float16" and f.converts_float16:
        return f.convert("bitcast", f.convert("fptrunc", value, "half"), "i16")
    x = Lanes(f, value)
    same_range = half.bias == source.bias  # The sign then needs no steps of its own.
    size = x if same_range else abs(x)
    bits, dropped = size.reinterpret(), source.fraction - half.fraction
    rebias = (half.bias - source.bias) << source.fraction
    result = (bits + ((1 << (dropped - 1)) - 1 + rebias) + ((bits >> dropped) & 1)) >> dropped
    if not same_range:
        # Beside this power of two, the last place of the source is that of a subnormal half.
        exponent = 1 - half.bias + dropped
        anchor_bits = (exponent + source.bias) << source.fraction
        subnormal = (size + 2.0**exponent).reinterpret() - anchor_bits
        result = result.unless(result > half.infinity, half.infinity)
        result = result.unless(size < 2.0 ** (1 - half.bias), subnormal)
    result = result.unless(x.compare("uno", x), half.infinity | 1 << (half.fraction - 1))
    if not same_range:
        result |= (x.reinterpret() >> (source.width - 16)) & _SIGN
    return result.convert("trunc", "i16").value

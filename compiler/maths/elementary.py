"""Elementary functions of float and double lanes, as straight-line vector code.

A lane's result depends on that lane alone, so every vector width gives the same bits. The
polynomials are minimax fits, weighted by the relative error of the final result; each table says
what it approximates. docs/runtime.md has the error bounds.
"""

import math
from collections.abc import Callable

from twinstep.compiler.maths.formats import FORMATS, Format
from twinstep.compiler.maths.lanes import Lanes
from twinstep.compiler.native.function import Function, Value

# fmt: off
# Constants as sums of terms, each exact in its format.
_LN2 = {
    "float": (0.6931471824645996, -1.9046542121259336e-09),
    "double": (0.6931471805599453, 2.3190468138462996e-17),
}
_PI = {
    "float": (3.1415927410125732, -8.742277657347586e-08, -3.4302490200117637e-15),
    "double": (3.141592653589793, 1.2246467991473532e-16, -2.9947698097183397e-33),
}
# (exp(r) - 1 - r) / r^2, for |r| <= ln(2) / 2.
_EXP = {
    "float": (0.49999997, 0.16666546, 0.041667435, 0.008366273, 0.0013870707),
    "double": (
        0.5000000000000006, 0.1666666666666664, 0.041666666666575716, 0.008333333333364654,
        0.001388888893163033, 0.00019841269761986948, 2.480150528786891e-05,
        2.755737574929547e-06, 2.7626024783099095e-07, 2.5062355314525717e-08,
    ),
}
# (2 atanh(s) / s - 2) / s^2 in powers of s^2, for |s| <= 3 - 2 sqrt(2).
_LOG = {
    "float": (0.66666776, 0.39977583, 0.29870808),
    "double": (
        0.6666666666666734, 0.39999999999416547, 0.2857142874206393, 0.22222198600186663,
        0.1818356315687295, 0.15314075841934432, 0.14795734047323825,
    ),
}
# (sin(r) / r - 1) / r^2 in powers of r^2, for |r| up to a little past pi / 2.
_SIN = {
    "float": (-0.1666666, 0.0083330665, -0.00019809435, 2.6051127e-06),
    "double": (
        -0.16666666666666666, 0.008333333333333207, -0.0001984126984121248, 2.755731921156935e-06,
        -2.5052106904385415e-08, 1.6058940998488304e-10, -7.643019206501936e-13,
        2.721416975659785e-15,
    ),
}
# log(erfc(x)) / x + 1, from 0 up to where erf rounds to 1.
_ERF_SATURATES = {"float": 4.0, "double": 6.0}
_ERF = {
    "float": (
        -0.12837917, -0.63661957, -0.102776304, 0.019147823, 0.0001695034, -0.0016756736,
        0.00063736027, -0.0001188598, 9.387701e-06,
    ),
    "double": (
        -0.12837916709551248, -0.6366197723676179, -0.10277260329970316, 0.019128446955175966,
        0.00020919532151764234, -0.0016962111682050488, 0.0005901497619688207,
        -2.5964733543918835e-05, -6.42676211450702e-05, 2.928415755610204e-05,
        -2.742960343553452e-06, -3.6197517075959926e-06, 2.4746398066194112e-06,
        -8.824416479315033e-07, 1.8859385617007395e-07, -1.4124224783860815e-08,
        -6.001087542542721e-09, 2.728223568703672e-09, -6.046866263417623e-10,
        8.547918076883455e-11, -7.822565604632439e-12, 4.260372434323798e-13,
        -1.0544108031469353e-14,
    ),
}
# fmt: on
_LARGEST_REDUCED_ANGLE = 2.0**17  # Larger angles go to the C library, which has all of pi.


def _format(x: Lanes) -> Format:
    return FORMATS[x.value.element]


def _saturation(x: Lanes) -> float:
    """The size from which exp(-size) vanishes beside 1."""
    return (_format(x).fraction + 4) * math.log(2)


def _split_exponent(x: Lanes, offset: int, ln2_terms: int = 2) -> tuple[Lanes, Lanes]:
    """Write x = n ln(2) + r. Returns r, and an integer whose low bits hold n + offset."""
    rounder = _format(x).rounder + offset
    shifted = x.fma(1 / math.log(2), rounder)
    n, r = shifted - rounder, x
    for term in _LN2[x.value.element][:ln2_terms]:
        r = n.fma(-term, r)
    return r, shifted.reinterpret()


def _power_of_two(biased_exponent: Lanes, form: Format) -> Lanes:
    return (biased_exponent << form.fraction).reinterpret()


def _small_expm1(r: Lanes) -> Lanes:
    return r.polynomial(_EXP[r.value.element]).fma(r * r, r)


def _moderate_expm1(x: Lanes) -> Lanes:
    """expm1 up to `_saturation`, for callers that damp its relative error as |x| grows."""
    form = _format(x)
    r, exponent = _split_exponent(x, form.bias, ln2_terms=1)
    scale = _power_of_two(exponent, form)
    return _small_expm1(r).fma(scale, scale - 1)


def _exp(x: Lanes) -> Lanes:
    form = _format(x)
    # Lanes that vanish compute exp(0) instead: underflow is very slow on some processors, and
    # masked softmax is full of it.
    vanishes = x < -(form.bias + form.fraction + 1) * math.log(2)
    bounded = x.at_most((form.bias + 2) * math.log(2)).unless(vanishes, 0)
    r, exponent = _split_exponent(bounded, 2 * form.bias)
    # 2^n comes in two factors, since it may be out of range when the result is not.
    half = exponent >> 1
    scaled = r.polynomial((1, 1, *_EXP[x.value.element])) * _power_of_two(half, form)
    return (scaled * _power_of_two(exponent - half, form)).unless(vanishes, 0)


def _expm1(x: Lanes) -> Lanes:
    form, lowest = _format(x), -_saturation(x)
    bounded = x.unless(x < lowest, lowest).at_most((form.bias + 1.25) * math.log(2))
    r, exponent = _split_exponent(bounded, form.bias - 1)
    half_scale = _power_of_two(exponent, form)  # 2^n itself may overflow.
    result = _small_expm1(r).fma(half_scale, half_scale - 0.5) * 2
    return result.unless(abs(x) < 2.0 ** -(form.fraction + 2), x)


def _tanh(x: Lanes) -> Lanes:
    grown = _moderate_expm1((abs(x) * 2).at_most(_saturation(x)))
    return (grown / (grown + 2)).intrinsic("copysign", x)


def _erf(x: Lanes) -> Lanes:
    size = abs(x).at_most(_ERF_SATURATES[x.value.element])
    log_erfc = size.polynomial(_ERF[x.value.element]).fma(size, -size)
    return _moderate_expm1(log_erfc).intrinsic("copysign", x)


def _log_plus(x: Lanes, correction: Lanes | None = None) -> Lanes:
    """log(x), plus a correction that is far smaller than 1."""
    form, element = _format(x), x.value.element
    subnormal = x < 2.0 ** (1 - form.bias)
    bits = x.unless(subnormal, x * 2.0**form.fraction).reinterpret()
    # Write x = 2^n (1 + u), with 1 + u between sqrt(1/2) and sqrt(2).
    one = form.bias << form.fraction
    root_half = one - round((2 - math.sqrt(2)) * 2**form.fraction)
    biased = (bits + (one - root_half)) >> form.fraction
    u = (bits + one - (biased << form.fraction)).reinterpret() - 1
    # The float 2^fraction has a zero fraction field, so an integer placed there is added to it.
    unit = (form.bias + form.fraction) << form.fraction
    n = (biased | unit).reinterpret() - (2.0**form.fraction + form.bias)
    n = n.unless(subnormal, n - form.fraction)
    # log(1 + u) = 2 atanh(s), arranged so that the exact u leads and the rest is small.
    s = u / (u + 2)
    square, half_u_squared = s * s, u * u * 0.5
    series = square.polynomial(_LOG[element]).fma(square, half_u_squared)
    ln2, ln2_rest = _LN2[element]
    small = n * ln2_rest if correction is None else n.fma(ln2_rest, correction)
    result = n.fma(ln2, u - (half_u_squared - s.fma(series, small)))
    special = x.unless(x < 0, math.nan).unless(x.compare("==", 0), -math.inf)
    return special.unless((x > 0) & (x < math.inf), result)


def _log1p(x: Lanes) -> Lanes:
    rounded = x + 1
    lost = x - (rounded - 1)
    return _log_plus(rounded, lost / rounded).unless(rounded.compare("==", 1), x)


def _sine(x: Lanes, name: str) -> Lanes:
    """sin or cos of x, as plus or minus sin(r) with |r| <= pi / 2."""
    form, element = _format(x), x.value.element
    size = abs(x)
    if name == "sin":
        shifted = size.fma(1 / math.pi, form.rounder)
        half_turns = shifted - form.rounder
    else:
        shifted = size.fma(1 / math.pi, 0.5) + form.rounder
        half_turns = shifted - form.rounder - 0.5
    r = size
    for term in _PI[element]:
        r = half_turns.fma(-term, r)
    square = r * r
    sine = (square.polynomial(_SIN[element]) * square).fma(r, r).at_most(1)
    sine = sine.unless(sine < -1, -1)
    sign = shifted.reinterpret() << (form.width - 1)
    if name == "sin":
        sign ^= x.reinterpret() ^ size.reinterpret()
    result = (sine.reinterpret() ^ sign).reinterpret()

    f, huge = x.f, size > _LARGEST_REDUCED_ANGLE
    packed = f"i{x.value.lanes}"
    any_huge = f.compare("!=", f.emit(packed, f"bitcast {huge.value} to {packed}"), 0)
    with f.when(any_huge, [result.value]) as merged:
        merged[0] = result.unless(huge, _from_c_library(name, x)).value
    return Lanes(f, merged[0])


def _pow(x: Lanes, y: Lanes) -> Lanes:
    if x.value.element == "double":
        return _from_c_library("pow", x, y)
    size = abs(x)
    # In double, the product's rounding error is far below a float's last place.
    exponent = _log_plus(size.convert("fpext", "double")) * y.convert("fpext", "double")
    result = _exp(exponent).convert("fptrunc", "float")
    result = result.unless(size.compare("==", 1) & y.compare("ord", y), 1)
    whole, halved = y.intrinsic("floor").compare("==", y), y * 0.5
    odd = whole & (halved.intrinsic("floor") < halved)
    result = result.unless(odd, result.intrinsic("copysign", x))
    result = result.unless((x < 0) & (x > -math.inf) & (whole ^ 1), math.nan)
    return result.unless(x.compare("==", 1) | y.compare("==", 0), 1)


def _from_c_library(name: str, *operands: Lanes) -> Lanes:
    """Call the C library's scalar function once for each lane."""
    f, first = operands[0].f, operands[0].value
    symbol = name + "f" if first.element == "float" else name
    with f.loop(0, first.lanes, carried=[first]) as lane:
        scalars = [f.extract(operand.value, lane.index) for operand in operands]
        result = f.call(first.element, symbol, *scalars)
        lane.carried = [f.insert(lane.carried[0], result, lane.index)]
    return Lanes(f, lane.carried[0])


def _on_values(formula: Callable[..., Lanes]) -> Callable[..., Value]:
    def emit(f: Function, *operands: Value) -> Value:
        return formula(*(Lanes(f, operand) for operand in operands)).value

    return emit


# Each is called as `emit(f, x)`, or `emit(f, x, y)` with operands of one type.
FUNCTIONS: dict[str, Callable[..., Value]] = {
    "exp": _on_values(_exp),
    "expm1": _on_values(_expm1),
    "log": _on_values(_log_plus),
    "log1p": _on_values(_log1p),
    "tanh": _on_values(_tanh),
    "erf": _on_values(_erf),
    "sin": _on_values(lambda x: _sine(x, "sin")),
    "cos": _on_values(lambda x: _sine(x, "cos")),
    "pow": _on_values(_pow),
    "atan2": _on_values(lambda x, y: _from_c_library("atan2", x, y)),
    "fmod": _on_values(lambda x, y: _from_c_library("fmod", x, y)),
}

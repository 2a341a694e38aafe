"""Cases for elementwise functions."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from twinstep.check.cases.case import define
from twinstep.check.cases.forms import (
    BROADCAST_PAIRS,
    FEW_SHAPES,
    T,
    call,
    each_pair,
    each_shape,
    mask,
)
from twinstep.check.cases.values import Domain, counts, nonzero, positive, real, sparse, unit
from twinstep.framework import dtypes

_EXTREMES = np.array([np.nan, np.inf, -np.inf, 2.0**63, -(2.0**63), 3e9, -300.5, 7e4, 1e-7, 1e-40])
_LIMITS = [sign * 2.0**bits for bits in (31, 32, 63) for sign in (1, -1)]
ERF = np.vectorize(math.erf, otypes=[float])

_UNARY: list[tuple[str, Domain, str, Any]] = [
    ("exp", real, "ifc", np.exp),
    ("expm1", real, "ifc", np.expm1),
    ("log", positive, "ifc", np.log),
    ("log1p", positive, "ifc", np.log1p),
    ("sqrt", positive, "ifc", np.sqrt),
    ("rsqrt", positive, "if", lambda x: 1 / np.sqrt(x)),
    ("reciprocal", nonzero, "ifc", np.reciprocal),
    ("square", real, "ifc", np.square),
    ("sin", real, "ifc", np.sin),
    ("cos", real, "ifc", np.cos),
    ("tanh", real, "ifc", np.tanh),
    ("erf", real, "f", ERF),
    ("sigmoid", real, "f", lambda x: np.exp(-np.logaddexp(0, -x))),
    ("logit", unit, "f", lambda x: np.log(x / (1 - x))),
    ("abs", real, "ifc", np.abs),
    ("neg", real, "ifc", np.negative),
    ("positive", real, "ifc", np.positive),
    ("sign", real, "if", np.sign),
    ("sgn", real, "fc", np.sign),
    ("floor", real, "if", np.floor),
    ("ceil", real, "if", np.ceil),
    ("trunc", real, "if", np.trunc),
    ("frac", real, "if", lambda x: x - np.trunc(x)),
    ("deg2rad", real, "if", np.deg2rad),
    ("rad2deg", real, "if", np.rad2deg),
    ("isnan", real, "ifc", np.isnan),
    ("isinf", real, "ifc", np.isinf),
    ("isfinite", real, "ifc", np.isfinite),
    ("isneginf", real, "if", np.isneginf),
    ("isposinf", real, "if", np.isposinf),
    ("logical_not", real, "bif", np.logical_not),
    ("bitwise_not", real, "bi", None),
    ("stanh", real, "f", lambda x: 1.7159 * np.tanh(0.67 * x)),
    ("increment", real, "if", None),
]
for name, domain, kinds, reference in _UNARY:
    forms = [call(T((1,)))] if name == "increment" else each_shape(domain)
    define(name, forms, kinds=kinds, reference=reference, unknown="all")

_BINARY: list[tuple[str, Domain, Domain, str, Any]] = [
    ("add", real, real, "ifc", np.add),
    ("subtract", real, real, "ifc", np.subtract),
    ("multiply", real, real, "bifc", np.multiply),
    ("divide", real, nonzero, "ifc", np.divide),
    ("true_divide", real, nonzero, "if", np.divide),
    ("maximum", real, real, "if", np.maximum),
    ("minimum", real, real, "if", np.minimum),
    ("fmax", real, real, "if", np.fmax),
    ("fmin", real, real, "if", np.fmin),
    ("atan2", real, nonzero, "f", np.arctan2),
    ("logaddexp", real, real, "f", np.logaddexp),
    ("heaviside", real, real, "if", None),
    ("equal", real, real, "bifc", np.equal),
    ("not_equal", real, real, "bifc", np.not_equal),
    ("less_than", real, real, "bif", np.less),
    ("less_equal", real, real, "bif", np.less_equal),
    ("greater_than", real, real, "bif", np.greater),
    ("greater_equal", real, real, "bif", np.greater_equal),
    ("logical_and", real, real, "bif", np.logical_and),
    ("logical_or", real, real, "bif", np.logical_or),
    ("logical_xor", real, real, "bif", np.logical_xor),
    ("bitwise_and", real, real, "bi", None),
    ("bitwise_or", real, real, "bi", None),
    ("bitwise_xor", real, real, "bi", None),
]
for name, first, second, kinds, reference in _BINARY:
    define(name, each_pair(first, second), kinds=kinds, reference=reference, unknown="all")

_BY_ZERO = call(np.array([4, 2]), np.array([2, 0])).raising(ZeroDivisionError)
for name, reference in [("floor_divide", np.floor_divide), ("remainder", np.remainder)]:
    forms = [*each_pair(real, nonzero), call(T((5,)), 2), _BY_ZERO]
    define(name, forms, kinds="if", reference=reference, unknown="all")

define(
    "pow",
    [
        *each_pair(positive, real),
        *(call(T(shape), power) for shape in ((), (19,)) for power in (0, 1, 2, 3)),
        *(call(T((2, 3), positive), power) for power in (0.5, -1, -0.5, 2.5)),
        call(T((37,), sparse), T((37,), counts, fixed=True)),
        call(T((19,), counts, fixed=True), T((19,), positive)),
    ],
    kinds="if",
    reference=np.power,
    without=["uint8"],
)


def wrapping_pow(m: Any, x: Any, y: Any) -> Any:
    """Raise integers to powers that use the exponent's highest bit."""
    return m.pow(x, y)


define(
    "wrapping_pow",
    [
        call(np.arange(19).astype(dtype), np.full(19, exponent, dtype))
        for dtype in ("uint8", "int8", "int32", "int64")
        for top in [np.iinfo(dtype).max]
        for exponent in (top, top // 2 + 1)
    ],
    kinds="i",
    function=wrapping_pow,
    reference=np.power,
    without=["uint8", "int8", "int16", "int32", "large"],
)
define(
    "round",
    each_shape(real, {}, {"decimals": 1}, shapes=FEW_SHAPES),
    reference=np.round,
    without=["offset"],
)
define(
    "clip",
    [
        *each_shape(real, {"min": -1, "max": 1}, {"min": 0}, {"max": 2}, shapes=FEW_SHAPES),
        call(T((2, 19)), T((), unit, fixed=True), T((), positive, fixed=True)),
    ],
    reference=lambda x, min=None, max=None: np.clip(x, min, max),
    unknown="all",
)
define(
    "scale",
    each_shape(real, {"scale": 3, "bias": 1}, {"scale": 2, "bias": 1, "bias_after_scale": False}),
    kinds="if",
    reference=lambda x, scale, bias, bias_after_scale=True: (
        x * scale + bias * (1 if bias_after_scale else scale)
    ),
)
define(
    "nan_to_num",
    each_shape(real, {"nan": 1.0, "posinf": 9.0, "neginf": -9.0}),
    reference=np.nan_to_num,
)
define("lerp", [call(T(x), T(y), w) for x, y in BROADCAST_PAIRS for w in (0.25, T(y, unit))])
define("isclose", [call(T(x), T(x), rtol=0.3, atol=0.1) for x in FEW_SHAPES], reference=np.isclose)
define("allclose", [call(T(x), T(x), atol=3.0) for x in FEW_SHAPES], reference=np.allclose)
define("equal_all", [call(T(x), T(x)) for x in FEW_SHAPES], kinds="bif", reference=np.array_equal)
define(
    "add_n",
    [call([T(x)] * count) for x in FEW_SHAPES for count in (1, 3)],
    kinds="if",
    reference=sum,
)
define(
    "where",
    [call(mask(c), T(x), T(y)) for x, y in BROADCAST_PAIRS for c in dict.fromkeys([x, y])],
    kinds="bifc",
    reference=np.where,
    unknown="all",
)
define(
    "masked_fill",
    [call(T(x), mask(x[1:]), value) for x in FEW_SHAPES for value in (2, T(()))],
    kinds="if",
    reference=lambda x, mask, value: np.where(mask, value, x),
)
define(
    "cast",
    [
        *(call(T(shape), to.name) for to in dtypes.ALL for shape in ((), (0, 2), (19,))),
        *(call(_EXTREMES.astype(wide), to.name) for to in dtypes.ALL for wide in ("f4", "f8")),
        # Each on its own, since one extreme lane sends a whole vector down the careful path.
        *(call(np.full(17, x, wide), "int64") for x in _LIMITS for wide in ("f4", "f8")),
    ],
    kinds="bifc",
    unknown="all",
)


def cast_and_back(m: Any, x: Any, dtype: str) -> Any:
    """Multiply `x` by its own value after a trip through `dtype`."""
    return x * m.cast(m.cast(x, dtype), x.dtype)


def operator(m: Any, name: str, x: Any, y: Any) -> Any:
    """Apply a Python operator, such as `__radd__`."""
    return getattr(x, name)(y)


def in_place(m: Any, name: str, x: Any, *others: Any) -> Any:
    """Change a copy of `x` through a method such as `add_`, after it has been used."""
    y = x.clone()
    before = y + y
    getattr(y, name)(*others)
    return y, before


define(
    "cast_and_back",
    [call(T((19,)), to) for to in ("int32", "bool", "float64")],
    function=cast_and_back,
    without=["ties", "special"],
)
define(
    "operator",
    [
        call(f"__{side}{name}__", T(shape, positive), other)
        for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
        for side, (shape, other) in itertools.product(("", "r"), [((), 2), ((2, 3), 1.5)])
    ],
    kinds="if",
    function=operator,
)
_CHANGES: list[tuple[Any, ...]] = [
    *((f"{name}_",) for name in ("exp", "sqrt", "tanh", "floor", "reciprocal", "zero", "flatten")),
    *((f"{name}_", T(())) for name in ("add", "subtract", "multiply")),
    ("scale_", 3.0),
    ("fill_", 2.0),
    ("clip_", 1.5, 2.5),
    ("unsqueeze_", 0),
    ("reshape_", [-1]),
]
define(
    "in_place",
    [call(name, T(x, positive), *rest) for x in ((), (0, 2), (2, 3)) for name, *rest in _CHANGES],
    function=in_place,
    unknown="none",
)

"""Cases for functions that make tensors, random ones included."""

from __future__ import annotations

import numpy as np

from twinstep.check.cases.case import define
from twinstep.check.cases.forms import FEW_SHAPES, T, call, each_shape, labels
from twinstep.check.cases.values import positive, unit

_FLOATS = ("float16", "bfloat16", "float32", "float64")
_SIZES = list(map(list, FEW_SHAPES))
_NO_VALUES = ("ties", "large", "offset", "special")
# These take no tensor, so the flavours would only repeat the same call.
_ONCE = ("float16", "bfloat16", "float32", *_NO_VALUES)

define(
    "zeros ones empty",
    [call(x, dtype) for x in _SIZES for dtype in ("float32", "int8")],
    without=_ONCE,
)
define("full", [call(x, value) for x in _SIZES for value in (2.5, True)], without=_ONCE)
define(
    "zeros_like ones_like empty_like",
    each_shape(shapes=FEW_SHAPES),
    kinds="bifc",
    unknown="all",
    without=_NO_VALUES,
)
define(
    "full_like",
    [call(T(x), 1) for x in FEW_SHAPES],
    kinds="bifc",
    reference=np.full_like,
    without=_NO_VALUES,
)
define(
    "arange",
    [call(0), call(37), call(5, -2, -3), call(0.0, 1.0, 0.25)],
    reference=np.arange,
    without=_ONCE,
)
define(
    "linspace",
    [call(-1.0, 2.0, count) for count in (1, 2, 19)],
    reference=np.linspace,
    without=_ONCE,
)
define(
    "logspace", [call(-1.0, 2.0, count) for count in (1, 19)], reference=np.logspace, without=_ONCE
)
define("eye", [call(0), call(3), call(2, 19), call(3, 0)], reference=np.eye, without=_ONCE)

define(
    "rand randn standard_normal uniform",
    [call(x, dtype) for x in _SIZES for dtype in _FLOATS],
    without=_ONCE,
)
define("randint", [call(-3, high, x) for x in _SIZES for high in (4, 2**40)], without=_ONCE)
define(
    "normal log_normal",
    [*(call(0.5, 0.25, x) for x in _SIZES), call(T((2, 3), unit), T((2, 3), unit))],
    without=_NO_VALUES,
    order=0,
)
define("rand_like randn_like", each_shape(shapes=FEW_SHAPES), without=_NO_VALUES, order=0)
define(
    "randint_like", [call(T(x), 0, 5) for x in FEW_SHAPES], kinds="if", without=_NO_VALUES, order=0
)
define("bernoulli", each_shape(unit, shapes=FEW_SHAPES), without=_NO_VALUES, order=0)
define(
    "poisson standard_gamma", each_shape(positive, shapes=FEW_SHAPES), without=_NO_VALUES, order=0
)
define(
    "binomial", [call(labels(x, 9), T(x, unit)) for x in FEW_SHAPES], without=_NO_VALUES, order=0
)
define(
    "multinomial",
    [call(T(x, unit), n, again) for x, n in (((5,), 1), ((2, 19), 3)) for again in (False, True)],
    without=_NO_VALUES,
    order=0,
)
define("randperm", [call(n) for n in (0, 1, 37)], without=_ONCE)
define(
    "tril_indices triu_indices", [call(n, 4, k) for n in (0, 3) for k in (-1, 0, 2)], without=_ONCE
)
define("range", [call(0, 4), call(1.0, 0.0, -0.25)], without=_ONCE)

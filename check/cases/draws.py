"""Cases for what random functions draw. Every lane shares the draws, so statistics judge them."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from twinstep.check.cases.case import define
from twinstep.check.cases.forms import call

_DRAWS = 20_000
_ERRORS = 7  # standard errors, which a right sample exceeds about once in 10**11


def moments(m: Any, name: str, *args: Any, mean: float, variance: float, **kwargs: Any) -> Any:
    """Tell whether the mean and the variance of many draws are near the true ones."""
    draws = getattr(m.nn.functional if name == "dropout" else m, name)(*args, **kwargs)
    # Of the rows that `multinomial` draws without replacement, only the first column is free.
    centred = m.cast(draws.reshape([_DRAWS, -1])[:, 0], "float64") - mean
    errors = centred, centred * centred - variance
    return [x.mean().abs() * math.sqrt(_DRAWS) < x.std() * _ERRORS for x in errors]


def _filled(*row: float) -> Any:
    return np.tile(row, (_DRAWS, 1))


_define = functools.partial(
    define,
    function=moments,
    reference=lambda *args, **kwargs: [True, True],
    order=0,
    unknown="none",
    without=["float16", "bfloat16", "float32", "ties", "special"],
)
_define(
    "moments",
    [
        call("rand", [_DRAWS], mean=1 / 2, variance=1 / 12),
        call("randint", -1, 3, [_DRAWS], mean=1 / 2, variance=5 / 4),
        *(call("randn", [_DRAWS], x, mean=0, variance=1) for x in ("float32", "float64")),
        call("bernoulli", _filled(0.2), mean=0.2, variance=0.16),
        call("binomial", _filled(9), _filled(0.2), mean=1.8, variance=1.44),
        *(call(name, _filled(3.0), mean=3, variance=3) for name in ("poisson", "standard_gamma")),
        *(
            call("multinomial", _filled(1.0, 0.0, 4.0, 5.0), *how, mean=2.3, variance=0.81)
            for how in ((1, False), (3, False), (5, True))
        ),
    ],
)
_define(
    "dropout_moments",
    [
        call("dropout", _filled(1.0), 0.2, mean=1, variance=1 / 4),
        call("dropout", _filled(1.0), 0.2, mode="downscale_in_infer", mean=0.8, variance=0.16),
    ],
)

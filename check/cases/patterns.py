"""Cases of a few ops together, for what the compiler rewrites and for what one call cannot show."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from twinstep.check.cases.case import define
from twinstep.check.cases.forms import T, call
from twinstep.check.cases.values import masks, nonzero, signed_zeros, sparse

_ALL = slice(None)
_ONE_DTYPE = ["float16", "bfloat16", "float32", "ties", "special"]


def with_constant(m: Any, name: str, x: Any, number: float, first: bool) -> Any:
    """Apply a binary function to a tensor and a constant."""
    constant = m.full([], number, x.dtype)
    return getattr(m, name)(*((constant, x) if first else (x, constant)))


def signs_of(m: Any, name: str, *args: Any) -> Any:
    """Return a function's result with its signs, since a comparison takes -0.0 for 0.0."""
    result = getattr(m, name)(*args)
    return result, m.signbit(result)


def after_mask(m: Any, name: str, x: Any, mask: Any, **kwargs: Any) -> Any:
    """Leave the log domain after a function of scores of which some are -inf."""
    return m.exp(getattr(m, name)(x + mask, **kwargs))


def modulus(m: Any, real: Any, imag: Any) -> Any:
    """Return the size of complex numbers, some of which are exactly 0."""
    return m.abs(m.complex(real, imag))


def windows(m: Any, x: Any, keys: list[Any]) -> Any:
    """Return several parts of one tensor, so that its gradient is a sum of padded windows."""
    return [x[key] for key in keys]


def at_computed_index(m: Any, x: Any, stop: int, bound: int) -> Any:
    """Index by numbers whose range the compiler knows: a count, or an index that it has checked."""
    index = m.arange(stop)
    return x[index], x[m.arange(bound).reshape([1, bound])[index * 0, index]]


_NAMES = ("add", "subtract", "multiply", "maximum", "minimum", "floor_divide", "remainder")
define(
    "with_constant",
    [
        call(name, T((19,), nonzero, dtype), number, first)
        for name, number, first in itertools.product((*_NAMES, "pow"), range(-2, 4), (0, 1))
        for dtype in (None, "int32")
        if number or first or name not in _NAMES[-2:] or not dtype
    ],
    function=with_constant,
    order=0,
)
_ZEROS = T((37,), signed_zeros)
define(
    "signs_of",
    [
        *(call(name, _ZEROS) for name in ("neg", "abs", "floor", "ceil", "round", "cumsum")),
        *(call(name, _ZEROS, _ZEROS) for name in ("add", "subtract", "multiply")),
        *(call(name, _ZEROS, zero) for name in ("add", "subtract") for zero in (0.0, -0.0)),
        *(call(name, _ZEROS, T((37,), nonzero)) for name in ("divide", *_NAMES[-2:])),
    ],
    function=signs_of,
    order=0,
    without=["special"],
)
define(
    "after_mask",
    [
        call(name, T((9, 3)), T((9, 3), masks, fixed=True), axis=axis)
        for name in ("logsumexp", "logcumsumexp", "max")
        for axis in (0, 1)
    ],
    function=after_mask,
    without=["large", "offset", "special"],
)
define(
    "modulus",
    [
        call(T((19,), sparse), T((19,), sparse)),
        call(T((19,), signed_zeros), T((19,), signed_zeros)),
    ],
    function=modulus,
    reference=np.hypot,
    without=["float16", "bfloat16", "special"],
)
_SPANS = [
    [(0, 1), (1, 2), (2, 3)],
    [(4, 6), (0, 1), (2, 3)],
    [(0, 3), (2, 5)],
    [(0, 1), (3, 6), (1, 4), (5, 6)],
    [(4, 5), (0, 2), (2, 3), (1, 2)],
    [(0, 2), (4, 6), (2, 5)],
]
define(
    "windows",
    [
        *(
            call(T((6, 6, 3)), [(*[_ALL] * axis, slice(*span)) for span in spans[::order]])
            for spans, axis, order in itertools.product(_SPANS, (0, 1), (1, -1))
        ),
        *(call(T((1, 6)), [(_ALL, slice(*span)) for span in spans]) for spans in _SPANS),
        call(T((6, 5)), [slice(2), (_ALL, slice(2)), (slice(1, 3), slice(2, 4)), _ALL]),
        call(T((6, 5)), [slice(0, None, 2), slice(1, None, 2), slice(3, 0, -1), 5]),
    ],
    function=windows,
    order=1,
    without=["ties", "large", "offset", "special"],
)
define(
    "at_computed_index",
    [
        call(T((3, 2)), 3, 3),
        call(T((3, 2)), 2, 5),
        *(call(T((3, 2)), *sizes).raising(IndexError) for sizes in ((4, 4), (3, 2))),
    ],
    function=at_computed_index,
    without=_ONE_DTYPE,
)

# Past these sizes, sums are split, kept in float64, or leave their rows out of the cache.
_LONG = [((70_001,), 0), ((5, 9_001), 1), ((9_001, 5), 0), ((3, 301, 67), 1)]


def long(m: Any, name: str, x: Any, axis: int) -> Any:
    """Apply a function along a long axis."""
    return getattr(m, name)(x, axis)


define(
    "long",
    [
        call(name, T(shape, dtype="float32"), axis)
        for name in ("sum", "max", "argmax", "cumsum", "softmax")
        for shape, axis in _LONG
    ],
    function=long,
    order=1,
    without=_ONE_DTYPE,
)

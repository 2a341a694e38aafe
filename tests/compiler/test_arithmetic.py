"""Every elementwise primitive and cast on edge values, compiled, against NumPy."""

import itertools

import numpy as np
import pytest

import twinstep  # noqa: F401
from twinstep.compiler.runner import Runner
from twinstep.framework.builder import trace
from twinstep.framework.dtypes import ALL
from twinstep.framework.registry import OPS
from twinstep.framework.types import type_of

REAL = [dtype for dtype in ALL if dtype.kind != "c"]
ORDER = {
    "equal": np.equal, "not_equal": np.not_equal, "less_than": np.less, "less_equal": np.less_equal
}  # fmt: skip
BITS = {"bitwise_and": np.bitwise_and, "bitwise_or": np.bitwise_or, "bitwise_xor": np.bitwise_xor}
NUMBERS = {
    name: getattr(np, name)
    for name in ("add", "subtract", "multiply", "maximum", "minimum", "floor_divide", "remainder")
} | {
    "neg": lambda a, b: -a,
    "abs": lambda a, b: abs(a),
    "sign": lambda a, b: np.sign(a),
}
FLOATS = {
    "divide": np.divide,
    "sqrt": lambda a, b: np.sqrt(a),
    "floor": lambda a, b: np.floor(a),
    "ceil": lambda a, b: np.ceil(a),
    "round": lambda a, b: np.rint(a),
}
UNARY = {"neg", "abs", "sign", "sqrt", "floor", "ceil", "round"}
EXACT = {"b": ORDER | BITS, "i": ORDER | BITS | NUMBERS, "f": ORDER | NUMBERS | FLOATS}


def run(function, *arrays):
    return Runner(trace(function, list(map(type_of, arrays))))(arrays)


def edges(dtype):
    if dtype.kind == "f":
        numbers = [
            0.0,
            -0.0,
            1,
            -1,
            0.1,
            2.5,
            -3.5,
            7,
            300,
            -6e4,
            1e-7,
            3e9,
            np.inf,
            -np.inf,
            np.nan,
        ]
        with np.errstate(over="ignore"):
            return np.array(numbers).astype(dtype.numpy)
    if dtype.kind == "b":
        return np.array([False, True, True])
    info = np.iinfo(dtype.numpy)
    return np.array([0, 1, -1, 2, -2, 7, -7, 100, info.min, info.max]).astype(dtype.numpy)


def wide(array, dtype):
    return array.astype(np.float32) if dtype.is_half else array


@pytest.mark.parametrize("dtype", REAL, ids=str)
def test_exact_ops(dtype):
    values = edges(dtype)
    a, b = map(np.ravel, np.meshgrid(values, values[values != 0] if dtype.kind == "i" else values))
    oracles = EXACT[dtype.kind]
    results = run(lambda *xs: [OPS[n](*xs[: 1 if n in UNARY else 2]) for n in oracles], a, b)
    for (name, oracle), result in zip(oracles.items(), results, strict=True):
        with np.errstate(all="ignore"):
            expected = oracle(wide(a, dtype), wide(b, dtype)).astype(result.dtype)
        result, expected = wide(result, dtype), wide(expected, dtype)
        np.testing.assert_array_equal(result, expected, name)
        if name not in ("maximum", "minimum"):  # NumPy leaves the sign of max(0, -0) open.
            zeros = expected == 0
            assert (np.signbit(result) == np.signbit(expected))[zeros].all(), name


@pytest.mark.parametrize("source", REAL, ids=str)
def test_casts(source):
    values = edges(source)
    results = run(lambda x: [OPS["cast"](x, dtype=dtype) for dtype in REAL], values)
    for dtype, result in zip(REAL, results, strict=True):
        start = wide(values, source)
        if source.kind == "f" and dtype.kind == "i":
            limits = {np.inf: 2**63 - 1, -np.inf: -(2**63)}
            start = np.array([0 if x != x else limits.get(x) or int(x) for x in start.tolist()])
        with np.errstate(all="ignore"):
            expected = start.astype(dtype.numpy)
        np.testing.assert_array_equal(wide(result, dtype), wide(expected, dtype), dtype.name)


def test_integer_powers_wrap_and_truncate():
    pairs = list(itertools.product([0, 1, -1, 2, -3, 7], [0, 1, 2, 5, 40, -1, -2]))
    base, exponent = np.array(pairs, np.int32).T
    expected = [b**e if e >= 0 else b**-e * (abs(b) == 1) for b, e in pairs]
    wrapped = [(n + 2**31) % 2**32 - 2**31 for n in expected]
    assert run(OPS["pow"], base, exponent)[0].tolist() == wrapped


def test_rewrites_keep_nan_and_the_sign_of_zero():
    x = np.array([np.nan, np.inf, -0.0, -2.0], np.float32)
    results = run(lambda x: [x * 0, x + 0, x - 0, x * 1, x**0, x**2, x - x], x)
    with np.errstate(all="ignore"):
        expected = [x * 0, x + 0, x - 0, x * 1, x**0, x**2, x - x]
    assert list(map(repr, results)) == list(map(repr, expected))


def test_bools_scattered_together_stay_true():
    arrays = np.array([True, False, False]), np.array([0, 1, 1]), np.ones(3, bool)
    (result,) = run(lambda *xs: OPS["scatter_add"](*xs, axis=0), *arrays)
    assert result.tolist() == [True, True, False]


def test_halves_round_after_each_op():
    x = np.array([2048, 1], np.float16)
    assert run(lambda x: x + 1 + 1, x)[0].tolist() == [2048, 3]

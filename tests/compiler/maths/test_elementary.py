"""Error bounds and special values. TWINSTEP_ULP_STRIDE=1 tries every float32."""

import os

import mpmath
import numpy as np
import pytest
import scipy.special

from twinstep.compiler.maths.elementary import FUNCTIONS
from twinstep.compiler.native.loader import compile_object
from twinstep.compiler.native.target import AVX2, NAMED_TARGETS, can_run

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

STRIDE = int(os.environ.get("TWINSTEP_ULP_STRIDE", 4099))
ULP_BOUNDS = {
    "exp": 1.5, "expm1": 2, "log": 1.5, "log1p": 1.5, "tanh": 3, "erf": 2, "sin": 2.5, "cos": 2.5,
}  # fmt: skip
BINARY = {"pow": np.power, "atan2": np.arctan2, "fmod": np.fmod}
FLOATS = [np.float32, np.float64]


def reference(name):
    return scipy.special.erf if name == "erf" else getattr(np, name)


def special_values(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 2.5, 3, 2**24 - 1, info.max, np.inf]
    return np.array([*sizes, *(-float(size) for size in sizes), np.nan], dtype)


def worst_ulps(got, exact):
    """The largest error of float32 results. NaN, infinity and signs must be exactly right."""
    rounded = exact.astype(np.float32)
    assert np.array_equal(np.isnan(got), np.isnan(exact))
    assert np.array_equal(np.isinf(got), np.isinf(rounded))
    assert np.all((np.signbit(got) == np.signbit(exact)) | np.isnan(exact))
    last_place = np.ldexp(1.0, np.maximum(np.frexp(exact)[1] - 24, -149))
    last_place[exact == 0] = 2.0**-149
    return np.max(np.abs(got - exact) / last_place, where=np.isfinite(rounded), initial=0)


@pytest.mark.parametrize("name", ULP_BOUNDS)
def test_float32_bound_over_the_whole_range(lane_map, name):
    span = 2**16 * STRIDE
    worst = 0
    for start in range(0, 2**32, span):
        x = np.arange(start, min(start + span, 2**32), STRIDE).astype(np.uint32).view(np.float32)
        exact = reference(name)(x.astype(np.float64))
        worst = max(worst, worst_ulps(lane_map(FUNCTIONS[name], x), exact))
    print(f"{name}: {worst:.3f} ULP")
    assert worst <= ULP_BOUNDS[name]


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_float32_bound_beside_every_reduced_zero(lane_map, name):
    x = (np.arange(90_000) * (np.pi / 2)).astype(np.float32)
    exact = reference(name)(x.astype(np.float64))
    assert worst_ulps(lane_map(FUNCTIONS[name], x), exact) <= ULP_BOUNDS[name]


@pytest.mark.parametrize("name", ULP_BOUNDS)
def test_float64_bound(lane_map, name):
    rng = np.random.default_rng(0)
    x = np.concatenate(
        [
            rng.uniform(-1, 2, 1500),
            rng.uniform(2, 7, 500),
            rng.uniform(-746, 710, 500),
            rng.integers(1, 80_000, 200) * (np.pi / 2),
            np.ldexp(rng.uniform(-1, 1, 500), rng.integers(-1074, 1024, 500)),
            [709.782712893384, -745.1, -708.4],
        ]
    )
    got, close = lane_map(FUNCTIONS[name], x), reference(name)(x)
    np.testing.assert_allclose(got, close, rtol=1e-14, atol=5e-324)
    ordinary = np.isfinite(close) & (close != 0) & ((np.abs(x) < 1e6) | name.startswith("log"))
    with mpmath.workprec(120):
        for argument, result in zip(x[ordinary].tolist(), got[ordinary].tolist(), strict=True):
            error = abs(getattr(mpmath, name)(argument) - result)
            assert error / np.spacing(abs(result)) <= ULP_BOUNDS[name], argument


def assert_same_specials(got, expected):
    np.testing.assert_allclose(got, expected, rtol=3 * np.finfo(got.dtype).eps)
    assert np.all((np.signbit(got) == np.signbit(expected)) | np.isnan(expected))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ULP_BOUNDS)
def test_special_values(lane_map, name, dtype):
    x = special_values(dtype)
    expected = reference(name)(x.astype(np.float64)).astype(dtype)
    assert_same_specials(lane_map(FUNCTIONS[name], x), expected)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", BINARY)
def test_special_pairs(lane_map, name, dtype):
    x, y = (grid.ravel() for grid in np.meshgrid(*[special_values(dtype)] * 2))
    expected = BINARY[name](x.astype(np.float64), y.astype(np.float64)).astype(dtype)
    assert_same_specials(lane_map(FUNCTIONS[name], x, y), expected)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("name", "operands", "exact"),
    [
        ("exp", [0], 1), ("cos", [0], 1), ("cos", [np.pi], -1), ("sin", [np.pi / 2], 1),
        ("tanh", [25], 1), ("erf", [7], 1), ("expm1", [-50], -1), ("pow", [3, 7], 2187),
    ],
)  # fmt: skip
def test_landmarks_are_exact(lane_map, name, operands, exact, dtype):
    assert lane_map(FUNCTIONS[name], *np.array(operands, dtype)[:, None]) == exact


def test_float32_pow_is_within_one_ulp(lane_map):
    rng = np.random.default_rng(0)
    x = rng.integers(1, 0x7F800000, 200_000, np.uint32).view(np.float32)
    y = (rng.uniform(-110, 95, x.size) / np.log(x)).astype(np.float32)
    x[::2], y[::2] = -x[::2], np.round(y[::2])
    assert worst_ulps(lane_map(FUNCTIONS["pow"], x, y), x.astype(np.float64) ** y) <= 1


@pytest.mark.parametrize("name", ["tanh", "erf", "sin", "cos"])
def test_bounded_functions_stay_within_one(lane_map, name):
    near_peaks = np.arange(1, 9)[:, None] * (np.pi / 2) + np.linspace(-2e-3, 2e-3, 20_001)
    x = np.concatenate([near_peaks.ravel(), np.linspace(3, 40, 20_000)])
    for angles in (x.astype(np.float32), x, np.pi / 2 + np.linspace(-1e-7, 1e-7, 20_001)):
        assert np.abs(lane_map(FUNCTIONS[name], angles)).max() <= 1


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", [*ULP_BOUNDS, "pow"])
def test_every_width_and_target_gives_the_same_bits(lane_map, name, dtype):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=5001) * 10.0 ** rng.integers(-2, 7, 5001)).astype(dtype)
    operands = (x, x[::-1] / 100) if name == "pow" else (x,)
    scalar = lane_map(FUNCTIONS[name], *operands, lanes=1)
    np.testing.assert_array_equal(lane_map(FUNCTIONS[name], *operands, lanes=16), scalar)
    if can_run(AVX2):
        np.testing.assert_array_equal(lane_map(FUNCTIONS[name], *operands, target=AVX2), scalar)


@pytest.mark.parametrize("target", NAMED_TARGETS.values(), ids=NAMED_TARGETS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_compiles_for_every_target(lane_map, name, target):
    for dtype in FLOATS:
        text = lane_map.text(FUNCTIONS[name], [dtype] * (1 + (name in BINARY)), target.lanes(4))
        assert b"kernel" in compile_object(text, target)

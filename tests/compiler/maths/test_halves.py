from functools import partial

import ml_dtypes
import numpy as np
import pytest

from twinstep.compiler.maths.halves import narrow, widen
from twinstep.compiler.native.loader import compile_object
from twinstep.compiler.native.target import NAMED_TARGETS, host

pytestmark = [
    pytest.mark.parametrize("half", [np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)], ids=str),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]
EVERY_PATTERN = np.arange(2**16, dtype=np.uint16)


@pytest.fixture(autouse=True, params=sorted({False, host().converts_float16}))
def _with_and_without_instructions(request, lane_map):
    lane_map.converts_float16 = request.param


def assert_identical(got, expected):
    got, expected = got.astype(np.float32), expected.astype(np.float32)
    np.testing.assert_array_equal(got, expected)
    assert np.all((np.signbit(got) == np.signbit(expected)) | np.isnan(expected))


@pytest.mark.parametrize("lanes", [1, 8])
def test_widens_every_pattern(lane_map, half, lanes):
    got = lane_map(partial(widen, name=half.name), EVERY_PATTERN, dtype=np.float32, lanes=lanes)
    assert_identical(got, EVERY_PATTERN.view(half))


@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_rounds_to_nearest_even_around_every_tie(lane_map, half, source):
    infinity = int(np.array(np.inf, half).view(np.uint16))
    below = EVERY_PATTERN[:infinity]
    sizes = EVERY_PATTERN[: infinity + 1].view(half).astype(np.float64)
    sizes[-1] = 2 * sizes[-2] - sizes[-3]
    ties = ((sizes[:-1] + sizes[1:]) / 2).astype(source)
    x = np.concatenate([sizes[:-1], np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf)])
    x = np.append(x, [np.finfo(source).max, np.inf]).astype(source)
    expected = np.concatenate([below, below, below + below % 2, below + 1, [infinity] * 2])
    convert = partial(lane_map, partial(narrow, name=half.name), dtype=np.uint16)
    np.testing.assert_array_equal(convert(x), expected)
    np.testing.assert_array_equal(convert(-x), expected | 0x8000)


def test_every_nan_stays_a_nan(lane_map, half):
    nans = np.array([0x7F800001, 0x7FC00000, 0x7FFFFFFF, 0xFFFFFFFF], np.uint32).view(np.float32)
    got = lane_map(partial(narrow, name=half.name), nans, dtype=np.uint16)
    assert np.isnan(got.view(half).astype(np.float32)).all()


@pytest.mark.parametrize("target", NAMED_TARGETS.values(), ids=NAMED_TARGETS)
@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_needs_no_helper_symbol_on_any_target(lane_map, half, target, source):
    text = lane_map.text(
        lambda f, x: widen(f, narrow(f, x, half.name), half.name), [source], target.lanes(4)
    )
    code = compile_object(text, target)
    assert b"kernel" in code
    assert b"__trunc" not in code
    assert b"__extend" not in code

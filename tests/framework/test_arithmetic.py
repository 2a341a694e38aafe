import operator

import numpy as np
import pytest

import twinstep as ts


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        (np.ones(2, "int32"), 1, ts.int32),
        (np.ones(2, "int32"), 1.5, ts.float32),
        (np.ones(2, "bool"), 1, ts.int64),
        (np.ones(2, "float32"), np.float64(1), ts.float32),
        (np.ones(2, "float32"), np.ones(2), ts.float64),
        (np.ones(2, "float32"), np.ones(()), ts.float32),
        (np.ones(2, "int32"), np.ones((), "int64"), ts.int32),
        (np.ones(2, "int64"), np.ones(()), ts.float64),
        (np.ones((), "float32"), np.ones(()), ts.float64),
        (np.ones(2, "float16"), 1.0, ts.float16),
        (np.ones(2), 1j, ts.complex128),
    ],
)
def test_promotion(left, right, result):
    assert (ts.to_tensor(left) + right).dtype is result
    assert (right + ts.to_tensor(left)).dtype is result


@pytest.mark.parametrize("dtypes", [("float32", "int64"), ("int32", "int64"), ("float32", "bool")])
@pytest.mark.parametrize("function", [operator.add, operator.eq])
def test_tensors_of_other_kinds_do_not_promote(run, dtypes, function):
    with pytest.raises(TypeError, match=rf"(?s){dtypes[0]}\[.*{dtypes[1]}\[.*\.py:\d+"):
        run(function, *(np.ones(2, dtype) for dtype in dtypes))


def test_scalars_that_the_dtype_cannot_hold(run):
    assert run(lambda x: x < 300, np.array([200], "uint8")).tolist() == [True]
    assert run(lambda x: x / 131072.0, np.array([1024], "float16")).tolist() == [2**-7]


def test_integers_floor_wrap_and_refuse_zero(run):
    a, b = np.array([9, -9, 9, -(2**63)]), np.array([4, 4, -4, -1])
    assert run(operator.floordiv, a, b).tolist() == [2, -3, -3, -(2**63)]
    assert run(operator.mod, a, b).tolist() == [1, 3, -3, 0]
    assert run(operator.pow, [2, 2, -1, 1], [3, -1, -3, -2]).tolist() == [8, 0, -1, 1]
    with pytest.raises(ZeroDivisionError, match="floor_divide"):
        run(operator.floordiv, a, b * 0)


def test_floats_convert_to_integers_the_same_everywhere(run):
    x = np.array([-1.9, 1.9, np.nan, np.inf, -1e30], "float32")
    assert run(lambda x: x.astype("int64"), x).tolist() == [-1, 1, 0, 2**63 - 1, -(2**63)]


@pytest.mark.parametrize("axis", [0, 1, None])
def test_long_sums_do_not_drift(run, axis):
    x = np.full((3, 400_003) if axis else (400_003, 3), 0.1, "float32")
    actual = run(lambda x: x.sum(axis), x)
    np.testing.assert_allclose(actual, x.astype("float64").sum(axis), rtol=1e-5)


def test_the_mean_of_integers_is_exact_and_cut_toward_zero(run):
    x = np.array([[2**63 - 1] * 3, [2**62, 7, -(2**62)], [-1, -2, -2], [-(2**63)] * 3])
    assert run(lambda x: x.mean(1), x).tolist() == [2**63 - 1, 2, -1, -(2**63)]


def test_one_seed_gives_one_dropout_mask_in_every_lane(run):
    ts.seed(3)
    words = np.random.Philox(key=[3, 0]).random_raw(50).view("uint32")
    kept = words % 2**24 >= 2**22
    actual = run(lambda x: ts.nn.functional.dropout(x, 0.25), np.full(100, 3.0))
    np.testing.assert_allclose(actual, kept * 4.0, rtol=1e-15)

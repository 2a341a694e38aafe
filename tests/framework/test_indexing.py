import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import twinstep as ts


@st.composite
def shapes_and_keys(draw):
    shape = draw(hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4))
    key, length = [], draw(st.integers(0, 3))
    for size in shape:
        choices = [st.slices(size)]
        if size:
            index = st.integers(-size, size - 1)
            choices += [index, st.lists(index, min_size=length, max_size=length)]
            choices.append(hnp.arrays(np.int32, (2, 1), elements=index))
        key += [draw(st.one_of(choices))] + [None] * draw(st.sampled_from([0, 0, 0, 1]))
    return shape, tuple(key[: draw(st.integers(0, len(key)))])


def in_two_steps(key):
    """Split a key for NumPy, which unlike Paddle counts an integer beside arrays as an array."""
    basic = [item if isinstance(item, int | slice | None) else slice(None) for item in key]
    rest = [item for item in key if not isinstance(item, int)]
    return (*basic, ...), (*(slice(None) if isinstance(i, slice | None) else i for i in rest), ...)


def numbered(shape):
    return np.arange(np.prod(shape), dtype="float64").reshape(shape)


@settings(max_examples=60)
@given(shapes_and_keys())
def test_reading_and_its_gradient_follow_numpy(run, case):
    shape, key = case
    x = numbered(shape)
    basic, advanced = in_two_steps(key)
    wanted = x[basic][advanced]
    weights = numbered(wanted.shape) + 1

    def read(x):
        x.stop_gradient = False
        return [x[key], *ts.grad(x[key], x, ts.to_tensor(weights))]

    picked, grad = run(read, x)
    expected = np.bincount(np.ravel(wanted).astype(int), weights.ravel(), x.size).reshape(shape)
    np.testing.assert_array_equal(picked, wanted, strict=True)
    np.testing.assert_array_equal(grad, expected.astype("float64"), strict=True)


@settings(max_examples=60)
@given(shapes_and_keys())
def test_writing_and_its_gradient_follow_numpy(run, case):
    shape, key = case
    x = numbered(shape)
    basic, advanced = in_two_steps(key)
    value = -1 - numbered(x[basic][advanced].shape)
    expected = x.copy()
    expected[basic][advanced] = value

    def write(x, value):
        x.stop_gradient = value.stop_gradient = False
        y = x * 1
        y[key] = value
        return [y, *ts.grad(y, [x, value], allow_unused=True)[1:]]

    written, grad = run(write, x, value)
    np.testing.assert_array_equal(written, expected, strict=True)
    np.testing.assert_array_equal(grad, np.isin(value, expected))


@pytest.mark.parametrize(
    "key",
    [
        lambda x: x > 7,
        lambda x: x[:, 0, 0] > 7,
        lambda x: (slice(None), x[0] > 3),
        lambda x: (..., x[0, 0] > 1),
        lambda x: (slice(None), 1, x[0, 0] > 1),
        lambda x: x > 99,
    ],
)
def test_masks_read_and_write(run, key):
    def masked(x):
        y = x * 1
        y[key(x)] = -1
        return [x[key(x)], y]

    x = numbered((2, 3, 4))
    for actual, expected in zip(run(masked, x), masked(x), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("traced", [False, True])
def test_a_0d_index_gives_a_view(run, traced):
    def written(x, i):
        y = x * 1
        row = y[i]
        y[:, 1] = 7
        row[0] = 5
        return [y, row]

    function = ts.jit.to_static(written, full_graph=True) if traced else written
    for i, expected in [(0, [[5, 7], [0, 7]]), (-1, [[0, 7], [5, 7]]), (1, [[0, 7], [5, 7]])]:
        assert [out.tolist() for out in run(function, np.zeros((2, 2)), i)] == [expected, [5, 7]]


def test_an_empty_index_keeps_the_other_axes(run):
    assert run(lambda x, i: x[:, i], np.ones((2, 3)), np.zeros(0, "int64")).shape == (2, 0)


@pytest.mark.parametrize("key", [3, -4, (0, 0, 0), [0, 3], (..., ...), 1.5, "a", ([0, 1], [0, 2])])
def test_bad_keys_raise_index_errors_with_the_users_line(run, key):
    with pytest.raises(IndexError, match=r"test_indexing\.py:\d+"):
        run(lambda x: x[key], np.ones((3, 2)))

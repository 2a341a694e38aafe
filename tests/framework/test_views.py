import gc
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import twinstep as ts

VIEWS = [
    lambda x: x[::-1],
    lambda x: x[..., 1:],
    lambda x: x[None],
    lambda x: x.T,
    lambda x: x[:2],
    lambda x: x[...] if isinstance(x, np.ndarray) else x.detach(),
]


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99), st.booleans()), max_size=12))
def test_views_and_writes_share_memory_as_in_numpy(run, script):
    def play(x):
        live = [x * 1]
        for source, choice, writes in script:
            target = live[source % len(live)]
            if writes:
                target[...] = target[::-1] * 2 + choice
            else:
                live.append(VIEWS[choice % len(VIEWS)](target))
        return live

    x = np.arange(12.0).reshape(3, 4)
    for actual, expected in zip(run(play, x), play(x), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_a_write_through_a_view_is_in_the_gradient(run):
    def scaled(x):
        x.stop_gradient = False
        y = x * 1
        y[:1].scale_(3)
        return ts.grad(y, x)[0]

    np.testing.assert_array_equal(run(scaled, np.ones(3)), [3, 1, 1])


def test_gradients_use_the_value_from_before_a_write(run):
    def squared(x):
        x.stop_gradient = False
        y = x * 1
        z = y * y
        y[:] = 0
        return ts.grad(z, x)[0]

    np.testing.assert_array_equal(run(squared, [1.0, 2.0]), [2, 4])


def test_a_tracked_leaf_changes_only_under_no_grad():
    x = ts.to_tensor([1.0, 2.0], stop_gradient=False)
    for target in (x, x[:1]):
        with pytest.raises(ValueError, match="no_grad"):
            target[0] = 5
    with ts.no_grad():
        x[0] = 5
    x.detach()[1] = 6
    assert x.tolist() == [5, 6]
    assert x.is_leaf and not x.stop_gradient


@pytest.mark.parametrize("reshaped", [False, True])
def test_item_assignment_in_a_loop_reuses_the_buffer(reshaped):
    x = ts.zeros([40]).reshape([10, 4]) if reshaped else ts.zeros([10, 4])
    x[0] = 1
    addresses = set()
    for row in range(1, 10):
        x[row] = x[row - 1]
        x[row][0] = row
        x[[row], [1]] = 7
        addresses.add(ts.framework.context.context.mode.read(x).ctypes.data)
    assert len(addresses) == 1
    assert x[9].tolist() == [9, 7, 1, 1]


def test_a_write_leaves_copies_alone():
    x = ts.to_tensor([1.0, 2.0])
    copies = [
        x.clone(),
        x.numpy(),
        np.asarray(x),
        ts.to_tensor(x),
        x.expand([2]),
        x.flip(0).flip(0),
    ]
    x[0] = 9
    assert [copy.tolist() for copy in copies] == [[1, 2]] * len(copies)


def test_a_failed_write_changes_nothing():
    x = ts.to_tensor([[1.0, 2.0]])
    row = x[0]
    with pytest.raises(IndexError):
        row[[0, 5]] = 0
    assert row.tolist() == [1, 2] and x.tolist() == [[1, 2]]


def test_detach_keeps_no_graph_alive():
    y = ts.to_tensor([1.0], stop_gradient=False).exp()
    node, detached = weakref.ref(y._node), y.detach()
    detached[0] = 4
    assert y.tolist() == [4]
    del y
    gc.collect()
    assert node() is None

"""Numbers that tracing compilers get wrong. Each case runs twice, on fresh inputs, natively."""

import numpy as np
import pytest
from scipy import special

import twinstep as paddle
from twinstep.jit import to_static
from twinstep.nn import functional as F


@pytest.fixture
def twice():
    """Yield a traced function and a generator twice; the second call must reuse native code."""
    traced = []

    def rounds(function):
        traced.append(to_static(function, full_graph=True))
        return [(traced[0], np.random.default_rng(seed)) for seed in range(2)]

    yield rounds
    function = getattr(traced[0], "forward", traced[0])
    assert (function.counts.traced, function.counts.eager) == (1, 0)
    assert function.counts.reused
    ((trace,),) = (group.traces for group in function._cache.groups.values())
    assert trace.replay.routine.plan(()).is_native


def tensor(array, tracked=False):
    array = np.asarray(array)
    return paddle.to_tensor(
        array, "float32" if array.dtype.kind == "f" else None, None, not tracked
    )


def assert_close(actual, expected, atol=1e-5):
    assert actual.shape == list(np.shape(expected))
    np.testing.assert_allclose(actual.numpy(), expected, rtol=2e-5, atol=atol)


@pytest.mark.parametrize(
    ("small", "large", "axes"),
    [((1, 2), (0, 2), (0,)), ((), (4, 0), (0, 1)), ((3, 1, 2, 1), (3, 4, 2, 5), (1, 3))],
)
def test_gradient_of_a_broadcast_left_operand(twice, small, large, axes):
    for function, rng in twice(lambda a, b: paddle.sin(a * b)):
        a, b = rng.random(small), rng.random(large)
        x = tensor(a, True)
        function(x, tensor(b)).sum().backward()
        assert_close(x.grad, (b * np.cos(a * b)).sum(axes).reshape(small))


def test_repeated_indices_add_their_gradients(twice):
    for function, rng in twice(lambda x, index: x[index]):
        index, upstream, x = rng.integers(3, size=20), rng.random(20), tensor(rng.random(4), True)
        function(x, tensor(index)).backward(tensor(upstream))
        assert_close(x.grad, np.bincount(index, upstream, 4))


def test_nan_survives_reductions_clipping_and_zero_weights(twice):
    def spreads(x):
        return x.min(1), x.max(0), F.relu(x), x.clip(0, 1), 0 * x, x - x

    for function, rng in twice(spreads):
        x = rng.standard_normal((5, 43))
        x[rng.integers(5, size=4), rng.integers(43, size=4)] = np.nan, np.nan, np.inf, -np.inf
        with np.errstate(invalid="ignore"):
            wanted = x.min(1), x.max(0), np.maximum(x, 0), x.clip(0, 1), 0 * x, x - x
        for pair in zip(function(tensor(x)), wanted, strict=True):
            assert_close(*pair)


def test_masked_and_large_logits(twice):
    for function, rng in twice(lambda x: (x.logsumexp(0), F.log_softmax(x[:, 1:], 0))):
        x = np.float32(rng.random((9, 3)) + 900).astype(float)
        x[:, 0] = x[rng.integers(9), 1] = -np.inf
        total, logs = function(tensor(x))
        assert_close(total, special.logsumexp(x, 0))
        assert_close(logs, special.log_softmax(x[:, 1:], 0))


def test_variance_beside_a_large_mean(twice):
    for function, rng in twice(lambda x: (x.var(1), F.layer_norm(x, [50]))):
        x = rng.integers(8, size=(3, 50)) / 2 + 4096
        variance, normalised = function(tensor(x))
        assert_close(variance, x.var(1, ddof=1), 1e-3)
        assert_close(normalised, (x - x.mean(1)[:, None]) / x.std(1)[:, None], 1e-2)


def test_finite_gradients_at_zero(twice):
    for function, rng in twice(lambda x: paddle.linalg.norm(x, axis=0) + (x**0).sum(0)):
        x = rng.random((3, 2)) * [0, 1]
        leaf = tensor(x, True)
        function(leaf).sum().backward()
        assert_close(leaf.grad, x / np.linalg.norm(x[:, 1]))


def test_long_sums_do_not_drift(twice):
    for function, rng in twice(lambda x: (x.mean(), x.reshape([-1, 2]).sum(0))):
        value = np.float32(rng.random())
        mean, columns = function(tensor(np.full(3_000_000, value)))
        assert_close(mean, value)
        assert_close(columns, [1_500_000 * float(value)] * 2)


def test_integer_division_floors_and_refuses_zero(twice):
    for function, rng in twice(lambda a, b: (a // b, a % b)):
        a, b = rng.integers(-50, 50, 33), rng.choice([-7, -1, 3], 33)
        for pair in zip(function(tensor(a), tensor(b)), np.divmod(a, b), strict=True):
            np.testing.assert_array_equal(*pair)
        b[rng.integers(33)] = 0
        with pytest.raises(ZeroDivisionError):
            function(tensor(a), tensor(b))


def test_ids_outside_a_table_are_errors(twice):
    for function, rng in twice(lambda ids, table: F.embedding(ids, table).sum(1)):
        ids, table = rng.integers(6, size=4), rng.random((6, 2))
        assert_close(function(tensor(ids), tensor(table)), table[ids].sum(1))
        for ids[2] in (-1, 6, 2**40):
            with pytest.raises((IndexError, ValueError)):
                function(tensor(ids), tensor(table))


def test_dropout_uses_one_new_mask_both_ways(twice):
    masks = []
    for function, rng in twice(lambda x: F.dropout(x, 0.75)):
        x = tensor(rng.random(200) + 1, True)
        y = function(x)
        y.sum().backward()
        masks.append(y.numpy() != 0)
        assert_close(y, 4 * masks[-1] * x.numpy())
        assert_close(x.grad, 4.0 * masks[-1])
    assert 20 < (masks[0] != masks[1]).sum() < 130


def test_running_statistics_move_once_a_call(twice):
    mean = np.zeros(3)
    for layer, rng in twice(paddle.nn.BatchNorm1D(3, momentum=0.5)):
        x = rng.random((6, 3))
        layer(tensor(x))
        mean = (mean + x.mean(0)) / 2
        assert_close(layer._mean, mean)


def test_negative_strides_in_and_out(twice):
    def scatter(x):
        out = paddle.zeros([2, 14])
        out[::-1, ::-2] = x
        return out

    for function, rng in twice(scatter):
        x, wanted = rng.random((7, 2)), np.zeros((2, 14))
        wanted[::-1, ::-2] = x[::-1].T
        assert_close(function(tensor(x)[::-1].T), wanted)

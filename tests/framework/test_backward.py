import numpy as np
import pytest

import twinstep as ts


def leaf(value):
    return ts.to_tensor(value, dtype="float64", stop_gradient=False)


def test_derivatives_of_any_order(run):
    def derivatives(x):
        x.stop_gradient = False
        results = [ts.sin(x) * x]
        for _ in range(4):
            results += ts.grad(results[-1], x, create_graph=True)
        return results

    x = np.array([0.3, -1.2])
    for n, actual in enumerate(run(derivatives, x)):
        expected = x * np.sin(x + n * np.pi / 2) + n * np.sin(x + (n - 1) * np.pi / 2)
        np.testing.assert_allclose(actual, expected, rtol=1e-13)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (ts.prod, [2.0, 0, 3], [0, 6, 0]),
        (ts.prod, [2.0, 0, 0], [0, 0, 0]),
        (ts.max, [1.0, 3, 3], [0, 0.5, 0.5]),
        (lambda x: x**0, [0.0, 2], [0, 0]),
        (lambda x: ts.maximum(x, ts.ones_like(x)), [0.0, 1, 2], [0, 0.5, 1]),
        (lambda x: ts.where(x > 0, x, x * 2), [np.inf, -1], [1, 2]),
        (lambda x: x.astype("int64").astype("float64") + x * 0, [1.5], [0]),
        (ts.nn.functional.gelu, [-1e200, 1e200], [0, 1]),
        (ts.nn.functional.sigmoid, [-1e4, 0, 1e4], [0, 0.25, 0]),
    ],
)
def test_gradients_at_awkward_points(run, function, x, expected):
    def gradient(x):
        x.stop_gradient = False
        return ts.grad(function(x), x)[0]

    np.testing.assert_array_equal(run(gradient, x), expected)


def test_second_derivative_of_a_product_with_zeros():
    x = leaf([0.0, 0.0, 3.0])
    (first,) = ts.grad(ts.prod(x), x, create_graph=True)
    assert ts.grad(first[0], x)[0].tolist() == [0, 3, 0]


@pytest.mark.parametrize("shape", [(), (1,), (3,), (2, 1), (1, 3), (2, 3)])
def test_a_broadcast_gradient_has_its_inputs_shape(run, shape):
    def gradient(x, y):
        x.stop_gradient = False
        return ts.grad(x * y, x)[0]

    expected = np.full(shape, 6 / np.prod(shape))
    np.testing.assert_array_equal(
        run(gradient, np.ones(shape), np.ones((2, 3))), expected, strict=True
    )


def test_complex_gradients_point_uphill():
    z = ts.to_tensor([3 + 4j], stop_gradient=False)
    abs(z * z).backward()
    np.testing.assert_allclose(z.grad.numpy(), [6 + 8j], rtol=1e-6)


def test_gradients_accumulate_on_leaves_only_and_clear_to_zeros():
    x = leaf([1.0, 2.0])
    y = x * 3
    y.backward(retain_graph=True)
    y.backward()
    assert x.grad.tolist() == [6, 6] and y.grad is None
    x.clear_grad()
    assert x.grad.tolist() == [0, 0]
    with pytest.raises(RuntimeError, match="retain_graph"):
        y.backward()
    assert x.grad.tolist() == [0, 0]


def test_leaves_do_not_share_a_gradient():
    x, y = leaf([1.0]), leaf([1.0])
    (x + y).backward()
    x.grad[0] = 5
    assert y.grad.tolist() == [1]


def test_unused_inputs():
    x, unused = leaf(1.0), leaf(1.0)
    with pytest.raises(ValueError, match="allow_unused"):
        ts.grad(x * 2, [x, unused])
    assert ts.grad(x * 2, [x, unused], allow_unused=True)[1] is None


def test_hooks_see_the_whole_gradient_and_can_be_removed():
    x = leaf([1.0])
    y = x * 2
    handle = y.register_hook(lambda grad: grad * grad)
    (y * 3 + y).backward(retain_graph=True)
    assert x.grad.tolist() == [32]
    assert handle.remove() and not handle.remove()
    assert ts.grad(y * 3 + y, x)[0].tolist() == [8]


def test_no_grad_as_block_decorator_and_generator():
    x = leaf(1.0)

    @ts.no_grad()
    def generate():
        yield x * 2

    with ts.no_grad():
        assert (x * 2).stop_gradient
        with ts.enable_grad():
            assert not (x * 2).stop_gradient
    assert ts.no_grad(lambda: x * 2)().stop_gradient
    for item in generate():
        assert item.stop_gradient and ts.is_grad_enabled()


def test_a_long_chain_needs_no_recursion():
    x = leaf([1.0])
    y = x
    for _ in range(10_000):
        y = y.reshape([1])
    for _ in range(10_000):
        y = y + x
    y.backward()
    assert x.grad.tolist() == [10_001]

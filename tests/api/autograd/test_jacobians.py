import numpy as np
import pytest

import twinstep as ts
from twinstep.autograd import hessian, jacobian

MATRIX = np.array([[1.0, 2, 3], [4, 5, 6]])


def test_jacobian_by_several_inputs():
    x, unused = (ts.ones([size], "float64", requires_grad=True) for size in (3, 1))
    by_x, by_unused = jacobian(ts.to_tensor(MATRIX) @ x, [x, unused])
    assert (by_x.shape, by_x[-1, 1:].tolist(), by_x[:0].shape) == ([2, 3], [5, 6], [0, 3])
    np.testing.assert_array_equal((by_x * 2).numpy(), MATRIX * 2)
    assert by_unused.tolist() == [[0], [0]]


def test_batched_hessian_can_be_differentiated(run):
    def build(x):
        x.stop_gradient = False
        x = x.reshape([-1, 3])
        second = hessian((x**3).sum(1, keepdim=True), x, batch_axis=0)
        return [second[:], *ts.grad(second[:, 1, 1], x)]

    second, third = run(build, MATRIX)
    np.testing.assert_allclose(second, [np.diag(6 * row) for row in MATRIX])
    np.testing.assert_allclose(third, [[0, 6, 0]] * 2)


def test_inputs_with_too_many_axes_are_refused():
    x = ts.ones([2, 2], requires_grad=True)
    with pytest.raises(ValueError, match="at most one axis"):
        jacobian(x, x)
    with pytest.raises(ValueError, match="one number"):
        hessian(x, x, batch_axis=0)

import numpy as np
import pytest

import twinstep as ts
from twinstep.autograd import PyLayer


class Tanh(PyLayer):
    @staticmethod
    def forward(ctx, x, *, factor):
        y = ts.tanh(x)
        ctx.save_for_backward(y)
        ctx.factor = factor
        return y

    @staticmethod
    def backward(ctx, grad):
        (y,) = ctx.saved_tensor()
        return grad * (1 - y * y) * ctx.factor


def test_the_users_gradient_is_used_and_differentiated_again(run):
    def build(x):
        x.stop_gradient = False
        (first,) = ts.grad(Tanh.apply(x, factor=2), x, create_graph=True)
        return [first, *ts.grad(first, x)]

    x = np.array([0.3, -1.0])
    first, second = run(build, x)
    slope = 2 / np.cosh(x) ** 2
    np.testing.assert_allclose([first, second], [slope, -4 * np.tanh(x) * slope])


class Several(PyLayer):
    @staticmethod
    def forward(ctx, x, y, seen):
        ctx.seen, constant = seen, x + 1
        ctx.mark_non_differentiable(constant)
        ctx.set_materialize_grads(False)
        return x, "label", y * 2, constant

    @staticmethod
    def backward(ctx, *grads):
        ctx.seen.extend(grads)
        return -grads[0], None


def test_several_inputs_and_outputs():
    x, y, seen = ts.ones([2], requires_grad=True), ts.ones([1], requires_grad=True), []
    same, label, _, constant = Several.apply(x, y, seen)
    same.backward()
    assert (label, constant.stop_gradient, x.is_leaf) == ("label", True, True)
    assert (x.grad.tolist(), y.grad, seen[1:]) == ([-1, -1], None, [None, None])
    with pytest.raises(RuntimeError, match="retain_graph"):
        same.backward()


@pytest.mark.parametrize(
    ("gradients", "message"),
    [(lambda grad: (grad, grad), "2 gradients for 1"), (lambda grad: grad.sum(), "its input is")],
)
def test_a_wrong_gradient_is_an_error(gradients, message):
    class Wrong(Tanh):
        backward = staticmethod(lambda ctx, grad: gradients(grad))

    with pytest.raises(ValueError, match=f"Wrong: .*{message}"):
        Wrong.apply(ts.ones([2], requires_grad=True), factor=1).backward()

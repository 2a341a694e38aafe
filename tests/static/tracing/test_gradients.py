"""Differentiating a traced function's results from outside, and whole training steps."""

import numpy as np
import pytest

import twinstep as paddle
from twinstep import nn, optimizer
from twinstep.jit import to_static
from twinstep.nn import functional as F
from twinstep.static.tracing.gradients import Segment


def tracked(*shape):
    x = paddle.rand(shape)
    x.stop_gradient = False
    return x


def grads(layer):
    return [parameter.grad for parameter in layer.parameters()]


def test_derivatives_of_every_order():
    function = to_static(lambda x: paddle.exp(2 * x) + x**4)
    for value in (0.5, -0.25):
        x = paddle.to_tensor(value, "float64", stop_gradient=False)
        y = function(x)
        for order, power in enumerate((4 * value**3, 12 * value**2, 24 * value, 24), 1):
            (y,) = paddle.grad(y, x, create_graph=True)
            assert y.item() == pytest.approx(2**order * np.exp(2 * value) + power)
    assert function.counts.reused == 1


def test_the_backward_pass_is_compiled_once(monkeypatch):
    walks, walk = [], Segment.walk
    monkeypatch.setattr(Segment, "walk", lambda *args: walks.append(0) or walk(*args))
    function = to_static(lambda x: paddle.sin(x * 3))
    for _ in range(3):
        x = tracked(4)
        function(x).sum().backward()
        np.testing.assert_allclose(x.grad, 3 * np.cos(3 * x.numpy()), atol=1e-5)
    assert (len(walks), len(function.programs)) == (1, 2)


def test_several_calls_before_one_backward_in_both_modes(as_in_eager):
    def scenario(compiled):
        model = compiled(
            nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1D(3), nn.Dropout(0.3), nn.Tanh())
        )
        for training in (True, False, True):
            model.train() if training else model.eval()
            h = x = tracked(4, 3)
            for _ in range(3):
                h = model(h)
            with paddle.no_grad():
                model[0].weight.scale_(0.5)
            (h * paddle.rand([4, 3])).sum().backward()
            yield h, x.grad, grads(model), list(model.state_dict().values())

    assert as_in_eager(scenario).counts == (5, 4, 0)


class TwoHeads(nn.Layer):
    def __init__(self):
        super().__init__()
        self.trunk, self.left, self.right, self.apart = (nn.Linear(2, 2) for _ in range(4))

    def forward(self, x):
        features = paddle.tanh(self.trunk(x)).flatten()
        with paddle.no_grad():
            fixed = features * 2
        return features, self.left(features) * fixed, self.right(features.detach()), self.apart(x)


def test_outputs_keep_their_own_graphs(as_in_eager):
    def scenario(compiled):
        model = compiled(TwoHeads())
        for _ in range(2):
            model.clear_gradients(False)
            features, left, right, apart = model(paddle.rand([1, 2]))
            yield paddle.grad(left, features, retain_graph=True)
            features.register_hook(lambda grad: grad * 3)
            features.retain_grads()
            for output in (left, right, apart):
                output.backward()
                yield grads(model), features.grad
            with pytest.raises(RuntimeError, match="retain_graph"):
                left.backward()

    assert as_in_eager(scenario).counts == (1, 1, 0)


def test_stop_gradient_and_parameters_may_change(as_in_eager):
    def scenario(compiled):
        model = compiled(nn.Linear(2, 2))
        for step in range(8):
            x = paddle.rand([2])
            x.stop_gradient, model.weight.stop_gradient = bool(step & 1), bool(step & 2)
            if step == 4:
                model.bias = model.create_parameter([2])
            model(x).sum().backward()
            yield x.grad, grads(model)

    as_in_eager(scenario)


def test_gradients_taken_inside_can_be_differentiated_outside(as_in_eager):
    def scenario(compiled):
        net = nn.Sequential(nn.Linear(1, 4), nn.Tanh(), nn.Linear(4, 1))

        @compiled
        def residual(x):
            x.stop_gradient = False
            (slope,) = paddle.grad(net(x), x, create_graph=True)
            return paddle.grad(slope, x, create_graph=True)[0]

        for _ in range(3):
            x = paddle.rand([5, 1])
            residual(x).square().mean().backward()
            yield x, x.grad, grads(net)

    assert as_in_eager(scenario).counts == (2, 1, 0)


def test_a_backward_pass_inside_goes_on_outside(as_in_eager):
    def scenario(compiled):
        layer = nn.Linear(2, 2)
        first = compiled(lambda x: paddle.tanh(layer(x)))
        second = compiled(lambda h, x: (h * h).sum().backward())
        slope = compiled(lambda h, x: paddle.grad(h, x, retain_graph=True))
        for _ in range(3):
            x = tracked(2)
            h = first(x) * 2
            yield slope(h, x), second(h, x), x.grad, grads(layer)

    as_in_eager(scenario)


def test_a_step_that_detaches_its_recurrent_state_is_reused(as_in_eager):
    def scenario(compiled):
        cell, h = nn.GRUCell(2, 2), paddle.zeros([1, 2])

        @compiled
        def step(x, h):
            _, h = cell(x, h.detach())
            h.sum().backward()
            return h

        for _ in range(5):
            h = step(paddle.rand([1, 2]), h)
            yield h, grads(cell)

    assert as_in_eager(scenario).counts == (3, 2, 0)


def test_writes_to_a_tracked_argument(as_in_eager):
    def function(x, weight):
        x[1:] = x[:-1] * weight
        return x.detach()

    def scenario(compiled):
        traced = compiled(function)
        for view in (False, False, True, True):
            leaf, weight = tracked(4), tracked(1)
            whole = leaf * 2
            x = whole[1:] if view else whole
            detached = traced(x, weight)
            (whole * paddle.rand([4])).sum().backward()
            detached[0] = 9.0
            yield x, whole, detached, leaf.grad, weight.grad

    assert as_in_eager(scenario).counts == (2, 2, 0)


def test_hooks_and_new_leaves_made_inside(as_in_eager):
    def function(x):
        leaf = paddle.ones([2])
        leaf.stop_gradient = False
        inner, kept = x * 2, x * leaf
        inner.register_hook(lambda grad: grad * x.detach())
        kept.retain_grads()
        return inner.exp() + kept, leaf, kept

    def scenario(compiled):
        traced = compiled(function)
        for _ in range(3):
            x = tracked(2)
            out, leaf, kept = traced(x)
            out.sum().backward()
            yield x.grad, leaf, leaf.grad, kept.grad

    as_in_eager(scenario)


def test_a_hook_or_retain_grads_on_an_argument(as_in_eager):
    def function(leaf, computed):
        leaf.stop_gradient = False
        leaf.register_hook(lambda grad: grad * 2)
        return leaf * computed

    def scenario(compiled):
        hooks, retains = compiled(function), compiled(lambda x: x.retain_grads() or x * 3)
        for _ in range(3):
            leaf, computed = paddle.rand([2]), tracked(2) * 2
            (hooks(leaf, computed) + retains(computed)).sum().backward()
            yield leaf.grad, computed.grad

    as_in_eager(scenario)


def test_a_py_layer_keeps_its_own_gradient(as_in_eager):
    class Reversed(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            return -grad * ctx.saved_tensor()[0]

    def scenario(compiled):
        forward = compiled(lambda x: Reversed.apply(x + 1).exp())
        whole = compiled(lambda x: Reversed.apply(x + 1).exp().sum().backward())
        for _ in range(3):
            x, y = tracked(2), tracked(2)
            forward(x).sum().backward()
            whole(y)
            yield x.grad, y.grad

    assert as_in_eager(scenario).functions[1].counts.reused == 2


def test_sizes_that_depend_on_data(as_in_eager):
    def scenario(compiled):
        function = compiled(lambda x: (paddle.sin(x[x > 0.5]).reshape([-1, 1]), x[x < 0.3].sum()))
        for _ in range(6):
            x = tracked(6)
            picked, total = function(x)
            (picked.sum() + total).backward()
            yield picked, x.grad

    assert as_in_eager(scenario, full_graph=True).counts == (5, 1, 0)


class Tied(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embedding, self.norm, self.dropout = (
            nn.Embedding(5, 4),
            nn.BatchNorm1D(4),
            nn.Dropout(0.25),
        )
        self.unused = nn.Linear(1, 1)

    def forward(self, ids):
        return self.dropout(self.norm(self.embedding(ids))) @ self.embedding.weight.T


@pytest.mark.parametrize("kind", ["SGD", "Momentum", "AdamW"])
@pytest.mark.parametrize("clearing", ["last", "first", "to None", "outside"])
def test_a_whole_step_matches_eager_step_for_step(as_in_eager, kind, clearing):
    def scenario(compiled):
        model, schedule = Tied(), optimizer.lr.StepDecay(0.1, 2, 0.5)
        clip = nn.ClipGradByGlobalNorm(0.5)
        opt = getattr(optimizer, kind)(schedule, parameters=model.parameters(), grad_clip=clip)

        @compiled
        def step(ids, labels):
            if clearing == "first":
                opt.clear_grad()
            loss = F.cross_entropy(model(ids), labels)
            loss.backward()
            opt.step()
            if clearing in ("last", "to None"):
                opt.clear_grad(clearing == "last")
            return loss

        for at in range(6):
            loss = step(paddle.randint(0, 5, [6]), paddle.randint(0, 5, [6]))
            yield loss, list(model.state_dict().values()), grads(model) if at == 5 else None
            schedule.step()
            if clearing == "outside":
                opt.clear_grad()

    outcome = as_in_eager(scenario, full_graph=True)
    assert outcome.counts == (4, 2, 0) or outcome.counts == (5, 1, 0), outcome
    assert len(outcome.functions[0].programs) == 1
    assert not outcome.warnings


def test_accumulation_with_a_scheduler_inside(as_in_eager):
    def scenario(compiled):
        model, schedule = nn.Linear(2, 1), optimizer.lr.ExponentialDecay(0.1, 0.9)
        opt = optimizer.Adam(schedule, parameters=model.parameters())

        @compiled
        def step(x, update):
            model(x).square().mean().backward()
            if update:
                opt.step()
                opt.clear_grad()
                schedule.step()

        for at in range(18):
            step(paddle.rand([3, 2]), at % 3 == 2)
            yield model.parameters(), opt.get_lr()

    outcome = as_in_eager(scenario)
    assert outcome.counts[0] >= 8, outcome
    assert len(outcome.functions[0].programs) <= 3


def test_state_is_updated_in_place_unless_something_else_holds_it():
    model = nn.Linear(2, 1, weight_attr=nn.initializer.Constant(1.0), bias_attr=False)
    opt = optimizer.SGD(0.5, parameters=model.parameters())

    @to_static
    def step(x):
        model(x).sum().backward()
        opt.step()
        opt.clear_grad()

    for _ in range(2):
        step(paddle.ones([2]))
    address = model.weight._data.ctypes.data
    step(paddle.ones([2]))
    assert model.weight._data.ctypes.data == address
    before, alias = model.weight.clone(), model.weight.detach()
    step(paddle.ones([2]))
    assert (before.tolist(), alias.tolist()) == ([[-0.5]] * 2, [[-1.0]] * 2)


def test_a_hook_added_later_is_part_of_the_step(as_in_eager):
    def scenario(compiled):
        model, factor = nn.Linear(2, 1), [2.0]
        step = compiled(lambda x: model(x).sum().backward())
        for at in range(9):
            step(paddle.rand([2]))
            yield grads(model)
            if at == 2:
                handle = model.weight.register_hook(lambda grad: grad * factor[0])
            factor[0] += at == 4
            if at == 6:
                handle.remove()

    as_in_eager(scenario)

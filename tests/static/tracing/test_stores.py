"""A function that leaves new tensors in attributes, items or variables is still reused."""

import types

import pytest

import twinstep as paddle
from twinstep import nn


def attribute():
    state = types.SimpleNamespace(h=paddle.zeros([3]))

    def function(x):
        state.h = paddle.tanh(state.h + x)
        return state.h

    return function, lambda: state.h, lambda h: setattr(state, "h", h)


def buffer():
    layer = nn.Layer()
    layer.register_buffer("mean", paddle.zeros([3]))

    def function(x):
        layer.mean = 0.9 * layer.mean + x
        return x - layer.mean

    return function, layer.state_dict, lambda h: setattr(layer, "mean", h)


def closure_variable():
    state = None

    def function(x):
        nonlocal state
        state = (x, x * 2) if state is None else (x, state[0] + state[1])
        return state[1]

    def reset(h):
        nonlocal state
        state = (h, h)

    return function, lambda: state, reset


def items():
    last, pair = {"x": paddle.ones([3])}, [paddle.zeros([3]), paddle.ones([3])]

    def function(x):
        pair[0], pair[1] = pair[1], pair[0] + last["x"]
        last["x"] = x

    return function, lambda: (last, pair), lambda h: last.update(x=h)


@pytest.mark.parametrize("build", [attribute, buffer, closure_variable, items])
def test_a_store_is_replayed(as_in_eager, build):
    def scenario(compiled):
        function, look, reset = build()
        function, kept = compiled(function), []
        for step in range(10):
            kept.append(function(paddle.rand([3])))
            yield kept, look()
            if step == 5:
                reset(paddle.rand([3]))

    outcome = as_in_eager(scenario)
    assert outcome.counts[0] >= 7, outcome
    assert not outcome.warnings


def test_an_activation_that_a_hook_keeps_is_on_the_tape(as_in_eager):
    def scenario(compiled):
        model, kept = nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 1)), {}
        model[1].register_forward_post_hook(lambda _, x, y: kept.update(y=y))
        model = compiled(model)
        for _ in range(6):
            yield paddle.grad(model(paddle.rand([2])), kept["y"]), kept

    assert as_in_eager(scenario).counts == (3, 3, 0)


def test_a_step_with_weight_norm_is_reused(as_in_eager):
    def scenario(compiled):
        layer = nn.utils.weight_norm(nn.Linear(2, 2))
        optimizer = paddle.optimizer.Adam(0.1, parameters=layer.parameters())

        @compiled
        def step(x):
            layer(x).square().sum().backward()
            optimizer.step()
            optimizer.clear_grad()

        for _ in range(5):
            step(paddle.rand([2]))
            yield layer.weight, layer.parameters()

    assert as_in_eager(scenario).counts == (3, 2, 0)


def test_a_store_that_is_deleted_or_skipped(as_in_eager):
    def scenario(compiled):
        state = types.SimpleNamespace()

        @compiled
        def function(x, action):
            if action == "store":
                state.h = x + getattr(state, "h", 0)
            elif action == "delete":
                vars(state).pop("h", None)

        for action in ["store", "store", "store", "skip", "delete", "delete"] * 3:
            function(paddle.rand([2]), action)
            yield vars(state)

    as_in_eager(scenario)

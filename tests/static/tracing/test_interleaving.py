"""A state machine makes the same changes to two worlds, one traced, and compares them."""

import types

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import twinstep as paddle
from twinstep import nn, optimizer

GAINS = {}  # a global for each world


class Model(nn.Layer):
    def __init__(self, config):
        super().__init__()
        self.config, self.offset = config, 0.0
        self.memory = paddle.zeros([2])
        self.first, self.second = nn.Linear(2, 2), nn.Linear(2, 2)
        self.norm, self.dropout = nn.BatchNorm1D(2), nn.Dropout(0.5)

    def forward(self, x, axis=-1):
        h = self.dropout(paddle.tanh(self.norm(self.first(x)))) + self.offset
        for shift in self.config.shifts:
            h = h + shift
        h = h + self.memory
        self.memory = h.detach().mean(0) * 0.1
        h = self.second(h) * self.config.table.get("scale", 1.0)
        return paddle.cumsum(h if x.sum() > 0 else -h, axis)


class World:
    def __init__(self, compiled):
        paddle.set_default_dtype("float64")
        paddle.seed(0)
        self.config = types.SimpleNamespace(shifts=[], table={})
        self.model, self.pending = Model(self.config), []
        self.schedule = optimizer.lr.StepDecay(0.05, 1, 0.5)
        self.optimizer = optimizer.Momentum(self.schedule, parameters=self.model.parameters())
        GAINS[compiled], cell = 1.0, 0.5

        def set_cell(value):
            nonlocal cell
            cell = value

        def forward(x, axis):
            return self.model(x, axis) * GAINS[compiled] + cell

        def step(x, update):
            loss = paddle.sin(forward(x, -1)).mean()
            loss.backward()
            if update:
                self.optimizer.step()
                self.optimizer.clear_grad()
            return loss

        def write(a, b):
            a[0] += cell
            return a.add_(b) * b

        self.key, self.set_cell = compiled, set_cell
        functions = map(paddle.jit.to_static if compiled else lambda f: f, (forward, step, write))
        self.forward, self.step, self.write = functions

    def state(self):
        tensors = [*self.model.state_dict().values(), self.model.memory]
        # `.grad` would turn a cleared gradient into a tensor, and so hide that state from tracing.
        return [
            *tensors,
            *(x._grad if isinstance(x._grad, paddle.Tensor) else x._grad is None for x in tensors),
        ]


def assert_alike(got, wanted):
    for a, b in zip(got, wanted, strict=True):
        assert type(a) is type(b)
        if isinstance(a, paddle.Tensor):
            assert a.stop_gradient == b.stop_gradient
        np.testing.assert_allclose(a, b, rtol=1e-7, atol=1e-9, strict=True)


numbers = st.sampled_from([0.5, 1.0, -2.0])
seeds = st.integers(0, 99)
rows = st.sampled_from([3, 4])


class Twins(RuleBasedStateMachine):
    reused = 0

    def __init__(self):
        super().__init__()
        self.worlds = World(False), World(True)

    def both(self, action, seed=0):
        results = []
        for world in self.worlds:
            paddle.seed(seed)
            results.append(action(world))
        if isinstance(results[0], list):
            assert_alike(results[1], results[0])

    def calls(self, action, seed):
        """A change can only be missed by a trace that is kept, so call more than once."""
        for offset in range(2):
            self.both(action, seed + offset)

    @rule(seed=seeds, rows=rows, axis=st.sampled_from([-1, -2]), tracked=st.booleans())
    def forward(self, seed, rows, axis, tracked):
        def action(world):
            x = paddle.randn([rows, 2])
            x.stop_gradient = not tracked
            world.pending.append(world.forward(x, axis))
            return world.pending[-1:]

        self.calls(action, seed)

    @rule(seed=seeds)
    def evaluate(self, seed):
        self.calls(paddle.no_grad(lambda world: [world.forward(paddle.randn([3, 2]), -1)]), seed)

    @rule()
    def backward(self):
        def action(world):
            sum((paddle.sin(y).sum() for y in world.pending), paddle.zeros([])).backward()
            world.pending.clear()

        self.both(action)

    @rule(seed=seeds, rows=rows, update=st.booleans())
    def step(self, seed, rows, update):
        self.calls(lambda world: [world.step(paddle.randn([rows, 2]), update)], seed)

    @rule(seed=seeds, first=st.integers(0, 2), second=st.integers(0, 3))
    def write(self, seed, first, second):
        def action(world):
            x = paddle.randn([4])
            a = x[first : first + 2]
            b = (
                paddle.randn([2])
                if second == 3
                else a
                if first == second
                else x[second : second + 2]
            )
            return [world.write(a, b), x, b]

        self.calls(action, seed)

    @rule(value=numbers, where=st.integers(0, 5))
    def change_a_number(self, value, where):
        changes = [
            lambda world: GAINS.update({world.key: value}),
            lambda world: world.set_cell(value),
            lambda world: setattr(world.model, "offset", value),
            lambda world: world.config.table.update(scale=value),
            lambda world: world.config.shifts.append(value),
            lambda world: world.config.shifts.clear() or world.config.table.clear(),
        ]
        self.both(changes[where])

    @rule(name=st.sampled_from(["", "norm", "dropout"]), training=st.booleans())
    def switch_mode(self, name, training):
        self.both(lambda world: world.model.get_sublayer(name).train(training))

    @rule(seed=seeds)
    def replace_a_parameter(self, seed):
        self.both(lambda w: setattr(w.model.first, "bias", w.model.create_parameter([2])), seed)

    @rule(seed=seeds)
    def replace_a_sublayer(self, seed):
        self.both(lambda world: setattr(world.model, "second", nn.Linear(2, 2)), seed)

    @rule(stop=st.booleans())
    def flip_stop_gradient(self, stop):
        self.both(lambda world: setattr(world.model.first.weight, "stop_gradient", stop))

    @rule(seed=seeds)
    def load_a_value(self, seed):
        self.both(lambda world: world.model.first.weight.set_value(paddle.randn([2, 2])), seed)

    @rule(to_zero=st.booleans())
    def update_outside(self, to_zero):
        def action(world):
            world.optimizer.step()
            world.optimizer.clear_grad(to_zero)
            world.schedule.step()

        self.both(action)

    @invariant()
    def same_state(self):
        assert_alike(self.worlds[1].state(), self.worlds[0].state())

    def teardown(self):
        paddle.set_default_dtype("float32")
        traced = self.worlds[1]
        Twins.reused += traced.forward.counts.reused + traced.step.counts.reused


@pytest.mark.filterwarnings("ignore::twinstep.jit.TracingWarning")
def test_no_sequence_of_calls_and_changes_differs_from_eager():
    options = settings(
        max_examples=10,
        stateful_step_count=40,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Twins, settings=options)
    assert Twins.reused >= 10

"""The nine models, each written once over the operations that every framework module supplies."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Sizes = dict[str, int]
LEARNING_RATE = 1e-3
HEADS = 4


@dataclass
class Problem:
    """A model with its data. `loss(ops, parameters, *inputs)` is a scalar in any framework.

    Parameters named `*.matrix` are [in, out], and `*.filter` [out, in, height, width]. Those named
    `*.running_*` are not trained. `flops` counts only the products that a step cannot avoid.
    """

    loss: Callable[..., Any]
    inputs: list[np.ndarray]
    parameters: dict[str, np.ndarray] = field(default_factory=dict)
    flops: int = 0
    trains: bool = True

    def add_linear(self, rng, name, fan_in, fan_out, rows):
        """Add a linear layer's parameters, and the cost of applying it to `rows` rows."""
        self.parameters[f"{name}.matrix"] = _normal(rng, fan_in, fan_out) / math.sqrt(fan_in)
        self.parameters[f"{name}.bias"] = _normal(rng, fan_out) / 10
        self.flops += 2 * rows * fan_in * fan_out * (3 if self.trains else 1)

    def add_norm(self, name, width):
        """Add a normalisation's scale and shift."""
        self.parameters[f"{name}.scale"] = np.ones(width, np.float32)
        self.parameters[f"{name}.bias"] = np.zeros(width, np.float32)

    @property
    def resident_bytes(self):
        """The inputs, the parameters and Adam's two moments."""
        weights = sum(array.nbytes for array in self.parameters.values())
        return sum(array.nbytes for array in self.inputs) + weights * (3 if self.trains else 1)


def _normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def _linear(ops, p, name, x):
    return ops.linear(x, p[f"{name}.matrix"], p[f"{name}.bias"])


def _norm(ops, p, name, x):
    return ops.layer_norm(x, p[f"{name}.scale"], p[f"{name}.bias"])


def _add_stack(problem, rng, widths, rows):
    for layer, (fan_in, fan_out) in enumerate(itertools.pairwise(widths)):
        problem.add_linear(rng, layer, fan_in, fan_out, rows)


def _stack(ops, p, x, layers, activation):
    for layer in range(layers):
        x = activation(_linear(ops, p, layer, x))
    return _linear(ops, p, layers, x)


def mlp(rng, batch, features, width, layers=2, classes=10):
    """A ReLU classifier."""

    def loss(ops, p, x, labels):
        return ops.cross_entropy(_stack(ops, p, x, layers, ops.relu), labels)

    problem = Problem(loss, [_normal(rng, batch, features), rng.integers(classes, size=batch)])
    _add_stack(problem, rng, [features, *[width] * layers, classes], batch)
    problem.flops -= 2 * batch * features * width  # The input needs no gradient.
    return problem


def pinn(rng, points, width, layers=3):
    """The residual of a Helmholtz equation in two dimensions, through second derivatives."""

    def loss(ops, p, x, source):
        u, laplacian = ops.with_laplacian(lambda at: _stack(ops, p, at, layers, ops.tanh), x)
        residual = laplacian + u - source
        return (residual * residual).mean()

    x = _normal(rng, points, 2)
    problem = Problem(loss, [x, np.sin(x).prod(axis=1, keepdims=True)])
    # Each layer carries at least the value, two first derivatives and the Laplacian.
    _add_stack(problem, rng, [2, *[width] * layers, 1], 4 * points)
    return problem


def cnn(rng, batch, side, channels, classes=10):
    """Three blocks of convolution, batch norm, ReLU and pooling."""
    widths = [3, channels, 2 * channels, 2 * channels]

    def loss(ops, p, x, labels):
        for block in range(3):
            x = ops.relu(ops.batch_norm(ops.conv(x, p[f"{block}.filter"]), p, block))
            x = ops.max_pool(x) if block < 2 else ops.mean_pool(x)
        return ops.cross_entropy(_linear(ops, p, "head", x), labels)

    problem = Problem(loss, [_normal(rng, batch, 3, side, side), rng.integers(classes, size=batch)])
    for block, (fan_in, fan_out) in enumerate(itertools.pairwise(widths)):
        weight = _normal(rng, fan_out, fan_in, 3, 3) / math.sqrt(9 * fan_in)
        problem.parameters[f"{block}.filter"] = weight
        problem.parameters[f"{block}.running_mean"] = np.zeros(fan_out, np.float32)
        problem.parameters[f"{block}.running_variance"] = np.ones(fan_out, np.float32)
        problem.add_norm(block, fan_out)
        problem.flops += 2 * weight.size * batch * (side >> block) ** 2 * (3 if block else 2)
    problem.add_linear(rng, "head", widths[-1], classes, batch)
    return problem


def gpt(rng, batch, length, head_width, vocabulary, layers=2, trains=True):
    """A causal pre-norm transformer that predicts tokens."""
    width, rows = HEADS * head_width, batch * length

    def loss(ops, p, tokens, positions, labels):
        x = ops.embedding(tokens, p["tokens"]) + ops.embedding(positions, p["positions"])
        for i in range(layers):
            mixed = _linear(ops, p, f"{i}.qkv", _norm(ops, p, f"{i}.norm1", x))
            heads = [part.reshape([batch, -1, HEADS, head_width]) for part in ops.split(mixed, 3)]
            attended = ops.causal_attention(*heads).reshape([batch, -1, width])
            x = x + _linear(ops, p, f"{i}.out", attended)
            hidden = ops.gelu(_linear(ops, p, f"{i}.up", _norm(ops, p, f"{i}.norm2", x)))
            x = x + _linear(ops, p, f"{i}.down", hidden)
        logits = _linear(ops, p, "head", _norm(ops, p, "norm", x))
        return ops.cross_entropy(logits.reshape([-1, vocabulary]), labels.reshape([-1]))

    tokens, labels = rng.integers(vocabulary, size=(2, batch, length))
    problem = Problem(loss, [tokens, np.arange(length), labels], trains=trains)
    problem.parameters["tokens"] = _normal(rng, vocabulary, width)
    problem.parameters["positions"] = _normal(rng, length, width)
    shapes = {"qkv": (1, 3), "out": (1, 1), "up": (1, 4), "down": (4, 1)}
    for i in range(layers):
        for name, (fan_in, fan_out) in shapes.items():
            problem.add_linear(rng, f"{i}.{name}", fan_in * width, fan_out * width, rows)
        problem.add_norm(f"{i}.norm1", width)
        problem.add_norm(f"{i}.norm2", width)
        problem.flops += 2 * rows * length * width * (3 if trains else 1)
    problem.add_norm("norm", width)
    problem.add_linear(rng, "head", width, vocabulary, rows)
    return problem


def inference(rng, **sizes):
    """The transformer's forward pass on one sequence."""
    return gpt(rng, batch=1, layers=4, trains=False, **sizes)


def lstm(rng, batch, steps, features, width, classes=10):
    """An LSTM cell unrolled by a Python loop, and a classifier on its last state."""

    def loss(ops, p, sequence, zeros, labels):
        hidden = cell = zeros
        for step in range(steps):
            gates = _linear(ops, p, "cell", ops.concat([sequence[step], hidden]))
            enter, forget, new, show = ops.split(gates, 4)
            cell = ops.sigmoid(forget) * cell + ops.sigmoid(enter) * ops.tanh(new)
            hidden = ops.sigmoid(show) * ops.tanh(cell)
        return ops.cross_entropy(_linear(ops, p, "head", hidden), labels)

    sequence, zeros = _normal(rng, steps, batch, features), np.zeros((batch, width), np.float32)
    problem = Problem(loss, [sequence, zeros, rng.integers(classes, size=batch)])
    problem.add_linear(rng, "cell", features + width, 4 * width, steps * batch)
    problem.flops -= 2 * steps * batch * features * 4 * width  # The input needs no gradient.
    problem.add_linear(rng, "head", width, classes, batch)
    return problem


def recommender(rng, batch, users, items, width):
    """Two embedding tables under a small network, all trained by dense Adam."""

    def loss(ops, p, user_ids, item_ids, clicked):
        user, item = ops.embedding(user_ids, p["users"]), ops.embedding(item_ids, p["items"])
        logits = _stack(ops, p, ops.concat([user, item, user * item]), 1, ops.relu)
        return ops.binary_cross_entropy(logits, clicked)

    clicked = rng.integers(2, size=(batch, 1)).astype(np.float32)
    problem = Problem(loss, [*(rng.integers(n, size=batch) for n in (users, items)), clicked])
    problem.parameters.update(users=_normal(rng, users, width), items=_normal(rng, items, width))
    _add_stack(problem, rng, [3 * width, 2 * width, 1], batch)
    return problem


def chain(rng, rows, width):
    """Scale, layer norm, GELU and softmax cross-entropy: no matrix product at all."""

    def loss(ops, p, x, labels):
        normal = _norm(ops, p, "norm", x * p["input.scale"] + p["input.bias"])
        return ops.cross_entropy(ops.gelu(normal), labels)

    problem = Problem(loss, [_normal(rng, rows, width), rng.integers(width, size=rows)])
    problem.add_norm("input", width)
    problem.add_norm("norm", width)
    return problem


WORKLOADS: dict[str, tuple[Callable[..., Problem], Sizes]] = {
    "tiny-mlp": (mlp, {"batch": 32, "features": 64, "width": 64}),
    "mlp": (mlp, {"batch": 128, "features": 784, "width": 256}),
    "pinn": (pinn, {"points": 1024, "width": 64}),
    "cnn": (cnn, {"batch": 32, "side": 32, "channels": 32}),
    "gpt": (gpt, {"batch": 8, "length": 64, "head_width": 32, "vocabulary": 512}),
    "lstm": (lstm, {"batch": 32, "steps": 16, "features": 64, "width": 128}),
    "recommender": (recommender, {"batch": 1024, "users": 20480, "items": 10240, "width": 32}),
    "chain": (chain, {"rows": 4096, "width": 512}),
    "inference": (inference, {"length": 32, "head_width": 64, "vocabulary": 512}),
}
SHAPES = ("round", "awkward")


def draw_sizes(workload: str, shape: str, seed: int) -> Sizes:
    """Sizes within 30% of the nominal ones (seed 0's round sizes). Awkward sizes are odd."""
    nominal = WORKLOADS[workload][1]
    if shape == "round" and seed == 0:
        return nominal
    rng = np.random.default_rng([seed, SHAPES.index(shape), *workload.encode()])
    drawn = {name: size * rng.uniform(0.7, 1.3) for name, size in nominal.items()}
    if shape == "awkward":
        return {name: int(size) | 1 for name, size in drawn.items()}
    units = {name: min(16, size // 4) for name, size in nominal.items()}
    return {name: round(size / units[name]) * units[name] for name, size in drawn.items()}


def make_problem(workload: str, sizes: Sizes) -> Problem:
    """The same model and data in every process."""
    return WORKLOADS[workload][0](np.random.default_rng(0), **sizes)

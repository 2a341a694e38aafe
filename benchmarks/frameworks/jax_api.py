"""JAX: the whole step under one `jax.jit`, with donated buffers and channels last."""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from workloads import LEARNING_RATE

_EPSILON = 1e-5


class Ops:
    """The models' operations. Batch norm leaves its new running statistics in `statistics`."""

    relu, tanh, sigmoid = map(staticmethod, (jax.nn.relu, jnp.tanh, jax.nn.sigmoid))

    def __init__(self):
        self.statistics = {}

    def linear(self, x, matrix, bias):
        # XLA's CPU products are fastest on plain matrices.
        return (x.reshape(-1, x.shape[-1]) @ matrix + bias).reshape(*x.shape[:-1], -1)

    def gelu(self, x):
        return x * 0.5 * (1 + lax.erf(x * 0.5**0.5))

    def embedding(self, ids, table):
        return table[ids]

    def cross_entropy(self, logits, labels):
        picked = jnp.take_along_axis(logits, labels[:, None], axis=1)[:, 0]
        return (jax.nn.logsumexp(logits, axis=1) - picked).mean()

    def binary_cross_entropy(self, logits, labels):
        return (jax.nn.softplus(logits) - logits * labels).mean()

    def split(self, x, parts):
        return jnp.split(x, parts, axis=-1)

    def concat(self, parts):
        return jnp.concatenate(parts, axis=-1)

    def layer_norm(self, x, scale, bias):
        return jax.nn.standardize(x, epsilon=_EPSILON) * scale + bias

    def conv(self, x, weight):
        layouts = ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(x, weight, (1, 1), "SAME", dimension_numbers=layouts)

    def batch_norm(self, x, p, name):
        mean = x.mean((0, 1, 2))
        variance = (x * x).mean((0, 1, 2)) - mean * mean
        for key, batch in ((f"{name}.running_mean", mean), (f"{name}.running_variance", variance)):
            self.statistics[key] = 0.9 * p[key] + 0.1 * batch
        scale = lax.rsqrt(variance + _EPSILON) * p[f"{name}.scale"]
        return (x - mean) * scale + p[f"{name}.bias"]

    def max_pool(self, x):
        return lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")

    def mean_pool(self, x):
        return x.mean((1, 2))

    def causal_attention(self, query, key, value):
        return jax.nn.dot_product_attention(query, key, value, is_causal=True)

    def with_laplacian(self, function, x):
        def along(axis, inner):
            direction = jnp.zeros_like(x).at[:, axis].set(1)
            return lambda at: jax.jvp(inner, (at,), (direction,))[1]

        return function(x), sum(along(axis, along(axis, function))(x) for axis in range(2))


def _convert(arrays):
    return [jnp.asarray(a.transpose(0, 2, 3, 1) if a.ndim == 4 else a) for a in arrays]


def build(_, mode, problem):
    """See the package's docstring."""
    parameters = {
        name: jnp.array(array.transpose(2, 3, 1, 0) if array.ndim == 4 else array)
        for name, array in problem.parameters.items()
    }

    def loss_of(trained, statistics, inputs):
        ops = Ops()
        return problem.loss(ops, trained | statistics, *inputs), ops.statistics

    if not problem.trains:
        forward = jax.jit(loss_of)
        return _convert, lambda *inputs: forward(parameters, {}, inputs)[0]

    @functools.partial(jax.jit, donate_argnums=0)
    def update(state, inputs):
        trained, statistics, first, second, count = state
        (loss, statistics), gradient = jax.value_and_grad(loss_of, has_aux=True)(
            trained, statistics, inputs
        )
        count += 1
        first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, gradient)
        second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, second, gradient)
        correction = jnp.sqrt(1 - 0.999**count)
        rate = LEARNING_RATE * correction / (1 - 0.9**count)
        trained = jax.tree.map(
            lambda p, m, v: p - rate * m / (jnp.sqrt(v) + 1e-8 * correction), trained, first, second
        )
        return (trained, statistics, first, second, count), loss

    statistics = {name: parameters.pop(name) for name in list(parameters) if ".running_" in name}
    moments = [jax.tree.map(jnp.zeros_like, parameters) for _ in range(2)]
    state = (parameters, statistics, *moments, jnp.zeros((), jnp.float32))

    def step(*inputs):
        nonlocal state
        state, loss = update(state, inputs)
        return loss

    return _convert, step

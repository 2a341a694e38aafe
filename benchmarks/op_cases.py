"""A case for each family of ops. `m` is the framework, and `F` its `nn.functional`."""

import importlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

SIDES = {"small": 32, "large": 768}


class Indices(NamedTuple):
    """An input of random integers below `limit`."""

    count: int
    limit: int


class OpCase(NamedTuple):
    """`shapes(n)` describes the inputs. `torch_form` is given where the two APIs differ."""

    shapes: Callable
    function: Callable
    torch_form: Callable | None = None


def _matrices(count):
    return lambda n: [(n, n)] * count


def _image(n):
    return (2, 8, 12, 12) if n == SIDES["small"] else (16, 32, 32, 32)


def _image_and_filter(per_group, side):
    return lambda n: [_image(n), (_image(n)[1], per_group or _image(n)[1], side, side)]


def _batch_norm(m, F, x, scale, bias):
    statistics = m.zeros_like(scale), m.ones_like(scale)
    return F.batch_norm(x, *statistics, scale, bias, training=True)


CASES = {
    "add": OpCase(_matrices(2), lambda m, F, x, y: x + y),
    "broadcast multiply": OpCase(lambda n: [(n, n), (n,)], lambda m, F, x, y: x * y),
    "where": OpCase(_matrices(2), lambda m, F, x, y: m.where(x > 0, x, y)),
    "cast to float16": OpCase(
        _matrices(1), lambda m, F, x: x.astype("float16"), lambda m, F, x: x.half()
    ),
    "exp": OpCase(_matrices(1), lambda m, F, x: m.exp(x)),
    "tanh": OpCase(_matrices(1), lambda m, F, x: m.tanh(x)),
    "gelu": OpCase(_matrices(1), lambda m, F, x: F.gelu(x)),
    "full sum": OpCase(_matrices(1), lambda m, F, x: x.sum()),
    "row sum": OpCase(_matrices(1), lambda m, F, x: x.sum(1)),
    "column sum": OpCase(_matrices(1), lambda m, F, x: x.sum(0)),
    "narrow max": OpCase(lambda n: [(n * n // 3, 3)], lambda m, F, x: m.amax(x, 1)),
    "cumsum": OpCase(_matrices(1), lambda m, F, x: m.cumsum(x, 1)),
    "softmax": OpCase(_matrices(1), lambda m, F, x: F.softmax(x, -1)),
    "layer norm": OpCase(
        lambda n: [(n, n), (n,), (n,)], lambda m, F, x, *rest: F.layer_norm(x, x.shape[1:], *rest)
    ),
    "batch norm": OpCase(lambda n: [_image(n), *[_image(n)[1:2]] * 2], _batch_norm),
    "cross-entropy": OpCase(
        lambda n: [(n, n), Indices(n, n)], lambda m, F, x, labels: F.cross_entropy(x, labels)
    ),
    "transpose": OpCase(_matrices(1), lambda m, F, x: x.t().reshape([-1])),
    "concat": OpCase(_matrices(2), lambda m, F, x, y: m.concat([x, y], 1)),
    "gather": OpCase(lambda n: [(8 * n, 64), Indices(8 * n, 8 * n)], lambda m, F, x, i: x[i]),
    "scatter": OpCase(
        lambda n: [(8 * n, 64), Indices(8 * n, 8 * n), (8 * n, 64)],
        lambda m, F, x, i, rows: m.index_add(x, i, 0, rows),
        lambda m, F, x, i, rows: m.index_add(x, 0, i, rows),
    ),
    "sort": OpCase(_matrices(1), lambda m, F, x: m.sort(x), lambda m, F, x: m.sort(x).values),
    "matmul": OpCase(_matrices(2), lambda m, F, x, y: x @ y),
    "batched matmul": OpCase(lambda n: [(n // 4, 32, 32)] * 2, lambda m, F, x, y: x @ y),
    "matrix-vector": OpCase(lambda n: [(n, n), (n,)], lambda m, F, x, y: x @ y),
    "vector-vector": OpCase(lambda n: [(n * n,)] * 2, lambda m, F, x, y: x @ y),
    "conv": OpCase(_image_and_filter(0, 3), lambda m, F, x, w: F.conv2d(x, w, padding=1)),
    "strided conv": OpCase(_image_and_filter(0, 3), lambda m, F, x, w: F.conv2d(x, w, stride=2)),
    "depthwise conv": OpCase(
        _image_and_filter(1, 3), lambda m, F, x, w: F.conv2d(x, w, padding=1, groups=x.shape[1])
    ),
    "max pool": OpCase(lambda n: [_image(n)], lambda m, F, x: F.max_pool2d(x, 2)),
    "average pool": OpCase(lambda n: [_image(n)], lambda m, F, x: F.avg_pool2d(x, 2)),
}


def _tensor(m, array, tracked=False):
    if m.__name__ == "torch":
        return m.tensor(array, requires_grad=tracked)
    return m.to_tensor(array, stop_gradient=not tracked)


def op_step(framework, compiled, name, size, dtype, backward):
    """A step that runs one case, and with `backward` the gradients of its float inputs too."""
    m, case, rng = importlib.import_module(framework), CASES[name], np.random.default_rng(0)
    is_torch, functional = framework == "torch", m.nn.functional
    function = case.torch_form if is_torch and case.torch_form else case.function
    shapes = case.shapes(SIDES[size])
    inputs = [
        _tensor(m, rng.integers(shape.limit, size=shape.count))
        if isinstance(shape, Indices)
        else _tensor(m, rng.standard_normal(shape).astype(dtype), tracked=backward)
        for shape in shapes
    ]
    floats = [at for at, shape in enumerate(shapes) if not isinstance(shape, Indices)]
    grad = m.autograd.grad if is_torch else m.grad

    def forward(*operands):
        return function(m, functional, *operands)

    def both(upstream, *operands):
        result = forward(*operands)
        return [result, *grad([result], [operands[at] for at in floats], [upstream])]

    if backward:
        upstream = rng.standard_normal(tuple(forward(*inputs).shape)).astype(dtype)
        inputs.insert(0, _tensor(m, upstream))
    step = both if backward else forward
    step = m.jit.to_static(step, full_graph=True) if compiled else step
    return lambda: step(*inputs)


def recorded_add(framework):
    """A step that adds two small tensors that need gradients."""
    m = importlib.import_module(framework)
    x, y = (_tensor(m, np.ones(16, np.float32), tracked=True) for _ in range(2))
    return lambda: x + y


def loader_epoch(framework):
    """A step that draws every shuffled batch of a data set of arrays."""
    m = importlib.import_module(framework)
    data = m.utils.data if framework == "torch" else m.io
    images = np.random.default_rng(0).standard_normal((1024, 784), np.float32)

    class Images(data.Dataset):
        def __len__(self):
            return len(images)

        def __getitem__(self, index):
            return images[index], index % 10

    loader = data.DataLoader(Images(), batch_size=64, shuffle=True)
    return lambda: list(loader)

import importlib.util
import math

import numpy as np
import pytest

import twinstep as ts
from twinstep.framework.devices.array_api import strict_backend
from twinstep.framework.devices.backend import open_device, opened
from twinstep.framework.registry import OPS

F = ts.nn.functional
RNG = np.random.default_rng(0)


def no_broadcast_backend(index):
    """A device whose product, like an accelerator's, takes only equal batches of matrices."""
    backend = strict_backend(index)
    product = backend.kernels["dot"]

    def dot(a, b):
        assert a.ndim == b.ndim >= 2 and a.shape[:-2] == b.shape[:-2]
        return product(a, b)

    backend.kernels = {**backend.kernels, "dot": dot}
    return backend


ts.device.register_device("rigid", no_broadcast_backend)


@pytest.fixture(autouse=True)
def back_to_the_cpu():
    yield
    ts.set_device("cpu")
    opened.clear()


def test_the_array_api_back_end_covers_every_primitive():
    kernels = opened[open_device("strict")].kernels
    needed = {op.name for op in OPS.values() if op.primitive and not (op.fallback or op.composite)}
    missing = needed - set(kernels)
    assert missing == {"iota", "size"}  # these have no inputs, and are made on the host


@pytest.mark.parametrize(
    ("x_shape", "y_shape", "flags"),
    [
        ((10,), (10,), (False, False)),
        ((100,), (1, 3, 2, 100), (False, True)),
        ((5, 4), (4,), (False, False)),
        ((10, 100, 4), (100, 10), (True, False)),
        ((10, 100), (5, 100, 4), (False, False)),
        ((10, 100), (5, 4, 100), (False, True)),
        ((2, 1, 2, 3), (5, 3, 4), (False, False)),
    ],
)
def test_matmul_on_a_device_that_cannot_broadcast(x_shape, y_shape, flags):
    arrays = [RNG.normal(size=shape) for shape in (x_shape, y_shape)]
    results = []
    for device in ("cpu", "rigid"):
        x, y = (ts.to_tensor(array, place=device, stop_gradient=False) for array in arrays)
        out = ts.matmul(x, y, *flags)
        results.append([out, *ts.grad(out.sin(), [x, y])])
    left, right = (a.mT if flag else a for a, flag in zip(arrays, flags, strict=True))
    np.testing.assert_allclose(results[1][0].numpy(), left @ right, atol=1e-12, strict=True)
    for expected, actual in zip(*results, strict=True):
        assert actual.place == ts.device.Place("rigid")
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), atol=1e-12, strict=True)


def train(device, mode):
    ts.set_device(device if mode != "moved" else "cpu")
    ts.seed(0)
    rng = np.random.default_rng(0)
    ids, labels = rng.integers(0, 9, (8, 16)), rng.integers(0, 3, 8)
    program = ts.static.Program()
    model = ts.nn.Sequential(
        ts.nn.Embedding(9, 4),
        ts.nn.LayerNorm(4),
        ts.nn.Conv1D(16, 6, 3, padding=1),
        ts.nn.BatchNorm1D(6),
        ts.nn.GELU(),
        ts.nn.MaxPool1D(2),
        ts.nn.Dropout(0.25),
        ts.nn.Flatten(),
        ts.nn.Linear(12, 3),
    ).to(device)
    clip = ts.nn.ClipGradByGlobalNorm(1.0)
    optimizer = ts.optimizer.Momentum(0.1, parameters=model.parameters(), grad_clip=clip)

    def step(x, y):
        loss = F.cross_entropy(model(x), y)
        optimizer.minimize(loss) if mode == "static" else (loss.backward(), optimizer.step())
        optimizer.clear_grad()
        return loss

    if mode == "static":
        with ts.static.program_guard(program, ts.static.Program()):
            loss = step(ts.static.data("x", [-1, 16], "int64"), ts.static.data("y", [-1], "int64"))
        run = ts.static.Executor(ts.device.Place(device)).run
        losses = [
            run(program, {"x": ids, "y": labels}, loss, return_numpy=False)[0] for _ in range(5)
        ]
    else:
        run = ts.jit.to_static(step, full_graph=True) if mode == "traced" else step
        losses = [run(*(ts.to_tensor(a, place=device) for a in (ids, labels))) for _ in range(5)]
    assert {t.place for t in (*losses, *model.parameters())} == {ts.device.Place(device)}
    return [loss.item() for loss in losses]


@pytest.mark.parametrize("mode", ["eager", "moved", "traced", "static"])
def test_training_stays_on_the_device_and_follows_the_cpu(mode):
    np.testing.assert_allclose(train("strict", mode), train("cpu", "eager"), rtol=1e-4)


def test_kernels_that_the_standard_lacks():
    ts.set_device("strict")
    x = np.concatenate([np.linspace(-7, 7, 2001), [1e-300, np.inf, -np.inf, np.nan]])
    np.testing.assert_allclose(ts.erf(ts.to_tensor(x)).numpy(), list(map(math.erf, x)), rtol=2e-15)
    index, weights = RNG.integers(-5, 3, 200), RNG.normal(size=200)
    table = ts.zeros([9], "float64")
    table.stop_gradient = False
    table[ts.to_tensor(index)].backward(ts.to_tensor(weights))
    np.testing.assert_allclose(table.grad.numpy(), np.bincount(index % 9, weights, 9), atol=1e-13)


def test_gradients_cross_devices():
    x = ts.to_tensor([1.0, 2.0], stop_gradient=False)
    x.to("strict").square().sum().backward()
    assert x.grad.place == ts.CPUPlace() and x.grad.tolist() == [2, 4]


def test_mistakes_with_devices_name_their_cause():
    there = ts.eye(2).to("strict")
    with pytest.raises(ValueError, match=r"add: .* different devices, cpu and strict:0"):
        there + ts.eye(2)
    with pytest.raises(NotImplementedError, match="svd: strict:0 has no kernel"):
        ts.linalg.svd(there)
    assert "svd" in ts.device.refused_ops("strict")
    with pytest.raises(TypeError, match="does not hold bfloat16"):
        there.astype("bfloat16")
    with pytest.raises(IndexError, match="index 2"):
        there[[2]]
    for absent in ("tpu", "strict:99", *["gpu"] * (importlib.util.find_spec("cupy") is None)):
        with pytest.raises(ValueError, match="is not available"):
            ts.set_device(absent)
    assert ts.get_device() == "cpu"

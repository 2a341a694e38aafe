import numpy as np
import onnxruntime
import pytest

import twinstep as ts
from twinstep import nn, static
from twinstep.framework.extras import require
from twinstep.framework.registry import OPS
from twinstep.static import InputSpec, nest
from twinstep.static.onnx.translations import TRANSLATIONS

F = nn.functional
RNG = np.random.default_rng(0)


def compare(tmp_path, model, declared, *shapes):
    ts.onnx.export(model, tmp_path / "model", [InputSpec(declared, name="x")])
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    if isinstance(model, nn.Layer):
        model.eval()
    for shape in shapes:
        x = RNG.normal(size=shape).astype("float32")
        expected = nest.leaves(model(ts.to_tensor(x)))
        for actual, wanted in zip(session.run(None, {"x": x}), expected, strict=True):
            np.testing.assert_allclose(actual, wanted.numpy(), rtol=1e-4, atol=1e-5, strict=True)


MODELS = {
    "mlp": (
        lambda: nn.Sequential(
            nn.Linear(5, 8), nn.GELU(), nn.Dropout(), nn.Linear(8, 3), nn.Softmax()
        ),
        [5],
    ),
    "cnn": (
        lambda: nn.Sequential(
            nn.Conv2D(2, 4, 3, stride=2, padding=[1, 0, 2, 1], groups=2),
            nn.BatchNorm2D(4),
            nn.ReLU(),
            nn.MaxPool2D(3, 2, padding=1, ceil_mode=True),
            nn.Conv2DTranspose(4, 3, 3, stride=2, padding=1, output_padding=1),
            nn.AvgPool2D(2),
            nn.AdaptiveAvgPool2D(1),
            nn.Flatten(),
        ),
        [2, 11, 12],
    ),
    "lstm": (lambda: nn.LSTM(3, 4, num_layers=2, direction="bidirect"), [5, 3]),
    "transformer": (lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16), 2), [6, 8]),
}


@pytest.mark.parametrize("name", MODELS)
def test_models_with_an_open_batch_size(tmp_path, name):
    build, shape = MODELS[name]
    compare(tmp_path, build(), [None, *shape], [1, *shape], [3, *shape])


def written(x):
    y = x * 1
    y[::-2, 1:] = 5
    y[[0, 0], [1, 2]] = x[0, :2]
    return y


def gradient(x):
    x = x * 1
    x.stop_gradient = False
    pooled = F.max_pool1d(F.conv1d(x[None, :1], x[:1, None, :2]), 2)
    return ts.grad(pooled.sum() + (x[[0, 0]] * x[:1]).sum() + (x * x[:, :1]).sum(), x)


FUNCTIONS = {
    "small": lambda x: (
        ts.expm1(x * 1e-6) * 1e6,
        ts.log1p(x.abs() * 1e-9) * 1e9,
        ts.atan2(x, x - 1),
    ),
    "floors": lambda x: (
        x // -0.7,
        x % -0.7,
        (x * 9).astype("int64") // -4,
        (x * 9).astype("int32") % 4,
    ),
    "slices": lambda x: (x[::-1], x[1:], x[-2::-2, 3:0:-1], x[9:], x[-1], x[: x.shape[0] // 2]),
    "reductions": lambda x: (
        x.mean(),
        x.prod(1),
        x.argmax(0),
        (x > 0).any(1),
        x.cumsum(0),
        x.min(),
    ),
    "masks": lambda x: (x[x > 0].sum(), ts.tril(x), ts.where(x > 0, x > 1, x != 0), ~(x <= 0)),
    "sorting": lambda x: (ts.sort(x, 0), ts.argsort(x, descending=True), *ts.topk(x, 2)),
    "writes": written,
    "gradient": gradient,
    "cond": lambda x: [
        static.nn.cond(test, lambda: x * 2, lambda: x.exp())
        for test in (x.sum() > -99, x.sum() > 99)
    ],
    "loop": lambda x: static.nn.while_loop(
        lambda n, y: n < 3, lambda n, y: [n + 1, y * x], [ts.zeros([]), x]
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_primitives(tmp_path, name):
    compare(tmp_path, FUNCTIONS[name], [None, 4], (1, 4), (2, 4), (5, 4))


def test_every_primitive_is_translated():
    primitives = {op.name for op in OPS.values() if op.primitive and not (op.fallback or op.settle)}
    assert primitives - set(TRANSLATIONS) == {"random_bits"}


def test_what_onnx_cannot_hold_is_refused(tmp_path):
    spec = [InputSpec([2, 2])]
    with pytest.raises(NotImplementedError, match=r"(?s)svd: it has no ONNX.*test_onnx\.py"):
        ts.onnx.export(ts.linalg.svd, tmp_path / "model", spec)
    with pytest.raises(ValueError, match="draws random numbers"):
        ts.onnx.export(F.dropout, tmp_path / "model", spec)
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_says_how_to_install_it():
    with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[onnx\]"'):
        require("no_such_library", "onnx")

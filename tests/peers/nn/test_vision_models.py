"""The installed Paddle's vision models, run on twinstep from their own source."""

import importlib
import pathlib
import sys
import types

import numpy as np
import paddle
import pytest

import twinstep as ts
from twinstep.check.run_script import paddle_alias

SOURCE = pathlib.Path(paddle.vision.__file__).parent
NAMES = ["LeNet", *(name for name in paddle.vision.models.__all__ if name.islower())]
# The others pool adaptively, and so take small images, with 8 values a channel in the last norm.
SHAPES = {
    "LeNet": (2, 1, 28, 28),
    "alexnet": (1, 3, 224, 224),
    "googlenet": (1, 3, 224, 224),
    "inception_v3": (2, 3, 107, 107),
}


@pytest.fixture(scope="module")
def zoo():
    """Import the models' source as `zoo.models`, beside twinstep's own `vision.ops`."""
    package = types.ModuleType("zoo")
    package.__path__ = [str(SOURCE)]
    with pytest.MonkeyPatch.context() as patch, paddle_alias():
        patch.setitem(sys.modules, "zoo", package)
        patch.setitem(sys.modules, "zoo.ops", ts.vision.ops)
        download = types.SimpleNamespace(get_weights_path_from_url=None)
        sys.modules["paddle.utils.download"] = download
        return importlib.import_module("zoo.models")


def build(module, models, name):
    """Return the model in float64, in which no ReLU flips, with batch statistics and no dropout."""
    module.set_default_dtype("float64")
    try:
        model = getattr(models, name)(num_classes=10)
    finally:
        module.set_default_dtype("float32")
    model.to(dtype="float64")
    for layer in model.sublayers():
        if isinstance(layer, module.nn.Dropout):
            layer.eval()
    return model


def results(module, model, call, images):
    x = module.to_tensor(images, stop_gradient=False)
    outputs = call(x)
    outputs = outputs if isinstance(outputs, list | tuple) else [outputs]
    rng = np.random.default_rng(1)
    sum((out * module.to_tensor(rng.normal(size=out.shape))).sum() for out in outputs).backward()
    found = {f"output {at}": out for at, out in enumerate(outputs)} | {"input": x.grad}
    for name, parameter in model.named_parameters():
        found[name] = parameter.grad if parameter.trainable else parameter
    return found


@pytest.mark.parametrize("name", NAMES)
def test_outputs_gradients_and_statistics(zoo, name):
    paddle.seed(0)
    theirs, ours = build(paddle, paddle.vision.models, name), build(ts, zoo, name)
    state = {key: value.numpy() for key, value in theirs.state_dict().items()}
    assert list(ours.state_dict()) == list(state)
    images = np.random.default_rng(0).normal(size=SHAPES.get(name, (2, 3, 64, 64)))
    expected = results(paddle, theirs, theirs, images)
    for call in (ours, ts.jit.to_static(ours.forward, full_graph=True)):
        ours.load_state_dict(state)
        ours.clear_gradients(False)
        for key, result in results(ts, ours, call, images).items():
            value = expected[key].numpy()
            assert result.shape == value.shape
            # Paddle holds epsilon, momentum and slopes in float32.
            assert np.abs(result.numpy() - value).max() <= 1e-5 * np.abs(value).max() + 1e-8, key

import io

import numpy as np
import pytest

import twinstep as ts
import twinstep.nn.functional as F
from twinstep.framework.devices.backend import opened


@pytest.fixture(autouse=True)
def back_to_the_cpu():
    yield
    ts.set_device("cpu")
    opened.clear()


def trained(device, name):
    """Train with a scaler and a checkpoint after each step; return the weight and the accuracy."""
    ts.set_device(device)
    ts.seed(0)
    model, scaler = ts.nn.Linear(3, 2), ts.amp.GradScaler()
    points = np.random.default_rng(0).normal(size=(12, 3)).astype("float32")
    data = ts.io.TensorDataset([points, (points[:, 0] > 0).astype("int64")])
    opt = getattr(ts.optimizer, name)(0.1, parameters=model.parameters())
    for x, y in ts.io.DataLoader(data, batch_size=4):
        scaler.scale(F.cross_entropy(model(x), y)).backward()
        scaler.minimize(opt)
        opt.clear_grad()
        ts.save(opt.state_dict(), file := io.BytesIO())
        opt.set_state_dict(ts.load(io.BytesIO(file.getvalue())))
    assert model.weight.place == x.place == ts.device.Place(device)
    return [*model.weight.numpy().ravel(), ts.metric.accuracy(model(x), y).item()]


@pytest.mark.parametrize("name", ["SGD", "AdamW", "Lamb", "RMSProp"])
def test_training_and_resuming_follow_the_cpu(name):
    np.testing.assert_allclose(trained("strict", name), trained("cpu", name), rtol=1e-5)


def test_auto_cast_takes_effect_off_the_cpu():
    ts.set_device("strict")
    with ts.amp.auto_cast():
        assert ts.amp.is_autocast_enabled()

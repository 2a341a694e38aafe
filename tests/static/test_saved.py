import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import twinstep as ts
from twinstep import nn, static
from twinstep.static import InputSpec

X = np.cos(np.arange(20, dtype="float32")).reshape(5, 4)


class Model(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1D(6), nn.GELU(), nn.Dropout(0.5))
        self.head = nn.Linear(6, 2)

    def forward(self, x):
        hidden = self.body(x)
        return {"logits": self.head(hidden), "rest": (hidden[1:].reshape([-1, 3]), 7)}


@pytest.fixture
def saved(tmp_path):
    model = Model()
    model(ts.to_tensor(X))
    ts.jit.save(model, tmp_path / "my model.v1", [InputSpec([None, 4])])
    assert model.training
    return model.eval(), tmp_path / "my model.v1"


def test_a_loaded_model_gives_the_same_results_for_any_batch(saved):
    model, prefix = saved
    loaded = ts.jit.load(prefix)
    assert set(loaded.state_dict()) == set(model.state_dict())
    for rows in (5, 1, 0):
        actual, expected = loaded(X[:rows]), model(ts.to_tensor(X[:rows]))
        np.testing.assert_allclose(actual["logits"], expected["logits"], atol=1e-6)
        np.testing.assert_allclose(actual["rest"][0], expected["rest"][0], atol=1e-6)
        assert actual["rest"][1] == 7
    loaded(x=ts.to_tensor(X))
    before = loaded.forward.counts.reused
    loaded(x=ts.to_tensor(X))
    assert loaded.forward.counts.reused == before + 1
    with pytest.raises(ValueError, match=r"must be float32\[5, 4\]"):
        loaded(X[:, :3])


def test_it_loads_in_a_process_without_the_source(saved):
    model, prefix = saved
    code = "import sys, twinstep as ts; model = ts.jit.load(sys.argv[1])\n"
    code += "print(model(ts.ones([1, 4]))['logits'].tolist())"
    output = subprocess.check_output([sys.executable, "-c", code, prefix], text=True)
    np.testing.assert_allclose(json.loads(output), model(ts.ones([1, 4]))["logits"], atol=1e-6)


def test_fine_tuning_follows_the_original(saved):
    model, prefix = saved
    curves = []
    for layer in (model, ts.jit.load(prefix)):
        optimizer, losses = ts.optimizer.SGD(0.1, parameters=layer.parameters()), []
        for _ in range(5):
            loss = (layer(ts.to_tensor(X))["logits"] - 1).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            losses.append(loss.item())
        curves.append(losses)
    assert curves[0][-1] < curves[0][0]
    np.testing.assert_allclose(*curves, rtol=1e-4)


def test_gradients_stop_where_they_stopped_in_the_source(tmp_path):
    ts.jit.save(lambda x: x * (x * x).detach(), tmp_path / "f", [InputSpec([])])
    x = ts.to_tensor(3.0, stop_gradient=False)
    assert ts.grad(ts.jit.load(tmp_path / "f")(x), x)[0].item() == 9


def test_a_py_layer_keeps_its_forward_and_refuses_its_gradient(tmp_path):
    class Sign(ts.autograd.PyLayer):
        forward = staticmethod(lambda ctx, x: x.sign())
        backward = staticmethod(lambda ctx, grad: grad)

    ts.jit.save(lambda x: Sign.apply(x) * x, tmp_path / "f", [InputSpec([])])
    loaded = ts.jit.load(tmp_path / "f")
    assert loaded(ts.to_tensor(-3.0)).item() == 3
    y = loaded(ts.to_tensor(-3.0, stop_gradient=False))
    assert y.item() == 3
    with pytest.raises(NotImplementedError, match="PyLayer"):
        y.backward()


def looped(x):
    _, y = static.nn.while_loop(lambda i, y: i < 3, lambda i, y: [i + 1, y * x], [ts.zeros([]), x])
    return static.nn.cond(x.sum() > 0, lambda: y, lambda: -x), x[x > 1]


def test_control_flow_and_data_dependent_sizes_are_kept(tmp_path):
    ts.jit.save(looped, tmp_path / "f", [InputSpec([-1])])
    loaded = ts.jit.load(tmp_path / "f")
    assert [y.tolist() for y in loaded(ts.to_tensor([1.0, 2.0]))] == [[1, 16], [2]]
    assert [y.tolist() for y in loaded(ts.to_tensor([-3.0]))] == [[3], []]


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "bfloat16", "complex128"])
def test_every_kind_of_dtype_and_changing_state(tmp_path, dtype):
    held, count = ts.to_tensor([0, 1]).astype(dtype), ts.zeros([])
    ts.jit.save(lambda x: (held, count.add_(x) * 1, ts.rand([])), tmp_path / "f", [InputSpec([])])
    loaded = ts.jit.load(tmp_path / "f")
    first, second = (loaded(ts.ones([])) for _ in range(2))
    np.testing.assert_array_equal(first[0].numpy(), held.numpy(), strict=True)
    assert (first[1].item(), second[1].item(), count.item()) == (1, 2, 0)
    assert first[2].item() != second[2].item()


def test_a_python_branch_points_to_its_line_and_to_cond(tmp_path):
    with pytest.raises(RuntimeError, match=r"(?s)static\.nn\.cond.*test_saved\.py:\d+"):
        ts.jit.save(lambda x: x if x.sum() > 0 else -x, tmp_path / "f", [InputSpec([2])])
    assert not list(tmp_path.iterdir())


def test_an_inference_model(tmp_path):
    main = static.Program()
    with static.program_guard(main, static.Program()):
        x, layer = static.data("x", [-1, 4]), nn.Linear(4, 2)
        y = layer(nn.functional.dropout(x, 0.5))
        loss = (y - static.data("target", [-1, 2])).square().mean()
        ts.optimizer.SGD(0.1).minimize(loss)
    executor = static.Executor()
    static.save_inference_model(tmp_path / "m", [x], [y], executor, program=main)
    program, feeds, fetches = static.load_inference_model(tmp_path / "m", executor)
    assert feeds == ["x"]
    (actual,) = executor.run(program, {"x": X}, fetches)
    np.testing.assert_allclose(actual, X @ layer.weight.numpy() + layer.bias.numpy(), atol=1e-6)
    with pytest.raises(ValueError, match=r"also need the inputs .'target'"):
        static.save_inference_model(tmp_path / "m", [x], [loss], executor, program=main)


def test_format_1_still_opens():
    # It holds `looped` above, applied to x @ [[1, 2], [3, 4]] + [0.5, -0.5].
    loaded = ts.jit.load(Path(__file__).parent / "format_1" / "model")
    powers, large = loaded(ts.to_tensor([[1.0, 0.0], [0.0, 0.5]]))
    assert powers.tolist() == [[1.5**4, 1.5**4], [2**4, 1.5**4]]
    assert large.tolist() == [1.5, 1.5, 2, 1.5]


def test_an_interrupted_save_leaves_the_old_model_and_a_whole_one_removes_it(saved, monkeypatch):
    model, prefix = saved
    before = model.head.bias.tolist()
    model.head.bias.set_value([5.0, 5.0])
    syncs = []

    def fail_on_the_second_file(descriptor):
        syncs.append(descriptor)
        if len(syncs) == 2:
            raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", fail_on_the_second_file)
        ts.jit.save(model, prefix, [InputSpec([None, 4])])
    assert ts.jit.load(prefix).state_dict()["head.bias"].tolist() == before
    ts.jit.save(model, prefix, [InputSpec([None, 4])])
    assert ts.jit.load(prefix).state_dict()["head.bias"].tolist() == [5, 5]
    assert len(list(prefix.parent.iterdir())) == 2


@pytest.mark.parametrize("pattern", ["*.json", "*.safetensors"])
@pytest.mark.parametrize(
    "damage", [lambda b: b[:-9], lambda b: b"", lambda b: b.replace(b"6", b"7")]
)
def test_a_damaged_file_is_named(saved, pattern, damage):
    (path,) = saved[1].parent.glob(pattern)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=r"my model\.v1.*damaged"):
        ts.jit.load(saved[1])


def test_newer_and_oversized_files_are_refused(saved):
    path = Path(f"{saved[1]}.json")
    path.write_text(path.read_text().replace('"version":1', '"version":2'))
    with pytest.raises(ValueError, match="version 2; a newer twinstep"):
        ts.jit.load(saved[1])
    os.truncate(path, 2**30)
    with pytest.raises(ValueError, match="larger than 256 MiB"):
        ts.jit.load(saved[1])


@pytest.mark.parametrize(
    ("op", "change"),
    [
        ("slice", {"attrs": {"starts": [1.5, 0], "steps": [1, 1], "sizes": [1, 6]}}),
        ("slice", {"attrs": {"starts": [0, 9], "steps": [1, 1], "sizes": [1, 6]}}),
        ("dot", {"inputs": [0, 0]}),
        ("dot", {"inputs": [0, 9999]}),
        ("dot", {"op": "os.system"}),
        ("dot", {"outputs": [{"dtype": "float32", "shape": [2**50]}]}),
        ("erf", {"outputs": [{"dtype": "float64", "shape": [1, 6]}]}),
    ],
)
def test_a_wrong_program_with_a_right_digest_is_refused(saved, op, change):
    path = Path(f"{saved[1]}.json")
    document = json.loads(path.read_text())
    next(c for c in document["model"]["program"]["instructions"] if c["op"] == op).update(change)
    text = json.dumps(document["model"], separators=(",", ":"))
    document["digest"] = hashlib.sha256(text.encode()).hexdigest()[:16]
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match="cannot load") as caught:
        ts.jit.load(saved[1])
    assert "digest" not in str(caught.value).partition(".json")[2].partition("\n")[0]

import json
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import twinstep as ts

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def output_of(monkeypatch, capsys, tmp_path):
    def run_example(name, *args):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, args)])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return run_example


def figure_after(label, text):
    return float(re.search(rf"{label}: ([\d.]+)", text)[1])


def test_the_cnn_learns_the_digits(output_of, tmp_path):
    assert figure_after("accuracy", output_of("digits_cnn", "--epochs", 3)) > 96
    assert (tmp_path / "digits_cnn.png").read_bytes().startswith(b"\x89PNG")


def test_the_gpt_learns_a_repeating_text(output_of, tmp_path):
    (tmp_path / "text").write_text("abacad" * 300)
    sizes = ["--steps", 150, "--width", 32, "--layers", 1, "--sample", 4]
    # One character of context gives log(3) / 2 = 0.55, so less than that needs attention.
    assert figure_after("loss", output_of("char_gpt", "--text", "text", *sizes)) < 0.3


def test_the_network_finds_blasiuss_wall_shear(output_of):
    printed = output_of("physics_informed", "--steps", 1500)
    assert figure_after(r"f''\(0\)", printed) == pytest.approx(0.33206, abs=0.01)


def checkpoint(folder, example, model, config, their_name):
    """Write a tiny model as Hugging Face would, and return it with what the example loads."""
    names = runpy.run_path(str(EXAMPLES / example))
    original = names[model](config).eval()
    state = {}
    for key, value in original.state_dict().items():
        linear = value.ndim == 2 and key.startswith(("layers", "classifier"))
        state[their_name(key, names["RENAMED"])] = value.T if linear else value
    ts.save(state, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return original, names["load"](folder)


def test_a_tiny_bert_loads_and_ignores_padding(tmp_path):
    def their_name(key, renamed):
        for theirs, ours in renamed.items():
            key = re.sub(rf"\b{ours}\.", f"{theirs}.", key)
        return key

    config = {"hidden_size": 8, "vocab_size": 9, "max_position_embeddings": 5, "type_vocab_size": 2}
    config |= {"num_attention_heads": 2, "intermediate_size": 6, "num_hidden_layers": 1}
    config["layer_norm_eps"] = 1e-12
    original, loaded = checkpoint(tmp_path, "pretrained_minilm.py", "Bert", config, their_name)
    ids = ts.to_tensor([[3, 1, 4, 0]])
    padded, exact = loaded(ids, ids > 0)[:, :3], original(ids[:, :3], ids[:, :3] > 0)
    np.testing.assert_allclose(padded.numpy(), exact.numpy(), atol=1e-5)


def test_a_tiny_resnet_names_a_class(output_of, tmp_path):
    def their_name(key, renamed):
        return key.replace("stem", "resnet.embedder.embedder").replace("._mean", ".running_mean")

    labels = {"0": "cat", "1": "dog", "2": "fern"}
    config = {"id2label": labels, "embedding_size": 4, "depths": [1], "hidden_sizes": [8]}
    checkpoint(tmp_path, "pretrained_resnet.py", "ResNet", config, their_name)
    lines = [line.split() for line in output_of("pretrained_resnet", "--folder", ".").splitlines()]
    assert {name for _, name in lines} == set(labels.values())
    assert sum(float(chance[:-1]) for chance, _ in lines) == pytest.approx(100, abs=0.2)

"""The pretrained examples against the transformers library. The models are downloaded."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from sklearn.datasets import load_sample_image

import twinstep as ts

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name):
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / f"pretrained_{name}.py")))


def assert_eager_and_compiled_give(expected, model, *inputs):
    with ts.no_grad():
        eager = model(*inputs)
        compiled = ts.jit.to_static(model, full_graph=True)(*inputs)
    for result in (eager, compiled):
        np.testing.assert_allclose(
            result.numpy(), expected.detach(), rtol=0, atol=1e-4, strict=True
        )


def test_minilm():
    minilm = example("minilm")
    folder = minilm.download()
    ids, mask = minilm.tokenize(folder, minilm.SENTENCES)
    assert not mask.all()
    reference = transformers.AutoModel.from_pretrained(folder)
    expected = reference(torch.tensor(ids.numpy()), torch.tensor(mask.numpy())).last_hidden_state
    assert_eager_and_compiled_give(expected, minilm.load(folder), ids, mask)


def test_resnet():
    resnet = example("resnet")
    folder = resnet.download()
    photos = [Image.fromarray(load_sample_image(name)) for name in ("china.jpg", "flower.jpg")]
    images = ts.concat(list(map(resnet.prepare, photos)))
    reference = transformers.ResNetForImageClassification.from_pretrained(folder)
    expected = reference(torch.tensor(images.numpy())).logits
    assert_eager_and_compiled_give(expected, resnet.load(folder), images)


@pytest.mark.parametrize(
    ("name", "line", "word"), [("minilm", 1, "Compiling"), ("resnet", 0, "palace")]
)
def test_the_scripts_answer_sensibly(name, line, word, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name])
    example(name).main()
    assert word in capsys.readouterr().out.splitlines()[line]

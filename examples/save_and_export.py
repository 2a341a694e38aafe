"""Saves a model, loads it without its class, and runs it in ONNX Runtime and through DLPack."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

import twinstep as ts

model = ts.nn.Sequential(ts.nn.Linear(4, 16), ts.nn.Tanh(), ts.nn.Linear(16, 2))
spec = [ts.static.InputSpec([None, 4], name="x")]
x = ts.from_dlpack(np.ones((3, 4), "float32"))
print("eager:", model(x)[0].numpy())

with tempfile.TemporaryDirectory() as folder:
    prefix = Path(folder) / "model"
    ts.jit.save(model, prefix, spec)
    print("loaded:", ts.jit.load(prefix)(x)[0].numpy())

    ts.onnx.export(model, prefix, spec)
    session = onnxruntime.InferenceSession(f"{prefix}.onnx")
    print("onnx:", session.run(None, {"x": x.numpy()})[0][0])

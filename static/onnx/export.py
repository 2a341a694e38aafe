"""Writes a model as an ONNX file."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

from twinstep.framework.errors import op_error
from twinstep.serialization.atomic import atomic_write
from twinstep.static.onnx import structured  # noqa: F401 (adds its translations)
from twinstep.static.onnx.graph import OPSET, Graph
from twinstep.static.onnx.translations import translate
from twinstep.static.saved.model import trace_model
from twinstep.version import full_version

_IR_VERSION = 8  # the one that came with the opset, so that older runtimes can read the file
_LARGEST = 2**31 - 1  # protobuf's limit


def export(
    layer: Callable[..., Any],
    path: str | os.PathLike[str],
    input_spec: Sequence[Any] | None = None,
    opset_version: int = OPSET,
) -> None:
    """Write a Layer, as in evaluation, or a function to `path`, adding ".onnx" if that is missing.

    Inputs are named by `input_spec`, whose sizes of -1 stay open; outputs are `output_0` and so on.
    """
    if opset_version != OPSET:
        raise op_error(NotImplementedError, "onnx.export", f"only opset {OPSET} is written")
    graph = Graph()
    program, feeds, weights, _ = trace_model(layer, input_spec)
    if changing := [weight for weight in weights if weight.updated]:
        what = (
            "draws random numbers"
            if changing[0].role == "random"
            else f"changes {changing[0].name}"
        )
        raise op_error(ValueError, "onnx.export", f"the model {what}, and ONNX holds no state")
    if sum(weight.value.nbytes for weight in weights) > _LARGEST:
        raise op_error(ValueError, "onnx.export", "one ONNX file cannot hold 2 GiB of weights")
    inputs = [
        graph.declare(name, var.type) for name, var in zip(feeds, program.inputs, strict=False)
    ]
    stored = [graph.constant(weight.value, name=graph.fresh(weight.name)) for weight in weights]
    outputs = []
    for at, result in enumerate(translate(graph, program, [*feeds, *stored])):
        name = f"output_{at}" if f"output_{at}" not in feeds else graph.fresh("output")
        graph.nodes.append(graph.onnx.helper.make_node("Identity", [result], [name]))
        outputs.append(graph.declare(name, program.outputs[at].type))
    model = graph.onnx.helper.make_model(
        graph.finish("twinstep", inputs, outputs),
        opset_imports=[graph.onnx.helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="twinstep",
        producer_version=full_version,
    )
    graph.onnx.checker.check_model(model)
    with atomic_write(os.fspath(path).removesuffix(".onnx") + ".onnx") as file:
        file.write(model.SerializeToString())

"""Saving and loading hand-built Programs for inference."""

from __future__ import annotations

from typing import Any

from twinstep.framework.autograd import Tensors, listed
from twinstep.framework.context import context
from twinstep.framework.errors import op_error
from twinstep.framework.ir import Program
from twinstep.framework.tensor import Tensor
from twinstep.framework.types import tensor_type
from twinstep.static import nest
from twinstep.static.building import add_feed, default_main_program, program_guard
from twinstep.static.executor import variable_of
from twinstep.static.saved.files import PathLike, read_model, write_model
from twinstep.static.saved.layer import TranslatedLayer
from twinstep.static.saved.model import freeze


def save_inference_model(
    path_prefix: PathLike,
    feed_vars: Tensors,
    fetch_vars: Tensors,
    executor: object = None,
    *,
    program: Program | None = None,
) -> None:
    """Save the test clone of a Program, from `feed_vars` to `fetch_vars`, with its parameters."""
    op = "save_inference_model"
    clone = (program or default_main_program()).clone(for_test=True)
    feeds = [variable_of(clone, tensor, op) for tensor in listed(feed_vars, op)]
    if len(set(feeds) & set(clone.feeds.values())) != len(feeds):
        raise op_error(ValueError, op, "feed_vars must be distinct results of static.data")
    fetched = listed(fetch_vars, op)
    outputs = [variable_of(clone, tensor, op) for tensor in fetched]
    names = {id(parameter): parameter.name for parameter in clone.all_parameters()}
    if len(set(names.values())) != len(names):
        raise op_error(ValueError, op, "two parameters have the same name")
    write_model(path_prefix, freeze(clone, feeds, outputs, names, nest.describe(fetched)))


def load_inference_model(path_prefix: PathLike, executor: object = None) -> list[Any]:
    """Return a saved model as a Program, the names of its feeds, and its fetch targets."""
    model, program = read_model(path_prefix), Program()
    with program_guard(program, Program()):
        feeds = []
        for name, var in zip(model.feeds, model.program.inputs, strict=False):
            feeds.append(
                add_feed(name, tensor_type(var.type.shape, var.type.dtype, context.device))
            )
        layer = TranslatedLayer(model)
        for name, parameter in layer.named_parameters():
            parameter.name = name
        results = [leaf for leaf in nest.leaves(layer(*feeds)) if isinstance(leaf, Tensor)]
    return [program, model.feeds, results]

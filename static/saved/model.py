"""A Program cut loose from the process: pure, decomposed, and with the values of its state."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

from twinstep.framework import random
from twinstep.framework.context import Context, using
from twinstep.framework.dtypes import Array
from twinstep.framework.errors import op_error
from twinstep.framework.ir import Program, State
from twinstep.framework.passes import keep, prune, replay
from twinstep.framework.tensor import Tensor
from twinstep.framework.types import CPU, tensor_type
from twinstep.framework.variable import Var
from twinstep.nn.layer.layers import Layer
from twinstep.nn.parameter import Parameter
from twinstep.prim.decomposition import decompose
from twinstep.static.control_ops import stop_gradient
from twinstep.static.tracing.export import export, py_layer_result

Role = Literal["trainable", "frozen", "buffer", "random"]


class Weight(NamedTuple):
    """An input whose value is stored. An `updated` one takes a new value from each run."""

    name: str
    value: Array
    role: Role
    updated: bool


class Model(NamedTuple):
    """A Program from `feeds` and `weights` to its results and the updated weights.

    `result` says how the results nest.
    """

    program: Program
    feeds: list[str]
    weights: list[Weight]
    result: Any


def _role(tensor: Tensor) -> Role:
    if isinstance(tensor, Parameter):
        return "frozen" if tensor._node is None else "trainable"
    return "random" if tensor is random.state else "buffer"


def _on_the_cpu(op: Any, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> Any:
    return inputs[0] if op.name == "transfer" else keep(op, inputs, attrs)


def freeze(
    program: Program,
    feeds: Sequence[Var],
    outputs: Sequence[Var],
    names: Mapping[int, str],
    result: Any,
) -> Model:
    """Return the part of `program` from `feeds` to `outputs`; `names` names state by `id`."""
    pruned = prune(program, [*outputs, *(s.final for s in program.updates())], drop_inputs=True)
    needed = set(pruned.inputs)
    state = [s for s in program.state.values() if s.var in needed or s.final is not s.var]
    pruned.inputs = [*feeds, *(s.var for s in state)]
    if missing := [var.name for var in needed.difference(pruned.inputs)]:
        raise op_error(ValueError, "save", f"the results also need the inputs {sorted(missing)}")
    unnamed = (f"_state_{number}" for number in itertools.count())
    taken = set(names.values())

    def weight(held: State) -> Weight:
        name = names.get(id(held.handle)) or next(name for name in unnamed if name not in taken)
        return Weight(
            name, Context.mode.read(held.handle), _role(held.handle), held.final is not held.var
        )

    with using(device=CPU):
        types = [tensor_type(var.type.shape, var.type.dtype) for var in pruned.inputs]
        lowered = decompose(
            replay(pruned, _on_the_cpu, types), kept={stop_gradient, py_layer_result}
        )
    lowered = prune(lowered, lowered.outputs)
    return Model(lowered, [var.name for var in feeds], list(map(weight, state)), result)


@contextmanager
def _evaluating(layers: Sequence[Layer]) -> Iterator[None]:
    before = [layer.training for layer in layers]
    try:
        for layer in layers:
            layer.training = False
        yield
    finally:
        for layer, training in zip(layers, before, strict=True):
            layer.training = training


def trace_model(function: Callable[..., Any], input_spec: Sequence[Any] | None) -> Model:
    """Trace a function, or a Layer or one's method as in evaluation."""
    owner = getattr(getattr(function, "dygraph_function", function), "__self__", function)
    layer = owner if isinstance(owner, Layer) else Layer()
    with _evaluating(layer.sublayers(include_self=True)):
        program, result = export(function, input_spec)
    names = {id(tensor): name for name, tensor in reversed(layer.state_dict().items())}
    return freeze(program, list(program.feeds.values()), program.outputs, names, result)

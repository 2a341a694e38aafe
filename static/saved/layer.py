"""`jit.save` and `jit.load`: a model that runs and trains without its source."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from twinstep.framework import random
from twinstep.framework.context import context, using
from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_tensor
from twinstep.framework.passes import inline
from twinstep.framework.tensor import Tensor, snapshot
from twinstep.framework.views import assign
from twinstep.nn.layer.layers import Layer
from twinstep.nn.parameter import Parameter, store
from twinstep.static import nest
from twinstep.static.saved.files import PathLike, read_model, write_model
from twinstep.static.saved.model import Model, Weight, trace_model
from twinstep.static.tracing.function import to_static


def _restore(weight: Weight) -> Tensor:
    tensor = as_tensor(weight.value)
    if weight.role == "buffer":
        return tensor
    parameter = Parameter([0.0], weight.role == "trainable")
    store(parameter, tensor)
    return parameter


class TranslatedLayer(Layer):
    """A loaded model, with its old state keys. It always runs as it did in evaluation."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self._program, self._feeds, self._result = model.program, model.feeds, model.result
        self._updated = [at for at, weight in enumerate(model.weights) if weight.updated]
        self._keys = [None if weight.role == "random" else weight.name for weight in model.weights]
        for weight in model.weights:
            if weight.role != "random":
                tensor = context.mode.create_state(functools.partial(_restore, weight))
                table = self._buffers if weight.role == "buffer" else self._parameters
                dict.__setitem__(table, weight.name, tensor)  # a key from a file is no attribute

    @to_static
    def forward(self, *inputs: Any, **named: Any) -> Any:
        """Run the Program on its tensor inputs, given in order (nested or not) or by name."""
        given = [as_tensor(x) for x in nest.leaves(inputs) if hasattr(x, "shape")]
        if sorted(named) != sorted(self._feeds[len(given) :]) or len(given) > len(self._feeds):
            problem = f"expected the tensors {self._feeds}, not {len(given)} and {list(named)}"
            raise op_error(TypeError, "TranslatedLayer", problem)
        return self._apply(
            [*given, *(as_tensor(named[name]) for name in self._feeds[len(given) :])]
        )

    def _apply(self, feeds: Sequence[Tensor]) -> Any:
        held = self._parameters | self._buffers
        state = [random.state if key is None else held[key] for key in self._keys]
        values = inline(self._program, [*feeds, *map(snapshot, state)])
        outputs = [snapshot(values[var]) for var in self._program.outputs]
        with using(recording=False):
            for at in reversed(self._updated):
                assign(state[at], outputs.pop())
        return nest.rebuild(self._result, iter(outputs))


def save(
    layer: Callable[..., Any], path: PathLike, input_spec: Sequence[Any] | None = None
) -> None:
    """Save a Layer, as in evaluation, or a function under the prefix `path`.

    `input_spec` has an `InputSpec` or an example tensor for each argument; sizes of -1 stay open.
    """
    write_model(path, trace_model(layer, input_spec))


def load(path: PathLike) -> TranslatedLayer:
    """Return the model that was saved under the prefix `path`."""
    return TranslatedLayer(read_model(path))

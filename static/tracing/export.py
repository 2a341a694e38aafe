"""Traces a function into one Program that stands alone, for every size that its spec allows."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from twinstep.autograd.py_layer import PyLayer, PyLayerContext, stand_in
from twinstep.framework.context import using
from twinstep.framework.dtypes import Array
from twinstep.framework.errors import op_error
from twinstep.framework.ir import Program
from twinstep.framework.ops.shape import reshape
from twinstep.framework.registry import register_op
from twinstep.framework.tensor import Tensor
from twinstep.static import nest
from twinstep.static.building import declared_type
from twinstep.static.marking import MarkingBuilder
from twinstep.static.tracing.input_spec import InputSpec, as_spec


class Exported(NamedTuple):
    """A Program, and how its outputs nest into the function's `result`."""

    program: Program
    result: Any


class _Exporter(MarkingBuilder):
    def read(self, tensor: Tensor) -> Array:
        if not self.can_read(tensor):
            problem = (
                "Python reads a tensor's value here, which a saved Program cannot repeat; branch"
                " with static.nn.cond and loop with static.nn.while_loop"
            )
            raise op_error(RuntimeError, "jit.save", problem, tensor)
        return super().read(tensor)


def _lost(g: Tensor) -> NoReturn:
    problem = "its backward is Python code, which a saved Program does not hold"
    raise op_error(NotImplementedError, "PyLayer", f"{problem}; freeze what comes before it")


# Passes on a PyLayer's result, and makes a gradient for the PyLayer's inputs an error, not a zero.
py_layer_result = register_op(
    "py_layer_result",
    lambda result, *inputs: result,
    None,
    _lost,
    lambda result, *inputs: reshape(result, shape=result._type.shape),
    moves=True,
)


def _forward_only(layer: type[PyLayer], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with using(recording=False):
        result = layer.forward(PyLayerContext(), *args, **kwargs)
    inputs = [x for x in nest.leaves([args, kwargs]) if isinstance(x, Tensor)]
    return nest.map_leaves(
        lambda x: py_layer_result(x, *inputs) if isinstance(x, Tensor) else x, result
    )


def export(function: Callable[..., Any], input_spec: Sequence[Any] | None = None) -> Exported:
    """Return the Program of a function or Layer, whose state is the tensors that it reaches.

    `input_spec` has an `InputSpec`, an example tensor, a nest of those or a plain value for each
    argument. By default it is the one given to `to_static`.
    """
    forward = getattr(function, "forward", function)
    if input_spec is None and (input_spec := getattr(forward, "input_spec", None)) is None:
        input_spec = getattr(forward, "last_spec", None)
    if input_spec is None:
        problem = "give input_spec, to this call or to to_static, or call the traced function first"
        raise op_error(ValueError, "jit.save", problem)
    builder = _Exporter()
    feeds = builder.program.feeds
    parameters = inspect.signature(forward).parameters.values()
    names = [each.name for each in parameters if each.kind < each.VAR_POSITIONAL]

    def argument(spec: Any, default_name: str) -> Any:
        if not isinstance(spec := as_spec(spec), InputSpec):
            return spec
        if spec.name in feeds:
            raise op_error(ValueError, "jit.save", f"two inputs are named {spec.name!r}")
        numbered = (f"{default_name}_{number}" for number in itertools.count(1))
        free = (name for name in itertools.chain([default_name], numbered) if name not in feeds)
        tensor = builder.add_variable(
            declared_type(spec.shape, spec.dtype, "jit.save"), frozenset(["input"])
        )
        tensor.name = spec.name or next(free)
        feeds[tensor.name] = tensor._data
        return tensor

    with using(mode=builder, recording=True):
        arguments = [
            nest.map_leaves(lambda spec, name=name: argument(spec, name), specs)  # type: ignore[misc]
            for specs, name in zip(
                input_spec, itertools.chain(names, itertools.repeat("x")), strict=False
            )
        ]
        token = stand_in.set(_forward_only)
        try:
            result = function(*arguments)
        finally:
            stand_in.reset(token)
        for leaf in nest.leaves(result):
            if isinstance(leaf, Tensor):
                builder.program.outputs += builder.results([leaf])
            elif not isinstance(leaf, int | float | str | None):
                problem = f"a saved Program cannot return a {type(leaf).__name__}; return a Tensor"
                raise op_error(TypeError, "jit.save", problem)
    return Exported(builder.program, nest.describe(result))

"""A table of a model's layers, with their shapes and parameter counts."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from twinstep.framework import dtypes as element_types
from twinstep.framework.context import context, using
from twinstep.framework.dtypes import DTypeLike, as_dtype
from twinstep.framework.errors import op_error
from twinstep.framework.operands import full
from twinstep.framework.tensor import Tensor
from twinstep.nn.layer.layers import Layer


def _is_shape(value: Any) -> bool:
    return all(size is None or hasattr(size, "__index__") for size in value)


def _specs(input_size: Any) -> list[Any]:
    """Return a shape or an InputSpec for each input."""
    if isinstance(input_size, int):
        return [(input_size,)]
    if hasattr(input_size, "shape") or _is_shape(input_size):
        return [input_size]
    return [spec for item in input_size for spec in _specs(item)]


def _made_inputs(input_size: Any, dtypes: DTypeLike | Sequence[DTypeLike] | None) -> list[Tensor]:
    specs = _specs(input_size)
    given: Any = dtypes if isinstance(dtypes, list | tuple) else [dtypes] * len(specs)
    if len(given) != len(specs):
        raise op_error(ValueError, "summary", f"{len(given)} dtypes for {len(specs)} inputs")
    inputs = []
    for spec, dtype in zip(specs, given, strict=True):
        shape = tuple(1 if size in (None, -1) else size for size in getattr(spec, "shape", spec))
        dtype = dtype or getattr(spec, "dtype", element_types.default.float)
        inputs.append(full(shape, 0, as_dtype(dtype)))
    return inputs


def _shapes(value: Any) -> Any:
    if isinstance(value, Tensor):
        return list(value.shape)
    items = value.values() if isinstance(value, Mapping) else value
    held = items if isinstance(value, Mapping | list | tuple) else ()
    return [_shapes(item) for item in held if isinstance(item, Tensor | Mapping | list | tuple)]


def _count(parameters: Iterable[Tensor]) -> int:
    return sum(int(parameter.size) for parameter in parameters)


def _rows(net: Layer, inputs: Sequence[Any]) -> list[tuple[str, ...]]:
    """Run `net` for evaluation; return a row for each call of a leaf or an owner of parameters."""
    rows: list[tuple[str, ...]] = []
    numbers: dict[Layer, int] = {}

    def note(layer: Layer, arguments: Any, result: Any) -> None:
        own = _count(layer.parameters(include_sublayers=False))
        label = f"{type(layer).__name__}-{numbers.setdefault(layer, len(numbers) + 1)}"
        rows.append((label, str(_shapes(arguments)), str(_shapes(result)), f"{own:,}"))

    with ExitStack() as undo, using(recording=False):
        for layer in net.sublayers(include_self=True):
            undo.callback(setattr, layer, "training", layer.training)
            if layer.parameters(include_sublayers=False) or not any(True for _ in layer.children()):
                undo.callback(layer.register_forward_post_hook(note).remove)
        net.eval()
        net(*inputs)
    return rows


def summary(
    net: Layer,
    input_size: Any = None,
    dtypes: DTypeLike | Sequence[DTypeLike] | None = None,
    input: Any = None,
) -> dict[str, int]:
    """Print each layer's shapes and size, and return the numbers of all and trainable parameters.

    `net` runs once, unchanged, on `input` or on zeros of `input_size`: a shape, an InputSpec or a
    list of them, where None and -1 stand for 1. A shared parameter counts once.
    """
    from rich.console import Console
    from rich.markup import escape
    from rich.table import Table

    if input is None and input_size is None:
        raise op_error(ValueError, "summary", "give input_size or input")
    with context.mode.immediately():
        inputs = _made_inputs(input_size, dtypes) if input is None else [input]
        rows = _rows(net, inputs)
        total = _count(net.parameters())
        trainable = _count(parameter for parameter in net.parameters() if parameter.trainable)
    table = Table("Layer (type)", "Input Shape", "Output Shape", "Param #")
    for row in rows:
        table.add_row(*map(escape, row))
    Console().print(table)
    print(f"Total params: {total:,}\nTrainable params: {trainable:,}")
    print(f"Non-trainable params: {total - trainable:,}")
    return {"total_params": total, "trainable_params": trainable}

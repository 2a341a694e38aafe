"""What is checked: a function at given inputs, with its derivatives."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from twinstep.framework.autograd import grad
from twinstep.framework.context import context
from twinstep.framework.dtypes import Array
from twinstep.framework.operands import as_tensor
from twinstep.framework.sizes import Dim
from twinstep.framework.tape import Node
from twinstep.framework.tensor import Tensor, snapshot, wrap

Results: TypeAlias = dict[str, Array]
"""Values by label, such as "output 0" and "gradient of x"."""

AFTERWARDS = " afterwards"  # ends the label of an input that the function wrote to
DERIVATIVES = ("gradient", "second gradient", "third gradient")


@dataclass(frozen=True)
class Subject:
    """A function of tensors, its inputs by name, and what to hold it to.

    Attributes:
        tracked: The inputs to differentiate by, as are all of `parameters`.
        order: How many times to differentiate: from 0 to 3.
        unknown: For an input, the axes that the Program declares as -1.
        expected: Results that are known beforehand.
        upstream: Upstream gradients by the label of their output; the others are random.
        raises: The error that every lane must raise, for bad input.
        steps: How many times to call the function, each on the state that the last one left.
        strict: The gradient must be the true derivative at exactly these inputs, whatever the
            function detaches and whichever kinks it is built from.
        reads: The function may read values; its Program then follows the path that it took.
        stable: The formula is meant to be accurate, so that too large a rounding error fails.
        differences: Whether to hold the gradients against finite differences.
        near_misses: Whether to try its ops' shape rules on slightly wrong input too.
        device: A device whose eager results are compared as well.
    """

    name: str
    function: Callable[..., Any]
    inputs: Mapping[str, Array]
    tracked: Collection[str] = ()
    parameters: Mapping[str, Tensor] = field(default_factory=dict)
    order: int = 0
    unknown: Mapping[str, Collection[int]] = field(default_factory=dict)
    expected: Results = field(default_factory=dict)
    upstream: Results = field(default_factory=dict)
    raises: type[Exception] | None = None
    steps: int = 1
    seed: int = 0
    strict: bool = False
    reads: bool = True
    stable: bool = True
    differences: bool = True
    near_misses: bool = False
    device: str | None = None


class Stage(NamedTuple):
    """One differentiation: each result's upstream gradient, and what each gradient is taken by."""

    upstream: dict[str, Tensor]
    sources: dict[str, Tensor]


def is_inexact(array: Array) -> bool:
    """Tell whether an array holds floating-point or complex numbers; bfloat16 counts."""
    return array.dtype.kind not in "biu"


def random_like(shape: Sequence[int], dtype: np.dtype[Any], rng: np.random.Generator) -> Array:
    """Return values of either sign and of size near 1, so that no element's share is lost."""
    parts = rng.uniform(0.5, 1.5, (2, *shape)) * rng.choice((-1.0, 1.0), (2, *shape))
    return np.array(parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0]).astype(dtype)


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply `function` to each item inside nested lists, tuples and dicts."""
    if type(value) in (list, tuple):
        return type(value)(map_leaves(function, item) for item in value)
    if type(value) is dict:
        return {key: map_leaves(function, item) for key, item in value.items()}
    return function(value)


def tensors_in(value: Any) -> Iterator[Tensor]:
    """Yield the tensors in a result. Numbers and arrays count as tensors, and text does not."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item)
    elif isinstance(value, int | float | complex | Dim | np.ndarray | np.generic):
        yield as_tensor(value)
    elif hasattr(value, "__dataclass_fields__"):
        yield from tensors_in([getattr(value, name) for name in value.__dataclass_fields__])
    elif not isinstance(value, str | None):
        raise TypeError(f"cannot compare a result of type {type(value).__name__}")


def evaluate(
    subject: Subject,
    feed: Callable[[str, Tensor | None], Tensor],
    results: dict[str, Tensor],
    written: Collection[str] = (),
) -> list[Stage]:
    """Call and differentiate the function in the current mode, and fill `results`.

    `feed(name, None)` gives an input, and `feed(label, result)` a result's upstream gradient.
    An input is a result too if the function writes to it, or if `written` has its label.
    """
    inputs = {name: feed(name, None) for name in subject.inputs}
    sources = {name: inputs[name] for name in inputs if name in subject.tracked}
    for source in sources.values():
        source.stop_gradient = False
    sources.update(subject.parameters)
    # The function gets handles that are not leaves, since it may write to them.
    handles = [wrap(x._data, x._type, x._node and Node(None, (x._node,))) for x in inputs.values()]
    returned = tensors_in(subject.function(*handles))
    layer = {f"output {at}": snapshot(output) for at, output in enumerate(returned)}
    results.update(layer)
    for (name, given), handle in zip(inputs.items(), handles, strict=True):
        if name + AFTERWARDS in written or context.mode.own(handle)._data is not given._data:
            results[name + AFTERWARDS] = handle

    stages = []
    for order, derivative in enumerate(DERIVATIVES[: subject.order], 1):
        upstream = {
            label: feed(label, result)
            for label, result in layer.items()
            if result.dtype.differentiable and (subject.strict or not result.stop_gradient)
        }
        if not upstream or not sources:
            break
        again = order < subject.order
        for seed in upstream.values():
            seed.stop_gradient = not again
        grads = grad(
            [layer[label] for label in upstream],
            list(sources.values()),
            list(upstream.values()),
            retain_graph=True,
            create_graph=again,
            allow_unused=True,
        )
        labelled = {f"{derivative} of {name}": source for name, source in sources.items()}
        layer = {
            label: context.mode.zeros(source._type) if found is None else found
            for (label, source), found in zip(labelled.items(), grads, strict=True)
        }
        results.update(layer)
        stages.append(Stage(upstream, labelled))
        sources.update({f"the upstream of {label}": seed for label, seed in upstream.items()})
    return stages

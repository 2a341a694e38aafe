"""Checks any function or Layer at the user's own inputs."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import inspect
import operator
import random
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

from twinstep.check.eager_lane import undone
from twinstep.check.report import Report, require_ok
from twinstep.check.reproduction import Call
from twinstep.check.subject import Subject, evaluate, is_inexact, map_leaves, tensors_in
from twinstep.framework.autograd import grad
from twinstep.framework.context import Context, using
from twinstep.framework.dtypes import Array
from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_array
from twinstep.framework.registry import Op
from twinstep.framework.tape import Node
from twinstep.framework.tensor import Tensor

_LEARNING_RATE = 0.01


@dataclasses.dataclass(frozen=True)
class _Slot:
    """Stands for a tensor input among the arguments."""

    position: int


def _holds_floats(value: Any) -> bool:
    """Tell whether `value` is a list of numbers that is data, rather than axes or sizes."""
    leaves: list[Any] = []
    map_leaves(leaves.append, value)
    kinds = set(map(type, leaves))
    return type(value) is list and float in kinds and kinds <= {float, int}


def _split_arguments(fn: Any, arguments: Sequence[Any]) -> tuple[list[Any], dict[str, Array]]:
    """Return the arguments with a slot for each tensor, and the tensors' arrays by name."""
    names: list[str] = []
    with contextlib.suppress(ValueError):  # a function written in C has no signature
        parameters = inspect.signature(getattr(fn, "forward", fn)).parameters.values()
        names = [item.name for item in parameters if item.kind <= item.POSITIONAL_OR_KEYWORD]
    arrays: dict[str, Array] = {}

    def slot(name: str, value: Any) -> Any:
        if isinstance(value, Tensor):
            array = Context.mode.read(value)
        elif hasattr(value, "__array__") and not isinstance(value, np.generic):
            converted = as_array(value)
            # The layout is part of the input: a strided array reaches the lanes as it is.
            array = (
                value if type(value) is np.ndarray and value.dtype == converted.dtype else converted
            )
        else:
            return value
        arrays[name + f"_{len(arrays)}" * (name in arrays)] = array
        return _Slot(len(arrays) - 1)

    template = []
    for at, value in enumerate(arguments):
        name = names[at] if at < len(names) else f"input_{at}"
        value = as_array(value) if _holds_floats(value) else value
        template.append(map_leaves(lambda leaf, name=name: slot(name, leaf), value))  # type: ignore[misc]
    return template, arrays


@contextlib.contextmanager
def _python_state_kept(fn: Any) -> Iterator[None]:
    """Put back a Layer's attributes and the global random generators after a call."""
    layers = fn.sublayers(include_self=True) if hasattr(fn, "sublayers") else []
    holders = [vars(layer) for layer in layers]
    holders += [x for holder in holders for x in holder.values() if isinstance(x, dict | list)]
    contents = list(map(copy.copy, holders))
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        for holder, content in zip(holders, contents, strict=True):
            holder.clear()
            (holder.extend if isinstance(holder, list) else holder.update)(content)


def _parameters(fn: Any, subject: Subject) -> tuple[dict[str, Tensor], bool]:
    """Return the tracked leaves from outside that the function uses, and whether it trains them."""
    start = Node(None, ()).order
    with undone(subject.seed) as journal:
        with contextlib.suppress(Exception):  # the eager lane reports it
            evaluate(subject, lambda name, _: journal.constant(subject.inputs[name]), {})
        used = [found for found in journal.found.values() if found[2] and found[2].order < start]
        trains = any(x._data is not data or x._grad is not None for x, data, *_ in used)
    named = fn.named_parameters() if hasattr(fn, "named_parameters") else ()
    names = {id(parameter): name for name, parameter in named}
    parameters: dict[str, Tensor] = {}
    for tensor, *_ in used:
        name = names.get(id(tensor)) or tensor._name or f"parameter_{len(parameters)}"
        taken = name in parameters or name in subject.inputs
        parameters[name + f"_{len(parameters)}" * taken] = tensor
    return parameters, trains


def _training_step(subject: Subject, make_optimizer: Callable[[list[Tensor]], Any] | None) -> Any:
    """Return a function that also takes one optimizer step on the loss of the outputs."""
    from twinstep.optimizer import SGD  # only training needs the optimizers

    parameters = list(subject.parameters.values())
    with using(mode=Context.mode):
        optimizer = (make_optimizer or (lambda given: SGD(_LEARNING_RATE, given)))(parameters)

    def step(*tensors: Tensor) -> Any:
        result = subject.function(*tensors)
        outputs = [x for x in tensors_in(result) if x.dtype.kind == "f" and not x.stop_gradient]
        losses = [(x * x).mean() if x.ndim else x for x in outputs]
        grads = grad(losses, parameters, allow_unused=True)
        for parameter, gradient in zip(parameters, grads, strict=True):
            parameter.grad = gradient
        optimizer.step()
        return result

    return step


def compare(
    fn: Callable[..., Any],
    *inputs: Any,
    order: int = 1,
    wrt: Collection[int] | None = None,
    steps: int = 0,
    optimizer: Callable[[list[Tensor]], Any] | None = None,
    expected: Any = None,
    finite_differences: bool = True,
    strict: bool = False,
    seed: int = 0,
) -> Report:
    """Run `fn(*inputs)` in every lane, and report whether outputs and gradients agree.

    The model, its gradients and the random state are left as they were.

    Args:
        fn: A function or Layer. One that calls `backward` itself is compared as it stands.
        inputs: Tensors, arrays and lists of floats become inputs; the rest is passed as it is.
        order: 0 for outputs only, 1 with gradients, 2 with second derivatives.
        wrt: Which tensor inputs to differentiate by, counted from 0; by default all floating ones.
        steps: Also train this many steps, and compare the state after them. A 0-D output is a
            loss, and any other counts by its mean square.
        optimizer: Makes the optimizer for `steps` from the parameters; by default SGD.
        expected: The outputs, if they are known.
        finite_differences: Turn off for a gradient that is meant to differ from the derivative.
        strict: Require the true derivative at exactly these inputs, even through `detach`.
        seed: Seeds random ops and upstream gradients.
    """
    if not callable(fn):
        raise op_error(TypeError, "compare", f"expected a function or Layer, not {fn!r}")
    if order not in (0, 1, 2) or operator.index(steps) < 0 or (optimizer and not steps):
        problem = "order must be 0, 1 or 2, and steps at least 0, or 1 with an optimizer"
        raise op_error(ValueError, "compare", problem, f"order={order}", f"steps={steps}")
    template, arrays = _split_arguments(fn, inputs)
    floating = {at: name for at, (name, x) in enumerate(arrays.items()) if is_inexact(x)}
    if wrt is not None and not floating.keys() >= set(wrt):
        raise op_error(ValueError, "compare", f"wrt must be among {list(floating)}, not {wrt}")

    def filled(values: Sequence[Any]) -> Any:
        return map_leaves(lambda x: values[x.position] if type(x) is _Slot else x, template)

    def function(*tensors: Tensor) -> Any:
        with _python_state_kept(fn):
            return fn(*filled(tensors))

    with using(mode=Context.mode):
        wanted = [] if expected is None else [x.numpy() for x in tensors_in(_whole(expected))]
    subject = Subject(
        fn.name if isinstance(fn, Op) else getattr(fn, "__name__", type(fn).__name__),
        function,
        arrays,
        tracked=[name for at, name in floating.items() if wrt is None or at in wrt],
        expected={f"output {at}": array for at, array in enumerate(wanted)},
        seed=seed,
        strict=strict,
        differences=finite_differences,
    )
    parameters, trains = _parameters(fn, subject)
    # An optimizer such as Adam magnifies the rounding noise of a zero gradient past any cap.
    subject = dataclasses.replace(subject, parameters=parameters, stable=not trains)
    subjects = [dataclasses.replace(subject, order=0 if trains else order)]
    if steps:
        if not parameters:
            raise op_error(ValueError, "compare", "steps needs a function that uses parameters")
        step = function if trains else _training_step(subject, optimizer)
        subjects.append(
            dataclasses.replace(subject, function=step, steps=steps, expected={}, stable=False)
        )
    options: dict[str, Any] = {
        "order": order,
        "wrt": wrt and list(wrt),
        "steps": steps,
        "optimizer": optimizer,
    }
    options |= {"expected": wanted or None, "finite_differences": finite_differences}
    options |= {"strict": strict, "seed": seed}
    defaults = inspect.signature(compare).parameters
    changed = {name: x for name, x in options.items() if x != defaults[name].default}
    return Report(*subjects, original=Call(fn, filled(list(arrays.values())), changed))


def _whole(expected: Any) -> Any:
    """Keep a list of numbers together as one output."""
    return as_array(expected, "float64") if _holds_floats(expected) else expected


def assert_consistent(fn: Callable[..., Any], *inputs: Any, **options: Any) -> Report:
    """Call `compare`, and raise its report as an `InconsistencyError` unless it is ok."""
    __tracebackhide__ = True
    return require_ok(compare(fn, *inputs, **options))

"""The ops `cond` and `while_loop`, whose attributes are Programs that run compiled.

Each inner Program takes all of its op's operands, other than `cond`'s predicate. The first operands
may be empty arrays that only carry an unknown size in their shape.
"""

from __future__ import annotations

import collections
import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from twinstep.framework import passes
from twinstep.framework.backward import pull_back
from twinstep.framework.builder import trace
from twinstep.framework.context import Context, context, using
from twinstep.framework.devices.backend import to_host
from twinstep.framework.dtypes import Array
from twinstep.framework.ir import Program
from twinstep.framework.ops.shape import reshape
from twinstep.framework.registry import Op, register_op
from twinstep.framework.sizes import Extent, new_symbol, substitute, symbols_in
from twinstep.framework.tensor import Tensor
from twinstep.framework.types import TensorType
from twinstep.static.step import Routine, value_of

Function = Callable[[Sequence[Tensor]], Sequence[Tensor]]
Needs = tuple[bool, ...]

_routines: weakref.WeakKeyDictionary[Program, Routine] = weakref.WeakKeyDictionary()


def _run(program: Program, arrays: Sequence[Array]) -> list[Array]:
    if program not in _routines:
        _routines[program] = Routine(passes.prune(program, program.outputs))
    return _routines[program].run(list(arrays))


def _applied(program: Program) -> Function:
    """Return the function that applies a Program in the current mode."""

    def apply(inputs: Sequence[Tensor]) -> list[Tensor]:
        values = passes.inline(program, inputs)
        return [values[var] for var in program.outputs]

    return apply


def _backward_of(function: Function, needs: Needs) -> Function:
    """Return the function from the inputs and the float outputs' gradients to those in `needs`."""

    def backward(operands: Sequence[Tensor]) -> list[Tensor]:
        inputs, upstream = operands[: len(needs)], list(operands[len(needs) :])

        def float_outputs(tracked: Sequence[Tensor]) -> list[Tensor]:
            outputs = [out for out in function(tracked) if out.dtype.differentiable]
            for at, out in enumerate(outputs):
                upstream[at] = reshape(upstream[at], shape=out._type.shape)
            return outputs

        grads = pull_back(float_outputs, inputs, upstream, needs)
        return [
            context.mode.zeros(x._type) if grad is None else grad
            for x, grad, need in zip(inputs, grads, needs, strict=True)
            if need
        ]

    return backward


def _backward_program(program: Program, needs: Needs) -> Program:
    backward = _backward_of(_applied(program), needs)
    # Each upstream size is a symbol of its own: another branch or iteration may have other sizes.
    upstream = [
        var.type.like(new_symbol() for _ in var.type.shape)
        for var in program.outputs
        if var.type.dtype.differentiable
    ]
    return trace(
        lambda *operands: backward(operands), [var.type for var in program.inputs] + upstream
    )


def _spread(grads: Sequence[Tensor], needs: Sequence[bool]) -> list[Any]:
    given = iter(grads)
    return [next(given) if need else None for need in needs]


def _present(upstream: Sequence[Tensor | None]) -> list[Tensor]:
    return [grad for grad in upstream if grad is not None]


def _output_types(program: Program, operands: Sequence[TensorType]) -> list[TensorType]:
    """Return a Program's output types, with a new symbol for each size that its data decides."""
    bindings = passes.bind_inputs(program, operands)
    inner = symbols_in([var.type.shape for var in program.outputs]) - bindings.keys()
    bindings.update({symbol: new_symbol() for symbol in inner})
    return [var.type.like(substitute(var.type.shape, bindings)) for var in program.outputs]


def merged(first: TensorType, second: TensorType) -> TensorType:
    """Return the type that covers two others: a size in which they differ is unknown."""
    if first.dtype is not second.dtype or first.ndim != second.ndim:
        raise ValueError(f"a result is {first} one way and {second} the other")

    def size(a: Extent, b: Extent) -> Extent:
        return a if a == b else new_symbol()

    return first.like(map(size, first.shape, second.shape))


def _evaluation_form(name: str) -> Callable[..., Any]:
    def rule(*operands: Tensor, **attrs: Any) -> Any:
        inner = {key: passes.for_test(x) for key, x in attrs.items() if isinstance(x, Program)}
        return {"cond": cond_op, "while_loop": while_op}[name](*operands, **attrs | inner)

    return rule


# Stands for `detach` and `no_grad` in Programs that are differentiated by replaying them.
stop_gradient = register_op(
    "stop_gradient",
    lambda x: x,
    lambda x: x,
    [None],
    lambda x: reshape(x, shape=x._type.shape),
    moves=True,
)


def _cond_types(
    pred: TensorType, *operands: TensorType, then: Program, otherwise: Program
) -> tuple[TensorType, ...]:
    return tuple(map(merged, _output_types(then, operands), _output_types(otherwise, operands)))


def _cond_grad(
    upstream: Sequence[Tensor | None],
    pred: Tensor,
    operands: Sequence[Tensor],
    needs: Sequence[bool],
    then: Program,
    otherwise: Program,
) -> list[Any]:
    then, otherwise = (_backward_program(branch, tuple(needs[1:])) for branch in (then, otherwise))
    return _spread(
        cond_op(pred, *operands, *_present(upstream), then=then, otherwise=otherwise), needs
    )


cond_op: Op[tuple[Tensor, ...]] = register_op(
    "cond",
    _cond_types,
    lambda pred, *arrays, then, otherwise: _run(then if to_host(pred) else otherwise, arrays),
    _cond_grad,
    dynamic=True,
    moves=True,
    portable=True,
    for_test=_evaluation_form("cond"),
)


def _while_types(
    *operands: TensorType, condition: Program, body: Program
) -> tuple[TensorType, ...]:
    """The loop's variables are the last operands; a size that may change is a symbol of its own."""
    passes.bind_inputs(body, operands)
    first = len(operands) - len(body.outputs)
    fixed = symbols_in([var.type.shape for var in body.inputs[:first]])
    return tuple(
        given.like(
            new_symbol() if symbols_in([size]) - fixed else now
            for size, now in zip(var.type.shape, given.shape, strict=True)
        )
        for var, given in zip(body.inputs[first:], operands[first:], strict=True)
    )


def _iterations(
    arrays: Sequence[Array], condition: Program, body: Program
) -> Iterator[list[Array]]:
    """Yield the operands before the first iteration and after each."""
    operands, first = list(arrays), len(arrays) - len(body.outputs)
    yield operands
    while to_host(_run(condition, operands)[0]):
        operands = [*operands[:first], *_run(body, operands)]
        yield operands


def _while(*arrays: Array, condition: Program, body: Program) -> list[Array]:
    (last,) = collections.deque(_iterations(arrays, condition, body), maxlen=1)
    return last[len(last) - len(body.outputs) :]


def _while_grad(
    upstream: Sequence[Tensor | None],
    operands: Sequence[Tensor],
    needs: Sequence[bool],
    condition: Program,
    body: Program,
) -> list[Any]:
    first = len(operands) - len(body.outputs)
    wanted = (*needs[:first], *(x.dtype.differentiable for x in operands[first:]))
    attrs = {"condition": condition, "body": body, "backward": _backward_program(body, wanted)}
    return _spread(while_grad_op(*operands, *_present(upstream), **attrs, wanted=wanted), wanted)


while_op: Op[tuple[Tensor, ...]] = register_op(
    "while_loop",
    _while_types,
    _while,
    _while_grad,
    dynamic=True,
    moves=True,
    portable=True,
    for_test=_evaluation_form("while_loop"),
)


def _gradient_types(*operands: TensorType, wanted: Needs, **_: object) -> tuple[TensorType, ...]:
    return tuple(itertools.compress(operands, wanted))


def _while_backward(
    *arrays: Array, condition: Program, body: Program, backward: Program, wanted: Needs
) -> list[Array]:
    """Run the loop again, keeping each iteration's operands, and then go back through them."""
    operands, upstream = arrays[: len(wanted)], list(arrays[len(wanted) :])
    first = len(operands) - len(body.outputs)
    with using(mode=Context.mode, recording=False):
        fixed = map(Context.mode.constant, itertools.compress(operands[:first], wanted))
        totals = [Context.mode.zeros(x._type) for x in fixed]
        for before in list(_iterations(operands, condition, body))[-2::-1]:
            grads = _run(backward, [*before, *upstream])
            totals = [x + Context.mode.constant(g) for x, g in zip(totals, grads, strict=False)]
            upstream = grads[len(totals) :]
    return [*(total._data for total in totals), *upstream]


def _unrolled(condition: Program, body: Program) -> Function:
    def loop(inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        first = len(inputs) - len(body.outputs)
        while _applied(condition)(inputs)[0]:
            inputs = [*inputs[:first], *_applied(body)(inputs)]
        return inputs[first:]

    return loop


def _next_derivative(
    function: Function, upstream: Sequence[Any], operands: Sequence[Tensor], needs: Sequence[bool]
) -> list[Any]:
    backward = _backward_of(function, tuple(needs))
    return _spread(_derivative(*operands, *upstream, function=backward, wanted=tuple(needs)), needs)


while_grad_op: Op[tuple[Tensor, ...]] = register_op(
    "while_loop_backward",
    _gradient_types,
    _while_backward,
    lambda upstream, operands, needs, **attrs: _next_derivative(
        _backward_of(_unrolled(attrs["condition"], attrs["body"]), attrs["wanted"]),
        upstream,
        operands,
        needs,
    ),
    moves=True,
    portable=True,
)


def _run_eagerly(*arrays: Array, function: Function, wanted: Needs) -> list[Array]:
    with using(mode=Context.mode, recording=False):
        results = function(list(map(Context.mode.constant, arrays)))
        return list(map(value_of, results))


# A loop's second and later derivatives run it eagerly, on the tape.
_derivative: Op[tuple[Tensor, ...]] = register_op(
    "while_loop_derivative",
    _gradient_types,
    _run_eagerly,
    lambda upstream, operands, needs, function: _next_derivative(
        function, upstream, operands, needs
    ),
    moves=True,
    portable=True,
)

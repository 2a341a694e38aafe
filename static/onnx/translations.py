"""The primitives in ONNX operators. A translation takes the graph, inputs and attributes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from twinstep.framework import dtypes
from twinstep.framework.builder import trace
from twinstep.framework.context import using
from twinstep.framework.errors import op_error
from twinstep.framework.ir import Program
from twinstep.framework.ops.checks import replaced
from twinstep.framework.sizes import Extent, Shape
from twinstep.framework.variable import Var
from twinstep.prim.decomposition import decompose
from twinstep.static.onnx.graph import Graph, Value

F = TypeVar("F", bound=Callable[..., Any])

TRANSLATIONS: dict[str, Callable[..., Any]] = {}


def translates(function: F) -> F:
    """Register a translation under its name, without the leading underscore."""
    TRANSLATIONS[function.__name__[1:]] = function
    return function


def translate(g: Graph, program: Program, inputs: Sequence[str]) -> list[str]:
    """Add a decomposed Program's instructions to the graph, and return its outputs."""
    values: dict[Var, Value] = {}

    def define(variables: Sequence[Var], names: Sequence[str]) -> None:
        for var, name in zip(variables, names, strict=True):
            values[var] = Value(name)
            values[var].type = var.type
            g.learn_sizes(name, var.type)

    def value(var: Var) -> Value:
        if var not in values:
            define([var], [g.constant(var.constant)])
        return values[var]

    define(program.inputs, inputs)
    for call in program.instructions:
        operands, name = list(map(value, call.inputs)), call.op.name
        result: Any = NotImplemented
        if name in TRANSLATIONS and call.op.builtin:
            result = TRANSLATIONS[name](g, *operands, **call.attrs)
        if result is NotImplemented:
            with using(line=call.line):
                types = [var.type for var in call.inputs]
                if call.op.fallback is None:
                    raise op_error(NotImplementedError, name, "it has no ONNX translation", *types)
                simpler = decompose(trace(functools.partial(call.op.fallback, **call.attrs), types))
            result = translate(g, simpler, operands)
        define(call.outputs, [result] if isinstance(result, str) else result)
    return [str(value(var)) for var in program.outputs]


def _direct(op: str, on_bool: str | None = None) -> Callable[..., str]:
    def translation(g: Graph, *inputs: Value) -> str:
        return g(on_bool if on_bool and inputs[0].type.dtype.kind == "b" else op, *inputs)

    return translation


def _number(g: Graph, x: Value) -> str:
    """Return `x` in a dtype that ONNX can order."""
    return g.cast(x, dtypes.int32) if x.type.dtype.kind == "b" else x


def _like(g: Graph, x: Value, number: float) -> str:
    return g.constant(number, x.type.dtype)


def _reduction(op: str) -> Callable[..., str]:
    def translation(g: Graph, x: Value, *, axes: tuple[int, ...], keepdim: bool) -> str:
        result = g(op, _number(g, x), g.sizes(axes), keepdims=keepdim, noop_with_empty_axes=1)
        return g.cast(result, x.type.dtype) if x.type.dtype.kind == "b" else result

    return translation


def _position(op: str) -> Callable[..., str]:
    return lambda g, x, *, axis, keepdim: g(op, _number(g, x), axis=axis, keepdims=keepdim)


_SAME_NAME = "exp log sqrt tanh erf sin cos floor ceil round neg abs sign add pow equal"
_RENAMED = {
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "maximum": "Max",
    "minimum": "Min",
}
TRANSLATIONS.update(
    {name: _direct(name.title()) for name in _SAME_NAME.split()},
    **{name: _direct(op) for name, op in _RENAMED.items()},
    **{f"bitwise_{op.lower()}": _direct(f"Bitwise{op}", op) for op in ("And", "Or", "Xor", "Not")},
    **{f"reduce_{op.lower()}": _reduction(f"Reduce{op}") for op in ("Sum", "Prod", "Max", "Min")},
    dot=_direct("MatMul"),
    argmax=_position("ArgMax"),
    argmin=_position("ArgMin"),
    not_equal=lambda g, x, y: g("Not", g("Equal", x, y)),
    less_than=lambda g, x, y: g("Less", _number(g, x), _number(g, y)),
    less_equal=lambda g, x, y: g("LessOrEqual", _number(g, x), _number(g, y)),
    cast=lambda g, x, *, dtype: g.cast(x, dtype),
    reshape=lambda g, x, *, shape: g.reshape(x, shape),
    transpose=lambda g, x, *, perm: g("Transpose", x, perm=perm) if perm else x,
    broadcast_to=lambda g, x, *, shape: g("Expand", x, g.sizes(shape)),
    concat=lambda g, *xs, axis: g("Concat", *xs, axis=axis),
    cumsum=lambda g, x, *, axis: g("CumSum", x, g.scalar(axis)),
    take=lambda g, x, index, *, axis: g("Gather", x, index, axis=axis),
    stop_gradient=lambda g, x: x,
    py_layer_result=lambda g, result, *inputs: result,
    size=lambda g, *, value: g.scalar(value),
    flat_nonzero=lambda g, x: g.reshape(g("NonZero", g.reshape(x, [x.type.size])), [-1]),
)


@translates
def _where(g: Graph, condition: Value, x: Value, y: Value) -> str:
    result = g("Where", condition, _number(g, x), _number(g, y))
    return g.cast(result, dtypes.bool_) if x.type.dtype.kind == "b" else result


@translates
def _expm1(g: Graph, x: Value) -> str:
    half_tanh = g("Tanh", g("Mul", x, _like(g, x, 0.5)))  # exact near 0, where exp(x) - 1 is not
    return g("Mul", half_tanh, g("Add", g("Exp", x), _like(g, x, 1)))


@translates
def _log1p(g: Graph, x: Value) -> str:
    one = _like(g, x, 1)
    rounded = g("Add", x, one)
    log, kept = g("Log", rounded), g("Sub", rounded, one)
    corrected = g("Where", g("Equal", kept, x), log, g("Mul", log, g("Div", x, kept)))
    return g("Where", g("Equal", rounded, one), x, corrected)


@translates
def _atan2(g: Graph, y: Value, x: Value) -> str:
    zero = _like(g, x, 0)
    angle = g("Where", g("Equal", y, zero), zero, g("Atan", g("Div", y, x)))
    turn = g("Where", g("Less", y, zero), _like(g, x, -math.pi), _like(g, x, math.pi))
    return g("Where", g("Less", x, zero), g("Add", angle, turn), angle)


@translates
def _remainder(g: Graph, x: Value, y: Value) -> str:
    if x.type.dtype.kind == "i":
        return g("Mod", x, y)
    rest = g("Mod", x, y, fmod=1)
    opposed = g("Less", g("Mul", g("Sign", rest), g("Sign", y)), _like(g, x, 0))
    return g("Where", opposed, g("Add", rest, y), rest)


@translates
def _floor_divide(g: Graph, x: Value, y: Value) -> str:
    quotient = g("Div", g("Sub", x, _remainder(g, x, y)), y)
    return quotient if x.type.dtype.kind == "i" else g("Round", quotient)


@translates
def _iota(g: Graph, *, size: Extent) -> str:
    return g("Range", g.scalar(0), g.scalar(size), g.scalar(1))


@translates
def _sum_to(g: Graph, x: Value, *, shape: Shape) -> str:
    padded = g.sizes((1,) * (x.type.ndim - len(shape)) + shape)
    axes = g.reshape(g("NonZero", g("Equal", padded, g.scalar(1))), [-1])
    return g.reshape(g("ReduceSum", x, axes, noop_with_empty_axes=1), shape)


def _window(g: Graph, x: str, extents: Shape, starts: Shape, steps: Shape, sizes: Shape) -> str:
    # A backward slice counts its end from the back, so that it can end before index 0.
    ends = [
        start + size * step - (extent if step < 0 else 0)
        for extent, start, step, size in zip(extents, starts, steps, sizes, strict=True)
    ]
    return g("Slice", x, *map(g.sizes, (starts, ends, range(len(starts)), steps))) if starts else x


@translates
def _slice(g: Graph, x: Value, *, starts: Shape, steps: Shape, sizes: Shape) -> str:
    return _window(g, x, x.type.shape, starts, steps, sizes)


@translates
def _update_slice(g: Graph, x: Value, update: Value, *, starts: Shape, steps: Shape) -> str:
    shape, count = x.type.shape, update.type.size
    places = g.reshape(_iota(g, size=x.type.size), shape)
    index = g.reshape(_window(g, places, shape, starts, steps, update.type.shape), [count, 1])
    flat = g("ScatterND", g.reshape(x, [x.type.size]), index, g.reshape(update, [count]))
    return g.reshape(flat, shape)


@translates
def _check_index(g: Graph, index: Value, *, size: Extent, wrap: bool) -> str:
    # Gathering from 0, 1, 2, ... wraps a negative index and fails on one that is out of range.
    wide = g.cast(index, dtypes.int64)
    if not wrap:
        wide = g("Where", g("Less", wide, g.scalar(0)), g.scalar(size), wide)
    return g("Gather", _iota(g, size=size), wide)


def _scatter(reduction: str) -> Callable[..., str]:
    def translation(g: Graph, x: Value, index: Value, updates: Value, *, axis: int) -> str:
        shape = replaced(x.type.shape, axis, index.type.size)
        aligned = g.reshape(index, replaced((1,) * x.type.ndim, axis, index.type.size))
        spread = g("Expand", aligned, g.sizes(shape))
        return g(
            "ScatterElements", x, spread, g.reshape(updates, shape), axis=axis, reduction=reduction
        )

    return translation


TRANSLATIONS.update(scatter_add=_scatter("add"), scatter_set=_scatter("none"))

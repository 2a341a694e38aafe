"""Passes: each takes a Program and returns a new one, by replaying it through the builder."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

from twinstep.framework import random
from twinstep.framework.builder import Builder
from twinstep.framework.context import context, using
from twinstep.framework.errors import op_error
from twinstep.framework.ir import Instruction, Program, State
from twinstep.framework.registry import Op
from twinstep.framework.sizes import (
    Bindings,
    Dim,
    bind_shape,
    shapes_differ,
    substitute,
    symbols_in,
)
from twinstep.framework.tensor import Tensor, wrap
from twinstep.framework.types import TensorType
from twinstep.framework.variable import Var

# Takes an op with its new inputs and attributes, and returns what stands for its outputs.
Rewrite: TypeAlias = Callable[[Op[Any], Sequence[Tensor], dict[str, Any]], Any]


def keep(op: Op[Any], inputs: Sequence[Tensor], attrs: dict[str, Any]) -> Any:
    """Apply the op as it is, or what it settles into now that its sizes are known."""
    return (op.settle or op)(*inputs, **attrs)


def bind_inputs(program: Program, types: Sequence[TensorType]) -> Bindings:
    """Return the values that inputs of these types give the Program's unknown sizes."""
    bindings: Bindings = {}
    for var, given in zip(program.inputs, types, strict=True):
        if given.dtype is not var.type.dtype or not bind_shape(
            var.type.shape, given.shape, bindings
        ):
            declared = var.type.like(substitute(var.type.shape, bindings))
            problem = f"input {var.given_name or program.inputs.index(var)!r} must be {declared}"
            raise op_error(ValueError, "Program", problem, given)
    return bindings


def bound_attrs(instruction: Instruction, bindings: Bindings) -> dict[str, Any]:
    """Return an instruction's attributes with the bound sizes filled in."""
    if not bindings:
        return instruction.attrs
    return {name: substitute(value, bindings) for name, value in instruction.attrs.items()}


class Replayed(dict[Var, Tensor]):
    """The tensor that stands for each variable; constants are made on first use."""

    bindings: Bindings

    def __missing__(self, var: Var) -> Tensor:
        if var.constant is None:
            raise op_error(
                ValueError, "Program", "a variable is used before it is defined", var.type
            )
        self[var] = context.mode.constant(var.constant)
        return self[var]


def inline(program: Program, inputs: Sequence[Tensor], rewrite: Rewrite = keep) -> Replayed:
    """Apply a Program's instructions to `inputs` in the current mode, on the tape if it records."""
    bindings = bind_inputs(program, [tensor._type for tensor in inputs])
    values = Replayed(zip(program.inputs, inputs, strict=True))
    values.bindings = bindings
    for instruction in program.instructions:
        operands = [values[var] for var in instruction.inputs]
        with using(line=instruction.line, autocast=None), _role(instruction):
            result = rewrite(instruction.op, operands, bound_attrs(instruction, bindings))
        results = [result] if isinstance(result, Tensor) else result
        for var, tensor in zip(instruction.outputs, results, strict=True):
            values[var] = tensor
            if instruction.op.dynamic:
                bind_shape(var.type.shape, tensor._type.shape, bindings)
    return values


def _role(instruction: Instruction) -> AbstractContextManager[object]:
    return context.mode.training() if instruction.training else nullcontext()


def replay(
    program: Program,
    rewrite: Rewrite = keep,
    types: Sequence[TensorType] | None = None,
    builder: Builder | None = None,
) -> Program:
    """Return a new Program in which `rewrite` has replaced each op, for inputs of `types`."""
    builder = builder or Builder()
    new = builder.program
    with using(mode=builder, recording=False):
        inputs = list(map(builder.add_input, types or [var.type for var in program.inputs]))
        values = inline(program, inputs, rewrite)

        def moved(var: Var) -> Var:
            result: Var = builder.own(values[var])._data
            return result

        new.outputs = list(map(moved, program.outputs))
        new.feeds = {name: moved(var) for name, var in program.feeds.items()}
        for key, state in program.state.items():
            shadow = wrap(moved(state.final), moved(state.final).type, state.shadow._node)
            if state.shadow._node is vars(state.shadow).get("_leaf", ...):
                shadow._leaf = state.shadow._leaf
            new.state[key] = State(state.handle, moved(state.var), shadow)
        for old, tensor in values.items():
            new.aliases[old] = var = builder.own(tensor)._data
            var.given_name = var.given_name or old.given_name
    inherited = {old: new.aliases[var] for old, var in program.aliases.items() if var in values}
    new.aliases.update(inherited)
    earlier = {old: substitute(size, values.bindings) for old, size in program.bindings.items()}
    new.bindings = earlier | values.bindings
    return new


def bind(program: Program, types: Sequence[TensorType]) -> Program:
    """Return the Program for inputs of these types, with every shape rule checked again."""
    return replay(program, types=types)


def prune(program: Program, outputs: Iterable[Var], *, drop_inputs: bool = False) -> Program:
    """Return a Program that computes only `outputs` and updates no state.

    It shares its variables and instructions with `program`, and keeps every input unless
    `drop_inputs` is set.
    """
    pruned = Program()
    pruned.key, pruned.outputs = program.key, list(outputs)
    live = set(pruned.outputs)
    wanted: set[Dim] = set()  # a value may be needed for its size alone, as in `zeros(x.shape)`
    for call in reversed(program.instructions):
        sizes_needed = call.op.dynamic and wanted & _symbols_of(call.outputs)
        if call.op.effectful or sizes_needed or not live.isdisjoint(call.outputs):
            pruned.instructions.append(call)
            live.update(call.inputs)
            if call.attrs:
                wanted |= symbols_in(call.attrs.values())
    pruned.instructions.reverse()
    if drop_inputs and (wanted := wanted - _symbols_of(live.intersection(program.inputs))):
        live.update(var for var in program.inputs if wanted & _symbols_of([var]))
    pruned.inputs = [var for var in program.inputs if var in live or not drop_inputs]
    return pruned


def _symbols_of(variables: Iterable[Var]) -> set[Dim]:
    return symbols_in([var.type.shape for var in variables])


def for_test(program: Program) -> Program:
    """Return the Program without training's ops and updates, and with ops in evaluation form."""
    forward = copy.copy(program)
    forward.instructions = []
    # An op built after the optimizer reads the updated parameters; here they do not change.
    before = {state.final: state.var for state in program.updates()}
    dropped: set[Var] = set()
    for call in program.instructions:
        inputs = tuple(before.get(var, var) if var in dropped else var for var in call.inputs)
        if call.training or not dropped.isdisjoint(inputs):
            dropped.update(call.outputs)
        else:
            forward.instructions.append(dataclasses.replace(call, inputs=inputs))
    forward.state = {
        key: state._replace(shadow=wrap(state.var, state.var.type, state.shadow._node))
        if state.final in dropped
        else state
        for key, state in program.state.items()
    }
    clone = replay(forward, lambda op, inputs, attrs: (op.for_test or op)(*inputs, **attrs))
    _stop_counting_draws(clone)
    return clone


def _stop_counting_draws(program: Program) -> None:
    """Leave the random state alone if no op draws from it, as in eager evaluation."""
    if (state := program.state.get(id(random.state))) is not None:
        keys = {state.var}
        for call in program.instructions:
            if not keys.isdisjoint(call.inputs):
                if call.op.name != "add":
                    return
                keys.update(call.outputs)
        state.shadow._data = state.var


def verify(program: Program) -> None:
    """Raise ValueError unless each variable is defined once, before use, with its op's type."""
    defined = list(program.variables())
    if len(set(defined)) != len(defined):
        raise op_error(ValueError, "verify", "a variable is defined twice")
    aliases = replay(program, lambda op, inputs, attrs: op(*inputs, **attrs)).aliases
    for call in program.instructions:
        for var in call.outputs:
            real = aliases[var].type
            if real.dtype is not var.type.dtype or shapes_differ(real.shape, var.type.shape):
                problem = f"the Program declares {var.type}, but the shape rule gives {real}"
                raise op_error(ValueError, call.op.name, problem)

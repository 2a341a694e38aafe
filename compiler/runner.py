"""The compiler's face: run any Program on arrays, with a plan for each set of input shapes."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from twinstep.compiler import options
from twinstep.compiler.blueprint import draft, has_effects
from twinstep.compiler.contraction.rewrite import rewrite_contractions
from twinstep.compiler.native.entry import entry
from twinstep.compiler.plan import Plan, Runnable, operands_of
from twinstep.framework.context import using
from twinstep.framework.dtypes import Array
from twinstep.framework.interpreter import run_instruction
from twinstep.framework.ir import Instruction, Program, Var
from twinstep.framework.passes import bound_attrs
from twinstep.framework.sizes import Bindings, known, symbols_in
from twinstep.framework.types import TensorType, type_of
from twinstep.prim import decompose

_PLANS_KEPT = 256


class Runner:
    """Compiles `program` for the shapes that it is fed, and runs it.

    `overwrite` maps the position of an output to that of the input that it is the new value of.
    """

    def __init__(self, program: Program, overwrite: Mapping[int, int] | None = None) -> None:
        self.program, self._overwrite = program, dict(overwrite or {})
        compile_ = functools.partial(_compile, program, self._overwrite)
        self._plan = functools.lru_cache(_PLANS_KEPT)(compile_)

    def plan(self, types: Sequence[TensorType]) -> "Plan | StagedPlan":
        """The plan for inputs of these types."""
        return self._plan(tuple(types), options.current())

    def __call__(self, arrays: Sequence[Array], donated: bool = False) -> list[Array]:
        """Return the outputs, as row-major arrays that are the caller's.

        With `donated`, the caller vouches that the overwritten inputs are row-major, writable and
        held by nothing else. They are then updated in place, all or none, and returned.
        """
        plan = self.plan(list(map(type_of, arrays)))
        operands = [np.require(array, requirements=["C", "A", "E"]) for array in arrays]
        if not donated:
            for position in self._overwrite.values():
                operands[position] = operands[position].copy()
        fresh = iter(plan.run(operands))
        return [
            operands[self._overwrite[at]] if at in self._overwrite else next(fresh)
            for at in range(len(self.program.outputs))
        ]


def _compile(
    program: Program, overwrite: Mapping[int, int], types: tuple[TensorType, ...], _: object = None
) -> "Plan | StagedPlan":
    with using(autocast=None):
        primitives = decompose(program, types)
    if any(map(_sizes_follow_data, primitives.instructions)):
        return StagedPlan(primitives, overwrite)
    primitives = rewrite_contractions(primitives)
    results = [var.type for at, var in enumerate(primitives.outputs) if at not in overwrite]
    reference = None if has_effects(primitives) else program
    operands = operands_of(primitives, overwrite)
    return Plan(draft(primitives, overwrite), operands, results, overwrite, reference)


def _sizes_follow_data(call: Instruction) -> bool:
    return call.op.dynamic and not all(known(var.type.shape) for var in call.outputs)


class _Stage:
    """Instructions that can be compiled once the sizes that depend on earlier data are known."""

    def __init__(self, program: Program, overwrite: Mapping[int, int]) -> None:
        self.program = program
        attrs = [tuple(call.attrs.values()) for call in program.instructions]
        self._symbols = list(symbols_in(attrs))
        self._plans: dict[object, Plan | StagedPlan] = {}
        self._overwrite = overwrite

    def run(self, values: Mapping[Var, Array], bindings: Bindings) -> list[Array]:
        arrays = [values[var] for var in self.program.inputs]
        types = tuple(map(type_of, arrays))
        key = (types, *map(bindings.get, self._symbols))
        plan = self._plans.get(key)
        if plan is None:
            if len(self._plans) >= _PLANS_KEPT:
                self._plans.clear()
            calls = [
                dataclasses.replace(call, attrs=bound_attrs(call, bindings))
                for call in self.program.instructions
            ]
            program = _program(self.program.inputs, calls, self.program.outputs)
            plan = self._plans[key] = _compile(program, self._overwrite, types)
        return plan.run(arrays)


def _program(inputs: list[Var], instructions: list[Instruction], outputs: list[Var]) -> Program:
    program = Program()
    program.inputs, program.instructions, program.outputs = inputs, instructions, outputs
    return program


class _Break(NamedTuple):
    """A stage, and the op after it whose result has a size that depends on the data."""

    before: _Stage
    call: Instruction


class StagedPlan(Runnable):
    """A Program cut at the ops whose sizes depend on data. Each part is compiled when reached."""

    def __init__(self, program: Program, overwrite: Mapping[int, int]) -> None:
        self.attempt = entry(operands_of(program, overwrite), [], 0, None, self._run_parts)
        self._inputs = program.inputs
        self._breaks: list[_Break] = []
        parts: list[list[Instruction]] = [[]]
        cuts = []
        for call in program.instructions:
            if _sizes_follow_data(call):
                cuts.append(call)
                parts.append([])
            else:
                parts[-1].append(call)
        state = [program.inputs[position] for position in overwrite.values()]
        last = _part(parts.pop(), program.outputs, state)
        self._last = _Stage(last, {output: at for at, output in enumerate(overwrite)})
        needed = set(last.inputs)
        for calls, cut in zip(reversed(parts), reversed(cuts), strict=True):
            needed.update(cut.inputs)
            part = _part(
                calls, [var for call in calls for var in call.outputs if var in needed], []
            )
            needed.update(part.inputs)
            self._breaks.insert(0, _Break(_Stage(part, {}), cut))

    @property
    def native_segments(self) -> int:
        """How many native calls one run makes, at least."""
        stages = [*(one.before for one in self._breaks), self._last]
        return sum(bool(stage.program.instructions) for stage in stages)

    def describe(self) -> str:
        """Where the Program is cut."""
        names = ", ".join(one.call.op.name for one in self._breaks)
        return f"{len(self._breaks) + 1} parts, compiled once {names} has given its sizes"

    def _run_parts(self, arrays: Sequence[Array], _: int) -> list[Array]:
        """Only the last part overwrites inputs."""
        values = dict(zip(self._inputs, arrays, strict=True))
        bindings: Bindings = {}
        for stage, call in self._breaks:
            if stage.program.instructions:
                values.update(zip(stage.program.outputs, stage.run(values, bindings), strict=True))
            operands = [
                values[var] if var.constant is None else var.constant for var in call.inputs
            ]
            results = run_instruction(call, operands, bindings)
            # Copied, since a result may be a view of an input that is about to be overwritten.
            copies = (np.array(result, order="C") for result in results)
            values.update(zip(call.outputs, copies, strict=True))
        return self._last.run(values, bindings)


def _part(calls: list[Instruction], outputs: list[Var], first_inputs: list[Var]) -> Program:
    """The Program of `calls`, whose inputs are the variables that they take from outside."""
    made = {var for call in calls for var in call.outputs}
    used = [*first_inputs, *(var for call in calls for var in call.inputs), *outputs]
    inputs = dict.fromkeys(var for var in used if var not in made and var.constant is None)
    return _program(list(inputs), calls, outputs)

"""Some of a Program's instructions with the values that they were fed, as a subject."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from twinstep.check.findings import Failure, error_text
from twinstep.check.lanes import Examination, Run
from twinstep.check.subject import Subject, is_inexact
from twinstep.framework.context import using
from twinstep.framework.dtypes import Array
from twinstep.framework.interpreter import interpret
from twinstep.framework.ir import Instruction, Program
from twinstep.framework.passes import Replayed, bind
from twinstep.framework.tensor import Tensor
from twinstep.framework.types import type_of
from twinstep.framework.variable import Var


@dataclass(frozen=True)
class Fragment:
    """Instructions, an array for each value that they take from outside, and what they return.

    It was cut from the Program `source` of the subject `settings`. The declared types are not
    held to, so the arrays may be changed for others.
    """

    calls: Sequence[Instruction]
    inputs: dict[Var, Array]
    outputs: Sequence[Var]
    settings: Subject
    source: Program

    def __call__(self, *tensors: Tensor) -> list[Tensor]:
        """Apply the instructions in the current mode."""
        values = Replayed(zip(self.inputs, tensors, strict=True))
        for call in self.calls:
            with using(line=call.line):
                result = call.op(*(values[var] for var in call.inputs), **call.attrs)
            results = [result] if isinstance(result, Tensor) else result
            values.update(zip(call.outputs, results, strict=True))
        return [values[var] for var in self.outputs]

    def subject(self) -> Subject:
        """Return the subject that runs it, with every floating-point input tracked."""
        inputs = {f"x{at}": array for at, array in enumerate(self.inputs.values())}
        order = self.settings.order
        return Subject(
            self.settings.name,
            self,
            inputs,
            tracked=[name for name, array in inputs.items() if order and is_inexact(array)],
            order=order,
            seed=self.settings.seed,
            strict=self.settings.strict,
            stable=self.settings.stable,
            device=self.settings.device,
        )

    def fails_like(self, original: Failure) -> Failure | None:
        """Return its failure, if it has one in the same run and for the same kind of reason."""
        examination = Examination(self.subject(), [Run(original.lane, original.run)])
        alike = (found for found in examination.failures if _reason(found) == _reason(original))
        return next(alike, None)


def _reason(failure: Failure) -> tuple[object, ...]:
    if failure.kind != "error":
        return failure.run, failure.kind in ("gradient", "accuracy")
    # A shrunken input that is simply invalid also raises, but in other words.
    words = "".join(c for c in failure.detail.partition("\n")[0] if c.isalpha())
    return failure.run, words


class Recording:
    """A Program with the reference's value of each variable, as far as it runs."""

    def __init__(self, program: Program, arrays: Sequence[Array], settings: Subject) -> None:
        self.program = program = bind(program, list(map(type_of, arrays)))
        self.settings = settings
        self.values = dict(zip(program.inputs, arrays, strict=True))
        done = []

        def watch(call: Instruction, _: Sequence[Array], results: Sequence[Array]) -> None:
            self.values.update(zip(call.outputs, results, strict=True))
            done.append(call)

        self.error = ""
        try:
            interpret(program, arrays, watch)
        except Exception as error:  # the instruction that raises is the last of `calls`
            self.error = error_text(error)
        self.calls = program.instructions[: len(done) + 1]

    def fragment(self, calls: Sequence[Instruction], *, fewest_outputs: bool = False) -> Fragment:
        """Cut out `calls`. They return what the rest uses, or only their last results."""
        made = [var for call in calls for var in call.outputs]
        used = dict.fromkeys(var for call in calls for var in call.inputs)
        inputs = {
            var: self.values[var] if var.constant is None else var.constant
            for var in used.keys() - made
            if var.constant is None or var.constant.ndim
        }
        wanted = set() if fewest_outputs else self._used_outside(calls)
        outputs = [var for var in made if var in wanted or var not in used]
        ordered = {var: inputs[var] for var in used if var in inputs}
        return Fragment(calls, ordered, outputs, self.settings, self.program)

    def _used_outside(self, calls: Sequence[Instruction]) -> set[Var]:
        inside = set(calls)
        others = (call for call in self.calls if call not in inside)
        return {var for call in others for var in call.inputs} | set(self.program.outputs)


def with_inputs(fragment: Fragment, changed: dict[Var, Array]) -> Fragment:
    """Return the fragment with other arrays for some inputs."""
    return dataclasses.replace(fragment, inputs=fragment.inputs | changed)

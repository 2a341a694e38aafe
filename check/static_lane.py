"""Builds a subject's Program in static mode. Every lane but eager runs that Program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from twinstep.check.eager_lane import EagerRun, undone
from twinstep.check.opaque import watching_layers
from twinstep.check.subject import AFTERWARDS, Results, Subject, evaluate
from twinstep.framework import random
from twinstep.framework.context import Context, context, using
from twinstep.framework.dtypes import Array
from twinstep.framework.interpreter import interpret
from twinstep.framework.ir import Instruction, Program
from twinstep.framework.passes import prune
from twinstep.framework.registry import Op
from twinstep.framework.tensor import Tensor
from twinstep.framework.variable import Var
from twinstep.static.building import StaticMode, declared_type

Execute: TypeAlias = Callable[[list[Array]], Sequence[Array]]

# A copy of an operand that takes no gradient, which finite differences can move by itself.
UNTRACKED: Op[Tensor] = Op("untracked", lambda x: x, lambda x: x, moves=True)


@dataclass
class Trace:
    """A Program with an array for each input and a label for each output.

    Attributes:
        carried: For an output that is state, the input that it becomes in the next step.
        stages: For each differentiation, the position among the inputs of each result's upstream
            gradient, and of what each gradient is taken by.
        detached: For an instruction, the operands through which no gradient flows.
        calls_layers: Whether the function calls a PyLayer.
    """

    program: Program
    arrays: list[Array]
    labels: list[str]
    steps: int
    carried: dict[int, int]
    stages: list[tuple[dict[str, int], dict[str, int]]]
    detached: dict[Instruction, list[int]]
    calls_layers: bool

    def run(self, execute: Execute, arrays: Sequence[Array] | None = None) -> Results:
        """Return the results of the last step; `execute` runs one."""
        inputs = list(self.arrays if arrays is None else arrays)
        for _ in range(self.steps):
            outputs = execute(inputs)
            for output, position in self.carried.items():
                inputs[position] = outputs[output]
        return dict(zip(self.labels, outputs, strict=True))


class Tracer(StaticMode):
    """Static mode that knows its inputs' values, so that a function may branch on them."""

    def __init__(self, may_read: bool) -> None:
        super().__init__(Program(), Program())
        self.may_read, self.has_read = may_read, False
        self.separates = False  # whether a recorded op takes its untracked operands as copies
        self.values: dict[Var, Array] = {}
        self.detached: dict[Instruction, list[int]] = {}
        self.calls: list[tuple[Op[Any], Any]] | None = None  # if set, each op with its result

    def add_state(self, tensor: Tensor) -> Tensor:
        """Add the input, and keep the value that it has now."""
        shadow = super().add_state(tensor)
        self.values[shadow._data] = Context.mode.read(tensor)
        return shadow

    def arrays(self) -> list[Array]:
        """Return the value of each input so far."""
        return [self.values[var] for var in self.program.inputs]

    def read(self, tensor: Tensor) -> Array:
        """Compute the value from the Program so far."""
        if not self.may_read:
            return super().read(tensor)
        var = self.own(tensor)._data
        self.has_read |= var.constant is None
        return interpret(prune(self.program, [var]), self.arrays())[0]

    def apply(
        self, op: Op[Any], tensors: Sequence[Tensor], attrs: dict[str, Any], overwrite: bool = False
    ) -> Any:
        """Append the call, and note which of its operands are untracked."""
        if self.separates and context.recording:
            tensors = self._separated(tensors)
        result = super().apply(op, tensors, attrs, overwrite)
        call = self.program.instructions[-1]
        recorded = any(x._node for x in ([result] if isinstance(result, Tensor) else result))
        self.detached[call] = [
            at for at, x in enumerate(tensors) if not recorded or self.own(x)._node is None
        ]
        if self.calls is not None:
            self.calls.append((op, result))
        return result

    def _separated(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        if not any(self.own(x)._node for x in tensors):
            return tensors
        computed = [x.dtype.differentiable and self.own(x)._data.constant is None for x in tensors]
        return [
            UNTRACKED(x) if varies and self.own(x)._node is None else x
            for x, varies in zip(tensors, computed, strict=True)
        ]


def build(
    subject: Subject,
    eager_run: EagerRun | None = None,
    *,
    opaque: bool = False,
    separate: bool = False,
    repeats: int = 1,
) -> Trace:
    """Build the Program. State that both modes know joins its outputs and eager's results.

    Gradients need the eager run, for its upstream gradients. `opaque` makes each call of a PyLayer
    one op, and `separate` passes the function's detached values through `UNTRACKED`. The Program
    holds `repeats` steps.
    """
    eager = eager_run or EagerRun({}, {}, {})
    tracer = Tracer(subject.reads)

    def feed(name: str, result: Tensor | None) -> Tensor:
        if result is None:
            array, unknown = subject.inputs[name], subject.unknown.get(name, ())
        else:
            array, unknown = eager.upstream[name], ()
            tracer.separates = False  # the function has returned
        shape = [None if axis in unknown else size for axis, size in enumerate(array.shape)]
        tensor = tracer.add_input(declared_type(shape, array.dtype, "data"))
        tensor.name = name if result is None else f"upstream_{len(tracer.program.inputs)}"
        tracer.values[tensor._data] = array
        return tensor

    program = tracer.program
    results: dict[str, Tensor] = {}
    with undone(subject.seed), using(mode=tracer), watching_layers(opaque) as layers:
        for _ in range(repeats):
            tracer.separates = separate
            stages = evaluate(subject, feed, results, written=eager.results)
        outputs = {label: tracer.own(result)._data for label, result in results.items()}
    if tracer.has_read and repeats < subject.steps:  # each step may read other values
        return build(subject, eager, opaque=opaque, separate=separate, repeats=subject.steps)
    for name, array in subject.inputs.items():
        if name + AFTERWARDS in outputs:
            eager.results.setdefault(name + AFTERWARDS, array)
    positions = {var: at for at, var in enumerate(program.inputs)}
    names = {id(parameter): name for name, parameter in subject.parameters.items()}
    known = {id(tensor): value for tensor, value in eager.state.items()}
    carried = {}
    for key, state in program.state.items():
        state.var.given_name = names.get(key, state.var.given_name)
        # Layers made inside the function draw from the random state outside any Program.
        comparable = key in known and (state.handle is not random.state or subject.steps > 1)
        if comparable and (state.final is not state.var or known[key] is not state.handle._data):
            label = f"state {names.get(key) or state.handle.name}"
            label += f" ({len(outputs)})" * (label in outputs)
            carried[len(outputs)] = positions[state.var]
            outputs[label], eager.results[label] = state.final, known[key]

    def placed(tensors: dict[str, Tensor]) -> dict[str, int]:
        state = program.state
        return {
            label: positions[state[id(x)].var if id(x) in state else x._data]
            for label, x in tensors.items()
        }

    return Trace(
        prune(program, outputs.values()),
        tracer.arrays(),
        list(outputs),
        subject.steps // repeats,
        carried,
        [(placed(stage.upstream), placed(stage.sources)) for stage in stages],
        tracer.detached,
        bool(layers),
    )

"""A bound Program as tables of kernel calls over one arena, with library ops between them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np

from twinstep.compiler import options
from twinstep.compiler.arena import place_buffers
from twinstep.compiler.contraction.rewrite import guard_transposed_convolutions
from twinstep.compiler.fusion import Group
from twinstep.compiler.graph import CHECKS, Kind, Node, View
from twinstep.compiler.launch import Argument, Launch, Pointer
from twinstep.compiler.native.driver import Address, Call, CallTable
from twinstep.compiler.native.entry import Buffer, Entry, entry
from twinstep.compiler.native.loader import Kernel
from twinstep.compiler.native.target import host
from twinstep.compiler.simplify import shape_of, simplify
from twinstep.compiler.steps import lower_graph
from twinstep.compiler.strides import Shape, dense_strides
from twinstep.framework.context import using
from twinstep.framework.dtypes import Array
from twinstep.framework.errors import op_error
from twinstep.framework.interpreter import interpret, run_instruction
from twinstep.framework.ir import Instruction, Program
from twinstep.framework.signature import Signature


class _Window(NamedTuple):
    """A view of one of a run's arrays, or of a constant, as NumPy describes it."""

    source: int | Array
    shape: Shape
    dtype: np.dtype[np.generic]
    offset: int
    strides: Shape | None

    def within(self, arrays: Sequence[Array]) -> Array:
        """The view itself."""
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        source = arrays[self.source] if isinstance(self.source, int) else self.source
        return np.ndarray(self.shape, self.dtype, source, self.offset, self.strides)


class _HostStep(NamedTuple):
    """An op that runs in Python."""

    instruction: Instruction
    inputs: list[_Window]
    outputs: list[_Window]
    signature: Signature | None  # Only if it is one of twinstep's own pure ops.

    def run(self, arrays: Sequence[Array]) -> int:
        """Run it. Other ops are held to their types, and get copies, which they may keep."""
        operands = [window.within(arrays) for window in self.inputs]
        if self.signature is None:
            results = run_instruction(self.instruction, [array.copy() for array in operands])
        else:
            with using(line=self.instruction.line, autocast=None):
                results = self.signature.run(operands)
        for window, result in zip(self.outputs, results, strict=True):
            window.within(arrays)[...] = result
        return 0


def _byte_strides(view: View) -> Shape | None:
    """The view's strides as NumPy takes them; None if it is row-major."""
    if not view.size or view.strides == dense_strides(view.shape):
        return None
    return tuple(stride * view.dtype.itemsize for stride in view.strides)


@dataclass
class _Steps:
    """The part of a run that is Python's: several steps, a profiled run, or a failed check."""

    operands: int
    results: int
    overwrite: Mapping[int, int]
    reference: Program | None
    steps: list[CallTable | _HostStep] = field(default_factory=list)
    checks: dict[tuple[object, int], tuple[str, str]] = field(default_factory=dict)
    held: list[object] = field(default_factory=list)  # What the calls know only by address.

    def finish(self, arrays: tuple[Array, ...], failed: int) -> list[Array]:
        """Run the steps, unless the only one has `failed` already."""
        for step in self.steps:
            if failed := failed or step.run(arrays):
                return self._after_failure(arrays[: self.operands], *self.checks[step, failed])
        return list(arrays[self.operands : self.operands + self.results])

    def _after_failure(self, arrays: Sequence[Array], check: str, line: str) -> list[Array]:
        if self.reference is not None:
            with options.numpy_only():
                outputs = [np.array(out, order="C") for out in interpret(self.reference, arrays)]
            for output, position in self.overwrite.items():
                arrays[position][...] = outputs[output]
            return [out for at, out in enumerate(outputs) if at not in self.overwrite]
        with using(line=line):
            if check == "check_divisor":
                raise op_error(ZeroDivisionError, "divide", "integer division by zero")
            raise op_error(IndexError, "index", "an index is out of range")


class Runnable:
    """What runs a bound Program.

    `attempt` updates the overwritten inputs in place and returns the other outputs. Whatever can
    fail runs before the first write to an input, and the writes are one native call. If an operand
    does not fit, it does nothing and returns that operand's position; see `native.entry`.
    """

    attempt: Entry

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        """As `attempt`, for arrays that are known to fit."""
        results = self.attempt(arrays)
        if isinstance(results, int):
            raise TypeError(f"operand {results} lacks the shape or layout that was planned for")
        return results


def operands_of(
    program: Program, overwrite: Mapping[int, int], strides: Sequence[Shape] | None = None
) -> list[Buffer]:
    """What a run asks of each input of a bound Program."""
    written = set(overwrite.values())
    return [
        Buffer(
            var.type,
            None if strides is None else [n * var.type.dtype.itemsize for n in strides[at]],
            at in written,
        )
        for at, var in enumerate(program.inputs)
    ]


class Plan(Runnable):
    """Runs `primitives`, a bound and decomposed Program.

    When a check fails, the Program `reference` is interpreted instead: it raises its own error, or
    computes what generated code cannot.
    `overwrite` maps the position of an output to that of the input whose memory it takes. Arrays
    are row-major, unless the inputs' `strides` are given: then outputs follow the inputs' order.
    """

    def __init__(
        self,
        primitives: Program,
        overwrite: Mapping[int, int],
        reference: Program | None = None,
        strides: Sequence[Shape] | None = None,
    ) -> None:
        has_effects = any(call.op.effectful for call in primitives.instructions)
        if not has_effects:
            primitives = guard_transposed_convolutions(primitives)
        graph = simplify(primitives, strides)
        steps, self._shared = lower_graph(graph, overwrite, host(), options.current())
        fresh = {at: view for at, view in enumerate(graph.outputs) if at not in overwrite}
        given = [*graph.inputs, *(view.node.storage for view in fresh.values())]
        self._addresses = {node: Address(at) for at, node in enumerate(given)}
        offsets, self.arena_bytes = place_buffers([self._temporaries(*step) for step in steps])
        self._addresses |= {node: Address(len(given), at) for node, at in offsets.items()}
        # The entry holds this and not the plan, so that no cycle keeps a plan alive.
        self._python = _Steps(
            len(graph.inputs), len(fresh), overwrite, None if has_effects else reference
        )
        self._steps = self._python.steps
        for is_native, run in groupby(steps, lambda step: step.launch is not None):
            if is_native:
                self._add_table([(group, launch) for group, launch in run if launch])
            else:
                self._steps += [self._host_step(group.head) for group, _ in run]
        first = self._steps[0] if len(self._steps) == 1 else None
        self.attempt = entry(
            operands_of(primitives, overwrite, strides),
            [
                Buffer(primitives.outputs[at].type, _byte_strides(view))
                for at, view in fresh.items()
            ],
            self.arena_bytes,
            first if isinstance(first, CallTable) else None,
            self._python.finish,
        )
        del self._addresses, self._shared  # They hold the whole graph.

    def _owner(self, storage: Node) -> Node:
        return self._shared.get(storage, storage)

    def _temporaries(self, group: Group, launch: Launch | None) -> list[Node]:
        if launch:
            touched = [word.storage for word in launch.arguments if isinstance(word, Pointer)]
        else:
            touched = [node.storage for node in group.head.sources()]
        return [
            node
            for node in map(self._owner, touched)
            if node not in self._addresses and node.kind not in (Kind.CONSTANT, Kind.IOTA)
        ]

    def _word(self, argument: Argument) -> int | Address:
        if isinstance(argument, int):
            return argument
        offset = 0
        if isinstance(argument, Pointer):
            storage, offset = self._owner(argument.storage), argument.offset
            if storage.kind is not Kind.CONSTANT:
                array, start = self._addresses[storage]
                return Address(array, start + offset)
            argument = storage.detail
        self._python.held.append(argument)
        if isinstance(argument, np.ndarray):
            return argument.ctypes.data + offset
        return argument.address if isinstance(argument, Kernel) else int(argument)

    def _add_table(self, launches: list[tuple[Group, Launch]]) -> None:
        calls = [
            Call(launch.kernel, list(map(self._word, launch.arguments)), *launch[2:])
            for _, launch in launches
        ]
        self._steps.append(table := CallTable(calls))
        for number, (group, _) in enumerate(launches, 1):
            if check := next((node for node in group.nodes if node.op in CHECKS), None):
                self._python.checks[table, number] = check.op, check.line

    def _window(self, view: View) -> _Window:
        storage, dtype = self._owner(view.node.storage), view.dtype.numpy
        source: int | Array
        if storage.kind is Kind.CONSTANT:
            source, start = storage.detail, 0
        elif storage.kind is Kind.IOTA:
            source, start = np.arange(storage.size, dtype=dtype), 0
        else:
            source, start = self._addresses[storage]
        offset = start + view.offset * dtype.itemsize
        return _Window(source, view.shape, dtype, offset, _byte_strides(view))

    def _host_step(self, node: Node) -> _HostStep:
        call: Instruction = node.detail
        results = zip(node.after, call.outputs, strict=True)
        outputs = [self._window(View.dense(out, shape_of(var.type))) for out, var in results]
        op, signature = call.op, None
        if op.builtin and not (op.dynamic or op.effectful):
            signature = op.signature([var.type for var in call.inputs], call.attrs)
        return _HostStep(call, list(map(self._window, node.views)), outputs, signature)

    @property
    def is_native(self) -> bool:
        """Whether a run needs no Python between its start and its end."""
        return self.native_segments == len(self._steps)

    @property
    def native_segments(self) -> int:
        """How many native calls one run makes."""
        return sum(isinstance(step, CallTable) for step in self._steps)

    def describe(self) -> str:
        """The steps of a run, one a line."""
        lines = []
        for step in self._steps:
            if isinstance(step, _HostStep):
                lines.append(f"python: {step.instruction.op.name}")
                continue
            lines.append(f"native: {len(step.calls)} kernels")
            for call in step.calls:
                shared = " (threads)" if 0 < call.chunk < call.items else ""
                lines.append(f"  {call.note.name if call.note else 'kernel'}{shared}")
        return "\n".join([*lines, f"arena: {self.arena_bytes} bytes"])

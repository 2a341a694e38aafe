"""A bound Program as lists of kernel calls over one arena, with library ops between them."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from twinstep.compiler import options
from twinstep.compiler.arena import place_buffers
from twinstep.compiler.contraction.rewrite import guard_transposed_convolutions
from twinstep.compiler.fusion import Group
from twinstep.compiler.graph import CHECKS, Kind, Node, View
from twinstep.compiler.launch import Argument, Launch, Pointer
from twinstep.compiler.native.driver import Address, Call
from twinstep.compiler.native.target import host
from twinstep.compiler.simplify import shape_of, simplify
from twinstep.compiler.steps import Step, lower_graph
from twinstep.compiler.strides import Shape, dense_strides
from twinstep.framework.context import using
from twinstep.framework.dtypes import Array
from twinstep.framework.interpreter import run_instruction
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


class HostStep(NamedTuple):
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


class Check(NamedTuple):
    """What it means when the call that is `number` from 1 in a `step` fails."""

    step: int
    number: int
    op: str
    line: str


class Blueprint(NamedTuple):
    """The steps of a run, and the strides in bytes of each result that is not row-major.

    An `Address` counts the inputs, then the results, then the arena.
    """

    steps: list[list[Call] | HostStep]
    checks: list[Check]
    result_strides: list[Shape | None]
    arena_bytes: int


def draft(
    primitives: Program, overwrite: Mapping[int, int], strides: Sequence[Shape] | None = None
) -> Blueprint:
    """The blueprint of a bound and decomposed Program.

    `overwrite` maps the position of an output to that of the input whose memory it takes. Arrays
    are row-major, unless the inputs' `strides` are given: then outputs follow the inputs' order.
    """
    if not has_effects(primitives):
        primitives = guard_transposed_convolutions(primitives)
    graph = simplify(primitives, strides)
    lowered, shared = lower_graph(graph, overwrite, host(), options.current())
    fresh = [view for at, view in enumerate(graph.outputs) if at not in overwrite]
    memory = _Memory([*graph.inputs, *(view.node.storage for view in fresh)], shared, lowered)
    steps: list[list[Call] | HostStep] = []
    checks = []
    for is_native, run in groupby(lowered, lambda step: step.launch is not None):
        if not is_native:
            steps += [memory.host_step(group.head) for group, _ in run]
            continue
        calls: list[Call] = []
        for group, launch in run:
            assert launch is not None
            calls.append(Call(launch.kernel, list(map(memory.word, launch.arguments)), *launch[2:]))
            if check := next((node for node in group.nodes if node.op in CHECKS), None):
                checks.append(Check(len(steps), len(calls), check.op, check.line))
        steps.append(calls)
    return Blueprint(steps, checks, list(map(_byte_strides, fresh)), memory.arena_bytes)


def has_effects(program: Program) -> bool:
    """Whether running the Program twice could differ from running it once."""
    return any(call.op.effectful for call in program.instructions)


class _Memory:
    """Where each storage lies: in one of the `given` arrays, in the arena, or in a constant."""

    def __init__(self, given: list[Node], shared: dict[Node, Node], steps: list[Step]) -> None:
        self._shared = shared
        self._addresses = {node: Address(at) for at, node in enumerate(given)}
        offsets, self.arena_bytes = place_buffers([self._temporaries(*step) for step in steps])
        self._addresses |= {node: Address(len(given), at) for node, at in offsets.items()}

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

    def word(self, argument: Argument) -> Any:
        """One of a launch's arguments, as a `Call` takes it."""
        if not isinstance(argument, Pointer):
            return argument
        storage = self._owner(argument.storage)
        if storage.kind is Kind.CONSTANT:
            return storage.detail[argument.offset // storage.dtype.itemsize :]
        array, start = self._addresses[storage]
        return Address(array, start + argument.offset)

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

    def host_step(self, node: Node) -> HostStep:
        """The step that runs a library op."""
        call: Instruction = node.detail
        results = zip(node.after, call.outputs, strict=True)
        outputs = [self._window(View.dense(out, shape_of(var.type))) for out, var in results]
        op, signature = call.op, None
        if op.builtin and not (op.dynamic or op.effectful):
            signature = op.signature([var.type for var in call.inputs], call.attrs)
        return HostStep(call, list(map(self._window, node.views)), outputs, signature)

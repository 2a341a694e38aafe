"""Finds the compiled form of a Program by its structure, whatever its constants hold."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from twinstep.framework.ir import Program
from twinstep.framework.passes import prune
from twinstep.framework.variable import Var
from twinstep.static.step import Routine

ROUTINES_KEPT = 256


def _attribute_key(value: Any) -> object:
    if isinstance(value, Program):
        key, sources = _describe(value)
        return key, tuple(_bits(var) for var in sources), tuple(map(sources.index, value.inputs))
    if type(value) is tuple:
        return tuple(map(_attribute_key, value))
    if isinstance(value, float | bool):
        return type(value), repr(value)
    return value if value.__hash__ else object()


def _bits(var: Var) -> bytes | None:
    return None if var.constant is None else var.constant.tobytes()


def _describe(program: Program) -> tuple[tuple[Any, ...], list[Var]]:
    """Return a key for what a Program does, and its inputs and constants in order of first use."""
    numbers: dict[Var, int] = {}
    sources: list[Var] = []
    key: list[object] = []

    def use(variables: Sequence[Var]) -> None:
        for var in variables:
            if var not in numbers:
                numbers[var] = len(numbers)
                sources.append(var)
                key.append((var.type, var.constant is None))
            key.append(numbers[var])

    for call in program.instructions:
        use(call.inputs)
        key.append((call.op, *call.attrs, *map(_attribute_key, call.attrs.values())))
        for var in call.outputs:
            numbers[var] = len(numbers)
    use(program.outputs)
    key.append(None)
    use([var for var in program.inputs if var not in numbers])
    return tuple(key), sources


@dataclasses.dataclass
class _Compiled:
    """`constants` has the bits of each source that is built in, and None for each input."""

    routine: Routine
    constants: list[bytes | None]


class Routines:
    """The Programs that one function has needed. `compiled` counts those that were new."""

    def __init__(self) -> None:
        self.compiled = 0
        self._known: dict[object, _Compiled] = {}

    def programs(self) -> list[Program]:
        """Return the Programs, the latest used last."""
        return [known.routine.program for known in self._known.values()]

    def find(
        self, whole: Program, outputs: Sequence[Var], updates: dict[Var, Var]
    ) -> tuple[Routine, list[Var]]:
        """Return a routine that gives `outputs` and updates inputs, and its operands' variables.

        A constant that has differed between two such Programs is an operand too.
        """
        program = prune(whole, [*outputs, *updates.values()])
        program.inputs = list(updates)
        key, sources = _describe(program)
        positions = {var: at for at, var in enumerate(sources)}
        key += tuple(positions[var] for var in updates)
        constants = list(map(_bits, sources))
        known = self._known.pop(key, None)
        if known is not None:
            pairs = zip(constants, known.constants, strict=True)
            constants = [new if new == old else None for new, old in pairs]
        operands = [var for var, bits in zip(sources, constants, strict=True) if bits is None]
        if known is None or constants != known.constants:
            known = _Compiled(_routine(program, operands, updates), constants)
            self.compiled += 1
        if len(self._known) >= ROUTINES_KEPT:
            self._known.pop(next(iter(self._known)), None)
        self._known[key] = known
        return known.routine, operands


def _routine(program: Program, operands: list[Var], updates: dict[Var, Var]) -> Routine:
    lifted = {var: Var(var.type, program.key) for var in operands if var.constant is not None}

    def renamed(variables: Sequence[Var]) -> list[Var]:
        return [lifted.get(var, var) for var in variables]

    if lifted:
        program.instructions = [
            dataclasses.replace(call, inputs=tuple(renamed(call.inputs)))
            for call in program.instructions
        ]
    program.inputs, program.outputs = renamed(operands), renamed(program.outputs)
    positions = {var: at for at, var in enumerate(operands)}
    return Routine(program, [positions[var] for var in updates])

"""What each line of a function mentions, and whether it may have effects, from its bytecode."""

from __future__ import annotations

import dis
import functools
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import BuiltinMethodType, CodeType, FrameType, ModuleType

import numpy as np

from twinstep.framework.tensor import Tensor
from twinstep.static.tracing.purity import Trust, is_constant, trust_in
from twinstep.static.tracing.reach import EVERY_NAME, WHOLE_VALUE, called, enclosed

_REBINDS = ("STORE_ATTR", "STORE_GLOBAL", "DELETE_ATTR", "DELETE_GLOBAL")
_CHANGES_ITEMS = ("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR")
_MUTABLE = (list, set, dict, deque, bytearray, np.ndarray)
_WITHOUT_EFFECTS = ("twinstep.amp", "twinstep.autograd.recording")  # they undo what they set
_MUTATORS = frozenset(
    """add append appendleft clear copyto delattr discard extend fill heappop heappush insert next
    pop popitem popleft put remove reverse setattr setdefault sort update""".split()  # noqa: SIM905
)
# Names through which native code reads attributes that no line spells out.
IMPLIED = {
    **dict.fromkeys(("vars", "__getstate__", "__reduce__", "__reduce_ex__"), EVERY_NAME),
    **dict.fromkeys(("repr", "str"), WHOLE_VALUE),
    "name": "_name",
}
_BY_TEXT = ("format", "format_map", "__getattribute__", "__setattr__")  # as in "{0.rate}"


@dataclass
class Line:
    """What the instructions of one line mention."""

    attributes: list[str] = field(default_factory=list)
    globals: list[str] = field(default_factory=list)
    imports: list[tuple[str, int]] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)
    rebinds: bool = False  # an attribute, a global or a variable of an enclosing function
    mutates: bool = False  # or seems to: it sets an item, or names a method such as `append`
    augments: bool = False  # as `x += y` does

    def has_effects(self, frame: FrameType) -> bool:
        """Tell whether the line may change something other than tensors and its own variables."""
        named = [name for name in self.variables if name.isidentifier()]
        values = [*map(frame.f_locals.get, named), *map(frame.f_globals.get, self.globals)]
        return self.rebinds or any(map(self._may_change, values))

    def _may_change(self, value: object) -> bool:
        if isinstance(value, Iterator) or (self.augments and isinstance(value, _MUTABLE)):
            return True
        if isinstance(value, BuiltinMethodType) and value.__name__ in _MUTATORS:
            return True
        is_api = isinstance(value, ModuleType) and trust_in(value.__name__) is Trust.API
        return self.mutates and not (is_api or is_constant(value) or isinstance(value, Tensor))


@functools.lru_cache(4096)
def lines_of(code: CodeType) -> dict[int | None, Line]:
    """Return a function's lines by number. Instructions that belong to no line are under None."""
    lines: dict[int | None, Line] = {}
    instructions = [call for call in dis.get_instructions(code) if call.opname != "EXTENDED_ARG"]
    for at, instruction in enumerate(instructions):
        line = lines.setdefault(instruction.positions and instruction.positions.lineno, Line())
        opname, name = instruction.opname, instruction.argval
        if opname == "IMPORT_NAME":
            line.imports.append((name, instructions[at - 2].argval))
            line.attributes += name.split(".")
        elif opname.endswith(("_GLOBAL", "_GLOBALS", "_NAME")):
            line.globals.append(name)
        elif opname == "LOAD_METHOD" or (
            opname == "LOAD_ATTR" and "NULL|self" in instruction.argrepr
        ):
            line.attributes.append(called(name))
        elif instruction.opcode in dis.hasname:
            line.attributes.append(name)
        elif opname.endswith("_DEREF"):
            line.attributes.append(enclosed(name))
        elif opname.startswith(("COMPARE_OP", "CONTAINS_OP", "FORMAT_")):
            line.attributes.append(WHOLE_VALUE)
        elif opname == "MATCH_CLASS":
            line.attributes += (EVERY_NAME, "__match_args__")
        if instruction.opcode in dis.haslocal or instruction.opcode in dis.hasfree:
            line.variables += [name] if isinstance(name, str) else name
        named = instruction.opcode in dis.hasname
        line.rebinds |= opname in _REBINDS or (opname == "STORE_DEREF" and name in code.co_freevars)
        line.mutates |= opname in _CHANGES_ITEMS or (named and name in _MUTATORS)
        line.augments |= opname == "BINARY_OP" and instruction.argrepr.endswith("=")
        if named and name in _BY_TEXT:
            texts = "\n".join(text for text in code.co_consts if isinstance(text, str))
            line.attributes += re.findall(r"(?:^|\.)(\w+)", texts, re.MULTILINE)
        if named and name in IMPLIED:
            line.attributes.append(IMPLIED[name])
    return lines


def sets_attributes(frame: FrameType) -> bool:
    """Tell whether one of the API's own functions may change Python's state."""
    if frame.f_globals["__name__"].startswith(_WITHOUT_EFFECTS):
        return False
    return any(line.rebinds for line in lines_of(frame.f_code).values())

"""Errors that only an op's values can cause, and whether the traced code could catch them."""

from __future__ import annotations

import dis
import functools
import itertools
import sys
from collections.abc import Sequence
from types import CodeType, FrameType
from typing import Any

from twinstep.framework.ops.search import bind_sizes
from twinstep.framework.registry import Op
from twinstep.framework.variable import Var
from twinstep.static.tracing.purity import Trust, in_standard_library, trust_in

_BARE_EXCEPT = ("PUSH_EXC_INFO", "POP_TOP")
_CHECKING = ("check_index", "floor_divide", "remainder", "scatter_add", "scatter_set", "take")


def may_fail(op: Op[Any], inputs: Sequence[Var]) -> bool:
    """Tell whether a call can raise for some values, as an index, a divisor or a matrix can."""
    if op is bind_sizes or (op.primitive and op.name not in _CHECKING):
        return False
    return op.composite is None or any(var.type.dtype.kind == "i" for var in inputs)


@functools.lru_cache(1024)
def _has_handler(code: CodeType) -> bool:
    names = (instruction.opname for instruction in dis.get_instructions(code))
    return "suppress" in code.co_names or any(
        second.startswith(("CHECK_EXC", "CHECK_EG")) or (first, second) == _BARE_EXCEPT
        for first, second in itertools.pairwise(names)
    )


def is_handled(outermost: int) -> bool:
    """Tell whether a user's function, called since the frame with this id, has an `except`."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and id(frame) != outermost:
        code, module = frame.f_code, frame.f_globals.get("__name__")
        if trust_in(module) is Trust.USER and not in_standard_library(code) and _has_handler(code):
            return True
        frame = frame.f_back
    return False

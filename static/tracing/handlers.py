"""Tells when the traced code could catch an error that only an op's values can cause."""

from __future__ import annotations

import dis
import functools
import itertools
import sys
from types import CodeType, FrameType

from twinstep.framework.signature import Signature
from twinstep.static.tracing.purity import Trust, in_standard_library, trust_in


def may_fail(signature: Signature) -> bool:
    """Tell whether a call can raise for some values, as an index, a divisor or a matrix can."""
    op = signature.op
    by_library = op.kind == "library" or not op.builtin
    return by_library or any(operand.dtype.kind == "i" for operand in signature.inputs)


@functools.lru_cache(1024)
def _has_handler(code: CodeType) -> bool:
    names = (instruction.opname for instruction in dis.get_instructions(code))
    return "suppress" in code.co_names or any(
        first == "PUSH_EXC_INFO" and second != "WITH_EXCEPT_START"
        for first, second in itertools.pairwise(names)
    )


def is_handled(outermost: int) -> bool:
    """Tell whether a user's function, called since the frame with this id, has a `try`."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and id(frame) != outermost:
        code, module = frame.f_code, frame.f_globals.get("__name__")
        if trust_in(module) is Trust.USER and not in_standard_library(code) and _has_handler(code):
            return True
        frame = frame.f_back
    return False

"""The pass that applies composite rules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from twinstep.framework.builder import Builder
from twinstep.framework.context import context, using
from twinstep.framework.ir import Program
from twinstep.framework.passes import keep, replay
from twinstep.framework.registry import Op
from twinstep.framework.signature import Signature
from twinstep.framework.tensor import Tensor, wrap
from twinstep.framework.types import TensorType


class _Expander(Builder):
    """A builder that applies a composite's rule instead of appending it."""

    def run(
        self, signature: Signature, values: list[Any], overwrite: bool
    ) -> tuple[Sequence[Any], Sequence[TensorType]]:
        if signature.op.kind != "composite":
            return super().run(signature, values, overwrite)
        with using(recording=False):
            results = signature.expand(list(map(wrap, values, signature.inputs)))
        return [context.mode.own(x)._data for x in results], [x._type for x in results]


def _with_inner_programs(op: Op[Any], inputs: Sequence[Tensor], attrs: dict[str, Any]) -> Any:
    inner = {name: decompose(value) for name, value in attrs.items() if isinstance(value, Program)}
    return keep(op, inputs, attrs | inner)


def decompose(program: Program) -> Program:
    """Return a Program of primitives and library ops only. The old variables still serve."""
    return replay(program, _with_inner_programs, builder=_Expander())

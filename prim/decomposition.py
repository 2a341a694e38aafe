"""The pass that applies composite rules."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from twinstep.framework.builder import Builder
from twinstep.framework.context import context, using
from twinstep.framework.ir import Program
from twinstep.framework.passes import keep, replay
from twinstep.framework.registry import Op
from twinstep.framework.signature import Signature
from twinstep.framework.tensor import Tensor, wrap
from twinstep.framework.types import TensorType


class Expander(Builder):
    """A builder that applies a composite's rule instead of appending it."""

    def __init__(self, kept: Collection[Op[Any]] = ()) -> None:
        super().__init__()
        self._kept = kept

    def run(
        self, signature: Signature, values: list[Any], overwrite: bool
    ) -> tuple[Sequence[Any], Sequence[TensorType]]:
        """Append the call, or what its rule makes of it."""
        if signature.op.kind != "composite" or signature.op in self._kept:
            return super().run(signature, values, overwrite)
        with using(recording=False):
            results = signature.expand(list(map(wrap, values, signature.inputs)))
        return [context.mode.own(x)._data for x in results], [x._type for x in results]


def decompose(
    program: Program, types: Sequence[TensorType] | None = None, kept: Collection[Op[Any]] = ()
) -> Program:
    """Return a Program with no composite op other than those `kept`, bound to input `types`.

    The old Program's variables still serve as fetch targets.
    """

    def with_inner_programs(op: Op[Any], inputs: Sequence[Tensor], attrs: dict[str, Any]) -> Any:
        inner = {
            name: decompose(x, kept=kept) for name, x in attrs.items() if isinstance(x, Program)
        }
        return keep(op, inputs, attrs | inner)

    return replay(program, with_inner_programs, types, Expander(kept))

"""The eager Mode that users get: it takes a short cut once it has made enough calls to repay it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, final

from twinstep.eager.engine import EagerMode
from twinstep.framework.registry import Op
from twinstep.framework.tensor import Tensor

_CALLS_WITHOUT_LLVM = 1000


@final
class QuickEagerMode(EagerMode):
    """Eager mode whose `apply` is replaced by native code, with the same results."""

    _calls = 0

    def apply(
        self, op: Op[Any], tensors: Sequence[Tensor], attrs: dict[str, Any], overwrite: bool = False
    ) -> Any:
        """Call `op` in the general way."""
        self._calls += 1
        if self._calls > _CALLS_WITHOUT_LLVM:
            self.take_short_cut()
        return super().apply(op, tensors, attrs, overwrite)

    def take_short_cut(self) -> None:
        """From now on, have native code make the calls that have been made before."""
        from twinstep.eager.short_cut import short_cut  # This loads LLVM.

        vars(self)["apply"] = short_cut(super().apply)

"""Compiled kernels for eager mode, one op at a time. LLVM loads when the first is needed."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from twinstep.compiler import options
from twinstep.framework.dtypes import Array
from twinstep.framework.signature import Signature
from twinstep.framework.types import CPU

if TYPE_CHECKING:
    from twinstep.compiler.plan import Plan

# NumPy answers these with a view, or at the speed of memory.
_LEFT_TO_NUMPY = frozenset(
    {"transpose", "broadcast_to", "slice", "split", "iota", "size", "unpack_scalars"}
)
# NumPy takes one vectorised pass for these, so a compiled call must be larger to pay.
_ONE_PASS = frozenset({
    "add", "subtract", "multiply", "divide", "neg", "abs", "sqrt", "maximum", "minimum", "cast",
    "equal", "not_equal", "less_than", "less_equal", "bitwise_and", "bitwise_or", "bitwise_xor",
    "bitwise_not", "concat", "update_slice", "reshape",
})  # fmt: skip
_FEW_PASSES = frozenset(
    {"linear", "matmul", "matmul_grad", "relu", "relu_grad", "gather", "gather_grad", "mean"}
)
_LAYOUTS_KEPT = 16
_strides_of = operator.attrgetter("strides")


def compiled_kernel(signature: Signature) -> Callable[..., Any] | None:
    """A faster stand-in for `signature.kernel`, or None if the call is better left to NumPy.

    The choice depends on the op and its types alone, so equal calls give equal bits.
    """
    op = signature.op
    if op.kind == "library" or op.name in _LEFT_TO_NUMPY or signature.device != CPU:
        return None
    if not op.builtin or op.dynamic or op.effectful or op.settle:
        return None
    types = (*signature.inputs, *signature.outputs)
    least = options.current().eager_size * _size_factor(signature)
    if max(type_.size for type_ in types) < least or any(t.dtype.kind == "c" for t in types):
        return None
    return _Kernel(signature).run


def _size_factor(signature: Signature) -> float:
    """The more NumPy calls a reference kernel makes, the sooner a compiled one pays."""
    op = signature.op
    if op.name == "cast" and any(t.dtype.is_half for t in (*signature.inputs, *signature.outputs)):
        return 1  # NumPy converts these one at a time.
    if op.name in _ONE_PASS:
        return 64 if _streams(signature) else 16
    if op.name in _FEW_PASSES or (op.primitive and not op.name.startswith(("conv", "window"))):
        return 1
    return 1 / 128 if len(signature.inputs) > 4 else 1 / 4  # Optimizer updates have many inputs.


def _streams(signature: Signature) -> bool:
    """Whether NumPy's pass runs at the speed of memory, so that only threads can beat it."""
    name, (result,) = signature.op.name, signature.outputs
    if name in ("add", "subtract", "multiply") and not signature.widens:
        return all(operand.size in (1, result.size) for operand in signature.inputs)
    return name == "concat"


class _Kernel:
    """Runs one signature, with a plan for each layout of its inputs, so that none is copied."""

    def __init__(self, signature: Signature) -> None:
        self._signature, self._single = signature, signature.single
        self._plans: dict[object, Plan | None] = {}

    def run(self, *arrays: Array) -> Any:
        layout = arrays[0].strides if len(arrays) == 1 else tuple(map(_strides_of, arrays))
        try:
            plan = self._plans[layout]
        except KeyError:
            if len(self._plans) >= _LAYOUTS_KEPT:
                self._plans.clear()
            plan = self._plans[layout] = self._compile(arrays)
        if plan is not None:
            if options.setting.changed is None:
                self._signature.quick_plan = plan.attempt
            try:
                return plan.run(arrays)[0] if self._single else plan.run(arrays)
            except (IndexError, ZeroDivisionError):
                pass  # The reference kernel raises the better error.
        return self._signature.kernel(*arrays)

    def _compile(self, arrays: tuple[Array, ...]) -> Plan | None:
        from twinstep.compiler.single_plan import plan_call  # This loads LLVM.

        if any(math.gcd(a.itemsize, *a.strides) != a.itemsize for a in arrays):
            return None
        if self._signature.op.name == "reshape":
            with contextlib.suppress(ValueError):
                arrays[0].reshape(self._signature.attrs["shape"], copy=False)
                return None  # It is a view.
        return plan_call(self._signature, arrays)

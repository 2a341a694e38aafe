"""Makes a derived function one op, with one more op for its gradient.

Eager mode then runs each as a single compiled kernel. The gradient op computes the function
again; in a Program the compiler merges that with the forward pass.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from twinstep.framework.backward import pull_back
from twinstep.framework.context import context
from twinstep.framework.operands import astype
from twinstep.framework.registry import Op, register_op
from twinstep.framework.tensor import Tensor
from twinstep.framework.types import TensorType

R = TypeVar("R", Tensor, tuple[Tensor, ...])


def fused(function: Callable[..., R]) -> Op[R]:
    """Register `function(*tensors, **attrs)` as an op of its name, less a leading underscore."""
    name = function.__name__.removeprefix("_")

    def forward(tensors: Sequence[Tensor], **attrs: Any) -> Sequence[Tensor]:
        result = function(*tensors, **attrs)
        return [result] if isinstance(result, Tensor) else result

    def grad_types(
        *types: TensorType, wanted: tuple[bool, ...], **_: Any
    ) -> tuple[TensorType, ...]:
        return tuple(itertools.compress(types, wanted))

    def grad_rule(*tensors: Tensor, wanted: tuple[bool, ...], **attrs: Any) -> list[Tensor]:
        inputs, upstreams = tensors[: len(wanted)], tensors[len(wanted) :]
        grads = pull_back(functools.partial(forward, **attrs), inputs, upstreams, wanted)
        return [
            context.mode.zeros(x._type) if grad is None else astype(grad, x.dtype)
            for x, grad in itertools.compress(zip(inputs, grads, strict=True), wanted)
        ]

    grad_op = register_op(f"{name}_grad", grad_types, composite=grad_rule)

    def grad(
        g: Any, tensors: Sequence[Tensor], needs: Sequence[bool], **attrs: Any
    ) -> list[Tensor | None]:
        upstreams = [g] if isinstance(g, Tensor) else g
        grads = iter(grad_op(*tensors, *upstreams, wanted=tuple(needs), **attrs))
        return [next(grads) if need else None for need in needs]

    def rule(*tensors: Tensor, **attrs: Any) -> R:
        return function(*tensors, **attrs)

    return register_op(name, composite=rule, grad=grad)

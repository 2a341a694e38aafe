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
from twinstep.framework.gradient_rule import Rule
from twinstep.framework.operands import astype
from twinstep.framework.registry import Op, register_op
from twinstep.framework.sizes import known
from twinstep.framework.tensor import Tensor
from twinstep.framework.types import TensorType

R = TypeVar("R", Tensor, tuple[Tensor, ...])


def fused(function: Callable[..., R]) -> Op[R]:
    """Register `function(*tensors, **attrs)` as an op of its name, less a leading underscore."""
    return _with_gradient_op(function, None, register_op)


def unrolled(shape: Rule) -> Callable[[Callable[..., R]], Callable[..., R]]:
    """Decorate a function that loops in Python over the first axis of its first input.

    While that size is unknown the call is one op, with the shape rule `shape(*tensors, **attrs)`,
    which unrolls when the Program is fed.
    """

    def decorate(function: Callable[..., R]) -> Callable[..., R]:
        op = _with_gradient_op(function, shape, _register_waiting)
        assert op.settle is not None
        return op.settle

    return decorate


def _register_waiting(name: str, shape: Rule, grad: Rule | None, composite: Rule) -> Op[Any]:
    def settle(*tensors: Tensor, **attrs: Any) -> Any:
        return (composite if known(tensors[0]._type.shape[:1]) else op)(*tensors, **attrs)

    op = register_op(name, shape, None, grad, composite, primitive=True, settle=settle)
    return op


def _with_gradient_op(
    function: Callable[..., R], shape: Rule | None, register: Callable[..., Op[Any]]
) -> Op[R]:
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

    grad_op = register(f"{name}_grad", grad_types, grad=None, composite=grad_rule)

    def grad(
        g: Any, tensors: Sequence[Tensor], needs: Sequence[bool], **attrs: Any
    ) -> list[Tensor | None]:
        upstreams = [g] if isinstance(g, Tensor) else g
        grads = iter(grad_op(*tensors, *upstreams, wanted=tuple(needs), **attrs))
        return [next(grads) if need else None for need in needs]

    def rule(*tensors: Tensor, **attrs: Any) -> R:
        return function(*tensors, **attrs)

    return register(name, shape, grad=grad, composite=rule)

"""The backward pass of a hand-built Program, as `minimize` and `append_backward` append it."""

from __future__ import annotations

from collections.abc import Collection

from twinstep.framework.autograd import grad, listed
from twinstep.framework.context import context
from twinstep.framework.errors import op_error
from twinstep.framework.ops.shape import reshape
from twinstep.framework.tensor import Tensor


def resolved(items: Collection[Tensor | str] | None, op: str) -> list[Tensor]:
    """Return tensors that were given as themselves or by the names of parameters."""
    named = {parameter.name: parameter for parameter in context.mode.parameters()}
    if unknown := [item for item in items or () if isinstance(item, str) and item not in named]:
        raise op_error(ValueError, op, f"the Program has no parameter named {unknown[0]!r}")
    return listed([named[item] if isinstance(item, str) else item for item in items or ()], op)


def append_backward(
    loss: Tensor,
    parameter_list: Collection[Tensor | str] | None = None,
    no_grad_set: Collection[Tensor | str] | None = None,
    callbacks: object = None,
    checkpoints: object = None,
    distop_context: object = None,
) -> list[tuple[Tensor, Tensor]]:
    """Append the backward pass, and return each parameter that `loss` uses with its gradient.

    A gradient can also be fetched by its parameter's name followed by `@GRAD`.
    """
    if callbacks or checkpoints or distop_context:
        problem = "callbacks, checkpoints and distop_context are not supported"
        raise op_error(NotImplementedError, "append_backward", problem)
    parameters = context.mode.parameters()
    if parameter_list is not None:
        parameters = resolved(parameter_list, "append_backward")
    blocked = resolved(no_grad_set, "append_backward")
    pairs = []
    with context.mode.training():
        grads = grad(loss, parameters, create_graph=True, allow_unused=True, no_grad_vars=blocked)
        for parameter, gradient in zip(parameters, grads, strict=True):
            if gradient is not None:
                named = reshape(gradient, shape=gradient._type.shape)  # two may share a variable
                named.name = f"{parameter.name}@GRAD"
                pairs.append((parameter, named))
    return pairs

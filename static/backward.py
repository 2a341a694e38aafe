"""Gradients of a Program, by the same walk as in eager mode."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from twinstep.framework.autograd import Tensors, Upstream, grad, listed
from twinstep.framework.context import context
from twinstep.framework.errors import op_error
from twinstep.framework.ops.shape import reshape
from twinstep.framework.tensor import Tensor


def _resolved(items: Collection[Tensor | str] | None, op: str) -> list[Tensor]:
    """Return tensors that were given as themselves or by the names of parameters."""
    named = {parameter.name: parameter for parameter in context.mode.parameters()}
    if unknown := [item for item in items or () if isinstance(item, str) and item not in named]:
        raise op_error(ValueError, op, f"the Program has no parameter named {unknown[0]!r}")
    return listed([named[item] if isinstance(item, str) else item for item in items or ()], op)


def gradients(
    targets: Tensors,
    inputs: Tensors,
    target_gradients: Upstream = None,
    no_grad_set: Collection[Tensor | str] | None = None,
) -> list[Any]:
    """Append the gradient of `targets` for each of `inputs`; None where there is none.

    The results can be differentiated again. No gradient flows through `no_grad_set`.
    """
    blocked = _resolved(no_grad_set, "gradients")
    return grad(
        targets,
        inputs,
        target_gradients,
        create_graph=True,
        allow_unused=True,
        no_grad_vars=blocked,
    )


def append_backward(
    loss: Tensor,
    parameter_list: Sequence[Tensor | str] | None = None,
    no_grad_set: Collection[Tensor | str] | None = None,
) -> list[tuple[Tensor, Tensor]]:
    """Append the backward pass, and return each parameter that `loss` uses with its gradient.

    A gradient can also be fetched by its parameter's name followed by `@GRAD`.
    """
    parameters = context.mode.parameters()
    if parameter_list is not None:
        parameters = _resolved(parameter_list, "append_backward")
    pairs = []
    with context.mode.training():
        grads = gradients(loss, parameters, no_grad_set=no_grad_set)
        for parameter, gradient in zip(parameters, grads, strict=True):
            if gradient is not None:
                named = reshape(gradient, shape=gradient._type.shape)  # two may share a variable
                named.name = f"{parameter.name}@GRAD"
                pairs.append((parameter, named))
    return pairs

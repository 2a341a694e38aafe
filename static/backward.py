"""Gradients of a Program, by the same walk as in eager mode."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from twinstep.framework.autograd import Tensors, Upstream, grad
from twinstep.framework.tensor import Tensor
from twinstep.optimizer.gradients import resolved


def gradients(
    targets: Tensors,
    inputs: Tensors,
    target_gradients: Upstream = None,
    no_grad_set: Collection[Tensor | str] | None = None,
) -> list[Any]:
    """Append the gradient of `targets` for each of `inputs`; None where there is none.

    The results can be differentiated again. No gradient flows through `no_grad_set`.
    """
    blocked = resolved(no_grad_set, "gradients")
    return grad(
        targets,
        inputs,
        target_gradients,
        create_graph=True,
        allow_unused=True,
        no_grad_vars=blocked,
    )

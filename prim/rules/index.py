"""Rules for ops that read by index."""

from twinstep.framework.operands import full
from twinstep.framework.ops import index as ops
from twinstep.framework.sizes import Shape
from twinstep.framework.tensor import Tensor

ops.gather.rule(ops.take)


@ops.gather_grad.rule
def _gather_grad(grad: Tensor, index: Tensor, *, shape: Shape, axis: int) -> Tensor:
    return ops.scatter_add(full(shape, 0, grad.dtype), index, grad, axis=axis)

"""The rule for a dense layer."""

from twinstep.framework.ops.linear import UNTRANSPOSED, linear
from twinstep.framework.ops.matmul import matmul
from twinstep.framework.tensor import Tensor


@linear.rule
def _linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return matmul(x, weight, **UNTRANSPOSED) + bias

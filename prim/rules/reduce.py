"""Rules for reductions."""

from twinstep.framework import dtypes
from twinstep.framework.operands import astype
from twinstep.framework.ops import reduce
from twinstep.framework.sizes import product
from twinstep.framework.tensor import Tensor

reduce.max_.rule(reduce.reduce_max)
reduce.min_.rule(reduce.reduce_min)


@reduce.mean.rule
def _mean(x: Tensor, *, axes: reduce.Axes, keepdim: bool) -> Tensor:
    terms = x if x.dtype.differentiable else astype(x, dtypes.float64)
    total = reduce.reduce_sum(terms, axes=axes, keepdim=keepdim)
    return astype(total / product(x._type.shape[axis] for axis in axes), x.dtype)

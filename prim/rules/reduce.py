"""Rules for reductions."""

from twinstep.framework import dtypes
from twinstep.framework.operands import astype
from twinstep.framework.ops import reduce
from twinstep.framework.sizes import derive, product
from twinstep.framework.tensor import Tensor


@reduce.max_.rule
def _max(x: Tensor, *, axes: reduce.Axes, keepdim: bool) -> Tensor:
    return reduce.reduce_max(reduce.nonempty(x, axes=axes), axes=axes, keepdim=keepdim)


@reduce.min_.rule
def _min(x: Tensor, *, axes: reduce.Axes, keepdim: bool) -> Tensor:
    return reduce.reduce_min(reduce.nonempty(x, axes=axes), axes=axes, keepdim=keepdim)


@reduce.mean.rule
def _mean(x: Tensor, *, axes: reduce.Axes, keepdim: bool) -> Tensor:
    count = product(x._type.shape[axis] for axis in axes)
    if x.dtype.differentiable:
        return reduce.reduce_sum(x, axes=axes, keepdim=keepdim) / count
    # Quotients and remainders add up exactly, where the integers themselves could overflow.
    wide, count = astype(x, dtypes.int64), derive("max", count, 1)
    whole, rest = (
        reduce.reduce_sum(part, axes=axes, keepdim=keepdim)
        for part in (wide // count, wide % count)
    )
    floor = whole + rest // count
    return astype(floor + astype((floor < 0) & (rest % count != 0), dtypes.int64), x.dtype)

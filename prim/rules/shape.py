"""Rules for ops that rearrange elements."""

import itertools

from twinstep.framework.ops import shape
from twinstep.framework.ops.checks import replaced
from twinstep.framework.sizes import Shape
from twinstep.framework.tensor import Tensor


@shape.split.rule
def _split(x: Tensor, *, sizes: Shape, axis: int) -> list[Tensor]:
    if (whole := replaced(x._type.shape, axis, sum(sizes))) != x._type.shape:
        x = shape.reshape(x, shape=whole)  # fails, once fed, unless the sizes add up
    starts = itertools.accumulate(sizes, initial=0)
    return [shape.slice_axis(x, axis, *window) for window in zip(starts, sizes, strict=False)]

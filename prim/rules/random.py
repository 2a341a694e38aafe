"""Rules for dropout."""

import math

from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops.random import (
    DROPOUT_GRID,
    dropout,
    dropout_grad,
    kept_scale,
    random_bits,
)
from twinstep.framework.sizes import Shape
from twinstep.framework.tensor import Tensor


@dropout_grad.rule
def _scale_kept(x: Tensor, mask: Tensor, *, p: float, upscale: bool) -> Tensor:
    return ew.masked(mask, x * kept_scale(p, upscale))


@dropout.rule
def _dropout(
    x: Tensor, key: Tensor, *, p: float, upscale: bool, mask_shape: Shape
) -> tuple[Tensor, Tensor]:
    mask = (random_bits(key, shape=mask_shape) & (DROPOUT_GRID - 1)) >= math.ceil(p * DROPOUT_GRID)
    return _scale_kept(x, mask, p=p, upscale=upscale), mask

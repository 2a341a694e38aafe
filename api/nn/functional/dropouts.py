"""Dropout, of elements or of whole channels."""

from __future__ import annotations

from twinstep.framework.arithmetic import where
from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_axes, as_tensor, floating, full_like
from twinstep.framework.ops import random as ops
from twinstep.framework.ops.shape import reshape
from twinstep.framework.random import next_key
from twinstep.framework.tensor import Tensor
from twinstep.framework.views import assign
from twinstep.nn.functional.options import Ints, channel_axis, require_rank
from twinstep.tensor.convention import conventional, one_of

__all__ = [
    "alpha_dropout", "dropout", "dropout1d", "dropout2d", "dropout3d", "feature_alpha_dropout",
]  # fmt: skip

_MODES = ("upscale_in_train", "downscale_in_infer")
_SELU_FLOOR = -1.0507009873554805 * 1.6732632423543772


@conventional
def dropout(
    x: Tensor,
    p: float = 0.5,
    axis: Ints | None = None,
    training: bool = True,
    inplace: bool = False,
    mode: str = "upscale_in_train",
    name: str | None = None,
) -> Tensor:
    """Zero each element with chance `p`, with a mask that varies along `axis` (by default all).

    "upscale_in_train" divides the rest by `1 - p`; "downscale_in_infer" instead multiplies by
    that in evaluation.
    """
    one_of(mode, _MODES, "mode", "dropout")
    x, p, upscale = as_tensor(x), float(p), mode == _MODES[0]
    if not 0 <= p <= 1:
        raise op_error(ValueError, "dropout", f"p must be between 0 and 1, not {p}")
    if p == 0:
        return x
    if training:
        axes = as_axes(axis, x, "dropout")
        mask_shape = tuple(size if at in axes else 1 for at, size in enumerate(x._type.shape))
        result = ops.dropout(x, next_key(), p=p, upscale=upscale, mask_shape=mask_shape)[0]
    else:
        result = reshape(x, shape=x._type.shape) if upscale else x * (1 - p)
    return assign(x, result, "dropout") if inplace else result


def _drop_channels(x: Tensor, p: float, training: bool, data_format: str, rank: int) -> Tensor:
    x, op = as_tensor(x), f"dropout{rank}d"
    require_rank(x, [rank + 2], op)
    return dropout(x, p, (0, channel_axis(x, data_format, op)), training)


def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Zero whole channels of [N, C, L] or [C, L]."""
    input = as_tensor(input)
    require_rank(input, [2, 3], "dropout1d")
    return dropout(input, p, range(input.ndim - 1), training, inplace)


def dropout2d(
    x: Tensor,
    p: float = 0.5,
    training: bool = True,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Zero whole channels of images."""
    return _drop_channels(x, p, training, data_format, 2)


def dropout3d(
    x: Tensor,
    p: float = 0.5,
    training: bool = True,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """Zero whole channels of volumes."""
    return _drop_channels(x, p, training, data_format, 3)


def _alpha_dropout(x: Tensor, p: float, training: bool, axis: Ints | None) -> Tensor:
    x = floating(x)
    if not training or p in (0, 1):
        return dropout(x, p, axis, training)
    # In a Program cloned for testing `kept` is 1 - p, and `x` passes unchanged.
    kept = dropout(full_like(x, 1), p, axis, mode="downscale_in_infer")
    scale = ((1 - p) * (1 + p * _SELU_FLOOR**2)) ** -0.5
    noisy = (where(kept == 1, x, _SELU_FLOOR) - p * _SELU_FLOOR) * scale
    return where((kept == 0) | (kept == 1), noisy, x)


def alpha_dropout(
    x: Tensor, p: float = 0.5, training: bool = True, name: str | None = None
) -> Tensor:
    """Drop elements to SELU's lowest value, and keep a zero mean and unit variance."""
    return _alpha_dropout(x, p, training, None)


def feature_alpha_dropout(
    x: Tensor, p: float = 0.5, training: bool = True, name: str | None = None
) -> Tensor:
    """Do as `alpha_dropout`, to whole channels."""
    return _alpha_dropout(x, p, training, (0, 1))

"""Normalisation over layers, batches, groups and instances."""

from __future__ import annotations

from twinstep.framework import dtypes
from twinstep.framework.operands import as_shape, as_tensor, astype, floating, full
from twinstep.framework.ops import norm as ops
from twinstep.framework.ops.shape import reshape
from twinstep.framework.sizes import Shape
from twinstep.framework.tensor import Tensor
from twinstep.nn.functional.options import Ints

__all__ = ["layer_norm"]


def _widened(x: Tensor, *others: Tensor | None) -> Tensor:
    """Return half-precision `x` in float32 if a parameter is held in that."""
    x = floating(x)
    if x.dtype.is_half and any(getattr(y, "dtype", None) is dtypes.float32 for y in others):
        return astype(x, dtypes.float32)
    return x


def _parameter(value: Tensor | None, default: float, shape: Shape, x: Tensor) -> Tensor:
    if value is None:
        return full(shape, default, x.dtype)
    value = as_tensor(value, x.dtype)
    return value if value._type.shape == shape else reshape(value, shape=shape)


def layer_norm(
    x: Tensor,
    normalized_shape: Ints,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 1e-5,
    name: str | None = None,
) -> Tensor:
    """Standardise over the last axes, which have `normalized_shape`; then scale and shift."""
    x, shape = floating(x), as_shape(normalized_shape, "layer_norm")
    wide = _widened(x, weight, bias)
    affine = _parameter(weight, 1, shape, wide), _parameter(bias, 0, shape, wide)
    return astype(ops.layer_norm(wide, *affine, epsilon=float(epsilon)), x.dtype)

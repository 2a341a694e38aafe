"""Random ops. Each is a pure function of a key, so every mode draws the same numbers."""

from __future__ import annotations

import math
import threading
from typing import Any

import numpy as np

from twinstep.framework import dtypes
from twinstep.framework.context import context
from twinstep.framework.dtypes import Array
from twinstep.framework.ops.checks import broadcast_shapes, require_dtype, same_shape
from twinstep.framework.ops.shape import broadcast_to, reshape
from twinstep.framework.registry import Op, register_op
from twinstep.framework.sizes import Shape
from twinstep.framework.tensor import Tensor
from twinstep.framework.types import TensorType

DROPOUT_GRID = 2**24


def require_key(key: TensorType) -> None:
    """Require the type of a random key."""
    if key.dtype is not dtypes.int64 or key.shape != (2,):
        raise TypeError("the key must be int64[2]")


def _bits_type(key: TensorType, *, shape: Shape) -> TensorType:
    require_key(key)
    return key.like(shape, dtypes.int32)


class _Philox(threading.local):
    @property
    def reused(self) -> tuple[np.random.Philox, Any]:
        """This thread's generator and its first state. Making one costs more than a small draw."""
        if "made" not in vars(self):
            generator = np.random.Philox(key=0)
            self.made = generator, generator.state
        return self.made


_philox = _Philox()


def _bits(key: Array, *, shape: tuple[int, ...]) -> Array:
    count = math.prod(shape)
    generator, start = _philox.reused
    start["state"]["key"] = key.astype(np.uint64)
    generator.state = start
    words = generator.random_raw((count + 1) // 2)
    return words.view(np.int32)[:count].reshape(shape)


random_bits = register_op("random_bits", _bits_type, _bits, primitive=True)


def kept_scale(p: float, upscale: bool) -> float:
    """Return what dropout multiplies the kept elements by."""
    return 1 / (1 - p) if upscale and p < 1 else 1.0


def _dropout_grad_type(grad: TensorType, mask: TensorType, **_: float) -> TensorType:
    spread = broadcast_shapes(grad.shape, mask.shape)
    same_shape(spread, grad.shape, "the shapes of the mask and input")
    return grad


def _dropout_types(
    x: TensorType, key: TensorType, *, p: float, upscale: bool, mask_shape: Shape
) -> tuple[TensorType, ...]:
    require_dtype("f", x)
    if not 0 <= p <= 1:
        raise ValueError(f"p must be between 0 and 1, not {p}")
    mask = _bits_type(key, shape=mask_shape).like(dtype=dtypes.bool_)
    return _dropout_grad_type(x, mask), mask


def _dropout_grad(grad: Array, mask: Array, *, p: float, upscale: bool) -> Array:
    return np.where(mask, grad * kept_scale(p, upscale), 0)


def _dropout(
    x: Array, key: Array, *, p: float, upscale: bool, mask_shape: tuple[int, ...]
) -> tuple[Array, Array]:
    mask = _bits(key, shape=mask_shape) % DROPOUT_GRID >= math.ceil(p * DROPOUT_GRID)
    return _dropout_grad(x, mask, p=p, upscale=upscale), mask


def _dropout_for_test(
    x: Tensor, key: Tensor, *, p: float, upscale: bool, mask_shape: Shape
) -> tuple[Tensor, Tensor]:
    mask = broadcast_to(context.mode.constant(np.array(True)), shape=mask_shape)
    return reshape(x, shape=x._type.shape) if upscale else x * (1 - p), mask


def _dropout_rule_grad(
    g: tuple[Tensor, None], out: tuple[Tensor, Tensor], p: float, upscale: bool
) -> Tensor:
    return dropout_grad(g[0], out[1], p=p, upscale=upscale)


# Returns the result and the mask of the kept elements.
dropout = register_op(
    "dropout", _dropout_types, _dropout, [_dropout_rule_grad], for_test=_dropout_for_test
)
dropout_grad: Op[Tensor] = register_op(
    "dropout_grad",
    _dropout_grad_type,
    _dropout_grad,
    [lambda g, mask, **attrs: dropout_grad(g, mask, **attrs)],
)

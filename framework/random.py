"""The random state: a seed and a count of draws, held in a tensor like any other state."""

from __future__ import annotations

import os
import threading

import numpy as np

from twinstep.framework import dtypes
from twinstep.framework.context import context
from twinstep.framework.devices.placement import placed
from twinstep.framework.dtypes import Array, DType
from twinstep.framework.operands import astype
from twinstep.framework.ops.random import random_bits
from twinstep.framework.sizes import Shape
from twinstep.framework.tensor import Tensor, snapshot, wrap
from twinstep.framework.types import type_of
from twinstep.framework.views import assign


def _start(seed: int) -> Array:
    return np.array([seed % 2**64, 0], np.uint64).view(np.int64)


state = wrap(_start(int.from_bytes(os.urandom(8))), type_of(_start(0)))
state.name = "random_state"
_ONE_DRAW = np.array([0, 1], np.int64)
_drawing = threading.RLock()


def _renew_lock() -> None:
    global _drawing
    _drawing = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


def set_seed(seed: int) -> None:
    """Restart the random sequence."""
    with context.mode.immediately():
        assign(state, context.mode.constant(_start(seed)))


def next_key() -> Tensor:
    """Return the key of one draw, and count the draw."""
    with _drawing:
        key = snapshot(state)
        assign(state, key + context.mode.constant(_ONE_DRAW))
    return placed(key)


def uniform(shape: Shape, dtype: DType) -> Tensor:
    """Draw evenly from [0, 1), on the finest grid that `dtype` holds exactly."""
    if dtype is dtypes.float64:
        words = astype(random_bits(next_key(), shape=(2, *shape)), dtypes.int64)
        digits = (words[0] & (2**26 - 1)) * 2**27 + (words[1] & (2**27 - 1))
        return astype(digits, dtype) * 2.0**-53
    grid = 2 ** {dtypes.float32: 24, dtypes.float16: 11, dtypes.bfloat16: 8}[dtype]
    digits = random_bits(next_key(), shape=shape) & (grid - 1)
    return astype(astype(digits, dtypes.float32) * (1 / grid), dtype)

"""A back end for any library that follows the Python array API standard, such as CuPy."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from twinstep.framework import dtypes
from twinstep.framework.devices import beyond_standard
from twinstep.framework.devices.backend import Backend
from twinstep.framework.dtypes import Array, DType
from twinstep.framework.extras import require
from twinstep.framework.ops.checks import reduced, replaced
from twinstep.framework.ops.shape import window_slices

_SAME_NAME = (
    "exp expm1 log log1p sqrt tanh sin cos floor ceil round abs sign add subtract multiply divide "
    "maximum minimum atan2 equal not_equal bitwise_and bitwise_or bitwise_xor where real imag conj"
)
_RENAMED = {"neg": "negative", "bitwise_not": "bitwise_invert", "dot": "matmul", "modulus": "abs"}
_MOVES = (
    "pow cast reshape transpose broadcast_to slice update_slice concat cumsum check_index take "
    "scatter_add scatter_set flat_nonzero argsort topk"
)


class ArrayApiBackend(Backend):
    """The primitives, written with the functions of namespace `xp`, on its `device`."""

    def __init__(self, xp: Any, device: Any, download: Callable[[Any], Array]) -> None:
        self.xp, self.device, self._download = xp, device, download
        held = xp.__array_namespace_info__().dtypes(device=device)
        self._dtypes = {dtype: held[dtype.name] for dtype in dtypes.ALL if dtype.name in held}
        if hasattr(xp, "float16"):  # not in the standard, but common
            self._dtypes[dtypes.float16] = xp.float16
        self.dtypes = self._dtypes.keys()
        self.kernels = {
            **{name: getattr(xp, name) for name in _SAME_NAME.split()},
            **{name: getattr(xp, theirs) for name, theirs in _RENAMED.items()},
            **{name: getattr(self, f"_{name}") for name in _MOVES.split()},
            "less_than": lambda x, y: self._number(x) < self._number(y),
            "less_equal": lambda x, y: self._number(x) <= self._number(y),
            "floor_divide": lambda x, y: xp.floor_divide(x, self._divisor(x, y)),
            "remainder": lambda x, y: xp.remainder(x, self._divisor(x, y)),
            "reduce_sum": self._total(xp.sum),
            "reduce_prod": self._total(xp.prod),
            "reduce_max": self._extreme(xp.max, -math.inf),
            "reduce_min": self._extreme(xp.min, math.inf),
            "argmax": self._position(xp.argmax),
            "argmin": self._position(xp.argmin),
            "erf": lambda x: beyond_standard.erf(xp, x),
            "random_bits": lambda key, *, shape: beyond_standard.philox(xp, key, shape),
        }

    def upload(self, array: Array) -> Any:
        """Copy a NumPy array to the device."""
        return self.xp.asarray(array, device=self.device, copy=True)

    def download(self, array: Any) -> Array:
        """Copy one of the device's arrays to the host."""
        return self._download(array)

    def _is(self, x: Any, kind: str) -> bool:
        return bool(self.xp.isdtype(x.dtype, kind))

    def _number(self, x: Any) -> Any:
        return self.xp.astype(x, self.xp.int8) if self._is(x, "bool") else x

    def _divisor(self, x: Any, y: Any) -> Any:
        if self._is(y, "integral") and 0 not in x.shape and self.xp.any(y == 0):
            raise ZeroDivisionError("integer division by zero")
        return y

    def _pow(self, x: Any, y: Any) -> Any:
        xp = self.xp
        if not self._is(y, "signed integer"):
            return xp.pow(x, y)
        whole = xp.pow(x, xp.where(y < 0, y & 1, y))
        return xp.where((y < 0) & (xp.abs(x) != 1), xp.zeros_like(whole), whole)

    def _cast(self, x: Any, *, dtype: DType) -> Any:
        xp = self.xp
        if self._is(x, "complex floating") and dtype.kind != "c":
            x = x != 0 if dtype.kind == "b" else xp.real(x)
        if dtype.kind == "i" and self._is(x, "real floating"):
            x = xp.astype(x, xp.result_type(x, xp.float32))
            whole = xp.astype(xp.where(xp.abs(x) < 2.0**63, x, 0.0), xp.int64)
            x = xp.where(x >= 2.0**63, 2**63 - 1, xp.where(x <= -(2.0**63), -(2**63), whole))
        return xp.astype(x, self._dtypes[dtype])

    def _reshape(self, x: Any, *, shape: tuple[int, ...]) -> Any:
        return self.xp.reshape(x, shape)

    def _transpose(self, x: Any, *, perm: tuple[int, ...]) -> Any:
        return self.xp.permute_dims(x, perm)

    def _broadcast_to(self, x: Any, *, shape: tuple[int, ...]) -> Any:
        return self.xp.broadcast_to(x, shape)

    def _slice(self, x: Any, *, starts: Any, steps: Any, sizes: Any) -> Any:
        return x[window_slices(starts, steps, sizes)]

    def _update_slice(self, x: Any, update: Any, *, starts: Any, steps: Any) -> Any:
        result = self.xp.asarray(x, copy=True)
        result[window_slices(starts, steps, update.shape)] = update
        return result

    def _concat(self, *xs: Any, axis: int) -> Any:
        return self.xp.concat(xs, axis=axis)

    def _total(self, function: Any) -> Callable[..., Any]:
        return lambda x, *, axes, keepdim: function(x, axis=axes, dtype=x.dtype, keepdims=keepdim)

    def _extreme(self, function: Any, identity: float) -> Callable[..., Any]:
        def kernel(x: Any, *, axes: tuple[int, ...], keepdim: bool) -> Any:
            if all(x.shape[axis] for axis in axes):
                return self.xp.astype(
                    function(self._number(x), axis=axes, keepdims=keepdim), x.dtype
                )
            fill = identity > 0 if self._is(x, "bool") else identity
            if self._is(x, "integral"):
                fill = getattr(self.xp.iinfo(x.dtype), "max" if identity > 0 else "min")
            shape = reduced(x.shape, axes, keepdim)
            return self.xp.full(shape, fill, dtype=x.dtype, device=self.device)

        return kernel

    def _position(self, function: Any) -> Callable[..., Any]:
        def kernel(x: Any, *, axis: int, keepdim: bool) -> Any:
            found = function(self._number(x), axis=axis, keepdims=keepdim)
            return self.xp.astype(found, self.xp.int64)

        return kernel

    def _cumsum(self, x: Any, *, axis: int) -> Any:
        wide = self._dtypes.get(dtypes.float64, x.dtype) if x.dtype == self.xp.float32 else x.dtype
        return self.xp.astype(self.xp.cumulative_sum(x, axis=axis, dtype=wide), x.dtype)

    def _check_index(self, index: Any, *, size: int, wrap: bool) -> Any:
        index, low = self.xp.astype(index, self.xp.int64), -size if wrap else 0
        outside = (index < low) | (index >= size)
        if self.xp.any(outside):
            raise IndexError(f"index {int(index[outside][0])} is out of range [{low}, {size})")
        return index % max(size, 1)

    def _flat(self, index: Any, size: int) -> Any:
        return self.xp.reshape(self._check_index(index, size=size, wrap=True), (-1,))

    def _take(self, x: Any, index: Any, *, axis: int) -> Any:
        picked = self.xp.take(x, self._flat(index, x.shape[axis]), axis=axis)
        return self.xp.reshape(picked, replaced(x.shape, axis, *index.shape))

    def _scatter(self, x: Any, index: Any, updates: Any, axis: int, add: bool) -> Any:
        xp, flat = self.xp, self._flat(index, x.shape[axis])
        rows = xp.moveaxis(xp.reshape(updates, replaced(x.shape, axis, flat.shape[0])), axis, 0)
        return xp.moveaxis(
            beyond_standard.scatter(xp, xp.moveaxis(x, axis, 0), flat, rows, add), 0, axis
        )

    def _scatter_add(self, x: Any, index: Any, updates: Any, *, axis: int) -> Any:
        return self._scatter(x, index, updates, axis, add=True)

    def _scatter_set(self, x: Any, index: Any, updates: Any, *, axis: int) -> Any:
        return self._scatter(x, index, updates, axis, add=False)

    def _argsort(self, x: Any, *, axis: int, descending: bool) -> Any:
        order = self.xp.argsort(self._number(x), axis=axis, descending=descending)
        return self.xp.astype(order, self.xp.int64)

    def _topk(self, x: Any, *, axis: int, count: int, descending: bool) -> Any:
        order = self._argsort(x, axis=axis, descending=descending)
        return order[(*[slice(None)] * axis, slice(0, count), ...)]

    def _flat_nonzero(self, x: Any) -> Any:
        return self.xp.astype(self.xp.nonzero(self.xp.reshape(x, (-1,)))[0], self.xp.int64)


def cupy_backend(index: int) -> Backend:
    """Return the back end of an NVIDIA GPU."""
    cupy = require("cupy", "gpu")
    if index >= (count := cupy.cuda.runtime.getDeviceCount()):
        raise LookupError(f"this machine has {count} GPUs")
    device = cupy.cuda.Device(index)
    backend = ArrayApiBackend(require("array_api_compat.cupy", "gpu"), device, cupy.asnumpy)

    def on_this_gpu(kernel: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arrays: Any, **attrs: Any) -> Any:
            with device:  # CuPy computes on its current device, wherever the operands are
                return kernel(*arrays, **attrs)

        return run

    backend.kernels = {name: on_this_gpu(kernel) for name, kernel in backend.kernels.items()}
    return backend


def strict_backend(index: int) -> Backend:
    """Return a simulated device of array-api-strict, which refuses silent copies to the host."""
    xp = require("array_api_strict", "strict")
    host, *others = xp.__array_namespace_info__().devices()
    return ArrayApiBackend(xp, others[index], lambda x: np.from_dlpack(x.to_device(host)))

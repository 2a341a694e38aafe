"""The Mode that computes each op at once."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from twinstep.compiler import options
from twinstep.compiler.single_op import compiled_kernel
from twinstep.framework.buffers import holds_alone
from twinstep.framework.devices.backend import to_host, type_of_value
from twinstep.framework.dtypes import Array
from twinstep.framework.errors import op_error
from twinstep.framework.mode import Mode
from twinstep.framework.signature import Signature
from twinstep.framework.tensor import Tensor, wrap
from twinstep.framework.types import CPU, TensorType, tensor_type
from twinstep.framework.variable import Var

_SYMBOLIC = "a variable of a Program has no value in eager mode; fetch it with an Executor"


@functools.cache
def _scalar_type(dtype: np.dtype[Any]) -> TensorType:
    return tensor_type((), dtype)


class EagerMode(Mode):
    """Runs NumPy kernels on small tensors and compiled ones on large tensors."""

    def run(
        self, signature: Signature, values: list[Any], overwrite: bool
    ) -> tuple[Sequence[Any], Sequence[TensorType]]:
        """Compute the call."""
        op = signature.op
        if Var in map(type, values):
            raise op_error(RuntimeError, op.name, _SYMBOLIC, *signature.inputs)
        usual = options.setting.changed is None
        kernel = (signature.quick_kernel if usual else None) or compiled_kernel(signature)
        if overwrite and op.in_place is not None:
            results = signature.run(values, functools.partial(op.in_place, **signature.attrs))
        else:
            results = signature.run(values, kernel)
        if usual and op.builtin and signature.device == CPU and not (op.effectful or op.portable):
            signature.quick_kernel = kernel or signature.kernel
        return results, list(map(type_of_value, results)) if op.dynamic else signature.outputs

    def constant(self, array: Array) -> Tensor:
        """Return a tensor that holds `array`."""
        if type(array) is np.ndarray and not array.ndim:
            return wrap(array, _scalar_type(array.dtype))
        return wrap(array, type_of_value(array))

    def read(self, tensor: Tensor) -> Array:
        """Return the tensor's array."""
        array: Array | Var = self.own(tensor)._data
        if isinstance(array, Var):
            raise op_error(RuntimeError, "read", _SYMBOLIC, tensor)
        return to_host(array)

    def begin_write(self, tensor: Tensor) -> bool:
        """Allow a buffer to be reused if nothing else holds it."""
        return holds_alone(tensor)

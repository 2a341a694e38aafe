"""A short cut for calls that have been made before, where Python's overhead is all the cost."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, final

import numpy as np

from twinstep.compiler.options import setting
from twinstep.eager.engine import EagerMode
from twinstep.framework.context import context
from twinstep.framework.registry import Op
from twinstep.framework.signature import quiet
from twinstep.framework.tape import Node
from twinstep.framework.tensor import Tensor, wrap

_ndarray = np.ndarray
_new = object.__new__
_quiet_copy = quiet.copy


@final
class QuickEagerMode(EagerMode):
    """Eager mode with the general steps unrolled for pure calls that have run before."""

    def apply(
        self, op: Op[Any], tensors: Sequence[Tensor], attrs: dict[str, Any], overwrite: bool = False
    ) -> Any:
        """Call `op`. Anything unusual, an error too, is left to the general path."""
        try:
            for x in tensors:
                if x._view is not None:
                    x._view.refresh(x)
            key: tuple[Any, ...]
            needs: tuple[bool, ...]
            if len(tensors) == 2:
                x, y = tensors
                key, values, parents = (x._type, y._type), [x._data, y._data], [x._node, y._node]
                needs = (x._node is not None, y._node is not None)
            elif len(tensors) == 1:
                key, values, parents, needs = (
                    (x._type,),
                    [x._data],
                    [x._node],
                    (x._node is not None,),
                )
            else:
                key, values = tuple([x._type for x in tensors]), [x._data for x in tensors]
                parents = [x._node for x in tensors]
                needs = tuple(map(bool, parents))
            signature = op.signatures[(*key, *attrs.items()) if attrs else key]
            kernel = signature.quick_kernel
            plain = signature.single or True not in needs or not context.recording
            if kernel and plain and not (overwrite or context.autocast or setting.changed):
                result = _quiet_copy().run(kernel, *values)
                if not signature.single:
                    return tuple(map(wrap, map(np.asarray, result), signature.outputs))
                if type(result) is not _ndarray:
                    result = np.asarray(result)
                out = _new(Tensor)
                out._data, out._type = result, signature.outputs[0]
                out._node = out._view = None
                if True in needs and signature.differentiable and context.recording:
                    unread, reads_output = signature.saves[needs]
                    for position in unread:
                        values[position] = None
                    out._node = Node(signature, parents, values, (result,) if reads_output else ())
                return out
        except Exception:
            pass
        return super().apply(op, tensors, attrs, overwrite)

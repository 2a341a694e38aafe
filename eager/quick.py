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
            key: tuple[Any, ...]
            needs: tuple[bool, ...]
            parents: Sequence[Node | None]
            match tensors:
                case (x, y) if x._view is None and y._view is None:
                    key, values = (x._type, y._type), [x._data, y._data]
                    parents, needs = (x._node, y._node), (x._node is not None, y._node is not None)
                case (x,) if x._view is None:
                    key, values = (x._type,), [x._data]
                    parents, needs = (x._node,), (x._node is not None,)
                case _:
                    types, values, nodes = [], [], []
                    for x in tensors:
                        if x._view is not None:
                            x._view.refresh(x)
                        types.append(x._type)
                        values.append(x._data)
                        nodes.append(x._node)
                    key, parents, needs = tuple(types), nodes, tuple(map(bool, nodes))
            signature = op.signatures[(*key, *attrs.items()) if attrs else key]
            kernel = signature.quick_kernel
            records = True in needs and signature.differentiable and context.recording
            if kernel is not None and not (overwrite or context.autocast or setting.changed):
                if signature.single:
                    # Python calls a method without packing a tuple only if no argument is starred.
                    if len(values) == 2:
                        result = _quiet_copy().run(kernel, values[0], values[1])
                    else:
                        result = _quiet_copy().run(kernel, *values)
                    out = _new(Tensor)
                    out._data = result = result if type(result) is _ndarray else np.asarray(result)
                    out._type = signature.outputs[0]
                    out._node = out._view = None
                    if records:
                        unread, reads_output = signature.saves[needs]
                        for position in unread:
                            values[position] = None
                        outputs = (result,) if reads_output else ()
                        out._node = Node(signature, parents, values, outputs)
                    return out
                if not records:
                    results = map(np.asarray, _quiet_copy().run(kernel, *values))
                    return tuple(map(wrap, results, signature.outputs))
        except Exception:
            pass
        return super().apply(op, tensors, attrs, overwrite)

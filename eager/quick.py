"""A short cut for calls that have been made before, where Python's overhead is all the cost."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, final

import numpy as np

from twinstep.compiler.options import open_changes
from twinstep.eager.engine import EagerMode
from twinstep.framework.context import context
from twinstep.framework.mode import record, wrap_all
from twinstep.framework.registry import Op
from twinstep.framework.signature import quiet
from twinstep.framework.tape import Node
from twinstep.framework.tensor import Tensor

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
            count = len(tensors)
            if count == 2 and (x := tensors[0])._view is (y := tensors[1])._view is None:
                key, values = (x._type, y._type), [x._data, y._data]
                parents, needs = (x._node, y._node), (x._node is not None, y._node is not None)
            elif count == 1:
                if (x := tensors[0])._view is not None:
                    x._view.refresh(x)
                key, values = (x._type,), [x._data]
                parents, needs = (x._node,), (x._node is not None,)
            else:
                types, values, nodes, tracked = [], [], [], []
                for x in tensors:
                    if x._view is not None:
                        x._view.refresh(x)
                    types.append(x._type)
                    values.append(x._data)
                    nodes.append(x._node)
                    tracked.append(x._node is not None)
                key, parents, needs = tuple(types), nodes, tuple(tracked)
            signature = op.signatures[(*key, *attrs.items()) if attrs else key]
            kernel = signature.quick_kernel
            if kernel is not None and not (overwrite or open_changes or context.autocast):
                records = True in needs and signature.differentiable and context.recording
                if records:
                    unread, reads_output = signature.saves[needs]
                plan = signature.quick_plan
                if plan is not None and type(result := plan(values)) is list:
                    if signature.single:
                        result = result[0]
                # Python calls a method without packing a tuple only if no argument is starred.
                elif count == 2:
                    result = _quiet_copy().run(kernel, values[0], values[1])
                elif count == 1:
                    result = _quiet_copy().run(kernel, values[0])
                else:
                    result = _quiet_copy().run(kernel, *values)
                if not signature.single:
                    results = list(map(np.asarray, result))
                    hub = record(signature, parents, values, results) if records else None
                    return wrap_all(results, signature.outputs, hub)
                out = _new(Tensor)
                out._data = result = result if type(result) is _ndarray else np.asarray(result)
                out._type = signature.outputs[0]
                out._node = out._view = None
                if records:
                    for position in unread:
                        values[position] = None
                    out._node = Node(signature, parents, values, (result,) if reads_output else ())
                return out
        except Exception:
            pass
        return super().apply(op, tensors, attrs, overwrite)

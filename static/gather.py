"""Collects a run's arrays from their tensors, and checks them, in one native call.

In Python this would take longer than a small model's whole training step.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from twinstep.compiler.native.function import Function, Value, as_value
from twinstep.framework.tensor import Tensor
from twinstep.static import layouts
from twinstep.static.layouts import field

_READABLE = layouts.C_CONTIGUOUS | layouts.ALIGNED


class Gather:
    """Gathers operands, each an array or a tensor that must have its entry in `types`.

    Every array must be contiguous and aligned. Those at the `written` positions must also be
    writable, and held by their tensor alone.
    """

    def __init__(self, types: list[Any], written: list[int]) -> None:
        self._types = types
        wanted = np.full(len(types), _READABLE)
        wanted[written] |= layouts.WRITEABLE
        pairs = np.column_stack([list(map(id, types)), wanted]).ravel()
        self._table = np.array([len(types), id(np.ndarray), id(None), *pairs], np.int64)
        # Takes a list, and returns a tuple of its arrays or the position of an unfit operand.
        self.arrays_of = functools.partial(_native(), ctypes.c_void_p(self._table.ctypes.data))


@functools.cache
def _native() -> Callable[..., Any]:
    f = Function(("i64", "i64"), "i64")
    table, operands = f.parameters
    count, array_type, none = (field(f, table, 8 * at) for at in range(3))
    items = field(f, operands, layouts.LIST_ITEMS)
    data, declared, view = (
        layouts.slot_offset(vars(Tensor)[name]) for name in ("_data", "_type", "_view")
    )
    arrays = f.call("i64", "PyTuple_New", count)
    f.return_if(f.compare("==", arrays, 0), 0)
    with f.loop(0, count) as loop:

        def require(left: Value, right: Value | int) -> None:
            with f.when(f.compare("!=", left, right)):
                f.call("void", "Py_DecRef", arrays)
                f.do(f"ret {f.call('i64', 'PyLong_FromSsize_t', loop.index)}")
                f.start(f.fresh("unreached"))

        def require_flags(array: Value, wanted: Value) -> None:
            require(field(f, array, layouts.TYPE), array_type)
            flags = f.convert("zext", field(f, array, layouts.ARRAY_FLAGS, "i32"), "i64")
            require(f.binary("and", flags, wanted), wanted)

        entry = f.add(table, f.mul(loop.index, 16))
        operand = field(f, items, f.mul(loop.index, 8))
        is_tensor = f.compare("!=", field(f, operand, layouts.TYPE), array_type)
        with f.when(is_tensor, [operand]) as array:
            require(field(f, operand, declared), field(f, entry, 24))
            require(field(f, operand, view), none)
            array[0] = field(f, operand, data)
        wanted = field(f, entry, 32)
        require_flags(array[0], wanted)
        with f.when(f.compare("!=", wanted, _READABLE)):
            require(field(f, array[0], type="i32"), 1)  # its reference count
            base = field(f, array[0], layouts.ARRAY_BASE)
            owner = f.select(f.compare("==", base, 0), array[0], base)
            require_flags(owner, as_value(layouts.OWNS_DATA))
            require(field(f, owner, type="i32"), 1)
        f.call("void", "Py_IncRef", array[0])
        slot = f.add(f.add(arrays, layouts.TUPLE_ITEMS), f.mul(loop.index, 8))
        f.store(array[0], f.convert("inttoptr", slot, "ptr"))
    f.do(f"ret {arrays}")
    f.start(f.fresh("unreached"))
    return layouts.holding_the_gil(f, ctypes.py_object, ctypes.c_void_p, ctypes.py_object)

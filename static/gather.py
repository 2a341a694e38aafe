"""Collects a run's arrays from their tensors, and checks them, in one native call.

In Python this would take longer than a small model's whole training step.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from twinstep.compiler.native.function import Value, as_value
from twinstep.framework.tensor import Tensor
from twinstep.framework.types import TensorType
from twinstep.static import layouts
from twinstep.static.layouts import field

_READABLE = layouts.C_CONTIGUOUS | layouts.ALIGNED


def gatherer(types: list[TensorType], written: list[int]) -> Callable[[list[Any]], Any]:
    """Return the function from a list of operands to their arrays, or to the first unfit position.

    An operand is an array, or a tensor that must have its entry in `types`. Every array must be
    contiguous and aligned; the `written` ones also writable, and their tensor's alone.
    """
    wanted = [_READABLE] * len(types)
    for at in written:
        wanted[at] |= layouts.WRITEABLE
    pairs = itertools.chain(*zip(map(id, types), wanted, strict=True))
    return _native().bind([len(types), id(np.ndarray), id(None), *pairs], types)


@functools.cache
def _native() -> layouts.NativeMethod:
    f = layouts.NativeMethod(takes_argument=True)
    table, operands = f.table, f.argument_address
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
                f.give_integer(loop.index)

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
    f.give(arrays)
    return f

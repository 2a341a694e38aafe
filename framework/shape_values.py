"""Follows small integer tensors that are made from sizes, so that they can serve as shapes.

`x.reshape([twinstep.shape(x)[0] * 2, -1])` then stays general in a Program. The values are NumPy
arrays of Python ints and unknown sizes, on which the ordinary kernels work.
"""

from __future__ import annotations

import numpy as np

from twinstep.framework.dtypes import Array
from twinstep.framework.ir import Instruction, Program
from twinstep.framework.sizes import Shape, known
from twinstep.framework.types import CPU
from twinstep.framework.variable import Var

_LONGEST = 64
_MOVES = ("reshape", "slice", "concat", "update_slice", "split")
_ARITHMETIC = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "floor_divide": np.floor_divide,
    "remainder": np.remainder,
    "neg": np.negative,
}


def _value(program: Program, var: Var) -> Array | None:
    if var.constant is not None and var.type.dtype.kind == "i" and var.constant.size <= _LONGEST:
        return var.constant.astype(object)
    return program.shape_values.get(var)


def sizes_of(program: Program, var: Var) -> Shape | None:
    """Return the elements of `var` if they follow from constants and sizes alone."""
    value = _value(program, var)
    return None if value is None else tuple(value.ravel().tolist())


def note_sizes(program: Program, call: Instruction) -> None:
    """Work out the integer results of a new instruction, if its inputs are known sizes."""
    name, result = call.op.name, call.outputs[0].type
    if not known(result.shape) or result.size > _LONGEST or result.dtype.itemsize < 4:
        return
    values = [value for var in call.inputs if (value := _value(program, var)) is not None]
    if len(values) < len(call.inputs) or not known(call.attrs.get("starts", ())):
        return
    if name == "size":
        results = [call.attrs["value"]]
    elif name == "cast":
        results = values
    elif name == "broadcast_to":
        results = [np.broadcast_to(values[0], result.shape)]  # type: ignore[arg-type]
    elif name in _MOVES:
        moved = call.op.kernels[CPU](*values, **call.attrs)
        results = moved if name == "split" else [moved]
    elif name in _ARITHMETIC and not (
        name in ("floor_divide", "remainder") and 0 in values[1].flat
    ):
        results = [_ARITHMETIC[name](*values)]
    else:
        return
    for var, value in zip(call.outputs, results, strict=True):
        program.shape_values[var] = np.array(value, object)

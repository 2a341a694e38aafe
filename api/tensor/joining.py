"""Functions that join tensors and cut them apart."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from twinstep.framework.context import context
from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_axis, as_shape, as_size, as_tensor
from twinstep.framework.ops import shape as ops
from twinstep.framework.ops.checks import replaced
from twinstep.framework.sizes import derive, differ
from twinstep.framework.tensor import Tensor
from twinstep.tensor.convention import Int, Ints, Name, Out, export, public
from twinstep.tensor.manipulation import atleast_1d, atleast_2d, atleast_3d, is_free


def _parts(x: Any, op: str) -> list[Tensor]:
    if not isinstance(x, (list, tuple)) or not x:
        raise op_error(ValueError, op, "expected a list of at least one tensor")
    return list(map(as_tensor, x))


@public
def concat(x: Sequence[Tensor], axis: Int = 0, name: Name = None, *, out: Out = None) -> Tensor:
    """Join tensors of one dtype along an axis that they have."""
    parts = _parts(x, "concat")
    for part in parts:
        # An empty vector, the usual start of a growing tensor, goes with any shape.
        if part._type.shape == (0,) and any(other.ndim > 1 for other in parts):
            parts = [other for other in parts if other._type.shape != (0,)]
            break
    return ops.concat(*parts, axis=as_axis(axis, parts[0], "concat"))


cat = export("cat", concat)
concatenate = export("concatenate", concat)


@public
def stack(x: Sequence[Tensor], axis: int = 0, name: Name = None, *, out: Out = None) -> Tensor:
    """Join tensors of one shape and dtype along a new axis."""
    parts = _parts(x, "stack")
    at = as_axis(axis, parts[0], "stack", extra=1)
    shapes = ((*part._type.shape[:at], 1, *part._type.shape[at:]) for part in parts)
    return ops.concat(
        *(ops.reshape(p, shape=s) for p, s in zip(parts, shapes, strict=True)), axis=at
    )


@public
def hstack(x: Sequence[Tensor], name: Name = None) -> Tensor:
    """Join vectors end to end, or other tensors along their second axis."""
    parts = list(map(atleast_1d, _parts(x, "hstack")))
    return concat(parts, min(parts[0].ndim - 1, 1))


@public
def vstack(x: Sequence[Tensor], name: Name = None) -> Tensor:
    """Join tensors along their first axis, taking vectors as rows."""
    return concat(list(map(atleast_2d, _parts(x, "vstack"))))


row_stack = export("row_stack", vstack)


@public
def dstack(x: Sequence[Tensor], name: Name = None) -> Tensor:
    """Join tensors along their third axis."""
    return concat(list(map(atleast_3d, _parts(x, "dstack"))), 2)


@public
def column_stack(x: Sequence[Tensor], name: Name = None) -> Tensor:
    """Join tensors along their second axis, taking vectors as columns."""
    parts = _parts(x, "column_stack")
    return concat([p if p.ndim > 1 else ops.reshape(p, shape=(p._type.size, 1)) for p in parts], 1)


def _axis_of(x: Tensor, axis: Int, op: str) -> int:
    if not x.ndim:
        raise op_error(ValueError, op, "a 0-D tensor has no axis to cut", x)
    return as_axis(axis, x, op)


@public
def split(x: Tensor, num_or_sections: Ints, axis: Int = 0, name: Name = None) -> list[Tensor]:
    """Cut `x` into a number of equal parts, or into parts of given sizes; one may be -1."""
    at = _axis_of(x, axis, "split")
    whole, sizes = x._type.shape[at], as_shape(num_or_sections, "split")
    if isinstance(num_or_sections, int | np.integer) or getattr(num_or_sections, "ndim", 1) == 0:
        count = operator.index(sizes[0])
        if count < 1 or differ(whole % count, 0):
            raise op_error(ValueError, "split", f"size {whole} has no {count} equal parts", x)
        sizes = (whole // count,) * count
    elif free := [position for position, size in enumerate(sizes) if is_free(size)]:
        sizes = replaced(sizes, free[0], whole - sum(sizes) - 1)
    return list(ops.split(x, sizes=sizes, axis=at))


@public
def chunk(x: Tensor, chunks: int, axis: Int = 0, name: Name = None) -> list[Tensor]:
    """Cut `x` into a number of equal parts."""
    return split(x, as_size(chunks, "chunk"), axis)


@public
def tensor_split(x: Tensor, num_or_indices: Ints, axis: Int = 0, name: Name = None) -> list[Tensor]:
    """Return views of a number of nearly equal parts, or of the parts between given indices."""
    at = _axis_of(x, axis, "tensor_split")
    cuts: Sequence[Any] = as_shape(num_or_indices, "tensor_split")
    if isinstance(num_or_indices, int | np.integer):
        count, whole = cuts[0], x._type.shape[at]
        if count < 1:
            raise op_error(ValueError, "tensor_split", "there must be at least one part", x)
        cuts = [
            whole // count * part + derive("min", part, whole % count) for part in range(1, count)
        ]
    pairs = itertools.pairwise([None, *cuts, None])
    return [x[(*[slice(None)] * at, slice(*pair))] for pair in pairs]


@public
def vsplit(x: Tensor, num_or_indices: Ints, name: Name = None) -> list[Tensor]:
    """Return `tensor_split` along the first axis."""
    return tensor_split(x, num_or_indices, 0)


@public
def hsplit(x: Tensor, num_or_indices: Ints, name: Name = None) -> list[Tensor]:
    """Return `tensor_split` along the second axis, or along a vector's only one."""
    return tensor_split(x, num_or_indices, min(x.ndim - 1, 1))


@public
def dsplit(x: Tensor, num_or_indices: Ints, name: Name = None) -> list[Tensor]:
    """Return `tensor_split` along the third axis."""
    return tensor_split(x, num_or_indices, 2)


@public
def unbind(input: Tensor, axis: int = 0) -> list[Tensor]:
    """Return a view of each slice along an axis."""
    at = _axis_of(input, axis, "unbind")
    rows = [input[(*[slice(None)] * at, row)] for row in range(input._type.shape[at])]
    if rows and not rows[0].stop_gradient:
        # One node for all the rows: on its own, each would have a gradient of the input's size.
        for row, piece in zip(rows, unstack(input, at), strict=True):
            context.mode.own(row)._node = context.mode.own(piece)._node
    return rows


@public
def unstack(x: Tensor, axis: int = 0, num: int | None = None) -> list[Tensor]:
    """Return a copy of each slice along an axis. `num` says how many, if the size is unknown."""
    at = _axis_of(x, axis, "unstack")
    count = operator.index(x._type.shape[at] if num is None else num)
    rows = ops.split(x, sizes=(1,) * count, axis=at) if count else ()
    return [ops.reshape(row, shape=replaced(x._type.shape, at)) for row in rows]

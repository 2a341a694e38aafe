"""Functions that read elements by index or mask. Negative indices wrap."""

from __future__ import annotations

from typing import Any

from twinstep.framework import arithmetic, dtypes
from twinstep.framework.errors import op_error
from twinstep.framework.operands import TensorLike, as_axis, as_tensor, astype, full
from twinstep.framework.ops import index as ops
from twinstep.framework.ops.fused import fused
from twinstep.framework.ops.shape import iota, reshape
from twinstep.framework.sizes import product
from twinstep.framework.tensor import Tensor
from twinstep.tensor.convention import Int, Name, Out, export, one_of, public
from twinstep.tensor.joining import stack
from twinstep.tensor.manipulation import broadcast_tensors, flatten
from twinstep.tensor.math import clip


def row_index(index: Tensor, x: Tensor, op: str) -> Tensor:
    """Return an index that is 0-D, 1-D or a column, as 0-D or 1-D."""
    if index.ndim > 2 or (index.ndim == 2 and index._type.shape[1] not in (1, -1)):
        raise op_error(ValueError, op, "the index must be 0-D, 1-D or of shape [n, 1]", x, index)
    return reshape(index, shape=index._type.shape[:1]) if index.ndim == 2 else index


@public
def gather(
    x: Tensor,
    index: Any = None,
    axis: Any = None,
    name: Name = None,
    out: Out = None,
    *,
    dim: Int = None,
) -> Tensor:
    """Return the slices at `index` along an axis. A 0-D index drops the axis.

    `gather(x, dim, index)`, in PyTorch's order or with its keyword, is `take_along_axis`.
    """
    if isinstance(index, int) and isinstance(axis, Tensor):
        index, dim = axis, index
    if dim is not None:
        return take_along_axis(x, index, dim, broadcast=False)
    at = as_axis(0 if axis is None else axis, x, "gather")
    return ops.gather(x, row_index(as_tensor(index), x, "gather"), axis=at)


@public
def index_select(
    x: Tensor, index: Any, axis: Any = 0, name: Name = None, *, out: Out = None
) -> Tensor:
    """Return the slices at a 1-D `index` along an axis; PyTorch's `(x, dim, index)` works too."""
    if isinstance(index, int) and isinstance(axis, Tensor):
        index, axis = axis, index
    index = as_tensor(index)
    if not index.ndim:
        raise op_error(ValueError, "index_select", "the index must not be 0-D", x, index)
    return ops.gather(x, row_index(index, x, "index_select"), axis=as_axis(axis, x, "index_select"))


def as_rows(x: Tensor, index: Tensor, op: str) -> tuple[Tensor, Tensor]:
    """Return `x` with the axes that `index`'s last axis addresses merged, and an index of rows."""
    depth = index._type.shape[-1] if index.ndim else None
    if not isinstance(depth, int) or depth > x.ndim:
        raise op_error(ValueError, op, "the last axis of the index must list axes of x", x, index)
    sizes, rest = x._type.shape[:depth], x._type.shape[depth:]
    columns = [index[..., at] for at in range(depth)]
    rows = (
        ops.flat_index(columns, sizes) if depth else full(index._type.shape[:-1], 0, dtypes.int64)
    )
    return reshape(x, shape=(product(sizes), *rest)), rows


@public
def gather_nd(x: Tensor, index: Tensor, name: Name = None) -> Tensor:
    """Return the slices whose coordinates lie along the last axis of `index`."""
    return ops.take(*as_rows(x, index, "gather_nd"), axis=0)


def cells_along(x: Tensor, index: Tensor, axis: int, broadcast: bool, op: str) -> Tensor:
    """Return the flat positions in `x` that `index` picks along `axis`."""
    if index.ndim != x.ndim:
        raise op_error(ValueError, op, "the index must have as many axes as the input", x, index)
    shape = x._type.shape or (1,)
    cells = ops.check_index(index, size=shape[axis], wrap=True) * product(shape[axis + 1 :])
    for at, (size, wanted) in enumerate(zip(shape, index._type.shape, strict=False)):
        if at == axis or (broadcast and size == 1):
            continue
        line = iota(size=size if broadcast else wanted)
        if not broadcast and wanted is not size:
            line = ops.check_index(line, size=size, wrap=False)
        column = (line._type.size, *[1] * (x.ndim - at - 1))
        cells = cells + reshape(line * product(shape[at + 1 :]), shape=column)
    return cells


@public
def take_along_axis(
    arr: Tensor, indices: Tensor, axis: int, broadcast: bool = True, *, out: Out = None
) -> Tensor:
    """Pick along one axis with an index for each position; the other axes broadcast."""
    at = as_axis(axis, arr, "take_along_axis")
    return _take_along_axis(arr, indices, axis=at, broadcast=bool(broadcast))


@fused
def _take_along_axis(x: Tensor, index: Tensor, *, axis: int, broadcast: bool) -> Tensor:
    return ops.take(flatten(x), cells_along(x, index, axis, broadcast, "take_along_axis"), axis=0)


take_along_dim = export("take_along_dim", take_along_axis)


@public
def index_sample(x: Tensor, index: Tensor) -> Tensor:
    """Pick from each row of a matrix the columns in the same row of `index`."""
    return take_along_axis(x, index, 1)


@public
def take(x: Tensor, index: Tensor, mode: str = "raise", name: Name = None) -> Tensor:
    """Pick from the flattened tensor. An index out of range may "raise", "wrap" or "clip"."""
    one_of(mode, ("raise", "wrap", "clip"), "mode", "take")
    if mode != "raise":
        index = index % x._type.size if mode == "wrap" else clip(index, 0, x._type.size - 1)
    return ops.take(flatten(x), index, axis=0)


@public
def multiplex(inputs: list[Tensor], index: Tensor, name: Name = None) -> Tensor:
    """Return, for each row, that row of the input that `index` names."""
    return stack(inputs)[flatten(index), iota(size=index._type.size)]


@public
def masked_select(x: Tensor, mask: Tensor, name: Name = None, *, out: Out = None) -> Tensor:
    """Return, as a vector, the elements where `mask` holds."""
    if mask.dtype is not dtypes.bool_:
        raise op_error(TypeError, "masked_select", "the mask must be bool", x, mask)
    x, mask = broadcast_tensors([x, mask])
    return ops.take(flatten(x), ops.flat_nonzero(mask), axis=0)


@public
def nonzero(x: Tensor, as_tuple: bool = False, *, out: Out = None) -> Any:
    """Return the coordinates of the elements that are not zero: as rows, or a tensor per axis."""
    flat, shape = ops.flat_nonzero(x), x._type.shape
    columns = [flat // product(shape[at + 1 :]) % size for at, size in enumerate(shape)]
    if as_tuple:
        return tuple(columns or [flat])
    return stack(columns, 1) if columns else full((flat._type.size, 0), 0, dtypes.int64)


@public
def argwhere(input: Tensor) -> Tensor:
    """Return the coordinates of the elements that are not zero, as rows."""
    coordinates: Tensor = nonzero(input)
    return coordinates


@public
def where(
    condition: Tensor,
    x: TensorLike = None,
    y: TensorLike = None,
    name: Name = None,
    *,
    out: Out = None,
) -> Any:
    """Return `x` where `condition` holds and `y` elsewhere; with neither, `nonzero` as a tuple."""
    if x is None and y is None:
        return nonzero(condition, as_tuple=True)
    if x is None or y is None:
        raise op_error(ValueError, "where", "give both x and y, or neither", condition)
    return arithmetic.where(condition, x, y)


@public
def masked_fill(x: Tensor, mask: Tensor, value: TensorLike, name: Name = None) -> Tensor:
    """Return `x` with `value` where `mask` holds."""
    return arithmetic.where(astype(mask, dtypes.bool_), as_tensor(value, x.dtype), x)


@public
def shard_index(
    input: Tensor, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1
) -> Tensor:
    """Return each index relative to shard `shard_id`, or `ignore_value` if it is in another."""
    if not 0 <= shard_id < nshards:
        raise op_error(ValueError, "shard_index", f"shard {shard_id} is not in [0, {nshards})")
    size = -(-index_num // nshards)
    index = astype(ops.check_index(input, size=index_num, wrap=False), input.dtype)
    return arithmetic.where(index // size == shard_id, index % size, ignore_value)

"""Triangles and diagonals."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from twinstep.framework import arithmetic
from twinstep.framework.dtypes import DTypeLike
from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_axis, as_size, as_tensor, astype, full
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops.index import take
from twinstep.framework.ops.linalg import above_diagonal
from twinstep.framework.ops.shape import iota, update_slice
from twinstep.framework.sizes import Extent, derive
from twinstep.framework.tensor import Tensor
from twinstep.tensor import reduction
from twinstep.tensor.convention import Int, Name, Out, public
from twinstep.tensor.creation import clone
from twinstep.tensor.indexing import nonzero
from twinstep.tensor.manipulation import atleast_2d, flatten, moveaxis, t


def _heights(x: Tensor, op: str) -> Tensor:
    if x.ndim < 2:
        raise op_error(ValueError, op, "the input must have at least two axes", x)
    return above_diagonal(*x._type.shape[-2:])


@public
def tril(x: Tensor, diagonal: int = 0, name: Name = None, *, out: Out = None) -> Tensor:
    """Return each matrix with zeros above the given diagonal."""
    return ew.masked(_heights(x, "tril") <= diagonal, x)


@public
def triu(x: Tensor, diagonal: int = 0, name: Name = None, *, out: Out = None) -> Tensor:
    """Return each matrix with zeros below the given diagonal."""
    return ew.masked(_heights(x, "triu") >= diagonal, x)


def _cells(chosen: Tensor, dtype: DTypeLike) -> Tensor:
    return astype(t(nonzero(chosen)), dtype)


@public
def tril_indices(row: Int, col: Int, offset: int = 0, dtype: DTypeLike = "int64") -> Tensor:
    """Return the rows and the columns of the cells that `tril` keeps."""
    sizes = (as_size(size, "tril_indices") for size in (row, row if col is None else col))
    return _cells(above_diagonal(*sizes) <= offset, dtype)


@public
def triu_indices(row: Int, col: Int = None, offset: int = 0, dtype: DTypeLike = "int64") -> Tensor:
    """Return the rows and the columns of the cells that `triu` keeps."""
    sizes = (as_size(size, "triu_indices") for size in (row, row if col is None else col))
    return _cells(above_diagonal(*sizes) >= offset, dtype)


def _diagonal_cells(rows: Extent, columns: Extent, offset: int) -> tuple[Tensor, Tensor]:
    top, left = max(-offset, 0), max(offset, 0)
    count = rows
    if rows is not columns or offset:
        count = derive("max", derive("min", rows - top, columns - left), 0)
    return iota(size=count) + top, iota(size=count) + left


def _as_matrices(x: Tensor, axis1: int, axis2: int, op: str) -> Tensor:
    if as_axis(axis1, x, op) == as_axis(axis2, x, op):
        raise op_error(ValueError, op, "give two different axes", x)
    return moveaxis(x, [axis1, axis2], [-2, -1])


@public
def diagonal(
    x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, name: Name = None
) -> Tensor:
    """Return the diagonal of two axes, as a new last axis."""
    matrices = _as_matrices(x, axis1, axis2, "diagonal")
    height, width = matrices._type.shape[-2:]
    rows, columns = _diagonal_cells(height, width, operator.index(offset))
    return take(flatten(matrices, -2), rows * width + columns, axis=x.ndim - 2)


@public
def diagonal_scatter(
    x: Tensor, y: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, name: Name = None
) -> Tensor:
    """Return `x` with `y` on the diagonal of two axes."""
    result = clone(x)
    matrices = _as_matrices(result, axis1, axis2, "diagonal_scatter")
    height, width = matrices._type.shape[-2:]
    matrices[(..., *_diagonal_cells(height, width, operator.index(offset)))] = y
    return result


@public
def trace(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, name: Name = None) -> Tensor:
    """Return the sum of the diagonal of two axes."""
    return reduction.sum(diagonal(x, offset, axis1, axis2), -1, x.dtype)


@public
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Return matrices, on axes `dim1` and `dim2`, with the input's last axis as a diagonal."""
    size = input._type.shape[as_axis(-1, input, "diag_embed")] + abs(offset)
    zeros = full((*input._type.shape[:-1], size, size), 0, input.dtype)
    return moveaxis(diagonal_scatter(zeros, input, offset, -2, -1), [-2, -1], [dim1, dim2])


@public
def diagflat(x: Tensor, offset: int = 0, name: Name = None) -> Tensor:
    """Return a matrix with the flattened input as a diagonal."""
    return diag_embed(flatten(x), offset)


@public
def diag(x: Tensor, offset: int = 0, padding_value: float = 0, name: Name = None) -> Tensor:
    """Return a diagonal of a matrix, or the matrix that has a vector as that diagonal."""
    if x.ndim > 2:
        raise op_error(ValueError, "diag", "the input must be a vector or a matrix", x)
    if x.ndim == 2:
        return diagonal(x, offset)
    matrix = diagflat(x, offset)
    padding = as_tensor(padding_value, x.dtype)
    return arithmetic.where(_heights(matrix, "diag") == offset, matrix, padding)


@public
def block_diag(inputs: Sequence[Tensor], name: Name = None) -> Tensor:
    """Return a matrix with the inputs as blocks along its diagonal."""
    blocks = list(map(atleast_2d, inputs))
    height, width = (sum(block._type.shape[axis] for block in blocks) for axis in (0, 1))
    result, corner = full((height, width), 0, blocks[0].dtype), (0, 0)
    for block in blocks:
        result = update_slice(result, block, starts=corner, steps=(1, 1))
        corner = (corner[0] + block._type.shape[0], corner[1] + block._type.shape[1])
    return result


@public
def vander(x: Tensor, n: int | None = None, increasing: bool = False, name: Name = None) -> Tensor:
    """Return a matrix whose `n` columns are the powers of a vector."""
    if x.ndim != 1:
        raise op_error(ValueError, "vander", "the input must be 1-D", x)
    powers = astype(iota(size=x._type.size if n is None else n), x.dtype)
    return x[:, None] ** (powers if increasing else powers[::-1])

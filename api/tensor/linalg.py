"""Products of vectors, matrices and tensors."""

from __future__ import annotations

from collections.abc import Sequence

from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_axis
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops import matmul as ops
from twinstep.framework.ops.complex import conj
from twinstep.framework.ops.reduce import reduce_sum
from twinstep.framework.ops.shape import reshape
from twinstep.framework.sizes import shapes_differ
from twinstep.framework.tensor import Tensor
from twinstep.tensor import reduction
from twinstep.tensor.contraction import tensordot
from twinstep.tensor.convention import Name, Out, export, public
from twinstep.tensor.creation import meshgrid
from twinstep.tensor.joining import concat, split, stack
from twinstep.tensor.manipulation import flatten


@public
def matmul(
    x: Tensor,
    y: Tensor,
    transpose_x: bool = False,
    transpose_y: bool = False,
    name: Name = None,
    *,
    out: Out = None,
) -> Tensor:
    """Return the matrix product. Batch axes broadcast, and a vector ignores its transpose flag."""
    return ops.matmul(x, y, transpose_x=bool(transpose_x), transpose_y=bool(transpose_y))


@public
def mm(input: Tensor, mat2: Tensor, name: Name = None) -> Tensor:
    """Return the matrix product."""
    return matmul(input, mat2)


@public
def bmm(x: Tensor, y: Tensor, name: Name = None, *, out: Out = None) -> Tensor:
    """Return the products of two equally long batches of matrices."""
    if (x.ndim, y.ndim) != (3, 3) or shapes_differ(x._type.shape[:1], y._type.shape[:1]):
        raise op_error(ValueError, "bmm", "both inputs must be 3-D, with one batch size", x, y)
    return matmul(x, y)


@public
def mv(x: Tensor, vec: Tensor, name: Name = None) -> Tensor:
    """Return the product of a matrix and a vector."""
    if (x.ndim, vec.ndim) != (2, 1):
        raise op_error(ValueError, "mv", "expected a matrix and a vector", x, vec)
    return matmul(x, vec)


@public
def dot(x: Tensor, y: Tensor, name: Name = None, *, out: Out = None) -> Tensor:
    """Return the inner product of two vectors, or of each pair of rows."""
    if x.ndim not in (1, 2) or shapes_differ(x._type.shape, y._type.shape):
        raise op_error(ValueError, "dot", "the inputs must be 1-D or 2-D, and of one shape", x, y)
    return reduce_sum(ew.multiply(x, y), axes=(x.ndim - 1,), keepdim=False)


@public
def vecdot(x: Tensor, y: Tensor, axis: int = -1, name: Name = None) -> Tensor:
    """Return the sum of `conj(x) * y` along an axis."""
    return reduction.sum(conj(x) * y, axis)


@public
def inner(x: Tensor, y: Tensor, name: Name = None) -> Tensor:
    """Return the inner product of every row of `x` with every row of `y`."""
    return tensordot(x, y, [[-1], [-1]]) if x.ndim and y.ndim else x * y


@public
def outer(x: Tensor, y: Tensor, name: Name = None, *, out: Out = None) -> Tensor:
    """Return the product of every element of `x` with every element of `y`, as a matrix."""
    return flatten(x)[:, None] * flatten(y)


ger = export("ger", outer)


@public
def kron(x: Tensor, y: Tensor, name: Name = None) -> Tensor:
    """Return the Kronecker product."""
    rank = max(x.ndim, y.ndim)
    blocks, cells = ((1,) * (rank - one.ndim) + one._type.shape for one in (x, y))
    x = reshape(x, shape=tuple(n for size in blocks for n in (size, 1)))
    y = reshape(y, shape=tuple(n for size in cells for n in (1, size)))
    return reshape(x * y, shape=tuple(a * b for a, b in zip(blocks, cells, strict=True)))


@public
def addmm(
    input: Tensor, x: Tensor, y: Tensor, beta: float = 1.0, alpha: float = 1.0, name: Name = None
) -> Tensor:
    """Return `beta * input + alpha * (x @ y)`."""
    return input * beta + matmul(x, y) * alpha


@public
def baddbmm(
    input: Tensor, x: Tensor, y: Tensor, beta: float = 1.0, alpha: float = 1.0, name: Name = None
) -> Tensor:
    """Return `beta * input + alpha * bmm(x, y)`."""
    return input * beta + bmm(x, y) * alpha


_FIRST_OF_THREE = 9  # Paddle's default for the axis of `cross`


@public
def cross(x: Tensor, y: Tensor, axis: int | None = _FIRST_OF_THREE, name: Name = None) -> Tensor:
    """Return the cross product along an axis of size 3, by default the first such."""
    if axis in (None, _FIRST_OF_THREE):
        axis = x.shape.index(3) if 3 in x.shape else 0
    at = as_axis(axis, x, "cross") - x.ndim
    (a, b, c), (d, e, f) = (split(one, [1, 1, 1], at) for one in (x, y))
    return concat([b * f - c * e, c * d - a * f, a * e - b * d], at)


@public
def cartesian_prod(x: Sequence[Tensor], name: Name = None) -> Tensor:
    """Return every choice of one element from each vector, as rows."""
    columns = [flatten(grid) for grid in meshgrid(x)]
    return stack(columns, 1) if len(columns) > 1 else columns[0]

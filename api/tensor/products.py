"""Products of vectors, matrices and tensors."""

from __future__ import annotations

from twinstep.framework.errors import op_error
from twinstep.framework.ops import matmul as ops
from twinstep.framework.sizes import shapes_differ
from twinstep.framework.tensor import Tensor
from twinstep.tensor.convention import Name, Out, public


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

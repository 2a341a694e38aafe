"""Rules for matmul. 1-D operands, transposes and batch broadcasting all end here."""

from twinstep.framework.ops.checks import broadcast_shapes
from twinstep.framework.ops.matmul import dot, matmul, matmul_grad, swap_last
from twinstep.framework.ops.shape import broadcast_to, reshape, sum_to
from twinstep.framework.sizes import Shape, product
from twinstep.framework.tensor import Tensor


def _shaped(x: Tensor, shape: Shape) -> Tensor:
    return x if x._type.shape == shape else reshape(x, shape=shape)


def _matrix_shape(shape: Shape, side: str, transposed: bool) -> Shape:
    """Return an operand's shape in the product: a vector is a row on the left, else a column."""
    if len(shape) == 1:
        return (1, *shape) if side == "x" else (*shape, 1)
    return (*shape[:-2], shape[-1], shape[-2]) if transposed else shape


def _as_matrix(x: Tensor, side: str, transposed: bool) -> Tensor:
    if x.ndim == 1:
        return reshape(x, shape=_matrix_shape(x._type.shape, side, transposed))
    return swap_last(x) if transposed else x


def _stacked_rows(x: Tensor) -> Tensor:
    return _shaped(x, (product(x._type.shape[:-1]), x._type.shape[-1]))


def _batched_dot(a: Tensor, b: Tensor) -> Tensor:
    left, right = a._type.shape, b._type.shape
    if len(right) == 2:  # one tall product is faster than a batch of short ones
        return _shaped(dot(_stacked_rows(a), b), (*left[:-1], right[-1]))
    if left[:-2] != right[:-2]:
        batch = broadcast_shapes(left[:-2], right[:-2])
        a, b = broadcast_to(a, shape=batch + left[-2:]), broadcast_to(b, shape=batch + right[-2:])
    return dot(a, b)


@matmul.rule
def _matmul(x: Tensor, y: Tensor, *, transpose_x: bool, transpose_y: bool) -> Tensor:
    result = _batched_dot(_as_matrix(x, "x", transpose_x), _as_matrix(y, "y", transpose_y))
    *batch, rows, columns = result._type.shape
    return _shaped(result, (*batch, *[rows] * (x.ndim > 1), *[columns] * (y.ndim > 1)))


@matmul_grad.rule
def _matmul_grad(
    grad: Tensor, other: Tensor, *, of: str, shape: Shape, transpose_x: bool, transpose_y: bool
) -> Tensor:
    transposed = (transpose_x if of == "x" else transpose_y) and len(shape) > 1
    own = _matrix_shape(shape, of, transposed)
    other = (
        _as_matrix(other, "y", transpose_y) if of == "x" else _as_matrix(other, "x", transpose_x)
    )
    left, right = (own, other._type.shape) if of == "x" else (other._type.shape, own)
    grad = _shaped(grad, (*broadcast_shapes(left[:-2], right[:-2]), left[-2], right[-1]))
    if of == "y" and len(own) == 2:  # the sum over the batch is part of one product
        other, grad = _stacked_rows(other), _stacked_rows(grad)
    a, b = (grad, swap_last(other)) if of == "x" else (swap_last(other), grad)
    result = _batched_dot(swap_last(b), swap_last(a)) if transposed else _batched_dot(a, b)
    return _shaped(sum_to(result, shape if len(shape) > 1 else own), shape)

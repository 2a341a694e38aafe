"""Matrix products: the strict primitive `dot`, and `matmul` with its gradient."""

from __future__ import annotations

from typing import Any

import numpy as np

from twinstep.framework.dtypes import Array
from twinstep.framework.ops.checks import broadcast_shapes, require_dtype, same_shape, same_size
from twinstep.framework.ops.shape import transpose
from twinstep.framework.registry import Op, register_op
from twinstep.framework.sizes import Shape
from twinstep.framework.tensor import Tensor
from twinstep.framework.types import TensorType


def swap_last(x: Tensor) -> Tensor:
    """Transpose each matrix of a batch."""
    return transpose(x, perm=(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def _dot_type(a: TensorType, b: TensorType) -> TensorType:
    require_dtype("ifc", a, b)
    if min(a.ndim, b.ndim) < 2:
        raise ValueError("both inputs must have at least two axes")
    same_size(a.shape[-1], b.shape[-2], "the inner sizes")
    batch = same_shape(a.shape[:-2], b.shape[:-2], "the batch shapes")
    return a.like((*batch, a.shape[-2], b.shape[-1]))


dot: Op[Tensor] = register_op(
    "dot",
    _dot_type,
    np.matmul,
    [lambda g, b: dot(g, swap_last(b)), lambda g, a: dot(swap_last(a), g)],
    primitive=True,
    holomorphic=True,
)


def _matmul_type(
    x: TensorType, y: TensorType, *, transpose_x: bool, transpose_y: bool
) -> TensorType:
    require_dtype("ifc", x, y)
    if not x.ndim or not y.ndim:
        raise ValueError("neither input may be 0-D")
    *rows, inner_x = x.shape[-2:][:: -1 if transpose_x else 1]
    inner_y, *columns = y.shape[-2:][:: -1 if transpose_y else 1]
    same_size(inner_x, inner_y, "the inner sizes")
    return x.like((*broadcast_shapes(x.shape[:-2], y.shape[:-2]), *rows, *columns))


def _oriented(x: Array, transposed: bool) -> Array:
    return x.mT if transposed and x.ndim > 1 else x


def _matmul(x: Array, y: Array, *, transpose_x: bool, transpose_y: bool) -> Any:
    return np.matmul(_oriented(x, transpose_x), _oriented(y, transpose_y))


matmul: Op[Tensor] = register_op(
    "matmul",
    _matmul_type,
    _matmul,
    [
        lambda g, y, types, **flags: matmul_grad(g, y, of="x", shape=types[0].shape, **flags),
        lambda g, x, types, **flags: matmul_grad(g, x, of="y", shape=types[1].shape, **flags),
    ],
    holomorphic=True,
)


def _matmul_grad_type(
    grad: TensorType, other: TensorType, *, of: str, shape: Shape, **flags: bool
) -> TensorType:
    require_dtype("fc", grad, other)
    operand = grad.like(shape)
    x, y = (operand, other) if of == "x" else (other, operand)
    product = _matmul_type(x, y, **flags)
    same_shape(product.shape, grad.shape, "the shapes of the product and its gradient")
    return operand


def _matmul_grad(
    grad: Array,
    other: Array,
    *,
    of: str,
    shape: tuple[int, ...],
    transpose_x: bool,
    transpose_y: bool,
) -> Any:
    """Compute the gradient of y; that of x is the same for the transposed product."""
    other_flag, own_flag = transpose_x, transpose_y
    if of == "x":
        other_flag, own_flag = not transpose_y, not transpose_x
        grad = _oriented(grad, len(shape) > 1 and other.ndim > 1)
    left = _oriented(other, other_flag)
    if len(shape) == 1:
        grad = grad[..., None]
    if left.ndim == 1:
        left, grad = left[None], grad[..., None, :]
    result = grad.mT @ left if own_flag and len(shape) > 1 else left.mT @ grad
    if result.shape == shape:
        return result
    target = (*shape, 1) if len(shape) == 1 else shape
    padded = (1,) * (result.ndim - len(target)) + target
    spread = tuple(axis for axis, size in enumerate(padded) if size != result.shape[axis])
    return result.sum(spread).reshape(shape)


def _matmul_grad_of_grad(
    g: Tensor, other: Tensor, of: str, transpose_x: bool, transpose_y: bool
) -> Tensor:
    operands = (g, other) if of == "x" else (other, g)
    return matmul(*operands, transpose_x=transpose_x, transpose_y=transpose_y)


def _matmul_grad_of_other(
    g: Tensor,
    grad: Tensor,
    types: tuple[TensorType, ...],
    of: str,
    transpose_x: bool,
    transpose_y: bool,
) -> Tensor:
    flags = {"transpose_x": transpose_x, "transpose_y": transpose_y}
    return matmul_grad(grad, g, of="y" if of == "x" else "x", shape=types[1].shape, **flags)


# The gradient of operand `of`, which has `shape`, from the product's and the other operand.
matmul_grad: Op[Tensor] = register_op(
    "matmul_grad",
    _matmul_grad_type,
    _matmul_grad,
    [_matmul_grad_of_grad, _matmul_grad_of_other],
    holomorphic=True,
)

"""Norms and distances. At zero their gradient is zero."""

from __future__ import annotations

import math
from typing import Any

from twinstep.framework import arithmetic, dtypes
from twinstep.framework.dtypes import DTypeLike
from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_axes, as_axis, as_shape, as_tensor, astype, floating
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops import reduce
from twinstep.framework.ops.checks import reduced
from twinstep.framework.ops.complex import absolute
from twinstep.framework.ops.linalg import singular_values
from twinstep.framework.ops.shape import reshape
from twinstep.framework.tensor import Tensor
from twinstep.tensor import reduction
from twinstep.tensor.convention import Ints, Name, Out, one_of, public
from twinstep.tensor.manipulation import moveaxis
from twinstep.tensor.matrices import triu_indices


def _p_norm(x: Tensor, p: float, **over: Any) -> Tensor:
    if p == 2 and x.dtype.kind == "f":
        return reduction.flat_root(reduce.reduce_sum(x * x, **over))
    size = absolute(x)
    if p == math.inf:
        return ew.maximum(reduce.reduce_max(size, **over), ew.number_like(size, 0))  # 0 if empty
    if p == -math.inf:
        return reduce.min_(size, **over)
    if p in (0, 1):
        return reduce.reduce_sum(size if p else ew.sign(size), **over)
    powers = size**p if p > 1 or p < 0 else reduction.flat_root(size, 1 / p)
    return reduction.flat_root(reduce.reduce_sum(powers, **over), p)


@public
def vector_norm(
    x: Tensor,
    p: float = 2.0,
    axis: Ints = None,
    keepdim: bool = False,
    name: Name = None,
    *,
    dtype: DTypeLike | None = None,
    out: Out = None,
) -> Tensor:
    """Return the `p`-norm of the elements over `axis`; for p = 0, how many are not zero."""
    x = floating(as_tensor(x, dtype))
    wide = astype(x, dtypes.common_dtype(x.dtype, dtypes.float32))
    result = _p_norm(wide, float(p), axes=as_axes(axis, x, "norm"), keepdim=bool(keepdim))
    return astype(result, dtypes.real_part(x.dtype))


@public
def matrix_norm(
    x: Tensor, p: Any = "fro", axis: Ints = (-2, -1), keepdim: bool = False, name: Name = None
) -> Tensor:
    """Return a norm of the matrices on two axes: "fro", "nuc", or ±1, ±2 or ±inf."""
    one_of(p, ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf), "p", "matrix_norm")
    if len(axes := as_axes(axis, x, "matrix_norm")) != 2:
        raise op_error(ValueError, "matrix_norm", "give two axes", x)
    matrices = moveaxis(floating(x), axis, [-2, -1])
    if p == "fro":
        result = vector_norm(matrices, 2, [-2, -1])
    elif p == "nuc":
        result = reduction.sum(singular_values(matrices), -1)
    else:
        summed = -2 if abs(p) == 1 else -1
        sizes = singular_values(matrices) if abs(p) == 2 else vector_norm(matrices, 1, summed)
        result = vector_norm(sizes, math.copysign(math.inf, p), -1)
    return reshape(result, shape=reduced(x._type.shape, axes, keepdim))


@public
def norm(
    x: Tensor,
    p: Any = None,
    axis: Ints = None,
    keepdim: bool = False,
    out: Out = None,
    dtype: DTypeLike | None = None,
    name: Name = None,
) -> Tensor:
    """Return `matrix_norm` if `axis` is a pair or `p` is "nuc", and otherwise `vector_norm`."""
    x, p = as_tensor(x, dtype), 2 if p is None else p
    if p == "nuc" or (axis is not None and len(as_shape(axis, "norm")) == 2):
        return matrix_norm(x, p, (-2, -1) if axis is None else axis, keepdim)
    return vector_norm(x, 2 if p == "fro" else p, axis, keepdim)


@public
def dist(x: Tensor, y: Tensor, p: float = 2, name: Name = None) -> Tensor:
    """Return the `p`-norm of `x - y`."""
    return vector_norm(x - y, p)


@public
def cdist(
    x: Tensor,
    y: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
    name: Name = None,
) -> Tensor:
    """Return the distance of every row of `x` from every row of `y`.

    A matrix product serves for p = 2 where `compute_mode` allows it: by default, above 25 rows.
    It needs far less memory, but loses digits for rows that nearly coincide.
    """
    by_product = "use_mm_for_euclid_dist"
    one_of(
        compute_mode,
        (f"{by_product}_if_necessary", by_product, f"donot_{by_product}"),
        "compute_mode",
        "cdist",
    )
    many = any(isinstance(rows, int) and rows > 25 for rows in (*x.shape[-2:-1], *y.shape[-2:-1]))
    if p != 2 or not (compute_mode == by_product or (many and compute_mode.endswith("necessary"))):
        return vector_norm(x[..., :, None, :] - y[..., None, :, :], p, -1)
    squares = reduction.sum(x * x, -1)[..., :, None] + reduction.sum(y * y, -1)[..., None, :]
    return reduction.flat_root(arithmetic.maximum(squares - x.matmul(y, transpose_y=True) * 2, 0))


@public
def pdist(x: Tensor, p: float = 2.0, name: Name = None) -> Tensor:
    """Return the distances of all pairs of rows of a matrix, as a vector."""
    pairs = triu_indices(x._type.shape[0], offset=1)
    return vector_norm(x[pairs[0]] - x[pairs[1]], p, -1)


@public
def renorm(x: Tensor, p: float, axis: int, max_norm: float) -> Tensor:
    """Scale down each slice along `axis` whose `p`-norm is above `max_norm`."""
    rows = moveaxis(x, as_axis(axis, x, "renorm"), 0)[..., None]
    size = vector_norm(rows, p, range(1, rows.ndim), keepdim=True)
    factor = arithmetic.where(size > max_norm, max_norm / arithmetic.where(size == 0, 1, size), 1)
    return moveaxis((rows * factor)[..., 0], 0, axis)

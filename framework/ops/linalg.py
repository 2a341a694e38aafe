"""Linear algebra on batches of matrices, on LAPACK through NumPy and SciPy.

The gradients of `cholesky` and `eigh` are those for a Hermitian input, so they are Hermitian too.
Where equal eigenvalues or singular values leave the vectors undefined, those terms count as 0.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from twinstep.framework import dtypes
from twinstep.framework.dtypes import Array
from twinstep.framework.operands import astype, full_like
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops.checks import broadcast_shapes, require_dtype, same_shape, same_size
from twinstep.framework.ops.complex import conj, imag
from twinstep.framework.ops.matmul import swap_last
from twinstep.framework.ops.reduce import sum_over
from twinstep.framework.ops.shape import broadcast_to, concat, iota, reshape, slice_axis, split
from twinstep.framework.registry import Op, register_op
from twinstep.framework.sizes import Extent, derive, differ
from twinstep.framework.tensor import Tensor
from twinstep.framework.types import TensorType

Pair = tuple[Tensor, Tensor]
Types = tuple[TensorType, ...]


def _matrices(x: TensorType) -> TensorType:
    require_dtype("fc", x)
    if x.ndim < 2:
        raise ValueError("the input must have at least two axes")
    return x


def _square(x: TensorType, **_: Any) -> TensorType:
    same_size(_matrices(x).shape[-2], x.shape[-1], "the numbers of rows and columns")
    return x


def _rank_bound(x: TensorType) -> Extent:
    rows, columns = _matrices(x).shape[-2:]
    return rows if rows is columns else derive("min", rows, columns)


def _spectrum_type(x: TensorType) -> TensorType:
    return x.like((*x.shape[:-2], _rank_bound(x)), dtypes.real_part(x.dtype))


def adjoint(x: Tensor) -> Tensor:
    """Return the conjugate transpose of each matrix."""
    return conj(swap_last(x))


def above_diagonal(rows: Extent, columns: Extent) -> Tensor:
    """Return, for each cell of a matrix, how far above the main diagonal it is."""
    return iota(size=columns) - reshape(iota(size=rows), shape=(rows, 1))


def _heights(x: Tensor) -> Tensor:
    return above_diagonal(*x._type.shape[-2:])


def _row(values: Tensor) -> Tensor:
    return reshape(values, shape=(*values._type.shape[:-1], 1, values._type.shape[-1]))


def _per_matrix(values: Tensor) -> Tensor:
    return reshape(values, shape=(*values._type.shape, 1, 1))


def _with_diagonal(x: Tensor, values: Tensor) -> Tensor:
    return ew.where(_heights(x) == 0, astype(_row(values), x.dtype), x)


def _reciprocal(x: Tensor) -> Tensor:
    """Return `1 / x`, and 0 for 0."""
    return ew.masked(x != 0, 1 / ew.where(x == 0, ew.number_like(x, 1), x))


def _gaps(values: Tensor) -> Tensor:
    return _reciprocal(_row(values) - swap_last(_row(values)))


def _hermitian(x: Tensor) -> Tensor:
    return (x + adjoint(x)) * 0.5


def identity_like(x: Tensor) -> Tensor:
    """Return identity matrices with the shape and dtype of `x`."""
    return broadcast_to(astype(_heights(x) == 0, x.dtype), shape=x._type.shape)


def _solve_type(a: TensorType, b: TensorType) -> TensorType:
    require_dtype("fc", _square(a), _matrices(b))
    same_shape(a.shape[:-1], b.shape[:-1], "the shapes before the last axis")
    return b


def _solve_grad(g: Tensor, a: Tensor, out: Tensor) -> list[Tensor]:
    back = solve(adjoint(a), g)
    return [-(back @ adjoint(out)), back]


solve: Op[Tensor] = register_op("solve", _solve_type, np.linalg.solve, _solve_grad)
inverse: Op[Tensor] = register_op(
    "inverse", _square, np.linalg.inv, lambda g, out: -(adjoint(out) @ g @ adjoint(out))
)


def _cholesky_grad(g: Tensor, out: Tensor) -> Tensor:
    inner = adjoint(out) @ g
    lower = ew.where(_heights(g) == 0, inner * 0.5, ew.masked(_heights(g) < 0, inner))
    return _hermitian(solve(adjoint(out), adjoint(solve(adjoint(out), lower))))


cholesky = register_op("cholesky", _square, np.linalg.cholesky, _cholesky_grad)


def _cofactors(x: Array) -> Any:
    """Return the derivative of the determinant, which a singular matrix has too."""
    finite = np.isfinite(x).all((-2, -1), keepdims=True)
    u, s, vh = np.linalg.svd(np.where(finite, x, 0))
    others = np.where(np.eye(s.shape[-1], dtype=bool), 1, s[..., None, :]).prod(-1)
    phase = np.linalg.det(u @ vh)[..., None, None]
    return np.where(finite, phase * ((u * others[..., None, :]) @ vh).conj(), np.nan)


def _cofactors_grad(g: Tensor, x: Tensor, out: Tensor) -> Tensor:
    back = swap_last(inverse(x))
    return sum_over(g * out, x.ndim - 2, x.ndim - 1) * back - out @ swap_last(g) @ back


_cofactors_op = register_op("cofactors", _square, _cofactors, _cofactors_grad, holomorphic=True)
det = register_op(
    "det",
    lambda x: _square(x).like(x.shape[:-2]),
    np.linalg.det,
    lambda g, x: _per_matrix(g) * _cofactors_op(x),
    holomorphic=True,
)


def _slogdet_types(x: TensorType) -> Types:
    return _square(x).like(x.shape[:-2]), x.like(x.shape[:-2], dtypes.real_part(x.dtype))


def _slogdet_grad(g: Pair, x: Tensor, out: Pair) -> Tensor:
    weight = g[1] + imag(g[0] * conj(out[0])) * 1j if x.dtype.kind == "c" else g[1]
    return _per_matrix(weight) * adjoint(inverse(x))


slogdet = register_op("slogdet", _slogdet_types, np.linalg.slogdet, _slogdet_grad)


def _eigh_types(x: TensorType, *, triangle: str) -> Types:
    return _spectrum_type(_square(x)), x


def _eigh_grad(g: Pair, out: Pair) -> Tensor:
    values, vectors = out
    inner = _with_diagonal(adjoint(vectors) @ g[1] * _gaps(values), g[0])
    return _hermitian(vectors @ inner @ adjoint(vectors))


eigh = register_op(
    "eigh", _eigh_types, lambda x, *, triangle: np.linalg.eigh(x, triangle), _eigh_grad
)


def _eig_types(x: TensorType) -> Types:
    dtype = dtypes.with_imaginary(_square(x).dtype)
    return x.like(x.shape[:-1], dtype), x.like(dtype=dtype)


def _eig_grad(g: Pair, out: Pair) -> Tensor:
    values, vectors = out
    stretch = sum_over(conj(vectors) * g[1], vectors.ndim - 2)  # the vectors keep length 1
    turn = adjoint(vectors) @ (g[1] - vectors * ((stretch + conj(stretch)) * 0.5))
    inner = _with_diagonal(turn * conj(_gaps(values)), g[0])
    return solve(adjoint(vectors), inner @ adjoint(vectors))


eig = register_op(
    "eig",
    _eig_types,
    lambda x: [part.astype(np.result_type(x, np.complex64)) for part in np.linalg.eig(x)],
    _eig_grad,
)


def _svd_types(x: TensorType, *, full: bool) -> Types:
    rank, batch, (rows, columns) = _rank_bound(x), x.shape[:-2], x.shape[-2:]
    left = x.like((*batch, rows, rows if full else rank))
    return left, _spectrum_type(x), x.like((*batch, columns if full else rank, columns))


def _svd_grad(g: tuple[Tensor, ...], out: tuple[Tensor, ...]) -> Tensor:
    s, last, rank = _row(out[1]), out[0].ndim - 1, out[1]._type.shape[-1]
    # The vectors that only complete a basis are arbitrary, so they have no gradient.
    u, gu, v, gv = (
        slice_axis(one, last, 0, rank) for one in (out[0], g[0], adjoint(out[2]), adjoint(g[2]))
    )
    along_u, along_v = adjoint(u) @ gu, adjoint(v) @ gv
    turn_u, turn_v = along_u - adjoint(along_u), along_v - adjoint(along_v)
    inner = (turn_u * s + swap_last(s) * turn_v) * _gaps(out[1] * out[1])
    inner = _with_diagonal(inner, g[1]) + ew.masked(
        _heights(inner) == 0, turn_u * _reciprocal(s * 2)
    )
    left = u @ inner + (gu - u @ along_u) * _reciprocal(s)
    return left @ adjoint(v) + u @ adjoint((gv - v @ along_v) * _reciprocal(s))


svd = register_op("svd", _svd_types, lambda x, *, full: np.linalg.svd(x, full), _svd_grad)


def _singular_values_grad(g: Tensor, x: Tensor) -> Tensor:
    u, _, vh = svd(x, full=False)
    return (u * _row(g)) @ vh


singular_values = register_op(
    "singular_values", _spectrum_type, np.linalg.svdvals, _singular_values_grad
)


def _qr_types(x: TensorType, *, mode: str) -> Types:
    inner = _matrices(x).shape[-2] if mode == "complete" else _rank_bound(x)
    return x.like((*x.shape[:-1], inner)), x.like((*x.shape[:-2], inner, x.shape[-1]))


def _qr_grad(g: Pair, x: Tensor, out: Pair) -> Tensor:
    (q, r), last, rank = out, x.ndim - 1, _rank_bound(x._type)
    if differ(q._type.shape[-1], rank):
        raise NotImplementedError("qr: a tall matrix has a gradient only in mode 'reduced'")
    # The columns of a wide matrix beyond the first square are `q` times those of `r`.
    sizes = (rank, x._type.shape[-1] - rank)
    (square, _), (g_square, g_rest) = (split(one, sizes=sizes, axis=last) for one in (r, g[1]))
    gq = g[0] + split(x, sizes=sizes, axis=last)[1] @ adjoint(g_rest)
    inner = square @ adjoint(g_square) - adjoint(gq) @ q
    mirrored = _hermitian(
        ew.masked(_heights(inner) <= 0, inner) + ew.masked(_heights(inner) < 0, inner)
    )
    return concat(adjoint(solve(square, adjoint(gq + q @ mirrored))), q @ g_rest, axis=last)


qr = register_op("qr", _qr_types, np.linalg.qr, _qr_grad)


def _pinv_grad(g: Tensor, x: Tensor, out: Tensor) -> Tensor:
    back = adjoint(out)
    left, right = adjoint(g) @ out @ back, back @ out @ adjoint(g)
    return left - x @ (out @ left) + right - right @ out @ x - back @ g @ back


def _pinv_type(x: TensorType, rcond: TensorType, *, hermitian: bool) -> TensorType:
    *batch, rows, columns = (_square if hermitian else _matrices)(x).shape
    spread = broadcast_shapes(tuple(batch), rcond.shape)
    same_shape(spread, tuple(batch), "the shapes of rcond and the batch")
    return x.like((*batch, columns, rows))


pinv = register_op(
    "pinv",
    _pinv_type,
    lambda x, rcond, *, hermitian: np.linalg.pinv(x, rcond, hermitian),
    [_pinv_grad],
)


def _matrix_exp(x: Array) -> Any:
    from scipy import linalg

    return linalg.expm(x).astype(x.dtype, copy=False)


def _matrix_exp_grad(g: Tensor, x: Tensor) -> Tensor:
    """Read the derivative off the upper right block of exp([[x*, g], [0, x*]])."""
    last, size = x.ndim - 1, x._type.shape[-1]
    rows = (concat(*row, axis=last) for row in ((adjoint(x), g), (full_like(x, 0), adjoint(x))))
    block = matrix_exp(concat(*rows, axis=last - 1))
    return slice_axis(slice_axis(block, last - 1, 0, size), last, size, size)


matrix_exp: Op[Tensor] = register_op("matrix_exp", _square, _matrix_exp, _matrix_exp_grad)

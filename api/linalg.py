"""Linear algebra. The last two axes of an input are a matrix, and the others a batch."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from twinstep.framework import dtypes
from twinstep.framework.errors import op_error
from twinstep.framework.operands import TensorLike, as_tensor, astype, full
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops import linalg as ops
from twinstep.framework.ops.checks import broadcast_shapes
from twinstep.framework.ops.complex import absolute
from twinstep.framework.ops.linalg import adjoint
from twinstep.framework.ops.matmul import swap_last
from twinstep.framework.ops.shape import broadcast_to
from twinstep.framework.sizes import derive, differ
from twinstep.framework.tensor import Tensor, snapshot
from twinstep.tensor import reduction
from twinstep.tensor.attribute import finfo
from twinstep.tensor.convention import Name, Out, export, one_of, public
from twinstep.tensor.creation import clone
from twinstep.tensor.joining import stack
from twinstep.tensor.linalg import cross as cross
from twinstep.tensor.linalg import matmul as matmul
from twinstep.tensor.linalg import vecdot as vecdot
from twinstep.tensor.manipulation import matrix_transpose as matrix_transpose
from twinstep.tensor.manipulation import squeeze
from twinstep.tensor.math import clip
from twinstep.tensor.matrices import diagonal as diagonal
from twinstep.tensor.matrices import tril, triu
from twinstep.tensor.norms import matrix_norm as matrix_norm
from twinstep.tensor.norms import norm as norm
from twinstep.tensor.norms import vector_norm as vector_norm


class QR(NamedTuple):
    """An orthogonal and an upper triangular factor."""

    Q: Tensor
    R: Tensor


@public
def inv(x: Tensor, name: Name = None) -> Tensor:
    """Return the inverse. A singular matrix is an error."""
    return ops.inverse(x)


inverse = export("inverse", inv)


@public
def det(x: Tensor, name: Name = None) -> Tensor:
    """Return the determinant."""
    return ops.det(x)


@public
def slogdet(x: Tensor, name: Name = None) -> Tensor:
    """Return the sign of the determinant and the logarithm of its size, stacked."""
    return stack([astype(part, x.dtype) for part in ops.slogdet(x)])


@public
def solve(x: Tensor, y: Tensor, left: bool = True, name: Name = None, *, out: Out = None) -> Tensor:
    """Return `z` with `x @ z == y`, or with `z @ x == y` if not `left`. Batches broadcast."""
    if y.ndim == 1:
        return solve(x if left else swap_last(x), y[:, None])[..., 0]
    if not left:
        return swap_last(solve(swap_last(x), swap_last(y)))
    batch = broadcast_shapes(x._type.shape[:-2], y._type.shape[:-2])
    return ops.solve(*(broadcast_to(one, shape=batch + one._type.shape[-2:]) for one in (x, y)))


@public
def triangular_solve(
    x: Tensor,
    y: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
    name: Name = None,
) -> Tensor:
    """Return `solve` for one triangle of `x`, with ones on the diagonal if `unitriangular`."""
    triangle = triu(x, int(unitriangular)) if upper else tril(x, -int(unitriangular))
    triangle = triangle + ops.identity_like(x) if unitriangular else triangle
    return solve(swap_last(triangle) if transpose else triangle, y)


@public
def cholesky(x: Tensor, upper: bool = False, name: Name = None) -> Tensor:
    """Return the lower, or the upper, triangular factor of a positive definite matrix."""
    return adjoint(ops.cholesky(adjoint(x))) if upper else ops.cholesky(x)


@public
def cholesky_solve(x: Tensor, y: Tensor, upper: bool = False, name: Name = None) -> Tensor:
    """Return `z` with `a @ z == x`, where `y` is the Cholesky factor of `a`."""
    lower = tril(adjoint(y) if upper else y)
    return solve(adjoint(lower), solve(lower, x))


@public
def cholesky_inverse(x: Tensor, upper: bool = False, name: Name = None) -> Tensor:
    """Return the inverse of the matrix whose Cholesky factor is `x`."""
    return cholesky_solve(ops.identity_like(x), x, upper)


@public
def eigh(x: Tensor, UPLO: str = "L", name: Name = None) -> tuple[Tensor, ...]:
    """Return the rising eigenvalues and the eigenvectors of a Hermitian matrix's given triangle."""
    one_of(UPLO, ("L", "U"), "UPLO", "eigh")
    return ops.eigh(x, triangle=UPLO)


@public
def eigvalsh(x: Tensor, UPLO: str = "L", name: Name = None) -> Tensor:
    """Return the eigenvalues that `eigh` gives."""
    return eigh(x, UPLO)[0]


@public
def eig(x: Tensor, name: Name = None) -> tuple[Tensor, ...]:
    """Return the complex eigenvalues and eigenvectors of a square matrix."""
    return ops.eig(x)


@public
def eigvals(x: Tensor, name: Name = None) -> Tensor:
    """Return the eigenvalues that `eig` gives."""
    return eig(x)[0]


@public
def svd(
    x: Tensor, full_matrices: bool = False, name: Name = None, *, out: Out = None
) -> tuple[Tensor, ...]:
    """Return `u`, the falling singular values `s`, and `vh`, with `x == u @ diag(s) @ vh`."""
    return ops.svd(x, full=bool(full_matrices))


@public
def svdvals(x: Tensor, name: Name = None) -> Tensor:
    """Return the falling singular values."""
    return ops.singular_values(x)


@public
def qr(x: Tensor, mode: str = "reduced", name: Name = None) -> Any:
    """Return the "reduced" or "complete" QR factors, or only the triangular one ("r")."""
    one_of(mode, ("reduced", "complete", "r"), "mode", "qr")
    factors = QR(*ops.qr(x, mode="reduced" if mode == "r" else mode))
    return factors.R if mode == "r" else factors


@public
def pinv(
    x: Tensor, rcond: TensorLike = 1e-15, hermitian: bool = False, name: Name = None
) -> Tensor:
    """Return the pseudo-inverse, taking singular values up to `rcond` times the greatest as 0."""
    cutoff = snapshot(as_tensor(rcond, dtypes.float64), tracked=False)
    return ops.pinv(x, cutoff, hermitian=bool(hermitian))


def _longer_side(x: Tensor) -> Tensor:
    return as_tensor(derive("max", *x._type.shape[-2:]), dtypes.float64)


@public
def matrix_rank(
    x: Tensor,
    tol: TensorLike = None,
    hermitian: bool = False,
    atol: TensorLike = None,
    rtol: TensorLike = None,
    name: Name = None,
) -> Tensor:
    """Count the singular values above `tol`, or else above `max(atol, rtol * greatest)`.

    A missing `rtol` is 0 where `atol` is positive, and otherwise the longer side times epsilon.
    """
    if tol is not None and (atol is not None or rtol is not None):
        raise op_error(ValueError, "matrix_rank", "give tol, or atol and rtol, not both", x)
    x = snapshot(x, tracked=False)
    sizes = astype(absolute(eigvalsh(x)) if hermitian else svdvals(x), dtypes.float64)

    def wide(tolerance: TensorLike) -> Tensor:  # rounded as the singular values are
        return astype(as_tensor(tolerance, dtypes.real_part(x.dtype)), dtypes.float64)

    if tol is None:
        floor = wide(0.0 if atol is None else atol)
        usual = ew.masked(floor <= 0, _longer_side(x) * finfo(x.dtype).eps)
        tol = ew.maximum(
            floor, vector_norm(sizes, math.inf, -1) * (usual if rtol is None else wide(rtol))
        )
    else:
        tol = wide(tol)
    return reduction.sum(sizes > tol[..., None], -1)


@public
def lstsq(
    x: Tensor, y: Tensor, rcond: float | None = None, driver: str | None = None, name: Name = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the shortest least-squares solution, the residuals, the rank and the singular values.

    `driver` only decides which of the last three are left empty, as they are in Paddle.
    """
    one_of(driver, (None, "gels", "gelsy", "gelsd", "gelss"), "driver", "lstsq")
    if y.ndim < 2:
        raise op_error(ValueError, "lstsq", "the right-hand side must have at least two axes", x, y)
    single = dtypes.real_part(x.dtype) is dtypes.float32
    cutoff = _longer_side(x) * (1e-7 if single else 1e-15) if rcond is None else rcond
    solution = pinv(x, cutoff) @ y
    residuals = values = full((0,), 0, dtypes.real_part(x.dtype))
    if driver not in (None, "gelsy") and x.shape[-2] > x.shape[-1]:
        residuals = reduction.sum(absolute(x @ solution - y) ** 2, -2)
    if driver in ("gelsd", "gelss"):
        values = svdvals(x)
    if driver == "gels":
        return solution, residuals, full((0,), 0, dtypes.int64), values
    return solution, residuals, astype(matrix_rank(x, rtol=cutoff), dtypes.int32), values


@public
def cond(x: Tensor, p: Any = None, name: Name = None) -> Tensor:
    """Return the condition number in the matrix norm `p`, by default the spectral one."""
    if p not in (None, 2, -2):
        return matrix_norm(x, p) * matrix_norm(inv(x), p)
    values = svdvals(x)
    return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]


@public
def matrix_power(x: Tensor, n: int, name: Name = None) -> Tensor:
    """Return the `n`th power of a square matrix; a negative power is that of the inverse."""
    if x.ndim < 2 or differ(*x._type.shape[-2:]):
        raise op_error(ValueError, "matrix_power", "the matrices must be square", x)
    base, result = inv(x) if n < 0 else x, None
    for digit in f"{abs(operator.index(n)):b}".lstrip("0"):
        result = (
            base if result is None else result @ result @ base if digit == "1" else result @ result
        )
    return ops.identity_like(x) if result is None else clone(result)


@public
def matrix_exp(x: Tensor, name: Name = None) -> Tensor:
    """Return the matrix exponential."""
    return ops.matrix_exp(x)


@public
def multi_dot(x: Sequence[Tensor], name: Name = None) -> Tensor:
    """Return the product of a chain of matrices; the first and the last may be vectors."""
    return functools.reduce(matmul, x)


@public
def cov(
    x: Tensor,
    rowvar: bool = True,
    ddof: bool = True,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
    name: Name = None,
) -> Tensor:
    """Return the covariances of the rows, or of the columns, with counts and weights if given."""
    if x.ndim not in (1, 2):
        raise op_error(ValueError, "cov", "the input must be 1-D or 2-D", x)
    rows = x[None] if x.ndim == 1 else x if rowvar else swap_last(x)
    counts, trust = (
        full(rows._type.shape[1:], 1, x.dtype) if one is None else astype(one, x.dtype)
        for one in (fweights, aweights)
    )
    weights = counts * trust
    total = reduction.sum(weights)
    centred = rows - (rows @ weights / total)[:, None]
    divisor = total - reduction.sum(weights * trust) / total if ddof else total
    return squeeze((centred * weights) @ adjoint(centred) / divisor)


@public
def corrcoef(x: Tensor, rowvar: bool = True, name: Name = None) -> Tensor:
    """Return the correlation coefficients of the rows, or of the columns."""
    covariance = cov(x, rowvar)
    if not covariance.ndim:
        return covariance / covariance
    spread = ew.sqrt(diagonal(covariance))
    ratios = covariance / spread[:, None] / spread
    return ratios if x.dtype.kind == "c" else clip(ratios, -1, 1)

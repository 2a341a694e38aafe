"""Hand-written gradient rules agree with finite differences, to the second order."""

import numpy as np
import pytest

import twinstep as ts
from twinstep import fft, linalg

INDEX = np.array([[0, 0], [2, 1], [1, 1]])


def hermitian(x):
    return x @ x.mT.conj() + ts.eye(x.shape[-2], dtype=x.dtype)


def rebuilt(u, s, vh):
    """Return what does not depend on the arbitrary phase of each pair of vectors."""
    return (u * (s * s)[..., None, :]) @ vh + u[..., :1] @ vh[..., :1, :]


REAL = {
    **{
        name: lambda x, name=name: getattr(ts, name)(ts.sigmoid(x))
        for name in [
            *("tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "atanh", "log2", "log10"),
            *("erfinv", "lgamma", "digamma", "i0", "i1", "i0e", "i1e", "sinc", "logit"),
        ]
    },
    "sinc near 0": lambda x: ts.sinc(x * 0.01) * 100,
    "acosh": lambda x: ts.acosh(x * x + 1.5),
    "gammainc": lambda x: ts.gammainc(ts.full_like(x, 1.5), x * x),
    "hypot": lambda x: ts.hypot(x, x[0] + 1),
    "logaddexp of equals": lambda x: ts.logaddexp(x, x),
    "logcumsumexp": lambda x: ts.logcumsumexp(x * 5, 1),
    "logsumexp": lambda x: ts.logsumexp(x, 0),
    "cummax": lambda x: ts.cummax(x, 1)[0] ** 2,
    "quantile": lambda x: ts.quantile(x, [0.3, 0.8], 1) ** 2,
    "std": lambda x: ts.std(x, 0),
    "p-norms": lambda x: ts.stack([ts.norm(x, p, 1) for p in (0.5, 1, 3, -1, np.inf)]),
    "unfold": lambda x: x.unfold(1, 2, 1) ** 2,
    "diag_embed": lambda x: ts.diag_embed(x, -1) ** 2,
    "renorm": lambda x: ts.renorm(x, 2, 0, 1.5),
    "lerp's weight": lambda x: ts.lerp(x[0], x[1], x[2]),
    **{
        f"put_along_axis {how} {own}": lambda x, how=how, own=own: (
            ts.put_along_axis(x, INDEX, x[:, :2] * 0.9 + 0.2, 1, how, own) ** 2
        )
        for how in ("assign", "add", "mul", "mean", "amax", "amin")
        for own in (True, False)
    },
    "rfft": lambda x: fft.rfft(x, 5) ** 2,
    "ihfft2": lambda x: fft.ihfft2(x) ** 2,
}
COMPLEX_TOO = {
    "cumprod": lambda x: ts.cumprod(x, 1),
    "tan": lambda x: ts.tan(x * 0.3),
    "asinh": ts.asinh,
    "inv": lambda x: linalg.inv(x[:, :3]),
    "det": lambda x: linalg.det(x[:, :3]),
    "slogdet": lambda x: linalg.slogdet(x[:, :3]),
    "solve": lambda x: linalg.solve(x[:, :3], ts.stack([x, x * x])),
    "triangular_solve": lambda x: linalg.triangular_solve(x[:, :3], x, False, True, True),
    "cholesky": lambda x: linalg.cholesky(hermitian(x)),
    "upper cholesky": lambda x: linalg.cholesky(hermitian(x), True),
    "eigvalsh": lambda x: linalg.eigvalsh(hermitian(x)),
    "eigh": lambda x: linalg.eigh(hermitian(x))[1].abs(),
    "eigvals": lambda x: linalg.eigvals(x[:, :3]).abs().sort(),
    "eig": lambda x: (linalg.eig(x[:, :3])[1].abs() ** 2).sum(1),
    "wide svd": lambda x: rebuilt(*linalg.svd(x)),
    "tall svd": lambda x: rebuilt(*linalg.svd(x.T)),
    "full svd": lambda x: linalg.svd(x, True)[2][:3].abs(),
    "svdvals": linalg.svdvals,
    "wide qr": lambda x: ts.concat(linalg.qr(x), 1),
    "tall qr": lambda x: ts.concat(linalg.qr(x.T)),
    "wide pinv": linalg.pinv,
    "tall pinv": lambda x: linalg.pinv(x.T),
    "matrix_exp": lambda x: linalg.matrix_exp(x[:, :3]),
    "einsum": lambda x: ts.einsum("ij,kj,kk->i", x, x, x[:, :3]),
    "fft2": lambda x: fft.fft2(x, (2, 5), norm="ortho") ** 2,
    "irfft": lambda x: fft.irfft(x, 4) ** 2,
    "odd hfft": lambda x: fft.hfft(x, 7) ** 2,
}


def check(function, start):
    """Hold the slope along one direction, and the slope of that, against central differences."""
    random = np.random.default_rng(1)
    direction = ts.to_tensor(random.normal(size=start.shape))

    def value(x):
        result = function(x)
        flat = (ts.as_real(result) if result.is_complex() else result).flatten()
        return (flat * ts.arange(flat.size, dtype="float64").cos()).sum()

    def slope_of(measure):
        return lambda x: (ts.grad(measure(x), x, create_graph=True)[0] * direction).sum()

    for measure in (value, slope_of(value)):
        here, ahead, behind = (
            ts.to_tensor(start + step * direction.numpy(), stop_gradient=False)
            for step in (0, 1e-6, -1e-6)
        )
        expected = (measure(ahead).item() - measure(behind).item()) / 2e-6
        assert slope_of(measure)(here).item() == pytest.approx(expected, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("name", REAL | COMPLEX_TOO)
def test_real_derivatives(name):
    check((REAL | COMPLEX_TOO)[name], np.random.default_rng(0).normal(size=(3, 4)))


@pytest.mark.parametrize("name", COMPLEX_TOO)
def test_complex_derivatives(name):
    start = np.random.default_rng(0).normal(size=(3, 4, 2))
    check(lambda pairs: COMPLEX_TOO[name](ts.as_complex(pairs)), start)


def test_cumprod_through_zeros():
    check(lambda x: ts.cumprod(x, 0), np.array([2.0, 0, 3, 0, 5]))


def gradient(function, values):
    x = ts.to_tensor(values, "float64", stop_gradient=False)
    return ts.grad(function(x), x)[0].numpy()


@pytest.mark.parametrize(
    ("function", "values", "expected"),
    [
        (linalg.det, [[1, 2], [2, 4]], [[4, -2], [-2, 1]]),
        (ts.norm, [0, 0], [0, 0]),
        (lambda x: ts.norm(x, 3), [0, 0], [0, 0]),
        (ts.std, [2, 2], [0, 0]),
        (lambda x: ts.clip(x, 0, 1), [-1, 0, 1, 2], [0, 1, 1, 0]),
        (lambda x: ts.fmax(x[0], x[1]), [1, 1], [1, 0]),
        (ts.logsumexp, [-np.inf, -np.inf], [0, 0]),
        (ts.logcumsumexp, [-np.inf, 0, 1000], [0, 1, 1]),
        (lambda x: linalg.svd(x)[1], np.eye(2), np.eye(2)),
        (linalg.eigvalsh, np.eye(2), np.eye(2)),
    ],
)
def test_gradient_at_a_special_point(function, values, expected):
    np.testing.assert_allclose(gradient(function, values), expected, atol=1e-14)

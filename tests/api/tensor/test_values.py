"""Tensor functions give NumPy's values in every lane, on ordinary, 0-D and empty inputs."""

import numpy as np
import pytest
from scipy import special

import twinstep as ts

# Pairs of the same function of a tensor and of an array.
ANY_RANK = {
    "clip": (lambda x: x.clip(-0.5, 0.5), lambda x: x.clip(-0.5, 0.5)),
    "trunc": (ts.trunc, np.trunc),
    "sinc": (ts.sinc, np.sinc),
    "logaddexp": (lambda x: ts.logaddexp(x, -x), lambda x: np.logaddexp(x, -x)),
    "sum": (lambda x: x.sum([]), np.sum),
    "prod": (ts.prod, np.prod),
    "any": (lambda x: (x > 0).any(), lambda x: (x > 0).any()),
    "norm": (ts.norm, lambda x: np.linalg.norm(x.ravel())),
    "cumsum": (ts.cumsum, np.cumsum),
    "cumprod": (ts.cumprod, np.cumprod),
    "logcumsumexp": (ts.logcumsumexp, lambda x: np.logaddexp.accumulate(x.ravel())),
    "cummin": (lambda x: ts.cummin(x)[0], lambda x: np.minimum.accumulate(x.ravel())),
    "tile": (lambda x: x.tile([2, 3]), lambda x: np.tile(x, [2, 3])),
    "roll": (lambda x: x.roll(-7), lambda x: np.roll(x, -7)),
    "stack": (lambda x: ts.stack([x, -x], -1), lambda x: np.stack([x, -x], -1)),
    "repeat": (lambda x: x.repeat_interleave(2), lambda x: x.repeat(2)),
    "unique": (lambda x: x.round().unique(), lambda x: np.unique(x.round())),
    "select": (lambda x: x.masked_select(x > 0), lambda x: x[x > 0]),
    "nonzero": (lambda x: (x > 0).nonzero(), lambda x: np.argwhere(x > 0)),
    "kron": (lambda x: ts.kron(x, x), lambda x: np.kron(x, x)),
    "diagflat": (lambda x: x.diagflat(1), lambda x: np.diagflat(x, 1)),
    "isin": (lambda x: ts.isin(x.round(), x.floor()), lambda x: np.isin(x.round(), np.floor(x))),
    "einsum": (lambda x: ts.einsum("...,...", x, x), lambda x: x * x),
}
MATRICES = {
    "sort": (lambda x: x.sort(0, True), lambda x: -np.sort(-x, 0)),
    "argsort": (lambda x: x.round().argsort(), lambda x: x.round().argsort(kind="stable")),
    "logsumexp": (lambda x: x.logsumexp(1), lambda x: np.log(np.exp(x).sum(1))),
    "flip": (lambda x: x.flip([0, 1]), np.flip),
    "fftshift": (ts.fft.fftshift, np.fft.fftshift),
    "ifftshift": (lambda x: ts.fft.ifftshift(x, 0), lambda x: np.fft.ifftshift(x, 0)),
    "triu": (lambda x: x.triu(1), lambda x: np.triu(x, 1)),
    "diagonal": (lambda x: x.diagonal(-1), lambda x: x.diagonal(-1)),
    "along": (
        lambda x: x.take_along_axis(x.argsort(1), 1),
        lambda x: np.take_along_axis(x, x.argsort(1), 1),
    ),
    "put": (lambda x: x.put_along_axis(x.argsort(1), x.sort(1), 1, "add"), lambda x: x * 2),
    "contract": (lambda x: ts.einsum("ij,kj->ki", x, x), lambda x: x @ x.T),
    "pinv": (ts.linalg.pinv, np.linalg.pinv),
    "svdvals": (ts.linalg.svdvals, np.linalg.svdvals),
    "qr": (lambda x: ts.linalg.qr(x, "r"), lambda x: np.linalg.qr(x, "r")),
    "det": (lambda x: ts.linalg.det(x @ x.T + 1), lambda x: np.linalg.det(x @ x.T + 1)),
}


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize("name", ANY_RANK | MATRICES)
def test_matches_numpy(run, name):
    ours, numpys = (ANY_RANK | MATRICES)[name]
    for shape in [(3, 4), (0, 3), (2, 0)] + [()] * (name in ANY_RANK):
        x = np.random.default_rng(0).normal(size=shape)
        np.testing.assert_allclose(run(ours, x), numpys(x), 1e-12, 1e-14, strict=True)


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize(
    "function",
    [ts.sum, ts.mean, ts.max, ts.logsumexp, ts.sort, ts.cumsum, ts.cumprod, ts.median, ts.flip],
)
def test_a_0d_tensor_has_an_axis_to_work_along(function, axis):
    x = ts.to_tensor(0.5, stop_gradient=False)
    y = function(x, axis)
    y.backward()
    assert (y.shape, y.item(), x.grad.shape, x.grad.item()) == ([], 0.5, [], 1)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_is_summed_in_float32(dtype):
    x = ts.to_tensor([300.0, -300.0] * 500).astype(dtype)
    results = [ts.std(x, unbiased=False), ts.norm(x[:4]), ts.logsumexp(x[:2]), ts.median(x.abs())]
    assert [(y.dtype.name, float(y)) for y in results] == [(dtype, n) for n in (300, 600, 300, 300)]


def test_stable_forms():
    assert ts.var(ts.to_tensor([1e6, 1e6 + 1, 1e6 + 2])).item() == 1
    assert ts.logsumexp(ts.full([2], -np.inf)).item() == -np.inf
    assert ts.logaddexp(ts.full([], np.inf), np.inf).item() == np.inf
    assert ts.log2(2.0 ** ts.arange(40, dtype="float32")).tolist() == list(range(40))
    assert np.isnan(ts.clip(ts.to_tensor(np.nan), 0, 1).item())
    assert ts.nan_to_num(ts.to_tensor(complex(np.nan, 2))).item() == 2j
    assert ts.i1e(ts.to_tensor(1e4, "float64")).item() == special.i1e(1e4)


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("k", [0, 1, 7, 60])
def test_topk_is_the_start_of_a_stable_sort(k, largest):
    x = np.random.default_rng(0).integers(20, size=(2, 60, 3))
    expected = (-x if largest else x).argsort(1, kind="stable")[:, :k]
    np.testing.assert_array_equal(ts.topk(x, k, 1, largest).indices.numpy(), expected, strict=True)


def test_ties_and_nan_in_order():
    x = ts.to_tensor([1, np.nan, 3, 1, 3])
    assert x.argsort(descending=True).tolist() == [1, 2, 4, 0, 3]
    assert x.topk(3, largest=False).indices.tolist() == [0, 3, 2]
    assert (np.isnan(x.median().item()), x.nanmedian().item()) == (True, 2)


@pytest.mark.parametrize(
    "equation",
    ["ij,jk", "ii", "iij->ji", "...j,...j->...", "ab,cd->dacb", "ij,j,ij->", "i...,i", "Ba,aB->B"],
)
def test_einsum_reads_equations_as_numpy_does(equation):
    terms = equation.split("->")[0].replace("...", "xy").split(",")
    arrays = [np.random.default_rng(at).normal(size=(3,) * len(t)) for at, t in enumerate(terms)]
    expected = np.einsum(equation, *arrays)
    np.testing.assert_allclose(ts.einsum(equation, *arrays).numpy(), expected, strict=True)


@pytest.mark.parametrize("norm", ["backward", "forward", "ortho"])
@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn", "hfftn", "ihfftn"])
def test_fft_matches_scipy(name, norm):
    from scipy import fft

    x = np.random.default_rng(0).normal(size=(3, 4, 5))
    for sizes, axes in [(None, None), ((5, 3), (2, 0))]:
        got = getattr(ts.fft, name)(x, sizes, axes, norm).numpy()
        np.testing.assert_allclose(
            got, getattr(fft, name)(x, sizes, axes, norm), 0, 1e-12, strict=True
        )


@pytest.mark.parametrize(
    "shape", [(0, 0), (2, 3, 0, 0), (2, 3, 8, 0), (2, 3, 0, 7), (2, 0, 6, 6), (2, 1, 6, 0)]
)
def test_an_empty_matrix_has_rank_0(run, shape):
    options = [{}, {"tol": 0.1}, {"atol": 0.1}, {"atol": 0.1, "rtol": 0.1}]
    if shape[-1] == shape[-2]:
        options += [{**one, "hermitian": True} for one in options]
    ranks = run(lambda x: [ts.linalg.matrix_rank(x, **one) for one in options], np.ones(shape))
    for rank in ranks:
        np.testing.assert_array_equal(rank, np.zeros(shape[:-2], np.int64), strict=True)


def test_matrix_rank_counts_values_strictly_above_the_threshold():
    x = ts.diag(ts.to_tensor([4, -2, 0.1, 1e-9]))
    rank = ts.linalg.matrix_rank
    assert [rank(x), rank(x, 2), rank(x, 0.1), rank(x, atol=1e-12), rank(x, rtol=0.25)] == [
        3,
        1,
        2,
        4,
        2,
    ]
    assert rank(x, ts.to_tensor([1.0, 3.0]), hermitian=True).tolist() == [2, 1]


def test_an_empty_variable_keeps_its_unknown_size():
    with ts.static.program_guard(ts.static.Program()):
        x = ts.static.data("x", [-1, 0, 2])
        assert ts.as_complex(x).shape == x.reshape([x.shape[0], 0]).shape == [-1, 0]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (ts.bincount, [1, 0, 2]),
        (lambda counts: ts.arange(3).repeat_interleave(counts), [0, 0, 2, 2]),
        (lambda counts: ts.arange(counts.sum()), [0, 1, 2, 3]),
        (lambda counts: ts.ones([1, counts.max()]), [[1, 1]]),
        (lambda counts: counts.topk(counts[0]).indices, [0, 2]),
        (lambda counts: counts[: counts[0]], [2, 0]),
    ],
)
def test_sizes_can_come_from_the_data(run, call, expected):
    assert run(call, np.array([2, 0, 2])).tolist() == expected


X = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    ("kind", "message", "call"),
    [
        (ValueError, "reshape", lambda x: x.reshape([-1, 4])),
        (ValueError, "reshape", lambda x: x.reshape([-1, -1])),
        (ValueError, "split", lambda x: x.split(2, 1)),
        (ValueError, "split", lambda x: x.split([-1, -1], 1)),
        (ValueError, "sum: axis 2", lambda x: x.sum(2)),
        (ValueError, "repeats", lambda x: x.mean([0, -2])),
        (ValueError, "topk", lambda x: x.topk(4)),
        (ValueError, "gather", lambda x: x.gather(x.astype("int64"))),
        (IndexError, "out of range", lambda x: x.gather(ts.to_tensor([2]))),
        (IndexError, "out of range", lambda x: x.take_along_axis(ts.to_tensor([[3]]), 1)),
        (IndexError, "out of range", lambda x: x.gather_nd(ts.to_tensor([[0, 3]]))),
        (IndexError, "out of range", lambda x: x.repeat_interleave(ts.to_tensor([1, -1]), 0)),
        (TypeError, "exp: x must be a Tensor", lambda x: ts.exp(None)),
        (ValueError, "between 0 and 1", lambda x: x.quantile(-x[0, 0])),
        (ValueError, "not finite", lambda x: ts.histogram(x / 0)),
        (ValueError, "cannot make", lambda x: ts.histogram(x, 2, np.inf, np.inf)),
        (TypeError, "concat", lambda x: ts.concat([x, x.astype("float64")])),
        (TypeError, "write 'axis'", lambda x: x.max(dim=1)),
        (TypeError, "not both", lambda x: x.sum(axis=0, dim=1)),
        (TypeError, "floating-point", lambda x: ts.linalg.matrix_rank(x.astype("int32"))),
        (ValueError, "two axes", lambda x: ts.linalg.matrix_rank(x[0])),
        (ValueError, "not both", lambda x: ts.linalg.matrix_rank(x, 1, atol=1)),
        (ValueError, "rows and columns", lambda x: ts.linalg.matrix_rank(x, hermitian=True)),
        (ValueError, "Singular", lambda x: ts.linalg.inv(x @ x.T)),
        (ValueError, "einsum", lambda x: ts.einsum("ij,jk", x, x)),
        (ValueError, "einsum", lambda x: ts.einsum("ij->k", x)),
        (ValueError, "too few", lambda x: ts.multinomial(x, 4)),
        (NotImplementedError, "pin_memory", lambda x: ts.zeros([1], pin_memory=True)),
    ],
)
def test_bad_input_is_named_in_every_lane(run, kind, message, call):
    if run.lane == "unbound":  # a check that needs the sizes falls to the op that meets them
        kind, message = (ValueError, IndexError, TypeError, NotImplementedError), None
    with pytest.raises(kind, match=message):
        run(call, X)


@pytest.mark.parametrize(
    "choices",
    [
        np.array([-np.inf, -1.5, -0.0, 0.0, 1e-45, 2, np.inf], "float32"),
        np.array([np.nan, -np.nan, np.inf, 1, 1 + 2**-52, -1]),
        np.array([2**62, 2**62 + 1, -(2**63), 0]),
        np.array([3, -3, 0], "int32"),
    ],
)
def test_long_sorts_are_stable_among_ties_and_near_ties(choices):
    x = np.random.default_rng(0).choice(choices, (100, 70))
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    for axis, descending in [(0, False), (1, False), (0, True)]:
        expected = (-ranks if descending else ranks).argsort(axis, kind="stable")
        assert ts.argsort(x, axis, descending).tolist() == expected.tolist()


def test_histograms_of_a_range_that_is_one_number():
    same, spread = ts.to_tensor([2.0, 2.0]), ts.to_tensor([2.2, 3.0, 3.9])
    assert ts.histogram_bin_edges(same, 2).tolist() == [1.5, 2, 2.5]
    assert ts.histogram_bin_edges(spread, 2, 3, 3).tolist() == [2.5, 3, 3.5]
    assert ts.histogram(same, 2, density=True).tolist() == [0, 1]
    assert ts.histogram(spread, 2, 3, 3).tolist() == [2, 1]


def test_lgamma_of_either_infinity_is_positive():
    assert ts.lgamma(ts.to_tensor([np.inf, -np.inf])).tolist() == [np.inf, np.inf]

import numpy as np
import pytest

from twinstep.compiler.contraction import schedule
from twinstep.compiler.contraction.interface import Kernel

SIZES = [0, 1, 1, 2, 3, 5, 6, 7, 8, 13, 16, 17, 31, 40, 64, 100, 131]


def scale_and_shift(fn, result, reads):
    return [fn.add(fn.mul(result, next(reads)), next(reads))]


def check_random_products(contraction, scrambled, dtype, target):
    rng = np.random.default_rng(1)
    for stressed in [False, True] * 150:
        m, k, n = map(int, rng.choice(SIZES, 3))
        batch = tuple(map(int, rng.integers(1, 4, rng.integers(3))))
        a, b = (
            np.broadcast_to(scrambled(rng, (*batch[rng.integers(3) :], *s), dtype), (*batch, *s))
            for s in ((m, k), (k, n))
        )
        result = scrambled(rng, (*batch, m, n), dtype)
        contraction("dot", [a, b], result, stressed=stressed, target=target).run()
        np.testing.assert_array_equal(result, a @ b, err_msg=f"{a.strides} {b.strides} {m, k, n}")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_floats_in_any_shape_and_layout(contraction, scrambled, dtype, target):
    check_random_products(contraction, scrambled, dtype, target)


@pytest.mark.parametrize("dtype", ["int8", "int64"])
def test_integers_wrap(contraction, scrambled, dtype):
    check_random_products(contraction, scrambled, dtype, None)


@pytest.mark.parametrize("stressed", [False, True])
def test_epilogue_reads_any_broadcast(contraction, scrambled, stressed):
    rng = np.random.default_rng(2)
    for _ in range(60):
        m, k, n = map(int, rng.choice(SIZES, 3))
        a, b = scrambled(rng, (2, m, k), "float32"), scrambled(rng, (2, k, n), "float32")
        scale = scrambled(rng, [(n,), (m, 1), (2, m, n)][rng.integers(3)], "float32")
        shift = np.array(3, "float32")
        result = np.empty((2, m, n), "float32")
        contraction(
            "dot", [a, b], result, reads=[scale, shift], emit=scale_and_shift, stressed=stressed
        ).run()
        np.testing.assert_array_equal(result, a @ b * scale + shift)


@pytest.mark.parametrize(
    ("m", "k", "n", "dtype"),
    [
        (700, 650, 230, "float32"),
        (700, 650, 130, "float64"),
        (9, 10_001, 33, "float64"),
        (1, 100_007, 1, "float32"),
        (3, 700, 2100, "float32"),
        (500, 3, 1100, "float64"),
        (4, 130, 100, "float32"),
        (7, 333, 777, "float32"),
        (29, 700, 1301, "float32"),
        (64, 500, 90, "float64"),
    ],
)
def test_shapes_that_need_blocks(contraction, scrambled, m, k, n, dtype, target):
    rng = np.random.default_rng(3)
    a, b = scrambled(rng, (m, k), dtype), scrambled(rng, (k, n), dtype)
    expected = a @ b
    for left_order, right_order in "CC", "CF", "FC", "FF":
        result = np.empty((m, n), dtype)
        contraction("dot", [a.copy(left_order), b.copy(right_order)], result, target=target).run()
        np.testing.assert_array_equal(result, expected)


def test_nan_and_infinity_reach_only_their_own_results(contraction):
    a, b = np.ones((7, 21), "float32"), np.ones((21, 19), "float32")
    a[6, 20], b[20, 18], b[0, 3] = np.inf, 0, np.nan
    for order in "CF":
        result = np.empty((7, 19), "float32")
        contraction("dot", [a, b.copy(order)], result).run()
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(result, (a[:, :, None] * b).sum(axis=1))


@pytest.mark.parametrize(("m", "n"), [(1, 1), (12, 8)])
def test_a_long_sum_stays_accurate(contraction, m, n):
    depth = 1 << 22
    a = np.broadcast_to(np.full(depth, 0.1, "float32"), (m, depth))
    b = np.broadcast_to(np.ones((depth, 1), "float32"), (depth, n))
    result = np.empty((m, n), "float32")
    contraction("dot", [a, b], result).run()
    np.testing.assert_allclose(result, 0.1 * depth, rtol=1e-5)


@pytest.mark.parametrize(("m", "k", "n"), [(130, 700, 250), (20, 9000, 30), (3, 999, 4000)])
def test_bits_do_not_depend_on_the_thread_count(contraction, monkeypatch, m, k, n):
    rng = np.random.default_rng(5)
    a, b = rng.standard_normal((m, k), "float32"), rng.standard_normal((k, n), "float32")
    results = np.empty((4, m, n), "float32")
    for result, threads in zip(results, [1, 2, 7, 64], strict=True):
        monkeypatch.setattr(schedule, "thread_count", lambda threads=threads: threads)
        contraction("dot", [a, b], result).run()
    assert (results == results[0]).all()
    np.testing.assert_allclose(results[0], a.astype("float64") @ b, atol=2e-4)


def test_a_new_batch_size_needs_no_new_code(contraction):
    def kernels(batch):
        a, b = np.empty((batch, 100), "float32"), np.empty((100, 60), "float32")
        (call,) = contraction("dot", [a, b], np.empty((batch, 60), "float32")).calls
        return {call.kernel, *(word for word in call.arguments if isinstance(word, Kernel))}

    assert all(kernels(batch) == kernels(128) for batch in (1, 2, 65, 1001))
    assert all(kernels(batch) == kernels(32) for batch in (4, 7, 33, 64))  # These stream.

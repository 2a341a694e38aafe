import numpy as np
import pytest

SIZES = [0, 1, 1, 2, 3, 5, 6, 7, 8, 13, 16, 17, 31, 40, 64, 100, 131]


def scale_and_shift(fn, result, reads):
    return [fn.add(fn.mul(result, reads[0]), reads[1])]


@pytest.mark.parametrize("stressed", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "int64"])
def test_random_shapes_and_layouts(contraction, scrambled, dtype, stressed):
    rng = np.random.default_rng(1)
    for _ in range(300):
        m, k, n = map(int, rng.choice(SIZES, 3))
        batch = tuple(map(int, rng.integers(1, 4, rng.integers(3))))
        a, b = (
            np.broadcast_to(scrambled(rng, (*batch[rng.integers(3) :], *s), dtype), (*batch, *s))
            for s in ((m, k), (k, n))
        )
        result = scrambled(rng, (*batch, m, n), dtype)
        contraction("dot", [a, b], result, stressed=stressed).run()
        np.testing.assert_array_equal(result, a @ b, err_msg=f"{a.strides} {b.strides} {m, k, n}")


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


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("m", "k", "n"),
    [(700, 650, 530), (9, 40_001, 33), (1, 300_007, 1), (3, 5000, 2100), (5000, 3, 1100)],
)
def test_shapes_that_need_blocks(contraction, scrambled, m, k, n, dtype):
    rng = np.random.default_rng(3)
    a, b = scrambled(rng, (m, k), dtype), scrambled(rng, (k, n), dtype)
    expected = a @ b
    for left_order, right_order in "CC", "CF", "FC", "FF":
        result = np.empty((m, n), dtype)
        contraction("dot", [a.copy(left_order), b.copy(right_order)], result).run()
        np.testing.assert_array_equal(result, expected)

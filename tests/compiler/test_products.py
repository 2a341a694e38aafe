"""Products and concatenations that are planned together, or as loops."""

import contextlib

import numpy as np
import pytest

import twinstep
from twinstep.compiler.options import stressed
from twinstep.compiler.runner import Runner
from twinstep.framework.builder import trace
from twinstep.framework.types import type_of


@pytest.fixture(autouse=True, params=[contextlib.nullcontext, stressed])
def _thresholds(request):
    with request.param():
        yield


def whole_numbers(*shapes, dtype="float32"):
    rng = np.random.default_rng(0)
    return [rng.integers(-3, 4, shape).astype(dtype) for shape in shapes]


def check(function, arrays, expected):
    """Compare the results exactly, and return the names of the kernels."""
    types = list(map(type_of, arrays))
    runner = Runner(trace(function, types))
    for actual, wanted in zip(runner(arrays), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)
    return [line.split()[0] for line in runner.plan(types).describe().splitlines()[1:-1]]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("depth", "columns"), [(70, 131), (700, 45), (128, 512), (3, 9)])
def test_a_weight_that_several_products_read(dtype, transposed, depth, columns):
    def products(weight, *xs):
        return [x @ (weight.T if transposed else weight) for x in xs]

    shape = (columns, depth) if transposed else (depth, columns)
    arrays = whole_numbers(shape, *[(rows, depth) for rows in (35, 1, 13, 200, 64)], dtype=dtype)
    check(products, arrays, products(*arrays))


def test_a_shared_weight_is_packed_once_in_every_call():
    def products(weight, *xs):
        return [x @ weight for x in xs]

    arrays = whole_numbers((96, 200), *[(20, 96)] * 4)
    alone = check(products, arrays[:2], products(*arrays[:2]))
    assert len(check(products, arrays, products(*arrays))) == 1 + 4 * len(alone)
    runner = Runner(trace(products, list(map(type_of, arrays))))
    for _ in range(2):
        arrays[0] += 1
        np.testing.assert_array_equal(runner(arrays)[-1], arrays[-1] @ arrays[0])


@pytest.mark.parametrize("axes", [(0, 0), (0, 1), (1, 0)])
def test_nested_and_repeated_concatenations(axes):
    def joined(concat, x, y):
        inner = concat([x + 1, y], axes[0])
        outer = concat([inner, concat([y * 2, x], axes[0]), inner], axes[1])
        return [inner, outer, concat([x + 1, y], axes[0]), concat([outer, outer], 0)]

    arrays = whole_numbers((5, 19), (5, 19))
    check(lambda *xs: joined(twinstep.concat, *xs), arrays, joined(np.concatenate, *arrays))


def test_the_gradient_of_a_reused_bias_is_one_sum():
    def gradients(weight, bias, xs, upstream):
        weight.stop_gradient = bias.stop_gradient = False
        ys = [xs[step] @ weight + bias for step in range(5)]
        return twinstep.grad(ys, [weight, bias], [upstream[step] for step in range(5)])

    *_, xs, upstream = arrays = whole_numbers((24, 40), (40,), (5, 3, 24), (5, 3, 40))
    expected = np.einsum("tbi,tbo->io", xs, upstream), upstream.sum((0, 1))
    assert sum("reduce_add" in name for name in check(gradients, arrays, expected)) == 1


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64"])
@pytest.mark.parametrize("depth", [0, 1, 77])
@pytest.mark.parametrize("batches", [((), ()), ((3,), (3,)), ((2, 1), (4,))])
def test_a_row_times_a_column(dtype, depth, batches):
    arrays = whole_numbers((*batches[0], 1, depth), (*batches[1], depth, 1), dtype=dtype)
    check(lambda a, b: [a @ b], arrays, [arrays[0] @ arrays[1]])


def test_an_infinite_weight_reaches_only_the_cells_that_it_touches(run):
    def spread(x, weight):
        return twinstep.nn.functional.conv1d_transpose(x, weight)

    assert run(spread, [[[1.0, 2.0]]], [[[np.inf, 1.0]]]).tolist() == [[[np.inf, np.inf, 2]]]


def test_a_run_with_an_infinite_weight_still_updates_its_state():
    def step(x, weight, total):
        return [total * 1, total + twinstep.nn.functional.conv1d_transpose(x, weight)]

    arrays = [np.array([[[1.0, 2.0]]]), np.array([[[np.inf, 1.0]]]), np.ones((1, 1, 3))]
    runner = Runner(trace(step, list(map(type_of, arrays))), overwrite={1: 2})
    before, _ = runner(arrays, donated=True)
    assert before.tolist() == [[[1, 1, 1]]] and arrays[2].tolist() == [[[np.inf, np.inf, 3]]]

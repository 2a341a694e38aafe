import numpy as np
import pytest

from twinstep.compiler.contraction.rewrite import rewrite_contractions
from twinstep.framework.arithmetic import where
from twinstep.framework.builder import trace
from twinstep.framework.interpreter import interpret
from twinstep.framework.ops.matmul import dot, swap_last
from twinstep.framework.ops.shape import slice_, transpose
from twinstep.framework.ops.window import window_argmax, window_max, window_scatter
from twinstep.framework.passes import prune
from twinstep.framework.types import type_of


def whole_numbers(*shapes, dtype="float32"):
    rng = np.random.default_rng(0)
    return [rng.integers(-4, 5, shape).astype(dtype) for shape in shapes]


def rewritten(function, arrays):
    """The live instructions after the pass, which must give the same results."""
    program = trace(function, list(map(type_of, arrays)))
    result = rewrite_contractions(program)
    for actual, expected in zip(interpret(result, arrays), interpret(program, arrays), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
    return prune(result, result.outputs)


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("swapped", [(), (0,), (1,), (0, 1)])
def test_a_sum_of_shallow_products_becomes_one(batch, swapped):
    def total(bias, *matrices):
        lefts = [x if 0 not in swapped else swap_last(x) for x in matrices[::2]]
        rights = [x if 1 not in swapped else swap_last(x) for x in matrices[1::2]]
        return sum(map(dot, lefts, rights), bias)

    shapes = [
        (*batch, *shape[:: -1 if side in swapped else 1])
        for depth in (1, 3, 0, 2)
        for side, shape in enumerate([(9, depth), (depth, 11)])
    ]
    assert rewritten(total, whole_numbers((11,), *shapes)).ops.count("dot") == 1


def test_products_that_are_deep_shared_or_half_stay_apart():
    def total(a, b):
        return [dot(a, b) + dot(a, b) + dot(a, b)]

    def shared(a, b):
        first = dot(a, b)
        return [first + dot(a, b) + dot(a, b), first]

    for function, depth, dtype in (total, 30, "f4"), (shared, 2, "f4"), (total, 2, "f2"):
        arrays = whole_numbers((9, depth), (depth, 11), dtype=dtype)
        assert rewritten(function, arrays).ops.count("dot") == 3


def test_only_the_used_part_of_a_product_is_computed():
    window = {"starts": (1, 7, 2), "steps": (1, -2, 3), "sizes": (2, 3, 4)}
    arrays = whole_numbers((3, 8, 5), (3, 5, 13))
    program = rewritten(lambda a, b: slice_(dot(a, b), **window), arrays)
    assert program.ops == ["slice", "slice", "dot"]


@pytest.mark.parametrize(("size", "stride"), [((4, 6), 2), ((5, 8), 2), ((3, 6), 1)])
def test_pooling_gradients_without_overlap_become_elementwise(size, stride):
    slide = {"strides": (stride, 3), "padding": ((0, 0), (0, 0)), "dilations": (1, 1)}
    (y,) = whole_numbers((2, 2, 2, 5))
    taps = np.random.default_rng(1).integers(6, size=y.shape, dtype="int32")
    program = rewritten(
        lambda y, taps: window_scatter(y, taps, size=size, window=(2, 3), **slide), [y, taps]
    )
    assert ("window_scatter" in program.ops) == (stride == 1)


@pytest.mark.parametrize("pool", [window_max, window_argmax])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("size", "stride"), [((4, 6), 2), ((5, 8), 2), ((3, 6), 1)])
def test_pooling_without_overlap_becomes_elementwise(pool, dtype, size, stride):
    slide = {"strides": (stride, 3), "padding": ((0, 0), (0, 0)), "dilations": (1, 1)}
    values = np.array([-np.inf, -1, 0, 0, 2, 2, np.inf, np.nan], dtype)
    x = np.random.default_rng(2).choice(values, (3, *size, 9))
    x[0] = -np.inf
    program = rewritten(lambda x: pool(x, window=(2, 3), **slide), [x])
    assert (pool.name in program.ops) == (stride == 1)


def test_pooling_repeats_cheap_steps_on_an_operand_that_is_kept_anyway():
    slide = {"strides": (2, 2), "padding": ((0, 0), (0, 0)), "dilations": (1, 1)}

    def block(x, scale, row):
        scaled = (x - x.mean()) * scale + row
        images = transpose(where(scaled <= 0, 0, scaled), perm=(0, 2, 3, 1))
        return [pool(images, window=(2, 2), **slide) for pool in (window_max, window_argmax)]

    arrays = whole_numbers((2, 3, 5, 6), (3, 1, 1), (6,))
    program = rewritten(block, arrays)
    assert all(call.outputs[0].type.size < arrays[0].size for call in program.instructions)

"""Gradients and shape rules. The kernels' values are tested beside their compiled forms."""

import numpy as np
import pytest

import twinstep
from twinstep.framework.builder import trace
from twinstep.framework.ops import window as ops
from twinstep.framework.sizes import new_symbol, substitute
from twinstep.framework.types import tensor_type

SLIDE = {"strides": (2, 1), "padding": ((1, 2), (0, 1)), "dilations": (1, 2)}
X, WEIGHT, Y = (2, 5, 6, 4), (3, 2, 2, 6), (2, 3, 5, 6)
FUNCTIONS = {
    "conv": (lambda x, w: ops.conv(x, w, groups=2, **SLIDE), [X, WEIGHT]),
    "input": (lambda y, w: ops.conv_input_grad(y, w, size=(5, 6), groups=2, **SLIDE), [Y, WEIGHT]),
    "weight": (lambda x, y: ops.conv_weight_grad(x, y, window=(3, 2), groups=2, **SLIDE), [X, Y]),
    "sum": (lambda x: ops.window_sum(x, window=(3, 2), **SLIDE), [X]),
    "max": (lambda x: ops.window_max(x, window=(3, 2), **SLIDE), [X]),
}


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives_match_finite_differences(name, order):
    function, shapes = FUNCTIONS[name]
    rng = np.random.default_rng(0)
    point, direction = ([rng.normal(size=shape) for shape in shapes] for _ in range(2))

    def derivative(times, distance):
        t = twinstep.to_tensor(np.float64(distance), stop_gradient=False)
        moved = (
            twinstep.to_tensor(p) + t * twinstep.to_tensor(d)
            for p, d in zip(point, direction, strict=True)
        )
        value = twinstep.sin(function(*moved)).sum()
        for _ in range(times):
            (value,) = twinstep.grad(value, t, create_graph=True)
        return value.item()

    expected = (derivative(order - 1, 1e-6) - derivative(order - 1, -1e-6)) / 2e-6
    assert derivative(order, 0) == pytest.approx(expected, rel=1e-6)


def test_unknown_sizes_stay_general():
    batch, height = new_symbol(), new_symbol()
    types = [tensor_type((batch, height, 6, 4), "float32"), tensor_type(WEIGHT, "float32")]
    (out,) = trace(lambda x, w: [ops.conv(x, w, groups=2, **SLIDE)], types).outputs
    assert substitute(out.type.shape, {batch: 7, height: 11}) == (7, 6, 5, 6)


@pytest.mark.parametrize(
    ("weight", "changes", "message"),
    [
        ((3, 2, 3, 6), {}, "channels per group"),
        ((3, 2, 2, 5), {}, "cannot be divided"),
        ((9, 2, 2, 6), {}, "does not fit"),
        ((3, 2, 6), {}, "same rank"),
        (WEIGHT, {"strides": (0, 1)}, "at least 1"),
        (WEIGHT, {"dilations": (1,)}, "each spatial axis"),
    ],
)
def test_bad_geometry_is_named(weight, changes, message):
    with pytest.raises(ValueError, match=message):
        ops.conv(twinstep.zeros(X), twinstep.zeros(weight), groups=2, **SLIDE | changes)

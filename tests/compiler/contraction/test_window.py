"""The generated kernels and the NumPy kernels, both against loops over the definitions."""

import numpy as np
import pytest

from twinstep.framework.ops import window as ops


def random_geometry(rng):
    rank = int(rng.choice([1, 2, 2, 3]))
    size, window, places, axes = [], [], [], []
    while len(size) < rank:
        n, taps, stride, dilation = map(int, rng.integers([0, 1, 1, 1], [24 // rank, 4, 4, 3]))
        before, after = map(int, rng.choice([0, 0, 0, 1, 1, 2, 3, -1], 2))
        room = n + before + after - (taps - 1) * dilation - 1
        if room >= 0:
            size.append(n)
            window.append(taps)
            places.append(room // stride + 1)
            axes.append((stride, (before, after), dilation))
    slide = dict(zip(("strides", "padding", "dilations"), zip(*axes, strict=True), strict=True))
    return tuple(size), tuple(window), tuple(places), slide


def sightings(size, window, places, slide):
    """Yields each (place, tap number, tap, input position) that is not in the padding."""
    before = np.array(slide["padding"])[:, 0]
    for place in np.ndindex(*places):
        corner = np.multiply(place, slide["strides"]) - before
        for number, tap in enumerate(np.ndindex(*window)):
            position = (corner + np.multiply(tap, slide["dilations"])).tolist()
            if all(0 <= i < n for i, n in zip(position, size, strict=True)):
                yield (slice(None), *place), number, tap, (slice(None), *position)


@pytest.fixture
def check(contraction, scrambled, target):
    def run(rng, op, inputs, expected, **attrs):
        reference = op.kernels["cpu"](*inputs, **attrs)
        np.testing.assert_array_equal(reference, expected, err_msg=f"{op} {attrs}", strict=True)
        for stressed in False, True:
            result = scrambled(rng, expected.shape, expected.dtype)
            contraction(op.name, inputs, result, stressed=stressed, target=target, **attrs).run()
            np.testing.assert_array_equal(result, expected, err_msg=f"{op} {attrs}")

    return run


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_convolution_and_its_gradients(check, scrambled, dtype):
    rng = np.random.default_rng(dtype == "float32")
    for _ in range(100):
        size, window, places, slide = random_geometry(rng)
        batch, groups = int(rng.choice([0, 1, 1, 2, 3])), int(rng.choice([1, 1, 2, 11]))
        inputs, outputs = map(int, rng.choice([0, 1, 1, 3, 3, 8, 19, 19, 36], 2))
        if rng.random() < 0.25:
            inputs = outputs = 1
        x = scrambled(rng, (batch, *size, groups * inputs), dtype)
        weight = scrambled(rng, (*window, inputs, groups * outputs), dtype)
        g = scrambled(rng, (batch, *places, groups * outputs), dtype)
        y, x_grad, weight_grad = (np.zeros(like.shape, dtype) for like in (g, x, weight))
        for place, _, tap, position in sightings(size, window, places, slide):
            seen = x[position].reshape(batch, groups, inputs)
            matrix = weight[tap].reshape(inputs, groups, outputs)
            upstream = g[place].reshape(batch, groups, outputs)
            y[place] += np.einsum("ngi,igo->ngo", seen, matrix).reshape(y[place].shape)
            x_grad[position] += np.einsum("ngo,igo->ngi", upstream, matrix).reshape(
                x[position].shape
            )
            weight_grad[tap] += np.einsum("ngi,ngo->igo", seen, upstream).reshape(weight[tap].shape)
        attrs = {"groups": groups, **slide}
        check(rng, ops.conv, [x, weight], y, **attrs)
        check(rng, ops.conv_input_grad, [g, weight], x_grad, size=size, **attrs)
        check(rng, ops.conv_weight_grad, [x, g], weight_grad, window=window, **attrs)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_max_pooling_with_ties_nan_and_infinity(check, scrambled, dtype):
    rng = np.random.default_rng(dtype == "float32")
    for _ in range(100):
        size, window, places, slide = random_geometry(rng)
        batch, channels = int(rng.integers(1, 3)), int(rng.choice([1, 3, 8, 21, 40]))
        x = scrambled(rng, (batch, *size, channels), dtype)
        x[x < -1] = -np.inf
        x[rng.random(x.shape) < 0.05] = np.nan
        g = scrambled(rng, (batch, *places, channels), dtype)
        best, taps = np.full(g.shape, -np.inf, dtype), np.full(g.shape, -1, "int32")
        seen = list(sightings(size, window, places, slide))
        for place, number, _, position in seen:
            wins = (taps[place] < 0) | (~(x[position] <= best[place]) & ~np.isnan(best[place]))
            best[place][wins], taps[place][wins] = x[position][wins], number
        x_grad = np.zeros(x.shape, dtype)
        for place, number, _, position in seen:
            x_grad[position] += np.where(taps[place] == number, g[place], 0)
        attrs = {"window": window, **slide}
        check(rng, ops.window_max, [x], best, **attrs)
        check(rng, ops.window_scatter, [g, taps], x_grad, size=size, **attrs)
        if (taps >= 0).all():  # A window that sees only padding has no first largest element.
            check(rng, ops.window_argmax, [x], taps, **attrs)


@pytest.mark.parametrize(("side", "inputs", "outputs"), [(5, 128, 70), (40, 128, 9), (70, 3, 40)])
def test_layers_large_enough_for_blocks(contraction, scrambled, side, inputs, outputs):
    rng = np.random.default_rng(side)
    x = scrambled(rng, (2, side, side, inputs), "float32").copy()
    weight = scrambled(rng, (outputs, inputs, 3, 3), "float32").copy().transpose(2, 3, 1, 0)
    g = scrambled(rng, (2, side, side, outputs), "float32").copy()
    attrs = {"groups": 1, "strides": (1, 1), "padding": ((1, 1), (1, 1)), "dilations": (1, 1)}
    for op, operands, extra in [
        (ops.conv, [x, weight], {}),
        (ops.conv_input_grad, [g, weight], {"size": (side, side)}),
        (ops.conv_weight_grad, [x, g], {"window": (3, 3)}),
    ]:
        expected = op.kernels["cpu"](*operands, **attrs, **extra)
        result = np.empty(expected.shape, "float32")
        contraction(op.name, operands, result, **attrs, **extra).run()
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("groups", [1, 19])
def test_channels_first_input_and_result(contraction, scrambled, target, groups):
    rng = np.random.default_rng(groups)
    x, result = (
        scrambled(rng, (2, 19, 9, 11), "float32").copy().transpose(0, 2, 3, 1) for _ in range(2)
    )
    weight = scrambled(rng, (3, 3, 19 // groups, 19), "float32")
    attrs = {"groups": groups, "strides": (1, 1), "padding": ((1, 1), (1, 1)), "dilations": (1, 1)}
    bias = np.arange(19, dtype="float32")
    contraction("conv", [x, weight], result, reads=[bias], emit=add, target=target, **attrs).run()
    np.testing.assert_array_equal(result, ops.conv.kernels["cpu"](x, weight, **attrs) + bias)


def add(fn, result, reads):
    return [fn.add(result, next(reads))]

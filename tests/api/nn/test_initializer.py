import math

import numpy as np
import pytest

import twinstep as ts
from twinstep import nn
from twinstep.nn import initializer as init


def drawn(initializer, shape=(200, 50, 2, 2), dtype="float32"):
    ts.seed(0)
    return ts.create_parameter(shape, dtype, default_initializer=initializer).numpy()


@pytest.mark.parametrize(
    ("initializer", "mean", "std", "bound"),
    [
        (init.Normal(1, 2), 1, 2, None),
        (init.Uniform(-3, 3), 0, math.sqrt(3), 3),
        (init.TruncatedNormal(), 0, 0.8796, 2),
        (init.TruncatedNormal(std=0.02), 0, 0.02, None),
        (init.TruncatedNormal(a=10, b=11), 10.098, 0.0971, 11),
        (None, 0, math.sqrt(2 / 1000), math.sqrt(6 / 1000)),
        (init.XavierNormal(10, 40, 2), 0, 2 * math.sqrt(2 / 50), None),
        (init.KaimingNormal(), 0, 0.1, None),
        (init.KaimingUniform(None, 1, "leaky_relu", "fan_out"), 0, 800**-0.5, math.sqrt(3 / 800)),
    ],
)
def test_distributions(initializer, mean, std, bound):
    values = drawn(initializer)
    assert abs(values.mean() - mean) < 0.03 * std
    assert values.std() == pytest.approx(std, rel=0.03)
    assert bound is None or np.abs(values).max() <= bound


@pytest.mark.parametrize("shape", [(3, 8), (8, 3), (4, 2, 3)])
def test_orthogonal(shape):
    matrix = drawn(init.Orthogonal(2), shape, "float64").reshape(shape[0], -1)
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), 2)


def test_dirac_passes_channels_through_and_bilinear_is_a_tent():
    x = ts.rand([1, 4, 3, 3])
    conv = nn.Conv2D(4, 4, 3, padding=1, groups=2, weight_attr=init.Dirac(2))
    np.testing.assert_array_equal(conv(x).numpy(), x.numpy())
    tent = [0.25, 0.75, 0.75, 0.25]
    np.testing.assert_array_equal(drawn(init.Bilinear(), (1, 1, 4, 4))[0, 0], np.outer(tent, tent))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
@pytest.mark.parametrize("shape", [(), (0, 3), (2,)])
def test_edge_shapes_and_dtypes(shape, dtype):
    for initializer in (None, init.TruncatedNormal(), init.Constant(1), init.KaimingNormal()):
        values = drawn(initializer, shape, dtype)
        assert (values.shape, values.dtype.name) == (shape, dtype)


def test_the_seed_decides_the_values_and_draws_differ():
    first = drawn(init.Normal(), [8])
    second = ts.create_parameter([8], "float32", default_initializer=init.Normal()).numpy()
    assert (first == drawn(init.Normal(), [8])).all() and (first != second).all()


def test_calling_an_initializer_refills_a_tracked_parameter():
    layer = nn.Linear(2, 2)
    init.Assign(np.arange(4))(layer.weight)
    assert layer.weight.tolist() == [[0, 1], [2, 3]] and layer.weight.trainable
    with pytest.raises(ValueError, match="do not fill"):
        init.Assign([1.0])(layer.weight)


def test_the_global_initializer_yields_only_to_a_param_attr():
    init.set_global_initializer(init.Constant(2), init.Constant(3))
    try:
        layer = nn.Linear(1, 1, bias_attr=init.Constant(4))
    finally:
        init.set_global_initializer(None)
    assert (layer.weight.item(), layer.bias.item()) == (2, 4)


def test_functions_fill_in_place():
    x = ts.empty([2, 3])
    nn.init.eye_(x)
    assert x.tolist() == [[1, 0, 0], [0, 1, 0]]
    nn.init.uniform_(x, 4, 5)
    assert x.min() >= 4 and x.max() <= 5

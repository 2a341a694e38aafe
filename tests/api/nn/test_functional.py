import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, special

import twinstep as ts
from twinstep.nn import functional as F


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def with_gradient(function):
    def both(x, *others):
        x.stop_gradient = False
        result = function(x, *others)
        return [result, *ts.grad(result.sum(), x)]

    return both


ACTIVATIONS = {
    "silu": lambda x: x * special.expit(x),
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "softplus": lambda x: np.logaddexp(0, x),
    "log_sigmoid": special.log_expit,
    "elu": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "relu6": lambda x: np.clip(x, 0, 6),
    "leaky_relu": lambda x: np.maximum(x, 0.01 * x),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_saturate_with_finite_gradients_and_pass_nan(run, name):
    x, reference = np.array([-1e4, -2.5, -0.1, 0.7, 4, 1e4, np.nan]), ACTIVATIONS[name]
    value, slope = run(with_gradient(getattr(F, name)), x)
    with np.errstate(invalid="ignore"):
        assert_allclose(value, reference(x), 1e-12)
    x = x[:-1]
    assert_allclose(slope[:-1], (reference(x + 1e-5) - reference(x - 1e-5)) / 2e-5, atol=1e-6)


def test_softplus_has_every_derivative_at_zero():
    x = ts.to_tensor(0.0, stop_gradient=False)
    derivative, found = F.softplus(x), []
    for _ in range(4):
        (derivative,) = ts.grad(derivative, x, create_graph=True)
        found.append(derivative.item())
    assert_allclose(found, [0.5, 0.25, 0, -0.125], atol=1e-6)


def test_cross_entropy_is_exact_for_far_apart_and_masked_logits(run):
    logits = np.array([[0, 200, -np.inf], [1, 1, -np.inf], [np.nan, 0, 0]], "float32")
    function = with_gradient(lambda x, y: F.cross_entropy(x, y, reduction="none"))
    losses, gradient = run(function, logits, [0, 1, -100])
    assert_allclose(losses, [200, math.log(2), 0], 1e-6)
    assert_allclose(gradient, [[-1, 1, 0], [0.5, -0.5, 0], [0, 0, 0]], atol=1e-6)


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, 0.5), ({"ignore_index": -100, "weight": [3.0, 1.0]}, 1), ({"label_smoothing": 0.1}, 0.5)],
)
def test_the_mean_leaves_out_ignored_rows_only_as_paddle_does(run, options, expected):
    loss = run(lambda x, y: F.cross_entropy(x, y, **options), np.zeros((2, 2)), [0, -100])
    assert_allclose(loss, expected * math.log(2))


@pytest.mark.parametrize("bad", [-1, 3])
@pytest.mark.parametrize("function", [F.cross_entropy, F.nll_loss, lambda x, y: F.embedding(y, x)])
def test_a_label_or_id_out_of_range_raises(run, function, bad):
    with pytest.raises(IndexError):
        run(function, normal(3, 3), [0, bad, 1])


def test_the_logistic_loss_has_a_gradient_for_its_label(run):
    logits = normal(5) * 50
    function = with_gradient(lambda y, x: F.binary_cross_entropy_with_logits(x, y, None, "none"))
    losses, gradient = run(function, np.full(5, 0.25), logits)
    assert_allclose(losses, np.logaddexp(0, logits) - 0.25 * logits)
    assert_allclose(gradient, -logits)


def test_ctc_sums_every_alignment(run):
    logits, labels, frames, counts = normal(4, 3, 3), [[1, 1], [2, 9], [0, 0]], [4, 3, 2], [2, 1, 0]
    chances, expected = special.softmax(logits, -1), np.zeros(3)
    for row in range(3):
        for path in itertools.product(range(3), repeat=frames[row]):
            if [key for key, _ in itertools.groupby(path) if key] == labels[row][: counts[row]]:
                expected[row] += chances[range(len(path)), row, path].prod()
    losses = run(lambda *xs: F.ctc_loss(*xs, reduction="none"), logits, labels, frames, counts)
    assert_allclose(losses, -np.log(expected))


def test_a_ctc_label_that_cannot_fit_costs_infinity_and_has_no_gradient():
    x = ts.to_tensor(normal(2, 1, 3), stop_gradient=False)
    loss = F.ctc_loss(x, [[1, 1]], [2], [2])
    loss.backward()
    assert loss.item() == math.inf and not x.grad.numpy().any()
    assert F.ctc_loss(x, [[1, 1]], [2], [2], zero_infinity=True).item() == 0


def test_convolution_with_uneven_padding(run):
    x, weight = normal(2, 2, 5, 6), normal(3, 2, 3, 2)
    padded = np.pad(x, [(0, 0), (0, 0), (0, 1), (2, 0)])
    expected = [[signal.correlate(image, k, "valid")[0, ::2] for k in weight] for image in padded]
    assert_allclose(run(lambda x: F.conv2d(x, weight, None, [2, 1], [0, 1, 2, 0]), x), expected)


def test_the_transposed_convolution_is_the_adjoint(run):
    x, y, weight = normal(1, 4, 8), normal(1, 6, 3), normal(6, 2, 3)
    options = {"stride": 2, "padding": 1, "dilation": 2, "groups": 2}
    forward = run(lambda x: F.conv1d(x, weight, **options), x)
    back = run(lambda y: F.conv1d_transpose(y, weight, output_size=8, **options), y)
    assert_allclose((forward * y).sum(), (back * x).sum())


def test_pooling_at_the_edges(run):
    x = np.array([[[1.0, 5, 5, 2, 7]]])
    maxima, places = run(lambda x: list(F.max_pool1d(x, 2, None, 0, True, True)), x)
    assert (maxima.ravel().tolist(), places.ravel().tolist()) == ([5, 5, 7], [1, 2, 4])
    assert_allclose(run(lambda x: F.avg_pool1d(x, 3, 2, 1), x).ravel(), [3, 4, 4.5])
    assert_allclose(run(lambda x: F.avg_pool1d(x, 3, 2, 1, False), x).ravel(), [2, 4, 3])
    assert_allclose(run(lambda x: F.adaptive_avg_pool1d(x, 3), x).ravel(), [3, 4, 4.5])
    assert_array_equal(run(lambda x: F.adaptive_max_pool1d(x, 3), x).ravel(), [5, 5, 7])


def test_an_infinite_pixel_stays_in_its_own_regions(run):
    x = np.array([[[1.0, 1, 1, 1, np.inf]]])
    assert_array_equal(run(lambda x: F.adaptive_avg_pool1d(x, 3), x).ravel(), [1, 1, np.inf])


@pytest.mark.parametrize(
    ("mode", "numpy_mode"),
    [("constant", "constant"), ("reflect", "reflect"), ("replicate", "edge"), ("circular", "wrap")],
)
def test_padding_and_cropping(run, mode, numpy_mode):
    x = normal(1, 2, 3, 4)
    expected = np.pad(x, [(0, 0), (0, 0), (2, 0), (1, 3)], numpy_mode)[:, :, :-1]
    assert_array_equal(run(lambda x: F.pad(x, [1, 3, 2, -1], mode), x), expected)


def test_linear_interpolation(run):
    x = normal(1, 1, 4)
    for corners, points in ((True, np.linspace(0, 3, 6)), (False, np.arange(0.5, 6) / 1.5 - 0.5)):
        result = run(lambda x, c=corners: F.interpolate(x, None, 1.5, "linear", c), x)
        assert_allclose(result.ravel(), np.interp(points, range(4), x.ravel()))


def test_grid_sample_reads_nothing_for_wild_coordinates(run):
    grid = np.array([[[[0, 0], [1e30, 0], [-1, -3.5]]]])
    assert_array_equal(
        run(F.grid_sample, np.arange(4.0).reshape(1, 1, 2, 2), grid).ravel(), [1.5, 0, 0]
    )


def test_attention_applies_a_mask_and_causality_together(run):
    q, mask = normal(1, 4, 2, 3), normal(4, 4)
    scores = np.einsum("bihd,bjhd->bhij", q, q) / math.sqrt(3) + mask
    weights = special.softmax(np.where(np.tri(4), scores, -np.inf), -1)
    result = run(lambda q, m: F.scaled_dot_product_attention(q, q, q, m, is_causal=True), q, mask)
    assert_allclose(result, np.einsum("bhij,bjhd->bihd", weights, q))


def test_norms_survive_a_large_mean(run):
    x = np.float32([[[9999, 10001]], [[10001, 9999]]])
    statistics = ts.zeros([1]), ts.ones([1])
    for function in (F.instance_norm, lambda x: F.batch_norm(x, *statistics, training=True)):
        assert_allclose(run(function, x), x - 10000, 1e-4)


def test_normalize_has_a_finite_gradient_at_zero(run):
    _, gradient = run(with_gradient(lambda x: F.normalize(x, epsilon=0.5)), np.zeros((1, 2)))
    assert_array_equal(gradient, [[2, 2]])


def test_dropout_masks_whole_channels_and_keeps_the_mean():
    ts.seed(0)
    result = F.dropout2d(ts.ones([50, 40, 2, 2]), 0.25).numpy()
    assert (result == result[..., :1, :1]).all() and result.mean() == pytest.approx(1, abs=0.05)
    noisy = F.alpha_dropout(ts.randn([20000]), 0.3).numpy()
    assert_allclose([noisy.mean(), noisy.std()], [0, 1], atol=0.03)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: F.mse_loss(x, x, "average"), "reduction"),
        (lambda x: F.cross_entropy(x, [0, 1]), "labels"),
        (lambda x: F.pad(x, [4, 0, 0, 0], "reflect"), "more elements"),
        (lambda x: F.conv2d(x, x, padding=[1, 2, 3]), "padding"),
        (lambda x: F.conv2d(x, x, data_format="CHWN"), "data_format"),
        (lambda x: F.conv2d_transpose(x, x, output_size=9), "output"),
        (lambda x: F.max_pool2d(x, 0), "kernel_size"),
        (lambda x: F.interpolate(x, 2, 2.0), "either"),
        (lambda x: F.group_norm(x, 3), "groups"),
        (lambda x: F.layer_norm(x, 5), "normalised shape"),
        (lambda x: F.dropout(x, 1.5), "between"),
    ],
)
def test_bad_options_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(ts.ones([2, 2, 4, 4]))


def test_antialiasing_widens_the_filter_and_sizes_may_be_floats():
    row = normal(1, 1, 1, 6)
    taps = np.array([[3, 3, 1, 0, 0, 0], [0, 1, 3, 3, 1, 0], [0, 0, 0, 1, 3, 3]])
    result = F.interpolate(row, [1.0, 3.5], mode="bilinear", antialias=True)
    assert_allclose(result.numpy(), row @ taps.T / taps.sum(1))
    assert ts.linspace(0, 1, 3.0).tolist() == [0, 0.5, 1]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.normalize(x, epsilon=0.5),
        lambda x: F.group_norm(x, 1),
        lambda x: F.batch_norm(x, np.zeros(2), np.ones(2), None, None, use_global_stats=False),
        lambda x: ts.vision.ops.roi_align(x, np.array([[1.2, 1.1, 1.6, 1.5]]), [1, 0], 2),
        lambda x: ts.scatter(ts.zeros_like(x), [1, 1], x),
    ],
)
def test_gradients_that_differ_from_paddles_agree_with_finite_differences(function):
    x, direction = normal(2, 2, 3, 3), normal(36).reshape(2, 2, 3, 3) * 1e-6

    def loss(x):
        result = function(ts.to_tensor(x) if isinstance(x, np.ndarray) else x)
        return (result * normal(*result.shape) ** 2).sum()

    _, gradient = with_gradient(loss)(ts.to_tensor(x))
    change = (loss(x + direction) - loss(x - direction)).item() / 2
    assert_allclose((gradient.numpy() * direction).sum(), change, rtol=1e-6)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_a_scale_that_changes_no_size_changes_nothing(run, mode):
    x = normal(1, 2, 5, 5)
    result = run(lambda x: F.interpolate(x, scale_factor=1.1, mode=mode), x)
    assert_allclose(result, x, atol=1e-12)


def test_a_volume_or_a_sequence_shrinks_to_its_centre():
    x = normal(1, 1, 2, 2, 2)
    assert_allclose(F.interpolate(x, [1, 1, 1], mode="trilinear").item(), x.mean())
    assert_allclose(F.interpolate(x[0, 0], [1], mode="linear").numpy()[..., 0], x[0, 0].mean(2))


def test_batch_norm_of_an_empty_batch_has_zero_second_derivatives():
    x, weight = (ts.to_tensor(v, stop_gradient=False) for v in (np.zeros((0, 2)), np.ones(2)))
    result = F.batch_norm(x, np.zeros(2), np.ones(2), weight, np.zeros(2), training=True)
    first = ts.grad((result**2).sum(), [x, weight], create_graph=True)
    assert ts.grad(first[0].sum() + first[1].sum(), weight)[0].tolist() == [0, 0]

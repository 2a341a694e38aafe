"""`compare` on users' functions and models: what it catches, and what it must let pass."""

import inspect
import random

import numpy as np
import pytest

import twinstep
from twinstep import nn
from twinstep.autograd import PyLayer
from twinstep.check import InconsistencyError, assert_consistent, compare
from twinstep.check.fuzz import random_subject
from twinstep.check.lanes import Examination
from twinstep.framework.registry import Op
from twinstep.nn import functional as F

X = np.random.default_rng(0).normal(size=(4, 6)).astype("float32")
KINKS = np.array([[0, 0, 1, 1, -1, 6]] * 2, "float32")
SCALE = twinstep.to_tensor(0.5, stop_gradient=False)


def failed(report):
    return {failure.lane: failure.kind for failure in report.failures}


def model():
    twinstep.seed(0)
    return nn.Sequential(
        nn.Linear(6, 5), nn.BatchNorm1D(5), nn.ReLU(), nn.Dropout(0.3), nn.Linear(5, 2)
    )


def cube(slope, through_numpy=False):
    class Cube(PyLayer):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return twinstep.to_tensor(x.numpy() ** 3) if through_numpy else x * x * x

        @staticmethod
        def backward(ctx, g):
            return g * slope * ctx.saved_tensor()[0] ** 2

    return Cube


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.relu(x) - F.relu(-x),
        lambda x: (x.abs(), x.max(1), x.sign(), x.floor(), F.relu6(x)),
        lambda x: twinstep.median(x * 0 + x, 0) + x.sort(1),
        lambda x: x + (x.round() - x).detach(),
        lambda x: F.dropout(x, 0.5) + twinstep.randn(x.shape),
        lambda x: x * random.random() + float(np.random.rand()),
        lambda x: x * 2 if x.sum() > 0 else x.exp(),
        lambda x: {"picked": x[x > 0], "count": 3, "note": "text"},
        lambda x: x.astype("float16").exp().astype("float64"),
        lambda x: x.scale_(2.0) * x,
        lambda x: twinstep.static.nn.while_loop(
            lambda y: y.sum() > 9, lambda y: [y.sin() * 2], [x]
        ),
        lambda x: twinstep.grad((x * SCALE).sin(), x, create_graph=True),
        lambda x: nn.Linear(6, 2)(x),
    ],
)
def test_kinks_random_ops_and_branches_raise_no_alarm(function):
    assert_consistent(function, KINKS)


def test_a_model_is_checked_and_left_untouched():
    net = model()
    net(twinstep.to_tensor(X)).sum().backward()
    state = {name: value.numpy() for name, value in net.state_dict().items()}
    grad, draws = net[0].weight.grad.numpy(), twinstep.get_rng_state()
    report = assert_consistent(net, X, steps=3)
    assert {"state 0.weight", "output 0"} < set(report.examination.trace.labels)
    for name, value in net.state_dict().items():
        np.testing.assert_array_equal(value.numpy(), state[name])
    np.testing.assert_array_equal(net[0].weight.grad.numpy(), grad)
    after = twinstep.rand([3]).numpy()
    twinstep.set_rng_state(draws)
    np.testing.assert_array_equal(twinstep.rand([3]).numpy(), after)


def test_steps_train_as_sgd_does():
    layer = nn.Linear(6, 1, bias_attr=False)
    weight = layer.weight.numpy()
    report = assert_consistent(lambda x: layer(x).sum(), X, steps=3)
    for results in report.examination.results.values():
        [trained] = [value for label, value in results.items() if label.startswith("state")]
        np.testing.assert_allclose(trained, weight - 3 * 0.01 * X.sum(0)[:, None], atol=1e-6)


@pytest.mark.parametrize("reads", [False, True])
def test_a_whole_training_step_is_compared_as_it_stands(reads):
    net = nn.Linear(6, 2)
    optimizer = twinstep.optimizer.Adam(0.1, parameters=net.parameters())
    before = net.weight.numpy()

    def step(x):
        loss = net(x).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss.item() if reads else loss

    assert_consistent(step, X, steps=2)
    np.testing.assert_array_equal(net.weight.numpy(), before)


@pytest.mark.parametrize("through_numpy", [False, True])
def test_a_wrong_py_layer_backward_is_named(through_numpy):
    assert_consistent(lambda x: cube(3, through_numpy).apply(x.tanh()).sin(), X, order=2)
    wrong = cube(3.01, through_numpy)
    line = inspect.currentframe().f_lineno + 1
    report = compare(lambda x: wrong.apply(F.relu(x)).sin(), KINKS)
    assert failed(report) == {"reference": "gradient"}
    assert (report.culprit.op, report.culprit.line) == ("Cube", f"{__file__}:{line}")


def test_a_wrong_parameter_gradient_is_named():
    layer = nn.Linear(6, 2)
    halved = Op("halved", lambda x: x, np.copy, lambda g: g / 2)
    layer.forward = lambda x: x @ layer.weight + halved(layer.bias)
    report = compare(layer, X)
    assert report.failures[0].label == "gradient of bias"
    assert report.culprit.op == "halved"


def test_a_wrong_composite_rule_is_caught_however_small_the_values():
    tiny = Op("tiny", lambda x: x, lambda x: x * np.float32(1e-9), composite=lambda x: x * 1.01e-9)
    report = compare(tiny, X)
    assert failed(report) == {"composite": "value", "compiled": "value"}
    assert (report.culprit.op, report.culprit.introduced_by) == ("tiny", "prim.decompose")


def test_broadcasting_does_not_hide_a_shape():
    total = Op("total", lambda x: x.like([]), np.sum, composite=lambda x: x.sum().reshape([1]))
    report = compare(total, X, order=0)
    assert report.culprit.op == "total"
    assert "float32[1]" in str(report) and "float32[]" in str(report)


def test_a_branch_on_the_mode_is_caught():
    report = compare(lambda x: x.exp() * (2 if twinstep.in_dynamic_mode() else 3), X)
    assert failed(report) == {"static": "value"}
    assert report.culprit.op == "multiply"
    assert report.lanes["compiled"] == "skipped"


def test_eager_itself_fails_past_the_cap():
    assert failed(compare(lambda x: (x + 1e6) - 1e6, X)) == {"reference": "accuracy"}


def test_a_second_derivative_is_checked_on_request():
    sine = Op("sine", lambda x: x, np.sin, lambda g, x: g * x.detach().cos())
    assert compare(sine, X, strict=True).ok
    assert compare(sine, X, order=2, strict=True).failures[0].label == "second gradient of input_0"


def test_expected_outputs():
    assert compare(twinstep.exp, [0.0, 1.0], expected=[1.0, np.e]).ok
    with pytest.raises(InconsistencyError, match=r"expected 2\.7 ") as raised:
        assert_consistent(twinstep.exp, [0.0, 1.0], expected=[1.0, 2.7])
    assert not raised.value.report


def test_an_error_in_the_function_is_a_failure_of_eager():
    report = compare(lambda x: x @ x, X)
    assert failed(report) == {"eager": "error"}
    assert report.culprit.op == "matmul"


@pytest.mark.parametrize("options", [{"order": 3}, {"steps": -1}, {"steps": 1}, {"wrt": [1]}])
def test_bad_options_raise(options):
    with pytest.raises(ValueError, match="compare"):
        compare(twinstep.exp, X, **options)


def test_a_function_without_results_is_not_called_consistent():
    assert "nothing to compare" in str(compare(lambda x: None, X))


def test_adam_on_a_gradient_that_is_only_rounding_noise_raises_no_alarm():
    # Batch norm cancels the bias before it.
    assert_consistent(
        model(), X, steps=2, optimizer=lambda given: twinstep.optimizer.Adam(parameters=given)
    )


@pytest.mark.parametrize("size", [1e-7, 1e12])
def test_a_wrong_gradient_is_caught_at_any_magnitude(size):
    root = Op("root", lambda x: x, np.sqrt, lambda g, out: g / out)
    assert failed(compare(root, np.array([size, 3 * size]))) == {"reference": "gradient"}


def cancelling(x, picks):
    """Its gradient is a sum less the same terms added up in another order, which is 0."""
    return x - twinstep.gather(x, picks, axis=1)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("count", [5, 33])
def test_sums_that_cancel_raise_no_alarm(count, dtype):
    for seed in range(4):
        assert_consistent(cancelling, X[:, :1].astype(dtype), np.zeros(count, "int64"), seed=seed)


def test_an_error_as_small_as_a_sums_rounding_is_caught_where_no_sum_explains_it():
    leaky = Op("leaky", lambda x: x, np.zeros_like, composite=lambda x: x - x + 1.2e-7)
    assert compare(leaky, X, order=0).culprit.op == "leaky"
    # These terms are a hundredth of the size, and so is their rounding.
    report = compare(lambda x: x.sum(1) - x.flip(1).sum(1) + leaky(x[:, 0]), X / 100, order=0)
    assert report.culprit.op == "leaky"


@pytest.mark.parametrize(
    "tied",
    [
        lambda y: twinstep.maximum(y.detach(), twinstep.minimum(y, y.detach())),
        lambda y: F.relu(y - y.detach()) - F.relu(y.detach() - y),
        lambda y: twinstep.stack([y.exp(), y.detach().exp()]).min(0).maximum(y.detach().exp()),
    ],
)
def test_a_tie_with_a_detached_copy_is_no_alarm_and_hides_no_fault(tied):
    assert_consistent(lambda x: tied(x.tanh()), X)
    wrong = Op("wrong", lambda x: x, np.sin, lambda g, x: g * x.cos() * 1.01)
    assert compare(lambda x: tied(x.tanh()) + wrong(x), X).culprit.op == "wrong"


def test_terms_that_cancel_exactly_in_most_roundings_raise_no_alarm():
    # It squares logsumexp(log_softmax(x)), which is 0 or one rounding error.
    assert not Examination(random_subject(31, 8186)).failures

"""The calls in tensor_calls.txt give Paddle's results and gradients, in every lane."""

import ast
import functools
from pathlib import Path

import numpy as np
import paddle
import pytest

import twinstep as ts

_random = np.random.default_rng(0)
INPUTS = {
    "s": np.array(0.7),
    "v": _random.normal(size=4),
    "w": _random.normal(size=3),
    "a": _random.normal(size=(3, 4)),
    "b": _random.normal(size=(3, 4)),
    "t": _random.normal(size=(2, 3, 4)),
    "pos": _random.uniform(0.1, 0.9, (3, 4)),
    "square": _random.normal(size=(3, 3)) + 3 * np.eye(3),
    "holes": np.array([[1, np.nan, 0.2], [3, 2, -1], [np.nan, 0.1, 5]]),
    "empty": np.zeros((0, 3)),
    "mask": _random.random((3, 4)) < 0.5,
    "i": np.array([2, 0, 1, 1]),
    "grid": np.array([[0, 1], [2, 1], [1, 0]]),
}
LINES = Path(__file__).with_name("tensor_calls.txt").read_text().splitlines()
CALLS = [line for line in LINES if line and not line.startswith("#")]


def tensors_in(result):
    if isinstance(result, list | tuple):
        return [tensor for part in result for tensor in tensors_in(part)]
    return [result]


def source_of(line):
    return line.removeprefix("sized: ").removeprefix("values: ")


def names_in(line):
    nodes = ast.walk(ast.parse(source_of(line)))
    return sorted({getattr(node, "id", None) for node in nodes} & INPUTS.keys())


def function_of(p, line):
    return eval(
        f"lambda {', '.join(names_in(line))}: {source_of(line)}", {"p": p, "np": np, "inf": np.inf}
    )


def results_and_gradients(p, line, *inputs, call=None):
    """Return the call's tensors, then the gradients of a fixed nonlinear function of them."""
    tracked = [x for x in inputs if x.dtype == p.float64 and "values: " not in line]
    for x in tracked:
        x.stop_gradient = False
    results = tensors_in((call or function_of(p, line))(*inputs))
    terms = []
    for result in results:
        if not result.stop_gradient and (result.is_floating_point() or result.is_complex()):
            flat = (p.as_real(result) if result.is_complex() else result).flatten()
            weights = p.cos(p.ones_like(flat).cumsum(0))
            terms.append((flat * weights).sum().astype("float64"))
    grads = p.grad(p.add_n(terms), tracked, allow_unused=True) if terms else []
    pairs = zip(grads, tracked, strict=False)
    return results + [p.zeros_like(x) if grad is None else grad for grad, x in pairs]


@functools.cache
def from_paddle(line):
    inputs = [paddle.to_tensor(INPUTS[name]) for name in names_in(line)]
    return [result.numpy() for result in results_and_gradients(paddle, line, *inputs)]


@pytest.mark.parametrize("line", CALLS)
def test_call_matches_paddle(run, line):
    if run.lane == "unbound" and line.startswith("sized: "):
        pytest.skip("what the call means depends on the sizes")
    arrays = [INPUTS[name] for name in names_in(line)]
    assert_matches(run(functools.partial(results_and_gradients, ts, line), *arrays), line)


@pytest.mark.parametrize("line", CALLS)
def test_traced_call_matches_paddle(line):
    traced = ts.jit.to_static(function_of(ts, line), full_graph=True)
    inputs = (ts.to_tensor(INPUTS[name]) for name in names_in(line))
    results = results_and_gradients(ts, line, *inputs, call=traced)
    assert_matches([result.numpy() for result in results], line)


def assert_matches(results, line):
    expected = from_paddle(line)
    assert [(x.shape, x.dtype) for x in results] == [(x.shape, x.dtype) for x in expected]
    for position, (got, wanted) in enumerate(zip(results, expected, strict=True)):
        # Paddle passes scalar arguments, such as an exponent or a scale, as float32.
        np.testing.assert_allclose(got, wanted, rtol=1e-6, atol=1e-7, err_msg=f"result {position}")


@pytest.mark.parametrize("key", [np.s_[:], np.s_[0], np.s_[:, 1], np.s_[1:, ::2]])
@pytest.mark.parametrize("batch_axis", [None, 0])
@pytest.mark.parametrize("function", ["jacobian", "hessian"])
def test_jacobian_and_hessian_match_paddle(function, batch_axis, key):
    def derivatives(p):
        x = p.to_tensor(INPUTS["v" if batch_axis is None else "a"], stop_gradient=False)
        y = p.sin(x) * p.sum(x * x, -1, keepdim=True)
        y = y if function == "jacobian" else y.sum(-1)
        found = getattr(p.autograd, function)(y, x, batch_axis)
        return found.shape, found[key].numpy()

    (shape, values), (expected_shape, expected) = derivatives(ts), derivatives(paddle)
    assert shape == expected_shape
    np.testing.assert_allclose(values, expected, rtol=1e-12, strict=True)

import itertools

import numpy as np
import pytest

import twinstep as ts
from twinstep.framework.passes import verify

F = ts.nn.functional


@pytest.mark.parametrize("batch", [4, -1])
def test_no_composite_is_left_and_the_old_variables_still_serve(batch):
    program = ts.static.Program()
    with ts.static.program_guard(program):
        x = ts.static.data("x", [batch, 3], "float64")
        x.stop_gradient = False
        y = F.gelu(F.layer_norm(ts.matmul(x, x, transpose_x=True), [3]))
        y = F.log_softmax(F.softmax(F.dropout(ts.gather(y, ts.to_tensor([2, 0, 2])), 0.5)))
        loss = ts.mean(y * y)
        (grad,) = ts.static.gradients(loss, x)
    before = program.ops
    lowered = ts.prim.decompose(program)
    verify(lowered)
    names = ["matmul", "gather", "dropout", "softmax", "log_softmax", "layer_norm", "gelu"]
    assert {"mean", *names, *(f"{name}_grad" for name in names)} <= set(before)
    assert program.ops == before
    assert {call.op.kind for call in lowered.instructions} == {"primitive"}
    results = []
    for candidate, fetch in [
        (program, grad),
        (lowered, grad),
        (ts.prim.decompose(lowered), grad.name),
    ]:
        ts.seed(0)
        feed = {"x": np.cos(np.arange(12.0)).reshape(4, 3)}
        results += ts.static.Executor(compiled=False).run(candidate, feed, [fetch])
    np.testing.assert_allclose(results[1:], [results[0]] * 2, rtol=1e-9)


@pytest.mark.parametrize("flags", list(itertools.product([False, True], repeat=2)))
@pytest.mark.parametrize("x_batch", [None, (), (2,), (3, 1)])
@pytest.mark.parametrize("y_batch", [None, (), (2,), (0, 1)])
def test_matmul_and_its_gradients_against_einsum(run, x_batch, y_batch, flags):
    if x_batch == (3, 1) and y_batch == (0, 1):
        x_batch = (1, 1)
    rng = np.random.default_rng(0)
    sizes = {"m": 3, "k": 4, "n": 5}
    x_axes = "k" if x_batch is None else "km" if flags[0] else "mk"
    y_axes = "k" if y_batch is None else "nk" if flags[1] else "kn"
    x = rng.normal(size=(x_batch or ()) + tuple(map(sizes.get, x_axes)))
    y = rng.normal(size=(y_batch or ()) + tuple(map(sizes.get, y_axes)))
    out_axes = "".join(axis for axis in "mn" if axis in x_axes + y_axes)

    def product(x, y):
        return np.einsum(f"...{x_axes},...{y_axes}->...{out_axes}", x, y)

    upstream = rng.normal(size=product(x, y).shape)

    def with_gradients(x, y, upstream):
        x.stop_gradient = y.stop_gradient = False
        out = ts.matmul(x, y, *flags)
        return [out, *ts.grad(out, [x, y], upstream)]

    def linear_gradient(function, like):
        units = np.eye(like.size).reshape(like.size, *like.shape)
        return np.reshape([np.sum(function(unit) * upstream) for unit in units], like.shape)

    expected = [product(x, y)]
    expected.append(linear_gradient(lambda unit: product(unit, y), x))
    expected.append(linear_gradient(lambda unit: product(x, unit), y))
    for actual, wanted in zip(run(with_gradients, x, y, upstream), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-12, strict=True)


@pytest.mark.parametrize("name", ["max", "min"])
def test_the_extreme_of_an_axis_that_turns_out_empty_raises(name):
    program = ts.static.Program()
    with ts.static.program_guard(program):
        y = getattr(ts, name)(ts.static.data("x", [-1, 2]), axis=0)
    lowered, executor = ts.prim.decompose(program), ts.static.Executor()
    x = np.array([[1, 4], [3, 2]], "float32")
    np.testing.assert_array_equal(executor.run(lowered, {"x": x}, [y])[0], getattr(x, name)(0))
    with pytest.raises(ValueError, match="no elements to choose from"):
        executor.run(lowered, {"x": x[:0]}, [y])

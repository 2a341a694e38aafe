"""`cond` and `while_loop` give the same values and gradients in every mode."""

import numpy as np
import pytest

import twinstep as paddle
from twinstep import prim, static
from twinstep.jit import to_static
from twinstep.static.control_flow import cond, while_loop


def run_eagerly(function, examples, order):
    for arrays in examples:
        inputs = [paddle.to_tensor(array, stop_gradient=False) for array in arrays]
        yield [x.numpy() for x in with_derivatives(function, inputs, order)]


def run_traced(function, examples, order):
    return run_eagerly(to_static(function, full_graph=True), examples, order)


def run_traced_with_gradients(function, examples, order):
    whole = to_static(lambda *inputs: with_derivatives(function, inputs, order), full_graph=True)
    for arrays in examples:
        yield [
            x.numpy() for x in whole(*(paddle.to_tensor(a, stop_gradient=False) for a in arrays))
        ]


def run_built(function, examples, order, transform=lambda program: program):
    program = static.Program()
    with static.program_guard(program):
        inputs = [static.data(f"x{at}", [-1] * x.ndim, x.dtype) for at, x in enumerate(examples[0])]
        for x in inputs:
            x.stop_gradient = False
        fetches = with_derivatives(function, inputs, order)
    program = transform(program)
    for arrays in examples:
        yield static.Executor().run(program, {f"x{at}": x for at, x in enumerate(arrays)}, fetches)


def run_decomposed(function, examples, order):
    return run_built(function, examples, order, prim.decompose)


def with_derivatives(function, inputs, order):
    """Return the result, and then its derivatives with respect to the last input."""
    results = [function(*inputs)]
    for _ in range(order):
        (grad,) = paddle.grad(results[-1].sum(), inputs[-1], create_graph=True, allow_unused=True)
        results.append(paddle.zeros_like(inputs[-1]) if grad is None else grad)
    return results


@pytest.fixture(
    params=[run_eagerly, run_traced, run_traced_with_gradients, run_built, run_decomposed]
)
def check(request):
    def check(function, expected, *examples):
        examples = [[np.array(x, "float64") for x in example] for example in examples]
        wanted = [expected(*example) for example in examples]
        runs = request.param(function, examples, len(wanted[0]) - 1)
        for results, arrays in zip(runs, wanted, strict=True):
            for result, array in zip(results, arrays, strict=True):
                np.testing.assert_allclose(result, np.array(array, "float64"), 1e-10, strict=True)

    return check


def test_cond_to_the_second_order(check):
    check(
        lambda x: cond(x.sum() > 0, lambda: x**3, lambda: paddle.sin(x)),
        lambda x: (x**3, 3 * x**2, 6 * x) if x.sum() > 0 else (np.sin(x), np.cos(x), -np.sin(x)),
        *([[1, 2]], [[-1, -2]], [[3, 1, -2]], [[]]),
    )


def test_the_branch_not_taken_neither_fails_nor_spreads_nan(check):
    def function(at, x):
        index = at.astype("int64")
        return cond(index < 2, lambda: paddle.log(x[index]), lambda: x.sum())

    check(
        function,
        lambda at, x: (np.log(x[1]), [0, 1 / x[1]]) if at < 2 else (x.sum(), [1, 1]),
        *((1, [0, 2]), (5, [0, -1])),
    )


def test_gradients_stop_inside_a_branch_as_they_do_outside(check):
    def stopped(x):
        with paddle.no_grad():
            double = x * 2
        return x * x.detach() + double

    check(
        lambda x: cond(x > 0, lambda: stopped(x), x.detach) + x,
        lambda x: (x * x + 3 * x, x + 1) if x > 0 else (2 * x, 1),
        *([3], [-3]),
    )


def test_branches_of_different_sizes(check):
    check(
        lambda x: cond(
            x[0] > 0,
            lambda: paddle.concat([x, x * x]),
            lambda: x[1:] + paddle.ones([x.shape[0] - 1], "float64"),
        ),
        lambda x: (np.r_[x, x * x], 1 + 2 * x) if x[0] > 0 else (x[1:] + 1, np.arange(len(x)) > 0),
        *([[1, 2]], [[-1, 2]], [[-1, 2, 3]]),
    )


def test_a_branch_writes_to_a_tensor_around_it(check):
    def function(x):
        y = x * 1

        def write():
            y[0] = x[1] * x[1]

        cond(x[0] > 0, write)
        return y

    check(
        function,
        lambda x: ([x[1] ** 2, x[1]], [0, 2 * x[1] + 1]) if x[0] > 0 else (x, [1, 1]),
        *([[1, 3]], [[-1, 3]]),
    )


def power(n, x):
    start = [paddle.zeros([], "float64"), {"y": paddle.ones_like(x)}]
    return while_loop(lambda i, _: i < n, lambda i, s: (i + 1, {"y": s["y"] * x}), start)[1]["y"]


def test_a_loop_to_the_third_order(check):
    check(
        power,
        lambda n, x: [np.prod(n - np.arange(k)) * x ** (n - k) for k in range(4)],
        *((4, [2, 3]), (0, [2, 3]), (5, [0.5, 2, 1])),
    )


def test_a_loop_variable_that_grows(check):
    def function(x):
        return while_loop(lambda y: y.sum() < 10, lambda y: paddle.concat([y, x * 2]), [x])[0]

    def expected(x):
        count = max(int(np.ceil((10 - x.sum()) / (2 * x.sum()))), 0)
        return np.r_[x, np.tile(2 * x, count)], np.full_like(x, 1 + 2 * count)

    check(function, expected, [[1, 1]], [[1, 2]], [[20]])


def test_nested_control_flow_that_fills_a_buffer(check):
    def function(x):
        out = paddle.zeros([3], "float64")

        def body(i):
            out[i] = cond(x[i] > 0, lambda: power(i.astype("float64") + 1, x[i]), lambda: -x[i])
            return paddle.increment(i)

        while_loop(lambda i: i < 3, body, [paddle.zeros([], "int64")])
        return out

    n = np.arange(1, 4)
    check(
        function,
        lambda x: (np.where(x > 0, x**n, -x), np.where(x > 0, n * x ** (n - 1), -1)),
        *([[2, -3, 4]], [[-2, 3, -4]]),
    )


def test_one_trace_serves_both_branches_and_every_count():
    @to_static
    def function(n, x):
        return cond(n > 2, lambda: power(n, x), lambda: -x)

    for n, wanted in [(3, 8), (1, -2), (5, 32)]:
        assert function(paddle.to_tensor(n, "float64"), paddle.to_tensor(2.0)).item() == wanted
    assert function.counts.traced == 1
    assert function.programs[0].ops.count("cond") == 1


def test_python_effects_happen_only_on_the_path_taken(recwarn):
    log = []

    @to_static
    def function(x):
        y = cond(x > 0, lambda: log.append("up") or x, lambda: log.append("down") or -x)
        return while_loop(lambda y: y > 0, lambda y: log.append("loop") or y - 1, [y])[0]

    assert [function(paddle.to_tensor(n)).item() for n in (2, -1)] == [0, 0]
    assert log == ["up", "loop", "loop", "down", "loop"]


def test_effects_without_an_assignment_are_seen_too(recwarn):
    def extend(items):
        items += [0]

    @to_static
    def function(x):
        factors, items = iter([2, 3, 4]), []
        push = items.append

        def body(i, y):
            for factor in factors:
                return i + 1, y * factor

        cond(x > 0, lambda: push(0))
        cond(x > 1, lambda: extend(items))
        return while_loop(lambda i, y: i < 3, body, [paddle.zeros([]), x])[1].item(), len(items)

    assert [function(paddle.to_tensor(n)) for n in (0, 1, 2)] == [(0, 0), (24, 1), (48, 2)]


def test_a_parameter_of_the_branch_not_taken_gets_no_gradient():
    left, right = paddle.nn.Linear(1, 1), paddle.nn.Linear(1, 1)
    function = to_static(lambda x: cond(x > 0, lambda: left(x), lambda: right(x)))
    function(paddle.ones([1])).backward()
    assert (left.bias.grad.item(), right.bias.grad) == (1, None)


def test_dropout_in_a_loop_draws_what_eager_mode_draws():
    def function(x):
        body = lambda i, y: (i + 1, y + paddle.nn.functional.dropout(x, 0.5))  # noqa: E731
        return while_loop(lambda i, y: i < 3, body, [paddle.zeros([]), x * 0])[1]

    results = []
    for run in (function, to_static(function)):
        paddle.seed(1)
        x = paddle.to_tensor(np.ones(64, "float32"), stop_gradient=False)
        y = run(x)
        y.sum().backward()
        np.testing.assert_array_equal(x.grad, y)
        results.append([y.tolist(), paddle.rand([]).item()])
    assert results[0] == results[1]
    assert set(results[0][0]) == {0, 2, 4, 6}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: cond(x > 0, lambda: x, lambda: x), "exactly one element"),
        (lambda x: cond(x[0] > 0, lambda: x, lambda: (x, x)), "same structure"),
        (lambda x: cond(x[0] > 0, lambda: x, lambda: x > 0), "one way"),
        (lambda x: while_loop(lambda y: y[0] > 0, lambda y: (y, y), [x]), "2 values for 1"),
        (lambda x: while_loop(lambda y: y.sum() > 0, lambda y: y.sum(), [x]), "one way"),
    ],
)
def test_what_a_program_cannot_hold_is_an_error(build, message):
    with static.program_guard(static.Program()), pytest.raises(ValueError, match=message):
        build(static.data("x", [2]))

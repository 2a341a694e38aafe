"""Python's own control flow on tensor values."""

import numpy as np
import pytest

import twinstep as paddle
from twinstep.jit import TracingWarning, to_static
from twinstep.static.tracing.export import export
from twinstep.static.tracing.input_spec import InputSpec


def collatz(n):
    steps = 0
    while n != 1:
        if steps > 5:
            break
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return n, steps


def test_each_path_is_traced_once():
    function = to_static(collatz, full_graph=True)
    for start, wanted in [(1, (1, 0)), (8, (1, 3)), (5, (1, 5))] * 3:
        n, steps = function(paddle.to_tensor(start))
        assert (n.item(), steps) == wanted
    assert (function.counts.traced, function.counts.reused) == (3, 6)


def test_a_path_not_taken_changes_nothing_and_raises_nothing(as_in_eager):
    def scenario(compiled):
        table, total = paddle.arange(3.0), paddle.zeros([])

        @compiled
        def function(index):
            total.add_(paddle.rand([]))
            if index < 3:
                total.add_(table[index])
            return total * 1

        for index in (1, 7, 2, 9, 0):
            yield function(paddle.to_tensor(index))

    assert as_in_eager(scenario, full_graph=True).counts == (3, 2, 0)


def test_a_size_that_depends_on_data_is_guarded(as_in_eager):
    def function(x):
        positive = x[x > 0]
        return x if positive.shape[0] == 0 else positive.sum() / len(positive)

    def scenario(compiled):
        traced = compiled(function)
        for values in ([1, 2], [-1, -2], [3, -1], [4, 5], [-3, -3]):
            yield traced(paddle.to_tensor(values, "float32"))

    assert as_in_eager(scenario).counts == (2, 3, 0)


def test_a_value_that_always_differs_ends_in_eager_mode_or_an_error():
    def function(x):
        return x * x.sum().item()

    lenient, strict = to_static(function), to_static(function, full_graph=True)
    with pytest.warns(TracingWarning, match=r"runs eagerly.*test_branches.py:\d+") as caught:
        assert [lenient(paddle.to_tensor(n + 0.0)).item() for n in range(20)] == [
            n * n for n in range(20)
        ]
    assert len(caught) == 1
    assert lenient.counts.eager >= 15
    with pytest.raises(RuntimeError, match=r"differs on every call.*test_branches.py:\d+"):
        for n in range(20):
            assert strict(paddle.to_tensor(n + 0.0)).item() == n * n


@pytest.mark.parametrize("order", [(1, 9, 2, 8), (9, 1, 8, 2)])
def test_an_error_can_be_caught_inside(order):
    table = paddle.arange(3.0)

    @to_static
    def function(index):
        try:
            return paddle.gather(table, index)
        except IndexError:
            return paddle.to_tensor(-1.0)

    for index in order:
        assert function(paddle.to_tensor(index)).item() == (index if index < 3 else -1)


def test_an_op_that_is_only_a_check_is_kept():
    @to_static
    def is_positive_definite(matrix):
        try:
            paddle.linalg.cholesky(matrix)
        except (ValueError, np.linalg.LinAlgError):
            return False
        return True

    signs = (1, 1, -1, 1)
    assert [is_positive_definite(paddle.eye(2) * k) for k in signs] == [k > 0 for k in signs]
    assert is_positive_definite.counts.reused == 2


def test_an_exported_program_keeps_unknown_sizes_and_refuses_branches():
    layer = paddle.nn.Linear(2, 3)
    program, result = export(lambda x, k: {"y": layer(x) * k}, [InputSpec([-1, 2]), 2.0])
    assert result == {"dict": [["y", "tensor"]]}
    assert str(program.outputs[0].type) == "float32[-1, 3]"
    assert (list(program.feeds), len(program.state)) == (["x"], 2)
    with pytest.raises(RuntimeError, match=r"(?s)static.nn.cond.*test_branches.py:\d+"):
        export(collatz, [InputSpec.from_numpy(np.array(1))])

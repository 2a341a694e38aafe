"""Arguments, results, writes and shared memory, against eager mode."""

import collections
import copy
import dataclasses
import gc
import pickle
import weakref

import numpy as np
import pytest

import twinstep as paddle
from twinstep import nn
from twinstep.jit import TracingWarning, not_to_static, to_static
from twinstep.static.tracing import cache
from twinstep.static.tracing.input_spec import InputSpec

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True, slots=True)
class Batch:
    x: paddle.Tensor
    scale: float


class Doubler(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(2, 2)

    @to_static
    def forward(self, x):
        return self.linear(x) * 2


def test_nests_go_in_and_out(as_in_eager):
    def function(batch, *rest, table, **more):
        total = batch.x * batch.scale + sum(rest) + table["a"][0].first + more["z"]
        return {
            "b": Batch(total, 2.0),
            3: [Pair(total.sum(), None), (total.shape, "text", np.ones(2))],
        }

    def scenario(compiled):
        traced = compiled(function)
        for _ in range(3):
            a, b, c, d, e = (paddle.rand([2]) for _ in range(5))
            result = traced(Batch(a, 0.5), b, c, table={"a": [Pair(d, 1)]}, z=e)
            yield result["b"].x, result[3]
            result[3][1][2][0] = 7
            result[3].clear()

    assert as_in_eager(scenario).counts == (2, 1, 0)


def test_a_function_given_as_an_argument(as_in_eager):
    def scenario(compiled):
        apply = compiled(lambda function, x: function(x))
        for k in (2.0, 2.0, 3.0):
            weight = paddle.rand([2])
            yield apply(lambda x: x * weight * k, paddle.rand([2]))  # noqa: B023

    assert as_in_eager(scenario).counts == (1, 2, 0)


def test_arguments_and_outside_objects_come_back_as_themselves():
    layer, box = nn.Linear(1, 1), []

    @to_static
    def function(x, items):
        y = x + 1
        return x, items, layer.weight, box, y, y

    for _ in range(2):
        x, items = paddle.ones([1]), [1]
        *given, y, again = function(x, items)
        assert all(a is b for a, b in zip(given, (x, items, layer.weight, box), strict=True))
        assert y is again
    assert function.counts.reused == 1


def test_changes_to_a_container_argument_reach_the_caller(as_in_eager):
    def function(batch, log):
        batch["x"] = batch["x"] * 2
        log.append(batch["x"].sum())

    def scenario(compiled):
        traced, only_replaces = compiled(function), compiled(lambda batch: function(batch, []))
        for _ in range(3):
            batch, log = {"x": paddle.rand([2])}, []
            traced(batch, log)
            only_replaces(batch)
            yield batch, log

    as_in_eager(scenario)


def write_and_read(a, b):
    a[0] = 5.0
    a.add_(b)
    return b * 1


PAIRS = {
    "apart": lambda x: (x[:3].clone(), x[3:].clone()),
    "the same": lambda x: (x[:3].clone(),) * 2,
    "one view twice": lambda x: (x[:3],) * 2,
    "overlapping": lambda x: (x[1:4], x[:3]),
    "overlapping elsewhere": lambda x: (x[2:5], x[1:4]),
    "reversed": lambda x: (x[:3], x[:3][::-1]),
    "disjoint": lambda x: (x[:3], x[3:]),
    "detached": lambda x: ((y := x[:3].clone()).detach(), y),
    "base and view": lambda x: ((y := x[:3].clone()), y[::-1]),
    "a view and a stranger": lambda x: (x[2:5], x[:3].clone()),
}


@pytest.mark.parametrize("first", PAIRS)
def test_writes_reach_the_caller_however_the_arguments_alias(as_in_eager, first):
    def scenario(compiled):
        function = compiled(write_and_read)
        for name in [first, *PAIRS, *PAIRS]:
            x = paddle.rand([6])
            a, b = PAIRS[name](x)
            yield name, function(a, b), a, b, x

    assert as_in_eager(scenario, full_graph=True).counts[0] >= 2


def test_a_value_that_turns_out_to_overlap_its_target():
    @to_static
    @paddle.no_grad()
    def function(a, b):
        a.scale_(2.0)
        a.set_value(b)

    x = paddle.arange(4.0)
    with pytest.warns(TracingWarning, match="memory that an argument shares"):
        function(x[:3], x[1:])
    assert x.tolist() == [2, 4, 3, 3]


def test_an_argument_that_is_also_reached_as_state(as_in_eager):
    def scenario(compiled):
        state = paddle.zeros([3])
        function = compiled(lambda x: (state.add_(paddle.ones([3])), x * 2, x is state)[1:])
        for pick in (paddle.ones([3]), state, state[::-1], state.detach(), paddle.ones([3])) * 2:
            yield function(pick), state

    as_in_eager(scenario)


def test_views_held_outside_follow_their_base(as_in_eager):
    def scenario(compiled):
        base = paddle.zeros([2, 2])
        row, column = base[0], base[:, 0]
        function = compiled(lambda x: (row.add_(x), column.sum())[1])
        for _ in range(4):
            yield function(paddle.rand([2])), base, row, column
            base[1] = 3.0

    assert as_in_eager(scenario).counts == (3, 1, 0)


def test_returned_views_share_memory(as_in_eager):
    def function(x):
        y = x * 2
        return x[0], x.detach(), y, y[1:], y.reshape([-1])

    def scenario(compiled):
        traced = compiled(function)
        for _ in range(3):
            x = paddle.rand([2, 2])
            results = traced(x)
            for at, result in enumerate(results):
                result[0] = float(at)
                yield x, results

    assert as_in_eager(scenario).counts == (2, 1, 0)


def test_a_row_chosen_by_a_tensor(as_in_eager):
    def scenario(compiled):
        x, read, view = (
            paddle.rand([3, 2]),
            compiled(lambda x, t: x[t] * 2),
            compiled(lambda x, t: x[t]),
        )
        for t in map(paddle.to_tensor, (0, 2, -2)):
            view(x, t).scale_(3.0)
            yield read(x, t), x

    outcome = as_in_eager(scenario)
    assert outcome.counts == (4, 2, 0)
    assert outcome.functions[0].programs[0].ops == ["take", "multiply"]


def test_slices_of_a_data_set_share_one_trace():
    data, function = paddle.arange(40.0).reshape([10, 4]), to_static(lambda x, y: (x * y).sum())
    for at in range(8):
        rows = data[at : at + 2]
        wanted = (rows.numpy()[:, :-1] * rows.numpy()[:, 1:]).sum()
        assert function(rows[:, :-1], rows[:, 1:]).item() == wanted
    assert function.counts.traced == 1


def test_a_result_is_never_changed_by_a_later_call():
    state = paddle.zeros([2])
    function = to_static(
        lambda: (state.clone(), state.add_(paddle.ones([2])).clone(), paddle.to_tensor([7.0]))
    )
    results = [function() for _ in range(3)]
    results[1][2][0] = 0.0
    assert [[x.tolist()[0] for x in result] for result in (*results, function())] == [
        [0, 1, 7],
        [1, 2, 0],
        [2, 3, 7],
        [3, 4, 7],
    ]


def test_changing_the_shape_of_an_argument_in_place(as_in_eager):
    def function(x):
        x.unsqueeze_(0)
        return x + 1, x.shape

    def scenario(compiled):
        traced = compiled(function)
        for _ in range(3):
            x = paddle.rand([3])
            yield traced(x), x

    as_in_eager(scenario)


def test_copies_made_inside(as_in_eager):
    def scenario(compiled):
        function = compiled(
            lambda x: (copy.deepcopy(x * 2), paddle.Tensor(x + 1), paddle.to_tensor(x))
        )
        for _ in range(3):
            yield function(paddle.rand([2]))

    as_in_eager(scenario)


@pytest.mark.parametrize("first", [0, 1, 3])
def test_a_size_seen_first_does_not_poison_later_ones(first):
    function = to_static(lambda x: (x.squeeze() + 1).reshape([len(x), 2]).sum(0), full_graph=True)
    for size in (first, 0, 1, 2, 3, 1, 0):
        np.testing.assert_array_equal(function(paddle.ones([size, 2])), [2 * size] * 2)
    assert function.counts.traced == 4


def test_the_caches_are_bounded(monkeypatch):
    monkeypatch.setattr(cache, "SIGNATURES_KEPT", 4)
    monkeypatch.setattr(cache, "TRACES_KEPT", 2)
    function = to_static(lambda x, k: x + k)
    for size in range(8):
        for k in range(4):
            assert function(paddle.zeros([size]), k).tolist() == [k] * size
    assert function.explain().count("trace for") == 8


def test_a_trace_keeps_neither_its_arguments_nor_its_results():
    function = to_static(lambda x: paddle.tanh(x * 2))
    leaf = paddle.ones([2])
    leaf.stop_gradient = False
    x = leaf * 1
    result = function(x)
    references = list(map(weakref.ref, (x, x._node, x._data, result, result._data)))
    del x, result
    gc.collect()
    assert [reference() for reference in references] == [None] * 5


def test_each_instance_has_its_own_method_and_can_be_collected():
    first, x = Doubler(), paddle.ones([1, 2])
    first(x)
    for other in (Doubler(), copy.deepcopy(first), pickle.loads(pickle.dumps(first))):
        other.linear.bias.set_value(paddle.ones([2]))
        for _ in range(2):
            np.testing.assert_allclose(
                other(x), 2 * other.linear.weight.numpy().sum(0)[None] + 2, 1e-5
            )
        assert other.forward.counts.reused == 1
    reference = weakref.ref(first)
    del first
    gc.collect()
    assert reference() is None


def test_a_converted_layer_can_be_copied():
    layer = to_static(nn.Linear(1, 1))
    layer(paddle.ones([1]))
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        twin.bias.set_value(paddle.to_tensor([5.0]))
        assert (twin(paddle.zeros([1])).item(), layer(paddle.zeros([1])).item()) == (5, 0)


def test_input_spec_checks_and_converts_the_arguments():
    function = to_static(lambda x, y: x + y["a"], [InputSpec([-1, 2]), {"a": InputSpec([2])}])
    ones = np.ones(2, "float32")
    assert function(np.ones((3, 2), "float32"), {"a": ones}).shape == [3, 2]
    assert function([[1, 2]], y={"a": ones}).tolist() == [[2, 3]]
    for wrong in (paddle.ones([3]), paddle.ones([1, 3]), paddle.ones([1, 2], "float64")):
        with pytest.raises(ValueError, match="does not fit InputSpec"):
            function(wrong, {"a": ones})


def test_not_to_static_runs_on_every_call_without_a_warning(recwarn):
    calls = []
    note = not_to_static(lambda x: calls.append(x.item()) or x + 1)
    function = to_static(lambda x: note(x * 2) * 3)
    assert [function(paddle.to_tensor(n)).item() for n in range(3)] == [3, 9, 15]
    assert calls == [0, 2, 4]
    assert not recwarn


def test_explain_names_what_is_guarded_and_what_changed():
    layer = nn.Dropout(0.5)
    function = to_static(lambda x: layer(x))
    function(paddle.ones([2]))
    layer.eval()
    function(paddle.ones([2]))
    text = function.explain()
    assert "trace for (float32[2])" in text
    assert "layer.p" in text
    assert f"traced at {__file__}:" in text
    assert "layer.training changed from True to False" in text


def test_a_returned_closure_is_made_again():
    function = to_static(lambda x: lambda y=x * 2: y)
    with pytest.warns(TracingWarning, match="returns a new function"):
        assert [function(paddle.to_tensor(n))().item() for n in range(3)] == [0, 2, 4]

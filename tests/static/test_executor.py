import networkx
import numpy as np
import pytest

import twinstep as ts
from twinstep import static

F = ts.nn.functional
X = np.cos(np.arange(24, dtype="float32")).reshape(6, 4)
LABELS = np.arange(6) % 3


@pytest.fixture(params=[True, False], ids=["compiled", "interpreted"])
def executor(request):
    return static.Executor(compiled=request.param)


class Classifier:
    def __init__(self):
        self.main, self.startup = static.Program(), static.Program()
        with static.program_guard(self.main, self.startup):
            x = static.data("x", [-1, 4])
            label = static.data("label", [None], "int64")
            self.layer = ts.nn.Linear(4, 3)
            self.logits = self.layer(F.dropout(x, 0.5))
            self.loss = F.cross_entropy(self.logits, label)
            ts.optimizer.Adam(0.1).minimize(self.loss)
        self.feed = {"x": X, "label": LABELS}


def test_minimize_follows_gradient_descent(executor):
    program = static.Program()
    with static.program_guard(program, static.Program()):
        weight = ts.create_parameter([4], "float32")
        loss = ts.mean((static.data("x", [-1, 4]) @ weight - 1) ** 2)
        ts.optimizer.SGD(0.1).minimize(loss)
    expected = weight.numpy().astype("float64")
    for rows in (6, 1, 3):
        (value,) = executor.run(program, {"x": X[:rows]}, [loss])
        error = X[:rows] @ expected - 1
        expected -= 0.1 * 2 * error @ X[:rows] / rows
        np.testing.assert_allclose(value, np.mean(error**2), rtol=1e-5)
        np.testing.assert_allclose(weight.numpy(), expected, rtol=1e-5)


def test_a_test_clone_shares_parameters_but_neither_trains_nor_drops(executor):
    model = Classifier()
    clone = model.main.clone(for_test=True)
    executor.run(model.main, model.feed)
    weight, bias = model.layer.weight.numpy(), model.layer.bias.numpy()
    for _ in range(2):
        (logits,) = executor.run(clone, {"x": X}, [model.logits])
        np.testing.assert_allclose(logits, X @ weight + bias, atol=1e-6)
    assert not clone.updates() and not any(name.endswith("_grad") for name in clone.ops)


def test_the_startup_program_restores_the_first_values(executor):
    model = Classifier()
    first = model.layer.weight.numpy()
    for _ in range(2):
        executor.run(model.main, model.feed)
        assert not np.array_equal(model.layer.weight.numpy(), first)
        executor.run(model.startup)
        np.testing.assert_array_equal(model.layer.weight.numpy(), first)


def test_training_resumes_from_a_checkpoint(executor, tmp_path):
    def build():
        with ts.utils.unique_name.guard():
            return Classifier()

    def train(model):
        return [executor.run(model.main, model.feed, model.loss)[0] for _ in range(3)]

    first, second = build(), build()
    train(first)
    static.save(first.main, tmp_path / "checkpoint")
    expected = train(first)
    static.load(second.main, tmp_path / "checkpoint")
    assert train(second) == expected
    with pytest.raises(ValueError, match="missing"):
        second.main.set_state_dict({})


def test_results_and_copies_of_parameters_are_the_callers(executor):
    model = Classifier()
    executor.run(model.main, model.feed)
    held = model.layer.weight.clone()
    results = executor.run(model.main, model.feed, [model.loss, model.layer.weight, "x"])
    kept = [result.copy() for result in [*results, held.numpy()]]
    for _ in range(2):
        executor.run(model.main, model.feed, [model.loss, model.layer.weight, "x"])
    for result, copy in zip([*results, held.numpy()], kept, strict=True):
        np.testing.assert_array_equal(result, copy)
    assert not np.shares_memory(results[2], X)


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"x": X[:, :3]}, ValueError, r"'x' must be float32\[6, 4\]"),
        ({"x": X[0]}, ValueError, "'x' must be"),
        ({"x": X.astype("float64")}, ValueError, "'x' must be float32"),
        ({"label": [0.5] * 6}, ValueError, "'label' must be int64"),
        ({"label": LABELS[:5]}, ValueError, "6.*5|5.*6"),
        ({"label": LABELS + 1}, IndexError, "index 3"),
        ({"label": None}, ValueError, "lacks 'label'"),
        ({"lable": LABELS}, ValueError, "lable"),
    ],
)
def test_a_bad_feed_names_its_cause_and_changes_nothing(executor, change, error, words):
    model = Classifier()
    executor.run(model.main, model.feed)
    before = [state.handle.numpy() for state in model.main.state.values()]
    feed = {name: value for name, value in (model.feed | change).items() if value is not None}
    with pytest.raises(error, match=rf"(?s)({words}).*test_executor\.py:\d+"):
        executor.run(model.main, feed, [model.loss])
    for state, value in zip(model.main.state.values(), before, strict=True):
        np.testing.assert_array_equal(state.handle.numpy(), value)


@pytest.mark.parametrize("shape", [(2, 3), (400,), (400, 300, 1), (300, 400)])
def test_a_feed_must_have_a_shape_that_is_fully_declared(executor, shape):
    with static.program_guard(main := static.Program()):
        doubled = static.data("x", [400, 300]) * 2
    with pytest.raises(ValueError, match=r"input 'x' must be float32\[400, 300\]"):
        executor.run(main, {"x": np.ones(shape, "float32")}, [doubled])


def test_a_bad_fetch_is_refused(executor):
    model = Classifier()
    for fetch, error in [
        ("nothing", ValueError),
        (Classifier().loss, ValueError),
        (None, TypeError),
    ]:
        with pytest.raises(error, match="fetch"):
            executor.run(model.main, model.feed, [fetch])


def test_feeds_as_users_bring_them(executor):
    program = static.Program()
    with static.program_guard(program):
        y = static.data("x", [-1, 4]) * 2
    read_only = X.copy()
    read_only.flags.writeable = False
    strided = np.repeat(X, 2, axis=1)[:, ::2]
    for x in (
        X.tolist(),
        strided,
        np.asfortranarray(X),
        read_only,
        X.astype(">f4"),
        ts.to_tensor(X),
    ):
        np.testing.assert_array_equal(
            executor.run(program, {"x": x}, y.name)[0], X * 2, strict=True
        )


def test_append_backward_names_the_gradients(executor):
    program = static.Program()
    with static.program_guard(program, static.Program()):
        layer = ts.nn.Linear(4, 2)
        pairs = static.append_backward(layer(static.data("x", [6, 4])).sum())
    assert [parameter.name for parameter, _ in pairs] == [layer.weight.name, layer.bias.name]
    weight, bias = executor.run(program, {"x": X}, [pairs[0][1], f"{layer.bias.name}@GRAD"])
    np.testing.assert_allclose(weight, np.tile(X.sum(0)[:, None], 2), atol=1e-6)
    np.testing.assert_array_equal(bias, [6, 6])


def test_unknown_sizes_stay_general(executor):
    program = static.Program()
    with static.program_guard(program):
        x = static.data("x", [-1, 4])
        halves = x.reshape([x.shape[0] * 2, 2])
        ones = ts.ones([ts.shape(x)[0] + 1])
    assert halves.shape == [-1, 2]
    for rows in (0, 1, 5):
        results = executor.run(program, {"x": X[:rows]}, [halves, ones])
        assert [result.shape for result in results] == [(rows * 2, 2), (rows + 1,)]
    assert executor.run(program, {"x": X}, ones)[0].shape == (7,)


def test_sizes_that_are_data(run):
    def ramp(lengths):
        return ts.zeros([lengths.max()], "int64") + ts.arange(lengths.max())

    assert run(ramp, [1, 3]).tolist() == [0, 1, 2]


def test_an_uneven_split_is_refused(run):
    with pytest.raises(ValueError, match="split"):
        run(lambda x: ts.split(x, 2, 1), np.ones((2, 3)))


def test_the_default_programs():
    ts.enable_static()
    assert not ts.in_dynamic_mode()
    y = static.data("default_input", [2]) + 1
    assert static.default_main_program().ops[-1] == "add"
    with pytest.raises(RuntimeError, match="no value"):
        bool(y.sum() > 0)
    assert static.Executor().run(feed={"default_input": [1, 2]}, fetch_list=[y])[0].tolist() == [
        2,
        3,
    ]
    ts.disable_static()
    with pytest.raises(RuntimeError, match="no value"):
        y + 1


def test_a_program_prints_and_converts_to_a_graph():
    program = static.Program()
    with static.program_guard(program):
        x = static.data("x", [-1, 3])
        ts.exp(x) * x
    assert str(program).splitlines() == [
        "program {",
        "  feed %x: float32[-1, 3]",
        "  %1: float32[-1, 3] = exp(%x)",
        "  %2: float32[-1, 3] = multiply(%1, %x)",
        "}",
    ]
    graph = program.to_networkx()
    order = [graph.nodes[node]["op"] for node in networkx.topological_sort(graph)]
    assert order == ["input", "exp", "multiply"] and graph.number_of_edges() == 3

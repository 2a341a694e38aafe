import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import twinstep as ts
from twinstep import nn, static


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def test_batch_norm_updates_its_statistics_and_a_test_clone_reads_them():
    x = normal(6, 2).astype("float32")
    main, startup = static.Program(), static.Program()
    with static.program_guard(main, startup):
        norm = nn.BatchNorm1D(2, momentum=0.5)
        data = static.data("x", [-1, 2])
        first, second = norm(data), nn.AlphaDropout()(norm(data))
    executor, test = static.Executor(), main.clone(for_test=True)
    executor.run(main, {"x": x}, [first])
    executor.run(main, {"x": x[:0]}, [first])
    mean, variance = 0.75 * x.mean(0), 0.25 + 0.75 * x.var(0)
    for result in executor.run(test, {"x": x}, [first, second]):
        assert_allclose(result, (x - mean) / np.sqrt(variance + 1e-5), 1e-5)
    assert_allclose([norm._mean.numpy(), norm._variance.numpy()], [mean, variance], 1e-5)
    executor.run(startup)
    assert norm._variance.tolist() == [1, 1]


def test_half_precision_input_meets_float32_parameters():
    x = ts.to_tensor(normal(4, 2, 2), "float16", stop_gradient=False)
    for layer in (nn.BatchNorm1D(2), nn.LayerNorm(2), nn.GroupNorm(1, 2)):
        result = layer(x)
        result.sum().backward()
        assert result.dtype is x.grad.dtype is ts.float16 and layer.weight.grad.dtype is ts.float32
        assert_allclose(result.numpy(), layer(x.astype("float32")).numpy(), atol=2e-3)


def test_lstm_with_unknown_lengths(run):
    x, lengths, lstm = normal(2, 3, 2), [3, 1], nn.LSTM(2, 2).double()
    w_ih, w_hh, b_ih, b_hh = (parameter.numpy() for parameter in lstm.parameters())
    expected, cells = np.zeros((2, 3, 2)), np.zeros((2, 2))
    for row, length in enumerate(lengths):
        hidden = np.zeros(2)
        for time in range(length):
            i, f, g, o = np.split(w_ih @ x[row, time] + w_hh @ hidden + b_ih + b_hh, 4)
            cells[row] = expit(f) * cells[row] + expit(i) * np.tanh(g)
            expected[row, time] = hidden = expit(o) * np.tanh(cells[row])

    def outputs_and_cells(x, lengths):
        outputs, (_, last) = lstm(x, sequence_length=lengths)
        return [outputs, last[0]]

    for result, value in zip(run(outputs_and_cells, x, lengths), (expected, cells), strict=True):
        assert_allclose(result, value)


def test_a_hooked_cell_is_called_for_each_step_with_the_same_result():
    x, runner, calls = ts.rand([2, 3, 2]), nn.RNN(nn.GRUCell(2, 3), is_reverse=True), []
    expected = runner(x, None, [2, 3])
    runner.cell.register_forward_pre_hook(lambda *_: calls.append(1))
    for result, value in zip(runner(x, None, [2, 3]), expected, strict=True):
        assert_allclose(result.numpy(), value.numpy(), atol=1e-6)
    assert len(calls) == 3


def ragged(layer):
    return layer, lambda x: layer(x, (x[:, :2], x[:, 1:]), [2, 3])[0]


def plain(layer):
    return layer, layer


MODELS = {
    "lstm": lambda: ragged(nn.LSTM(2, 2, direction="bidirect")),
    "batch_norm": lambda: plain(nn.Sequential(nn.Conv1D(3, 2, 2, 1, 1), nn.BatchNorm1D(2))),
    "group_norm": lambda: plain(nn.Sequential(nn.GroupNorm(1, 3), nn.Mish())),
    "transformer": lambda: plain(nn.MultiHeadAttention(2, 1)),
}


@pytest.mark.parametrize("name", MODELS)
def test_first_and_second_derivatives_match_finite_differences(run, name):
    ts.seed(0)
    layer, call = MODELS[name]()
    parameters = [parameter for parameter in layer.double().parameters() if parameter.trainable]
    x, labels = normal(2, 3, 2), np.array([0, 1])

    def derivatives(x):
        x.stop_gradient = False
        loss = nn.functional.cross_entropy(call(x.reshape([-1, 3, 2])).flatten(1), labels)
        first = ts.grad(loss, [x, *parameters], create_graph=True)
        penalty = (first[0] ** 2).sum()
        second = ts.grad(penalty, [x, *parameters], allow_unused=True)
        return [loss, penalty, *first, *second]

    results = run(derivatives, x)
    moves = [normal(*tensor.shape) * 1e-6 for tensor in (x, *parameters)]
    starts, ends = [parameter.numpy() for parameter in parameters], []
    for sign in (1, -1):
        for parameter, start, move in zip(parameters, starts, moves[1:], strict=True):
            parameter.set_value(start + sign * move)
        ends.append(
            np.array([y.item() for y in derivatives(ts.to_tensor(x + sign * moves[0]))[:2]])
        )
    changes = [(g * move).sum() for g, move in zip(results[2:], moves * 2, strict=True)]
    assert_allclose(np.reshape(changes, (2, -1)).sum(1), (ends[0] - ends[1]) / 2, 1e-5)


def test_decoding_with_a_cache_matches_a_causal_pass():
    decoder = nn.TransformerDecoder(nn.TransformerDecoderLayer(4, 2, 8), 2).eval()
    memory, target = ts.rand([2, 5, 4]), ts.rand([2, 3, 4])
    expected = decoder(target, memory, ts.to_tensor(np.tri(3, dtype=bool))).numpy()
    cache = decoder.gen_cache(memory)
    for time in range(3):
        step, cache = decoder(target[:, time : time + 1], memory, cache=cache)
        assert_allclose(step.numpy()[:, 0], expected[:, time], atol=1e-5)


def test_static_layers_share_a_parameter_by_name():
    main, ones = static.Program(), nn.initializer.Constant(1)
    with static.program_guard(main, static.Program()):
        image = static.nn.embedding(
            static.data("ids", [-1, 1, 2], "int64"), [3, 2], param_attr=ones
        )
        x = static.nn.conv2d(image, 1, 1, param_attr=ones, act="relu")
        x = static.nn.batch_norm(x, is_test=True, epsilon=0.0)
        for _ in range(2):
            x = static.nn.fc(x, 4, weight_attr=ts.ParamAttr("shared", ones), bias_attr=False)
        centred = static.nn.layer_norm(x, act="sigmoid")
        with pytest.raises(ValueError, match="shared"):
            static.nn.fc(x, 5, weight_attr="shared")
    results = static.Executor().run(main, {"ids": np.array([[[0, 2]]])}, [x, centred])
    assert_array_equal(results, [[[16] * 4], [[0.5] * 4]])
    assert [parameter.name for parameter in main.all_parameters()].count("shared") == 1


def test_weight_norm_keeps_the_function_and_can_be_removed():
    layer, x = nn.Linear(3, 2), ts.rand([4, 3])
    expected = layer(x).numpy()
    assert_allclose(nn.utils.weight_norm(layer, dim=1)(x).numpy(), expected, atol=1e-6)
    layer.weight_g.set_value(layer.weight_g * 2)
    nn.utils.remove_weight_norm(layer)
    assert sorted(layer.state_dict()) == ["bias", "weight"]
    assert_allclose(layer(x).numpy(), expected * 2, atol=1e-6)


def test_spectral_norm_converges_to_the_largest_singular_value():
    ts.seed(0)
    layer = nn.utils.spectral_norm(nn.Linear(4, 3), n_power_iterations=50)
    assert np.linalg.norm(layer(ts.eye(4)).numpy(), 2) == pytest.approx(1, 1e-4)


def test_parameters_go_through_one_vector():
    source, target = nn.Linear(2, 3), nn.Linear(2, 3)
    vector = nn.utils.parameters_to_vector(source.parameters())
    nn.utils.vector_to_parameters(vector, target.parameters())
    assert vector.shape == [9] and target.weight.tolist() == source.weight.tolist()


@pytest.mark.parametrize("reparametrise", [nn.utils.weight_norm, nn.utils.spectral_norm])
def test_a_reparametrised_layer_is_copied_traced_once_and_saved(reparametrise, tmp_path):
    layer, x = reparametrise(nn.Linear(4, 3)), ts.randn([2, 4])
    twin = copy.deepcopy(layer)
    traced = ts.jit.to_static(lambda x: twin(x), full_graph=True)
    for _ in range(3):
        assert_allclose(traced(x).numpy(), layer(x).numpy(), atol=1e-5)
    assert traced.counts.reused == 2
    ts.jit.save(layer.eval(), tmp_path / "net", [ts.static.InputSpec([-1, 4])])
    assert_allclose(ts.jit.load(tmp_path / "net")(x).numpy(), layer(x).numpy(), atol=1e-5)
    with pytest.raises(TypeError, match="computed from other parameters"):
        layer.weight = ts.ones([4, 3])

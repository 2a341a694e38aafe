"""What a Runner promises: results, state, errors, threads, and the shape of its plans."""

import hashlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import twinstep
from twinstep.compiler.loops import lower
from twinstep.compiler.native.loader import compile_object
from twinstep.compiler.native.target import NAMED_TARGETS, host
from twinstep.compiler.options import numpy_only, stressed
from twinstep.compiler.runner import Runner
from twinstep.framework.builder import trace
from twinstep.framework.dtypes import as_dtype
from twinstep.framework.registry import OPS, Op
from twinstep.framework.types import type_of
from twinstep.nn import functional
from twinstep.profiler import Profiler


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def runner(function, *arrays, overwrite=None):
    return Runner(trace(function, list(map(type_of, arrays))), overwrite)


def run(function, *arrays):
    return runner(function, *arrays)(arrays)


def plan(function, *arrays, overwrite=None):
    return runner(function, *arrays, overwrite=overwrite).plan(list(map(type_of, arrays)))


def kernels(function, *arrays):
    return [line for line in plan(function, *arrays).describe().splitlines() if line[0] == " "]


def with_gradients(loss_of):
    def function(labels, *parameters):
        for parameter in parameters:
            parameter.stop_gradient = False
        loss = loss_of(labels, *parameters)
        return [loss, *twinstep.grad(loss, parameters)]

    return function


@with_gradients
def chain(labels, x, scale, bias):
    normalised = functional.layer_norm(x, x.shape[-1:], scale, bias)
    return functional.cross_entropy(functional.gelu(normalised), labels)


def chain_inputs(rows, width=96):
    return np.arange(rows) % width, normal(rows, width), normal(width), normal(width) + 1


def test_results_are_the_callers():
    x = normal(5)
    compiled = runner(lambda x: [x, x + 1, x + 1], x)
    first = compiled([x])
    compiled([x * 2])
    np.testing.assert_array_equal(first, [x, x + 1, x + 1])
    assert not any(np.shares_memory(a, b) for a, b in [(first[0], x), first[1:]])


@pytest.mark.parametrize("donated", [False, True])
def test_state_may_be_swapped_and_read_after_its_update(donated):
    a, b, c = normal(3, 3), normal(3, 3) + 1, normal(3, 3) + 2
    expected = [b.copy(), a.copy(), c.T + 1, c * 2]
    overwrite = {0: 0, 1: 1, 2: 2}
    compiled = runner(lambda a, b, c: [b, a, c.T + 1, c * 2], a, b, c, overwrite=overwrite)
    results = compiled([a, b, c], donated)
    np.testing.assert_array_equal(results, expected)
    assert (results[0] is a) == donated
    np.testing.assert_array_equal(a, expected[0 if donated else 1])


def test_an_update_in_place_needs_no_second_buffer():
    state = normal(100_001), normal(100_001)
    step = plan(lambda p, v: [p - (v * 0.9 + p), v * 0.9 + p], *state, overwrite={0: 0, 1: 1})
    p, v = state
    expected = [p - (v * 0.9 + p), v * 0.9 + p]
    assert step.run(state) == [] and step.arena_bytes == 0
    np.testing.assert_array_equal(state, expected)


@pytest.mark.parametrize("width", [3, 8, 17, 35])
def test_what_is_computed_beside_an_update_sees_the_old_state(width):
    x = np.round(normal(21, width) * 4)
    expected = [x + 1, (x + 1).sum(0), (x + 1).T]
    step = runner(lambda x: [x + 1, (x + 1).sum(0), (x + 1).T], x, overwrite={0: 0})
    for result, wanted in zip(step([x], donated=True), expected, strict=True):
        np.testing.assert_array_equal(result, wanted)


@pytest.mark.parametrize(
    ("risky", "bad", "error"),
    [
        (lambda x, i: twinstep.gather(x, i), 40, IndexError),
        (lambda x, i: twinstep.gather(x, i), -(2**40), IndexError),
        (lambda x, i: OPS["scatter_add"](x, i, x, axis=0), 40, IndexError),
        (lambda x, i: 7 // i, 0, ZeroDivisionError),
    ],
)
@pytest.mark.parametrize("effects", [0, 1])
def test_a_failed_check_leaves_state_alone(risky, bad, error, effects):
    calls = []
    note = Op("note", lambda x: x, lambda x: calls.append(1) or x, effectful=True)
    state, index = normal(40), np.array([1] * 39 + [bad])

    def step(x, i):
        return [(note(x) if effects else x) + 1, risky(x, i)]

    with pytest.raises(error, match="test_runner"):
        runner(step, state, index, overwrite={0: 0})([state, index], donated=True)
    np.testing.assert_array_equal(state, normal(40))
    assert len(calls) <= effects


def test_library_ops_run_between_native_segments_and_before_the_commit():
    def refuse_large(x):
        if x.max() > 100:
            raise ValueError("too large")
        return np.sort(x)

    checked_sort, x = Op("checked_sort", lambda x: x, refuse_large), normal(9)
    step = plan(lambda x: [x * 100, checked_sort(x[::-1] * 2) + 1], x, overwrite={0: 0})
    assert step.native_segments == 2
    np.testing.assert_array_equal(step.run([x])[0], np.sort(normal(9) * 2) + 1)
    with pytest.raises(ValueError, match="too large"):
        step.run([x])
    np.testing.assert_array_equal(x, normal(9) * 100)


@pytest.mark.parametrize("dtype", ["bfloat16", "complex64", "bool"])
def test_library_ops_take_views_of_any_dtype(dtype):
    reverse = Op("reverse", lambda x: x, lambda x: x[::-1], moves=True)
    x = normal(4, 6).astype(as_dtype(dtype).numpy)
    results = run(lambda x: [reverse(x.T[::-2]), reverse(x[:0]), reverse(twinstep.arange(3))], x)
    assert [r.tolist() for r in results] == [x.T[::-2][::-1].tolist(), [], [2, 1, 0]]


def test_effects_keep_their_order():
    calls = []

    def note(name):
        return Op(name, lambda x: x, lambda x: calls.append(name) or x, effectful=True)

    def step(x, index):
        note("first")(twinstep.exp(x @ x))
        note("second")(index)
        return note("third")(x[index])

    with pytest.raises(IndexError):
        run(step, normal(40, 40), np.array([40]))
    assert calls == ["first", "second"]


def test_sizes_that_depend_on_data():
    def step(x, total):
        chosen = x[x > 0]
        large = chosen[chosen > 1]
        return [large * 2, twinstep.zeros([chosen.shape[0] + 1]), total + chosen.sum()]

    total = np.zeros((), np.float32)
    compiled = runner(step, normal(4), total, overwrite={2: 1})
    for values, large, count in [
        ([1, -1, 3, 2], [6, 4], 3),
        ([0] * 4, [], 0),
        ([5] * 4, [10] * 4, 4),
    ]:
        results = compiled([np.array(values, np.float32), total], donated=True)
        assert results[0].tolist() == large and results[1].shape == (count + 1,)
    assert total == 26


@pytest.mark.parametrize(
    ("shape", "axis"), [((3_000_001,), 0), ((500_000, 3), 0), ((100_000, 17), 0), ((5, 60_000), 1)]
)
def test_long_sums_do_not_drift(shape, axis):
    x = np.full(shape, 0.1, np.float32)
    total, running = run(lambda x: [x.sum(axis), x.cumsum(axis)], x)
    exact = x.astype(np.float64)
    np.testing.assert_allclose(total, exact.sum(axis), rtol=4e-6)
    np.testing.assert_allclose(running, exact.cumsum(axis), rtol=2e-7)


@pytest.mark.parametrize("shape", [(300, 3), (70, 10), (40, 515), (5, 60_000), (1, 70_001)])
def test_rows_of_any_width(shape):
    labels, x, scale, bias = chain_inputs(*shape)
    eager = [
        twinstep.to_tensor(labels),
        *(twinstep.to_tensor(a, "float64") for a in (x, scale, bias)),
    ]
    with numpy_only():
        expected = chain(*eager)
    for result, wanted in zip(run(chain, labels, x, scale, bias), expected, strict=True):
        assert np.abs(result - wanted.numpy()).max() < 1e-4 * np.abs(wanted.numpy()).max()


def digest():
    results = run(chain, *chain_inputs(1001))
    return hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest()


@pytest.mark.parametrize("threads", ["1", "5"])
def test_bits_do_not_depend_on_the_thread_count(threads):
    script = f"import runpy; print(runpy.run_path({__file__!r})['digest']())"
    environment = os.environ | {"TWINSTEP_NUM_THREADS": threads}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.strip() == digest()


def test_concurrent_calls_have_their_own_memory():
    labels, x, scale, bias = chain_inputs(500)
    compiled = runner(lambda *inputs: chain(*inputs)[2], labels, x, scale, bias)
    feeds = [[labels, x, scale + shift, bias] for shift in range(8)] * 10
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(compiled, feeds)), list(map(compiled, feeds)))


def test_a_row_chain_and_its_gradient_are_one_pass_over_memory():
    inputs = chain_inputs(2048)
    assert sum("[2048, 96]" in line for line in kernels(chain, *inputs)) == 1
    assert plan(chain, *inputs).arena_bytes < inputs[1].nbytes / 2


def test_views_cost_no_kernel_and_elementwise_ops_join_the_product():
    def layer(x, w, b):
        return functional.relu(x[1:, ::2].T @ w.reshape([32, 48]) + b)

    arrays = normal(33, 80), normal(32 * 48), normal(48)
    assert all("dot" in line for line in kernels(layer, *arrays))
    expected = np.maximum(arrays[0][1:, ::2].T @ arrays[1].reshape(32, 48) + arrays[2], 0)
    np.testing.assert_allclose(run(layer, *arrays)[0], expected, atol=1e-4)


@pytest.mark.parametrize("dtype", ["bool", "int16", "float16", "float32", "int64"])
@pytest.mark.parametrize(
    ("shape", "perm"),
    [
        ((67, 131), (1, 0)),
        ((512, 35), (1, 0)),
        ((3, 19, 7, 33), (0, 3, 1, 2)),
        ((9, 2, 17, 8), (2, 1, 3, 0)),
    ],
)
def test_copies_to_another_layout(shape, perm, dtype):
    x = (normal(*shape) * 99 * (normal(*shape) > 0)).astype(dtype)

    def copies(x, concat):
        turned = x.transpose(perm)
        return [turned, turned[..., ::-1], turned[1::2, ..., 1:], concat([turned, turned], -1)]

    results = run(lambda x: copies(x, twinstep.concat), x)
    for got, want in zip(results, copies(x, np.concatenate), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_cheap_values_are_recomputed_and_not_stored():
    def standardise(x):
        centred = x - x.mean(0)
        return centred / (centred * centred).mean(0).sqrt()

    x = normal(4000, 35)
    assert plan(standardise, x).arena_bytes < x.nbytes / 4
    exact = x.astype(np.float64)
    expected = (exact - exact.mean(0)) / exact.std(0)
    np.testing.assert_allclose(run(standardise, x)[0], expected, atol=1e-5)


def test_the_gradient_of_many_slices_takes_linear_memory():
    @with_gradients
    def squares(_, x):
        return sum((x[:, step] * x[:, step]).sum() for step in range(50))

    arrays = np.zeros(()), normal(8, 50, 16)
    assert plan(squares, *arrays).arena_bytes < 3 * arrays[1].nbytes
    np.testing.assert_array_equal(run(squares, *arrays)[1], 2 * arrays[1])


@pytest.mark.parametrize("width", [9, 16, 37])
def test_an_embeddings_gradient_is_not_stored(width):
    def step(ids, table):
        return table - with_gradients(lambda i, t: (t[i] * t[i]).sum())(ids, table)[1]

    ids, table = np.array([[7, 4999, 7], [0, -1, 7]]), np.round(normal(5000, width) * 8)
    counts = np.bincount(ids.ravel() % 5000)[:, None]
    expected = table - 2 * counts * table
    update = plan(step, ids, table, overwrite={0: 1})
    update.run([ids, table])
    assert update.arena_bytes < table.nbytes / 4
    np.testing.assert_array_equal(table, expected)


@pytest.fixture
def loop_kernels(monkeypatch):
    seen, load = set(), lower._load
    monkeypatch.setattr(lower, "_load", lambda *key: seen.add(key[0]) or load(*key))
    return seen


def test_new_sizes_need_no_new_machine_code(loop_kernels):
    plan(chain, *chain_inputs(300))
    count = len(loop_kernels)
    for rows in (301, 333, 400, 512):
        plan(chain, *chain_inputs(rows))
    assert len(loop_kernels) == count


@pytest.mark.parametrize("name", NAMED_TARGETS)
def test_kernels_compile_for_every_target(name, monkeypatch):
    target, sizes, load = NAMED_TARGETS[name], [], lower._load

    def compile_too(kernel, _):
        sizes.append(len(compile_object(lower.kernel_text(kernel, target), target)))
        return load(kernel, host())

    monkeypatch.setattr(lower, "_load", compile_too)
    monkeypatch.setattr("twinstep.compiler.blueprint.host", lambda: target)
    inputs = chain_inputs(37, 45)
    results = run(chain, *inputs)  # This processor runs the other's tiling and vector widths.
    monkeypatch.undo()
    assert sizes and all(sizes)
    for result, expected in zip(results, run(chain, *inputs), strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-5)


@pytest.mark.parametrize(
    "view",
    [np.transpose, np.flip, lambda x: x[1::2, ::3], lambda x: np.broadcast_to(x[0], x.shape)],
)
def test_eager_kernels_read_any_layout(view):
    array = view(normal(120, 90))
    x = twinstep.zeros(array.shape)
    x._data = array
    with Profiler() as profile:
        result = functional.softmax(x).numpy()
    assert profile.kernels()
    powers = np.exp(array.astype(np.float64))
    np.testing.assert_allclose(result, powers / powers.sum(-1, keepdims=True), rtol=1e-5)


def test_the_options_choose_eagers_kernels():
    def is_compiled(size):
        with Profiler() as profile:
            twinstep.exp(twinstep.ones([size]))
        return bool(profile.kernels())

    assert is_compiled(5000) and not is_compiled(5)
    with numpy_only():
        assert not is_compiled(5000)
    with stressed():
        assert is_compiled(5)
    assert is_compiled(5000) and not is_compiled(5)

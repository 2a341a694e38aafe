"""A call that has run before takes a short cut, which must change nothing."""

import gc
import sys
import threading
import warnings
import weakref

import numpy as np
import pytest

import twinstep as ts
from twinstep.compiler import options
from twinstep.eager.quick import QuickEagerMode
from twinstep.framework.context import Context, using
from twinstep.framework.ops import elementwise


@pytest.fixture(autouse=True, scope="module")
def short_cut():
    Context.mode.take_short_cut()


def test_the_short_cut_is_taken_after_many_calls():
    x = ts.ones([3])
    with using(mode=(mode := QuickEagerMode())):
        assert all((x + x).tolist() == [2] * 3 for _ in range(1100))
    assert type(mode.apply) is type(len)


@pytest.mark.parametrize("size", [3, 2048], ids=["NumPy", "compiled"])
def test_repeated_calls_keep_nothing_alive(size):
    x, whole = ts.ones([size]).requires_grad_(), ts.ones([size], "int64")
    held = [x, x._data, x._type, x._node, whole._data]

    def calls():
        with pytest.raises(ZeroDivisionError):
            whole // (whole - 1)
        return [ts.exp(x), x * x, x.sum(), *ts.split(x, [1, -1]), ts.exp(x[::2])]

    def counts():
        gc.collect()
        return list(map(sys.getrefcount, held))

    calls()
    before = counts()
    for _ in range(10):
        results = [weakref.ref(part) for out in calls() for part in (out, out._data, out._node)]
    assert counts() == before
    assert not any(result() is not None for result in results)


def test_repeated_calls_obey_the_settings():
    x = ts.ones([2, 2]).requires_grad_()
    for _ in range(3):
        assert not (x @ x).stop_gradient and (x > 0).stop_gradient
        with ts.no_grad():
            assert (x @ x).stop_gradient
        with warnings.catch_warnings(action="error"), np.errstate(all="raise"):
            assert (x / 0).tolist() == [[np.inf] * 2] * 2
        with using(autocast=lambda op, tensors: [t.astype("float64") for t in tensors]):
            assert (x @ x).dtype == ts.float64


def test_repeated_calls_take_any_layout():
    data = np.arange(4096.0).reshape(64, 64)
    x = ts.to_tensor(data)
    for tensor, array in [(x, data), (x.t(), data.T), (x[::-1], data[::-1])] * 3:
        np.testing.assert_array_equal(tensor.sum(0).numpy(), array.sum(0))


def test_ctrl_c_in_a_kernel_is_not_swallowed(monkeypatch):
    x = ts.ones([7])
    signature = elementwise.neg.signature([(-x)._type], {})

    def interrupted(_):
        signature.quick_kernel = np.negative
        raise KeyboardInterrupt

    monkeypatch.setattr(signature, "quick_kernel", interrupted)
    with pytest.raises(KeyboardInterrupt):
        elementwise.neg(x)


@pytest.mark.parametrize("operand", [None, 1.0, np.ones(3)], ids=repr)
def test_an_input_that_is_no_tensor_is_named(operand):
    with pytest.raises(TypeError, match="every input must be a Tensor"):
        elementwise.add(ts.ones([3]), operand)


def test_repeated_calls_with_several_outputs_are_recorded():
    data = np.arange(21.0).reshape(3, 7)
    for _ in range(3):
        x = ts.to_tensor(data, stop_gradient=False)
        first, _, last = ts.split(x, [2, 3, 2], axis=1)
        (first * last).sum().backward()
        expected = np.hstack([data[:, 5:], np.zeros((3, 3)), data[:, :2]])
        np.testing.assert_array_equal(x.grad.numpy(), expected)


def test_each_choice_of_tracked_inputs_saves_what_its_gradient_reads():
    for tracked in [(False, False), (True, False), (False, True), (True, True)] * 2:
        x, y = (
            ts.to_tensor([value] * 11, stop_gradient=not on)
            for value, on in zip((2.0, 3.0), tracked, strict=True)
        )
        (x * y).sum().backward()
        grads = [None if one.grad is None else one.grad.tolist() for one in (x, y)]
        assert grads == [[3.0] * 11 if tracked[0] else None, [2.0] * 11 if tracked[1] else None]


def test_a_repeated_call_sees_a_write_to_the_base_of_its_view():
    base = ts.zeros([2, 5])
    row = base[0]
    for value in (1.0, 2.0, 3.0):
        base[:] = value
        assert (-row).tolist() == [-value] * 5


@pytest.mark.parametrize("changed", [options.numpy_only, options.stressed])
def test_options_changed_in_another_thread_leave_the_bits_alone(changed):
    x = ts.to_tensor(np.random.default_rng(0).standard_normal((41, 67), np.float32))
    results = [ts.exp(x).sum(0).numpy() for _ in range(2)]
    with changed():
        other = threading.Thread(target=lambda: results.append(ts.exp(x).sum(0).numpy()))
        other.start()
        other.join()
    assert [result.tobytes() for result in results] == [results[0].tobytes()] * 3

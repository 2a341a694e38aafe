"""A call that has run before takes a short cut, which must change nothing."""

import threading

import numpy as np
import pytest

import twinstep as ts
from twinstep.compiler import options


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

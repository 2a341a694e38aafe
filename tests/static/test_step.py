"""A routine overwrites only buffers that nothing else can see, and takes any layout."""

import numpy as np
import pytest

import twinstep as paddle
from twinstep.framework.builder import trace
from twinstep.framework.tensor import wrap
from twinstep.framework.types import tensor_type
from twinstep.static.step import Routine

VECTOR = tensor_type([4], "float32")


@pytest.fixture(scope="module", params=[True, False], ids=["compiled", "interpreted"])
def accumulate(request):
    """Adds its first operand to its second, and returns the old sum."""
    program = trace(lambda x, total: (total.sum(), total + x), [VECTOR, VECTOR])
    return Routine(program, [1], request.param).run


def read_only(array):
    array.flags.writeable = False
    return array


LAYOUTS = {
    "plain": lambda: np.ones(4, "float32"),
    "strided": lambda: np.ones(8, "float32")[::-2],
    "broadcast": lambda: np.broadcast_to(np.float32(1), [4]),
    "read-only": lambda: read_only(np.ones(4, "float32")),
    "misaligned": lambda: np.frombuffer(bytearray(b"\0" + np.ones(4, "f").tobytes()), "f", 4, 1),
}


@pytest.mark.parametrize("make", LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout_serves_as_input_and_as_state(accumulate, make):
    total = wrap(make(), VECTOR)
    assert [accumulate([x, total])[0] for x in (make(), wrap(make(), VECTOR))] == [4, 8]
    assert total.tolist() == [3] * 4


@pytest.mark.parametrize("hold", [lambda x: x, lambda x: x[1:], lambda x: x.base, memoryview])
def test_a_buffer_that_something_else_holds_is_left_alone(accumulate, hold):
    total = wrap(np.zeros(8, "float32")[:4], VECTOR)
    held = hold(total._data)
    accumulate([np.ones(4, "float32"), total])
    assert not np.any(held)
    assert total.tolist() == [1] * 4


def test_state_that_is_a_view_writes_to_its_base(accumulate):
    base = paddle.zeros([2, 4])
    accumulate([np.ones(4, "float32"), base[1]])
    assert base.tolist() == [[0] * 4, [1] * 4]


def test_state_of_another_type_is_refused(accumulate):
    with pytest.raises(ValueError, match=r"float32\[4\]"):
        accumulate([np.ones(4, "float32"), paddle.zeros([2])])

"""The built-in way into a plan refuses what does not fit, and leaks nothing on any path."""

import gc
import sys

import numpy as np
import pytest

from twinstep.compiler.native.driver import Address, Call, CallTable
from twinstep.compiler.native.entry import Buffer, entry
from twinstep.compiler.native.function import Function
from twinstep.compiler.native.loader import load
from twinstep.framework.tensor import wrap
from twinstep.framework.types import tensor_type

MATRIX = tensor_type([2, 3], "int64")


def doubling(fails=False):
    """Copies operand 0 to the arena, and stores twice that in the result."""
    f = Function()
    source, result, arena = map(f.argument, range(3))
    with f.loop(0, 6) as loop:
        f.store(f.load("i64", f.offset(source, "i64", loop.index)), arena)
        f.store(f.mul(f.load("i64", arena), 2), f.offset(result, "i64", loop.index))
    f.return_if(f.compare("==", f.argument(3, "i64"), 1))
    return CallTable([Call(load(f.text()), [*map(Address, range(3)), int(fails)], 1)])


def refuse(arrays, failed):
    raise IndexError(failed)


def make(operand=None, result=None, fails=False):
    return entry(
        [operand or Buffer(MATRIX)], [result or Buffer(MATRIX)], 64, doubling(fails), refuse
    )


def numbers():
    return np.arange(6).reshape(2, 3).copy()


@pytest.mark.parametrize("kind", [list, tuple])
def test_arrays_and_tensors_give_new_results(kind):
    run, x = make(), numbers()
    (first,), (second,) = run(kind([x])), run(kind([wrap(x, MATRIX)]))
    assert first.tolist() == second.tolist() == [[0, 2, 4], [6, 8, 10]]
    assert first.flags.owndata and not np.shares_memory(first, second)


def test_strides_are_required_of_operands_and_given_to_results():
    by_columns = Buffer(MATRIX, (8, 16))
    run = make(by_columns, by_columns)
    assert run([numbers()]) == 0
    (result,) = run([np.asfortranarray(numbers())])
    assert result.flags.f_contiguous and result.tolist() == [[0, 2, 4], [6, 8, 10]]


@pytest.mark.parametrize(
    "operand",
    [
        np.zeros((3, 2), np.int64),
        np.zeros(2, np.int64),
        np.zeros((2, 3, 1), np.int64),
        np.zeros((2, 6), np.int64)[:, ::2],
        np.ma.zeros((2, 3), np.int64),
        wrap(np.zeros(6, np.int64), tensor_type([6], "int64")),
        wrap(None, MATRIX),
        object(),
        None,
    ],
    ids=lambda operand: type(operand).__name__,
)
def test_an_unfit_operand_is_named(operand):
    assert make()([operand]) == 0


def test_a_wrong_count_of_operands_runs_nothing():
    assert make()([]) == make()([numbers()] * 2) == -1


def test_no_path_keeps_a_reference():
    x, dtype = numbers(), MATRIX.dtype.numpy
    plain, failing = make(), make(fails=True)
    second_unfit = entry([Buffer(MATRIX)] * 2, [], 0, None, refuse)
    too_large = entry([Buffer(MATRIX)], [Buffer(tensor_type([2**48], "int64"))], 0, None, refuse)

    def every_path():
        assert sys.getrefcount(plain([x]).pop()) == sys.getrefcount([numbers()].pop())
        assert second_unfit([x, None]) == 1
        with pytest.raises(IndexError, match="1"):
            failing([x])
        with pytest.raises(MemoryError):
            too_large([x])

    every_path()
    gc.collect()
    before = sys.getrefcount(x), sys.getrefcount(dtype)
    for _ in range(20):
        every_path()
    gc.collect()
    assert (sys.getrefcount(x), sys.getrefcount(dtype)) == before

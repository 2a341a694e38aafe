import weakref

import numpy as np
import pytest

from twinstep.compiler.native import loader
from twinstep.compiler.native.driver import Address, Call, CallTable
from twinstep.compiler.native.function import Function, constant, constant_vector
from twinstep.compiler.native.loader import load
from twinstep.compiler.native.memory import aligned_empty
from twinstep.compiler.native.target import AARCH64, AVX2, host


def fill_kernel():
    """Fills items with argument 1, and fails if that is negative."""
    f = Function()
    number = f.argument(1, "i64")
    f.return_if(f.compare("<", number, 0))
    with f.loop(*f.parameters[1:]) as item:
        f.store(number, f.offset(f.argument(0), "i64", item.index))
    return load(f.text())


def test_addresses_follow_each_runs_arrays():
    fill = fill_kernel()
    table = CallTable([Call(fill, [Address(1, 8), 2**40], 2), Call(fill, [Address(0), 5], 1)])
    for _ in range(2):
        first, second = np.zeros(3, np.int64), np.zeros(4, np.int64)
        assert table.run([first[2:], second]) == 0
        assert (first.tolist(), second.tolist()) == ([0, 0, 5], [0, 2**40, 2**40, 0])


def test_a_failed_check_ends_the_run():
    out = np.zeros(3, np.int64)
    calls = [Call(fill_kernel(), [Address(0, 8 * i), n], 1) for i, n in enumerate([4, -1, 6])]
    assert CallTable(calls).run((out,)) == 2
    assert out.tolist() == [4, 0, 0]


def test_no_calls_and_no_items():
    assert CallTable([]).run(()) == 0
    assert CallTable([Call(fill_kernel(), [0, -1], 0)]).run(()) == 0


@pytest.mark.parametrize("arrays", [(), (np.int64(1),), ([0],), (None,)])
def test_anything_but_arrays_is_refused(arrays):
    with pytest.raises(TypeError, match="array"):
        CallTable([Call(fill_kernel(), [Address(0), 1], 1)]).run(arrays)


@pytest.mark.parametrize("count", [0, 1, 4, 11])
def test_loops_carry_values_and_masks_hide_lanes(count):
    f = Function()
    stop = f.argument(2, "i64")
    with f.loop(0, stop, 4, [constant("<4 x double>", 0)]) as loop:
        mask = f.lane_mask(f.sub(stop, loop.index), 4)
        row = f.load("<4 x double>", f.offset(f.argument(0), "double", loop.index), mask)
        with f.when(f.compare("!=", loop.index, 4), loop.carried) as total:
            total[0] = f.add(total[0], row)
        loop.carried = total
    backwards = f.offset(f.argument(1), "double", constant_vector("i64", [3, 2, 1, 0]))
    f.store(loop.carried[0], backwards)
    x, out = np.arange(1.0, 13), np.empty(4)
    CallTable([Call(load(f.text()), [Address(0), Address(1), count], 1)]).run((x, out))
    rows = np.where(np.arange(12) < count, x, 0).reshape(3, 4)
    np.testing.assert_array_equal(out[::-1], rows[0] + rows[2])


def test_a_linker_lives_exactly_as_long_as_its_kernels(monkeypatch):
    monkeypatch.setattr(loader, "_LIBRARIES_PER_LINKER", 1)
    CallTable([])
    table = CallTable([Call(load.__wrapped__(Function().text()), [], 1)])
    linker = weakref.ref(loader._linker(next(loader._library_numbers) - 1))
    load.__wrapped__(Function().text())
    assert linker() is not None
    assert table.run(()) == 0
    del table
    assert linker() is None


def test_a_missing_symbol_is_an_exception():
    f = Function()
    f.call("void", "twinstep_has_no_such_symbol")
    with pytest.raises(RuntimeError):
        load(f.text())


def test_code_for_another_processor_is_refused():
    with pytest.raises(ValueError, match="cannot run"):
        load(Function().text(), AARCH64 if host().is_x86 else AVX2)


def test_an_unknown_target_is_named(monkeypatch):
    monkeypatch.setenv("TWINSTEP_TARGET", "abacus")
    with pytest.raises(ValueError, match="abacus"):
        host.__wrapped__()


@pytest.mark.parametrize("size", [1, 100, 10**6])
def test_aligned_buffers(size):
    buffer = aligned_empty(size)
    assert (buffer.nbytes, buffer.ctypes.data % 64) == (size, 0)

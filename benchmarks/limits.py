"""The machine's own limits, measured with two generated kernels on all cores."""

import functools
import timeit

from remote import CORES
from twinstep.compiler.native.driver import Address, Call, CallTable
from twinstep.compiler.native.function import Function, vector
from twinstep.compiler.native.loader import load
from twinstep.compiler.native.memory import aligned_empty
from twinstep.compiler.native.target import host

_LANES = host().lanes(4)
_VECTOR = vector("float", _LANES)
_CHAINS = host().registers - 4  # Enough independent sums to hide the latency.


def _best_seconds(f, items, nbytes):
    table = CallTable([Call(load(f.text()), [Address(0)], items, -(-items // CORES))])
    buffer = aligned_empty(nbytes)
    buffer[:] = 0
    return min(timeit.repeat(lambda: table.run((buffer,)), number=1, repeat=300))


@functools.cache
def peak_flops():
    """Float32 operations a second, from multiply-adds that touch no memory."""
    f, items = Function(), 100_000 * CORES
    places = [f.offset(f.argument(0), _VECTOR, chain) for chain in range(_CHAINS)]
    with f.loop(*f.parameters[1:], 1, [f.load(_VECTOR, place) for place in places]) as loop:
        loop.carried = [f.fma(total, 0.5, 0.5) for total in loop.carried]
    for total, place in zip(loop.carried, places, strict=True):
        f.store(total, place)
    return 2 * _LANES * _CHAINS * items / _best_seconds(f, items, 4 * _LANES * _CHAINS)


def sweep_seconds(nbytes, writes):
    """The time to read that many bytes, and perhaps write them back, in whatever cache fits."""
    f, unroll = Function(), 4
    integers = vector("i32", _LANES)
    items = max(nbytes // (4 * _LANES * unroll), 1)
    with f.loop(*f.parameters[1:], 1, [f.load(integers, f.argument(0))]) as loop:
        for part in range(unroll):
            place = f.offset(f.argument(0), integers, f.add(f.mul(loop.index, unroll), part))
            loop.carried = [f.add(loop.carried[0], f.load(integers, place))]
            if writes:
                f.store(loop.carried[0], place)
    f.store(loop.carried[0], f.argument(0))
    return _best_seconds(f, items, items * 4 * _LANES * unroll)


def fastest_possible(problem):
    """A lower bound on a step's seconds, and which limit sets it."""
    updates_most = sum(array.nbytes for array in problem.inputs) < problem.resident_bytes / 2
    sweep = sweep_seconds(problem.resident_bytes, writes=problem.trains and updates_most)
    return max((problem.flops / peak_flops(), "multiply-add"), (sweep, "bandwidth"))

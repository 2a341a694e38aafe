"""Runs contraction calls on NumPy arrays, without the rest of the compiler."""

import numpy as np
import pytest

from twinstep.compiler.contraction.interface import Address, Epilogue, Kernel, Operand, Scratch
from twinstep.compiler.contraction.lower import lower_contraction
from twinstep.compiler.native import driver
from twinstep.compiler.native.loader import load
from twinstep.compiler.native.memory import aligned_empty
from twinstep.compiler.native.target import host

ELEMENTS = {"f4": "float", "f8": "double", "i1": "i8", "i2": "i16", "i4": "i32", "i8": "i64"}
LOADED = {}


def loaded(kernel, target):
    if (kernel, target) not in LOADED:
        LOADED[kernel, target] = load(kernel.ir(), target)
    return LOADED[kernel, target]


class Contraction:
    """One lowered op. `reads` and `emit` form its epilogue."""

    def __init__(
        self, name, inputs, result, *, reads=(), emit=None, stressed=False, target=None, **attrs
    ):
        self.arrays, self.scratch = [], {}
        reads = tuple(self.operand(np.broadcast_to(read, result.shape)) for read in reads)
        epilogue = Epilogue(reads, (self.operand(result),), emit, emit)
        operands = [self.operand(array) for array in inputs]
        self.calls = lower_contraction(
            name, operands, attrs, result.shape, epilogue, target or host(), stressed
        )

    def operand(self, array):
        self.arrays.append(array)
        strides = tuple(stride // array.itemsize for stride in array.strides)
        return Operand(len(self.arrays) - 1, 0, array.shape, strides, ELEMENTS[array.dtype.str[1:]])

    def word(self, word, target):
        if isinstance(word, Kernel):
            return loaded(word, target).address
        if isinstance(word, np.ndarray):
            return word.ctypes.data
        if not isinstance(word, Address):
            return word
        if isinstance(word.buffer, Scratch) and word.buffer not in self.scratch:
            self.scratch[word.buffer] = len(self.arrays)
            self.arrays.append(aligned_empty(word.buffer.nbytes))
            self.arrays[-1][:] = 0xFF  # NaN, should anything read it unwritten.
        return driver.Address(self.scratch.get(word.buffer, word.buffer), word.byte_offset)

    def table(self, target=None):
        target = target or host()
        return driver.CallTable(
            [
                driver.Call(
                    loaded(call.kernel, target),
                    [self.word(word, target) for word in call.arguments],
                    call.items,
                    chunk=1,
                )
                for call in self.calls
            ]
        )

    def run(self, target=None):
        assert self.table(target).run(self.arrays) == 0


@pytest.fixture
def contraction():
    return Contraction


@pytest.fixture
def scrambled():
    """Makes small whole numbers, whose sums are exact, in a random memory layout."""

    def make(rng, shape, dtype):
        order = rng.permutation(len(shape)) if rng.random() < 0.5 else np.arange(len(shape))
        steps = [rng.choice([1, 1, 1, 1, 1, 2, -1]) for _ in shape]
        stored = [abs(steps[axis]) * shape[axis] for axis in order]
        array = rng.integers(-4, 5, stored).astype(dtype).transpose(np.argsort(order))
        return array[tuple(slice(None, None, step) for step in steps)]

    return make

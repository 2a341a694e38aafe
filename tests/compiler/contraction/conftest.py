"""Runs contraction calls on NumPy arrays, without the rest of the compiler."""

import ctypes
import dataclasses
import mmap

import numpy as np
import pytest

from twinstep.compiler.contraction.interface import Address, Epilogue, Kernel, Operand, Scratch
from twinstep.compiler.contraction.lower import lower_contraction
from twinstep.compiler.native import driver
from twinstep.compiler.native.loader import load
from twinstep.compiler.native.target import host

ELEMENTS = {"f4": "float", "f8": "double", "i1": "i8", "i2": "i16", "i4": "i32", "i8": "i64"}
LIBC = ctypes.CDLL(None)
LOADED = {}


def fenced(array):
    """A copy that ends just before an unreadable page, so that an overrun cannot go unseen."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert LIBC.mprotect(ctypes.c_void_p(memory.ctypes.data + size), mmap.PAGESIZE, 0) == 0
    copy = memory[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def loaded(kernel, target):
    if (kernel, target) not in LOADED:
        LOADED[kernel, target] = load(kernel.ir(), target)
    return LOADED[kernel, target]


class Contraction:
    """One lowered op. `reads` and `emit` form its epilogue."""

    def __init__(
        self, name, inputs, result, *, reads=(), emit=None, stressed=False, target=None, **attrs
    ):
        self.arrays, self.scratch, self.target = [], {}, target or host()
        reads = tuple(self.operand(np.broadcast_to(read, result.shape)) for read in reads)
        epilogue = Epilogue(reads, (self.operand(result),), emit, emit)
        operands = [self.operand(array) for array in inputs]
        self.calls = lower_contraction(
            name, operands, attrs, result.shape, epilogue, self.target, stressed
        )

    def operand(self, array):
        self.arrays.append(array)
        strides = tuple(stride // array.itemsize for stride in array.strides)
        return Operand(len(self.arrays) - 1, 0, array.shape, strides, ELEMENTS[array.dtype.str[1:]])

    def word(self, word):
        if isinstance(word, Kernel):
            return loaded(word, self.target).address
        if isinstance(word, np.ndarray):
            return word.ctypes.data
        if not isinstance(word, Address):
            return word
        if isinstance(word.buffer, Scratch) and word.buffer not in self.scratch:
            self.scratch[word.buffer] = len(self.arrays)
            # All ones is NaN, should anything read it unwritten.
            self.arrays.append(fenced(np.full(word.buffer.nbytes, 0xFF, np.uint8)))
        return driver.Address(self.scratch.get(word.buffer, word.buffer), word.byte_offset)

    def table(self):
        return driver.CallTable(
            [
                driver.Call(
                    loaded(call.kernel, self.target),
                    [self.word(word) for word in call.arguments],
                    call.items,
                    chunk=1,
                )
                for call in self.calls
            ]
        )

    def run(self):
        assert self.table().run(self.arrays) == 0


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
        array = fenced(rng.integers(-4, 5, stored).astype(dtype)).transpose(np.argsort(order))
        return array[tuple(slice(None, None, step) for step in steps)]

    return make


@pytest.fixture(params=[None, (64, 32), (16, 32), (16, 16)], ids=["host", "avx512", "neon", "sse"])
def target(request):
    """The host, also with other processors' register files, which LLVM maps onto its own."""
    if request.param is None:
        return host()
    vector_bytes, registers = request.param
    return dataclasses.replace(host(), vector_bytes=vector_bytes, registers=registers)

"""What a caller hands to the contraction generators, and what comes back."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

from twinstep.compiler.native.function import Function, Value


class Operand(NamedTuple):
    """A strided view of a buffer, measured in elements of the LLVM type `element`."""

    buffer: Hashable
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    element: str


Emit = Callable[[Function, Value, Iterator[Value]], Iterable[Value]]


class Epilogue(NamedTuple):
    """The elementwise work that follows a contraction, done while its result is in cache.

    Every operand has the result's shape, and no write shares memory with a read. `emit` maps a
    vector of the result and one vector per read to one vector per write; each is loaded when it is
    taken and stored when it is given, which spares registers. `key` identifies the code that it
    emits. Without `emit`, the result itself is written. `cost` is about the number of instructions
    for each vector.
    """

    reads: tuple[Operand, ...]
    writes: tuple[Operand, ...]
    key: Hashable = None
    emit: Emit | None = None
    cost: int = 0
    has_polynomial: bool = False


@dataclass(frozen=True, eq=False)
class Scratch:
    """A temporary buffer that lives from the first call that uses it to the last."""

    nbytes: int


class Address(NamedTuple):
    """A place in one of the caller's buffers, or in a `Scratch`."""

    buffer: Hashable
    byte_offset: int


@dataclass(frozen=True)
class Kernel:
    """A native function, not yet generated. Kernels with equal keys have equal code."""

    key: Hashable
    ir: Callable[[], str] = field(compare=False)


# An array stands for the address of its data, and a kernel for the address of its code.
Word = int | Address | NDArray[Any] | Kernel


class Call(NamedTuple):
    """One run of `kernel` over `items` work items, which threads may share out in any way."""

    kernel: Kernel
    arguments: tuple[Word, ...]
    items: int
    flops: int

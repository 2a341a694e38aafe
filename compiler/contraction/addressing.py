"""Strided views, and how generated code finds the elements along a group of their axes."""

import functools
import math
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from twinstep.compiler.contraction.interface import Address, Kernel, Operand, Scratch, Word
from twinstep.compiler.native.function import ELEMENT_BYTES, Function, Value
from twinstep.framework.followed import as_one_step, pinned

# No strip has more rows than this, and no packed block is deeper.
LONGEST_BLOCK = 1024

Offsets = NDArray[np.int64]
Key = TypeVar("Key")


@dataclass(frozen=True, eq=False)
class Table:
    """A buffer whose contents are known when the plan is made."""

    array: NDArray[Any]


def shared_kernel(generate: Callable[..., str], *parameters: Hashable) -> Kernel:
    """The kernel whose code is `generate(*parameters)`."""
    parameters = pinned(parameters)
    return Kernel((generate, *parameters), functools.partial(generate, *parameters))


def address_of(operand: Operand) -> Word:
    """The argument word that points at an operand's first element."""
    if isinstance(operand.buffer, Table):
        return operand.buffer.array.reshape(-1)[operand.offset :]
    return Address(operand.buffer, operand.offset * ELEMENT_BYTES[operand.element])


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    """The strides of a row-major array."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def temporary(shape: Sequence[int], element: str) -> Operand:
    """A new row-major scratch buffer."""
    scratch = Scratch(math.prod(shape) * ELEMENT_BYTES[element])
    return Operand(scratch, 0, tuple(shape), dense_strides(shape), element)


def permuted(operand: Operand, order: Sequence[int]) -> Operand:
    """A view with its axes in the given order."""
    return operand._replace(
        shape=tuple(operand.shape[axis] for axis in order),
        strides=tuple(operand.strides[axis] for axis in order),
    )


def sliced(operand: Operand, axis: int, start: int, step: int, size: int) -> Operand:
    """A view of `size` positions along one axis."""
    shape, strides = list(operand.shape), list(operand.strides)
    shape[axis], strides[axis] = size, strides[axis] * step
    offset = operand.offset + start * operand.strides[axis]
    return operand._replace(offset=offset, shape=tuple(shape), strides=tuple(strides))


def split(operand: Operand, axis: int, parts: int) -> Operand:
    """A view in which one axis becomes two, the first of size `parts`."""
    shape, strides = list(operand.shape), list(operand.strides)
    size = shape[axis] // parts
    shape[axis : axis + 1] = parts, size
    strides.insert(axis, size * strides[axis])
    return operand._replace(shape=tuple(shape), strides=tuple(strides))


class Axes(NamedTuple):
    """Several axes of a view, walked in row-major order as if they were one."""

    sizes: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()

    @staticmethod
    def of(operand: Operand, axes: Sequence[int]) -> "Axes":
        """Some axes of a view, with neighbours merged wherever one stride serves both."""
        sizes: list[int] = []
        strides: list[int] = []
        for axis in axes:
            size, stride = operand.shape[axis], operand.strides[axis]
            if size == 0:
                return Axes((0,), (1,))
            if sizes and strides[-1] == size * stride:
                sizes[-1], strides[-1] = sizes[-1] * size, stride
            elif size != 1:
                sizes.append(size)
                strides.append(stride)
        return Axes(tuple(sizes), tuple(strides))

    @property
    def size(self) -> int:
        """The number of positions."""
        return math.prod(self.sizes)

    @property
    def stride(self) -> int | None:
        """The distance between neighbouring positions, if it is always the same."""
        if len(self.sizes) > 1:
            return None
        return self.strides[0] if self.sizes else 1

    def words(self, block: int = 0) -> tuple[Word, Word, Word]:
        """The arguments that `Walk` reads, for blocks of up to `block` or `LONGEST_BLOCK`."""
        if self.stride is None:
            return 0, -1, offset_table(self)
        return self.stride, 0, offset_table(Axes((max(block, LONGEST_BLOCK),), (self.stride,)))


def shared_table(make: Callable[[Key], Offsets]) -> Callable[[Key], Offsets]:
    """Decorator that makes each table once, and keeps it only while some plan holds it."""
    alive: weakref.WeakValueDictionary[Key, Offsets] = weakref.WeakValueDictionary()

    @functools.wraps(make)
    def lookup(key: Key) -> Offsets:
        table = alive.get(key)
        if table is None:
            table = alive[key] = make(key)
            table.flags.writeable = False
        return table

    return lookup


@as_one_step
@shared_table
def offset_table(axes: Axes) -> Offsets:
    """The offset of every position."""
    offsets = np.zeros(1, np.int64)
    for size, stride in zip(*axes, strict=True):
        offsets = np.add.outer(offsets, np.arange(size) * stride).reshape(-1)
    return offsets


class Walk(NamedTuple):
    """`Axes` as generated code sees them: position `i` lies at `i * stride + table[i & mask]`.

    Evenly spaced axes use the stride and uneven ones the table, so one piece of code serves both.
    """

    stride: Value
    mask: Value
    table: Value

    def block(self, fn: Function, start: Value) -> tuple[Value, Value]:
        """A base offset, and the table of offsets from it for the block that begins at `start`."""
        entries = fn.offset(self.table, "i64", fn.binary("and", start, self.mask))
        return fn.mul(start, self.stride), entries

    def at(self, fn: Function, position: Value) -> Value:
        """The offset of one position."""
        base, entries = self.block(fn, position)
        return fn.add(base, fn.load("i64", entries))


class Reader:
    """Reads a kernel's argument words in order."""

    def __init__(self, fn: Function) -> None:
        self._fn = fn
        self.position = 0

    def _next(self, type_: str) -> Value:
        self.position += 1
        return self._fn.argument(self.position - 1, type_)

    def integers(self, count: int) -> list[Value]:
        """The next `count` words, as integers."""
        return [self._next("i64") for _ in range(count)]

    def pointer(self) -> Value:
        """The next word, as an address."""
        return self._next("ptr")

    def walk(self) -> Walk:
        """The words that `Axes.words` gave."""
        stride, mask = self.integers(2)
        return Walk(stride, mask, self.pointer())

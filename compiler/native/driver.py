"""Tables of kernel calls, and the one native function that runs them."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from twinstep.compiler.native import objects
from twinstep.compiler.native.function import Function, Value, as_value, constant
from twinstep.compiler.native.loader import Kernel, load
from twinstep.compiler.native.pool import pool_address
from twinstep.compiler.native.sharing import MOST_CHUNKS, Job, PoolEmitter, emit_chunk, emit_clock
from twinstep.compiler.native.target import Target, host

_HEADER_WORDS = 4
_CALL_WORDS = 5


class Address(NamedTuple):
    """An argument that points `offset` bytes into the run's array number `array`."""

    array: int
    offset: int = 0


class Note(NamedTuple):
    """What the profiler reports about a call: its work, its traffic and the user's lines."""

    name: str
    flops: int = 0
    bytes: int = 0
    lines: tuple[str, ...] = ()


class Call(NamedTuple):
    """A kernel over items `[0, items)`.

    With a `chunk`, it is called once for each that many items, on any of the pool's threads. The
    calls are the same whatever the thread count. Among the arguments, an array stands for the
    address of its data, and a kernel for that of its code.
    """

    kernel: Kernel
    args: Sequence[int | Address | NDArray[Any] | Kernel]
    items: int
    chunk: int = 0
    note: Note | None = None


# Open profilers. Each is given a run's notes and their nanoseconds (-1 for a call not reached).
observers: list[Callable[[Sequence[Note], NDArray[np.int64]], None]] = []


class CallTable:
    """A fixed sequence of calls that one native call runs. Threads may share a table."""

    def __init__(self, calls: Sequence[Call]) -> None:
        self.calls = tuple(calls)
        self.is_threaded, self._array_count = False, 0
        most_arguments, words = 0, [0] * _HEADER_WORDS
        for kernel, args, items, chunk, _ in calls:
            if chunk and items > chunk * MOST_CHUNKS:
                raise ValueError(f"{items} items make more than {MOST_CHUNKS} chunks")
            self.is_threaded |= 0 < chunk < items
            most_arguments = max(most_arguments, len(args))
            numbers, moved = _argument_words(args)
            self._array_count = max(self._array_count, 1 + max(moved[1::2], default=-1))
            words += (kernel.address, items, chunk or max(items, 1), len(args), len(moved))
            words += numbers + moved
        words[:_HEADER_WORDS] = len(calls), most_arguments, self._array_count, id(np.ndarray)
        self._words = np.array(words, np.int64)
        self.address = objects.data_address(self._words)
        self._drive = _driver()

    def run(self, arrays: Sequence[NDArray[Any]]) -> int:
        """Run the calls in order, without the GIL. The caller vouches for the arrays' layouts.

        Returns 0, or one more than the position of the call whose check failed and ended the run.
        """
        held = tuple(arrays)
        if len(held) < self._array_count:
            raise TypeError(f"this table needs {self._array_count} arrays, not {len(held)}")
        pool = pool_address() if self.is_threaded else 0
        if observers:
            times = np.full(len(self.calls), -1, np.int64)
            status = self._drive(self.address, id(held), pool, times.ctypes.data)
            for observe in tuple(observers):
                observe(self._notes, times)
        else:
            status = self._drive(self.address, id(held), pool, 0)
        if status < 0:
            kind = type(held[~status]).__name__
            raise TypeError(f"array {~status} must be a plain numpy.ndarray, not {kind}")
        return status

    @functools.cached_property
    def _notes(self) -> tuple[Note, ...]:
        return tuple(call.note or Note("kernel") for call in self.calls)


def _argument_words(args: Sequence[Any]) -> tuple[list[int], list[int]]:
    """The numbers, and for each `Address` among them its position and the array to add to it."""
    numbers = list(args)
    moved: list[int] = []
    for position, arg in enumerate(args):
        if (kind := type(arg)) is int:
            continue
        if kind is Address:
            moved += position, arg.array
            numbers[position] = arg.offset
        elif kind is Kernel:
            numbers[position] = arg.address
        elif kind is np.ndarray:
            numbers[position] = objects.data_address(arg)
    return numbers, moved


@functools.cache
def loaded() -> Kernel:
    """The driver's machine code."""
    return load(driver_text(host()))


@functools.cache
def _driver() -> Callable[[int, int, int, int], int]:
    kernel = loaded()
    drive = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 4)(kernel.address)
    vars(drive)["kernel"] = kernel  # Threads that race here load one each, and only one is cached.
    return drive


def driver_text(target: Target) -> str:
    """The module of `i64 drive(table, tuple of arrays, pool or null, times or null)`."""
    f = Function(("ptr",) * 4, "i64")
    table, held, pool, times = f.parameters
    call_count, most_arguments, array_count, array_type = _words(f, table, _HEADER_WORDS)

    def field(array: Value, offset: int) -> Value:
        slot = f.offset(f.offset(held, "i8", objects.TUPLE_ITEMS), "ptr", array)
        return f.load("i64", f.offset(f.load("ptr", slot), "i8", offset))

    with f.loop(0, array_count) as array:
        wrong = f.compare("!=", field(array.index, objects.TYPE), array_type)
        f.return_if(wrong, f.sub(-1, array.index))

    arguments = f.emit("ptr", f"alloca i64, {most_arguments}, align 64")
    timed = f.compare("!=", times, Value("ptr", "null"))
    with f.loop(0, call_count, carried=[f.offset(table, "i64", _HEADER_WORDS)]) as call:
        kernel, items, chunk, argument_count, moved_count = _words(f, call.carried[0], _CALL_WORDS)
        numbers = f.offset(call.carried[0], "i64", _CALL_WORDS)
        moved = f.offset(numbers, "i64", argument_count)
        f.call(
            "void", "llvm.memcpy", arguments, numbers, f.mul(argument_count, 8), constant("i1", 0)
        )
        with f.loop(0, moved_count, 2) as pair:
            position, number = _words(f, f.offset(moved, "i64", pair.index), 2)
            offset = f.load("i64", f.offset(numbers, "i64", position))
            word = f.add(field(number, objects.ARRAY_DATA), offset)
            f.store(word, f.offset(arguments, "i64", position))
        call.carried = [f.offset(moved, "i64", moved_count)]

        with f.when(timed, [as_value(0)]) as began:
            began[0] = emit_clock(f)
        job = Job(kernel, f.convert("ptrtoint", arguments, "i64"), items, chunk)
        failed = _emit_job(f, job, pool, target)
        with f.when(timed):
            f.store(f.sub(emit_clock(f), began[0]), f.offset(times, "i64", call.index))
        f.return_if(failed, f.add(call.index, 1))
    return f.text()


def _emit_job(f: Function, job: Job, pool: Value, target: Target) -> Value:
    """Share the job if it has several chunks and the pool is free; else run its chunks here."""
    emitter = PoolEmitter(f, pool, target)
    no = constant("i1", 0)
    has_pool = f.compare("!=", pool, Value("ptr", "null"))
    with f.when(f.binary("and", has_pool, f.compare("<", job.chunk, job.items)), [no]) as taken:
        taken[0] = emitter.try_to_take()
    with f.when(taken[0], [no]) as failed:
        failed[0] = emitter.share(job)
    with f.loop(0, f.select(taken[0], 0, job.items), job.chunk, failed) as alone:
        alone.carried = [f.binary("or", alone.carried[0], emit_chunk(f, job, alone.index))]
    return alone.carried[0]


def _words(f: Function, address: Value, count: int) -> list[Value]:
    return [f.load("i64", f.offset(address, "i64", position)) for position in range(count)]

"""The native protocol by which threads share one kernel's chunks.

The caller posts a job and deals each thread a range of its chunks. A thread takes chunks from the
front of its own range, then from the back of the others'. The caller waits for chunks, never for
threads, so a worker that is asleep or off its core delays nobody unless it holds a chunk. A job
cannot end while a claimed chunk is unreported: that makes its fields safe to read after a claim.
"""

import time
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

from twinstep.compiler.native.function import Function, Operand, Value, as_value, constant
from twinstep.compiler.native.target import Target

LINE_WORDS = 16  # 128 bytes: a cache line on Apple's cores, a prefetched pair on x86.
_SPIN_NANOSECONDS = 4_000
_YIELD_NANOSECONDS = 1_000_000
_NAP_MICROSECONDS = 50
_HALF_BITS = 32
MOST_CHUNKS = 2**31 - 1


class Word(IntEnum):
    """The pool's shared memory, in 64-bit words. Words with different writers lie apart."""

    THREADS = 0
    TAKEN = 1  # Some caller is using the pool.
    EPOCH = LINE_WORDS  # Counts the jobs posted.
    KERNEL = EPOCH + 1
    ARGUMENTS = EPOCH + 2
    ITEMS = EPOCH + 3
    CHUNK = EPOCH + 4
    RANGE_COUNT = EPOCH + 5
    SLEEPING = EPOCH + 6
    UNFINISHED = 2 * LINE_WORDS
    FAILED = UNFINISHED + 1
    MUTEX = 3 * LINE_WORDS
    CONDITION = 4 * LINE_WORDS
    RANGES = 5 * LINE_WORDS  # One line per thread, holding (end << 32) | next.


class Job(NamedTuple):
    """One kernel call as i64 values, in the order of the pool's words."""

    kernel: Value
    arguments: Value
    items: Value
    chunk: Value


def emit_clock(f: Function) -> Value:
    """Monotonic nanoseconds."""
    moment = f.alloca("i64", 2)
    f.call("i32", "clock_gettime", constant("i32", time.CLOCK_MONOTONIC), moment)
    seconds, nanoseconds = f.load("i64", moment), f.load("i64", f.offset(moment, "i64", 1))
    return f.add(f.mul(seconds, 10**9), nanoseconds)


def emit_chunk(f: Function, job: Job, first: Value) -> Value:
    """Run the chunk that starts at item `first`; true if a check failed."""
    last = f.intrinsic("smin", f.add(first, job.chunk), job.items)
    kernel, arguments = (f.convert("inttoptr", word, "ptr") for word in job[:2])
    return f.compare("!=", f.emit("i32", f"call i32 {kernel.ref}({arguments}, {first}, {last})"), 0)


class PoolEmitter:
    """Emits either side of the protocol, for the pool at `memory`."""

    def __init__(self, f: Function, memory: Value, target: Target) -> None:
        self._f = f
        self._memory = memory
        self._target = target

    def try_to_take(self) -> Value:
        """Whether this caller now has the pool. It must then call `share`."""
        return self._f.compare("==", self._update("xchg", Word.TAKEN, 1), 0)

    def share(self, job: Job) -> Value:
        """Run a job with the workers' help and release the pool; true if a check failed."""
        f = self._f
        chunks = f.binary("udiv", f.add(job.items, f.sub(job.chunk, 1)), job.chunk)
        ranges = f.intrinsic("smin", self._read(Word.THREADS), chunks)
        for position, word in enumerate([*job, ranges]):
            self._write(Word.KERNEL + position, word)
        self._write(Word.UNFINISHED, chunks)
        self._write(Word.FAILED, 0)
        with f.loop(0, ranges) as thread:
            start, end = (
                f.binary("udiv", f.mul(f.add(thread.index, side), chunks), ranges)
                for side in (0, 1)
            )
            self._write(self._range(thread.index), f.add(f.binary("shl", end, _HALF_BITS), start))
        self._update("add", Word.EPOCH, 1)
        self._wake_sleepers()
        self._work(as_value(0))
        self._wait(lambda: f.compare("==", self._read(Word.UNFINISHED), 0), self._nap)
        failed = f.compare("!=", self._read(Word.FAILED), 0)
        self._write(Word.TAKEN, 0)
        return failed

    def serve(self, thread: Value) -> None:
        """A worker's whole life."""
        f = self._f
        with f.forever():
            seen = self._read(Word.EPOCH)
            self._work(thread)

            def posted() -> Value:
                return f.compare("!=", self._read(Word.EPOCH), seen)

            self._wait(posted, lambda: self._sleep_unless(posted))

    def _work(self, thread: Value) -> None:
        f = self._f
        ranges = self._read(Word.RANGE_COUNT)
        with f.loop(thread, f.add(thread, ranges)) as turn:
            owner = f.binary("urem", turn.index, ranges)
            finished = self._drain(self._range(owner), f.compare("==", owner, thread))
            with f.when(f.compare("!=", finished, 0)):
                self._update("sub", Word.UNFINISHED, finished)

    def _drain(self, range_word: Value, own: Value) -> Value:
        """Claim and run chunks of one range until it is empty; how many this thread ran."""
        f = self._f
        finished = f.alloca("i64")
        f.store(as_value(0), finished)
        with f.forever() as empty:
            old = self._read(range_word)
            front, end = f.binary("and", old, 2**_HALF_BITS - 1), f.binary("lshr", old, _HALF_BITS)
            f.leave_if(f.compare(">=", front, end), empty)
            new = f.add(old, f.select(own, 1, -(2**_HALF_BITS)))
            swap = f"cmpxchg {self._address(range_word)}, {old}, {new} seq_cst seq_cst"
            with f.when(f.emit("i1", f"extractvalue {f.emit('{i64, i1}', swap)}, 1")):
                job = Job(*(self._read(Word.KERNEL + i) for i in range(len(Job._fields))))
                claimed = f.select(own, front, f.sub(end, 1))
                with f.when(emit_chunk(f, job, f.mul(claimed, job.chunk))):
                    self._write(Word.FAILED, 1)
                f.store(f.add(f.load("i64", finished), 1), finished)
        return f.load("i64", finished)

    def _wait(self, ready: Callable[[], Value], rest: Callable[[], None]) -> None:
        """Spin, then yield the core, then `rest`, until `ready`."""
        f = self._f
        with f.when(f.binary("xor", ready(), 1)):
            began = emit_clock(f)
            for limit in (_SPIN_NANOSECONDS, _YIELD_NANOSECONDS):
                with f.forever() as over:
                    f.leave_if(ready(), over)
                    f.leave_if(f.compare(">", f.sub(emit_clock(f), began), limit), over)
                    if limit == _YIELD_NANOSECONDS:
                        f.call("i32", "sched_yield")
                    elif self._target.is_x86:
                        f.call("void", "llvm.x86.sse2.pause")
            with f.forever() as over:
                f.leave_if(ready(), over)
                rest()

    def _nap(self) -> None:
        self._f.call("i32", "usleep", constant("i32", _NAP_MICROSECONDS))

    def _sleep_unless(self, posted: Callable[[], Value]) -> None:
        # This side writes SLEEPING and reads EPOCH, the caller the reverse: one sees the other.
        self._pthread("mutex_lock", Word.MUTEX)
        self._update("xchg", Word.SLEEPING, 1)
        with self._f.when(self._f.binary("xor", posted(), 1)):
            self._pthread("cond_wait", Word.CONDITION, Word.MUTEX)
        self._pthread("mutex_unlock", Word.MUTEX)

    def _wake_sleepers(self) -> None:
        with self._f.when(self._f.compare("!=", self._read(Word.SLEEPING), 0)):
            self._pthread("mutex_lock", Word.MUTEX)
            self._write(Word.SLEEPING, 0)
            self._pthread("mutex_unlock", Word.MUTEX)
            self._pthread("cond_broadcast", Word.CONDITION)

    def _pthread(self, name: str, *words: Word) -> None:
        self._f.call("i32", f"pthread_{name}", *map(self._address, words))

    def _range(self, thread: Value) -> Value:
        return self._f.add(self._f.mul(thread, LINE_WORDS), Word.RANGES)

    def _address(self, word: Operand) -> Value:
        return self._f.offset(self._memory, "i64", word)

    def _read(self, word: Operand) -> Value:
        return self._f.emit("i64", f"load atomic i64, {self._address(word)} seq_cst, align 8")

    def _write(self, word: Operand, value: Operand) -> None:
        self._f.do(f"store atomic {as_value(value)}, {self._address(word)} release, align 8")

    def _update(self, operation: str, word: Word, value: Operand) -> Value:
        update = f"atomicrmw {operation} {self._address(word)}, {as_value(value)} seq_cst"
        return self._f.emit("i64", update)


def worker_text(target: Target) -> str:
    """The module of `void worker(pool memory, thread number)`, which never returns."""
    f = Function(("ptr", "i64"), "void")
    memory, thread = f.parameters
    PoolEmitter(f, memory, target).serve(thread)
    return f.text()

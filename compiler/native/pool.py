"""The process's one thread pool: Python threads parked for good inside a native call."""

import contextlib
import ctypes
import functools
import math
import mmap
import os
import sys
import threading
from pathlib import Path

from twinstep.compiler.native.loader import Kernel, load
from twinstep.compiler.native.sharing import LINE_WORDS, Word, worker_text
from twinstep.compiler.native.target import host

MOST_THREADS = 1024
_WORD_BYTES = 8
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")
_libc = ctypes.CDLL(None)
_starting = threading.Lock()


@functools.cache
def thread_count() -> int:
    """How many threads share a kernel: TWINSTEP_NUM_THREADS, or one per core this process has."""
    setting = os.environ.get("TWINSTEP_NUM_THREADS", "").strip()
    if not setting:
        return _usable_cores()
    if not setting.isdecimal() or not 1 <= int(setting) <= MOST_THREADS:
        raise ValueError(f"TWINSTEP_NUM_THREADS must be from 1 to {MOST_THREADS}, not {setting!r}")
    return int(setting)


def _usable_cores() -> int:
    if sys.platform != "linux":
        return os.cpu_count() or 1
    cores = len(os.sched_getaffinity(0))
    with contextlib.suppress(OSError, ValueError):  # No container, or a quota of "max".
        quota, period = map(int, _CPU_QUOTA.read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


def pool_address() -> int:
    """The pool's shared memory, starting its workers if need be; 0 when there is one thread."""
    with _starting:
        return _start()


@functools.cache
def _start() -> int:
    threads = thread_count()
    if threads == 1:
        return 0
    worker = load(worker_text(host()))
    size = (Word.RANGES + threads * LINE_WORDS) * _WORD_BYTES
    words = (ctypes.c_int64 * (size // _WORD_BYTES)).from_buffer(
        mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    )
    words[Word.THREADS] = threads
    _libc.pthread_mutex_init(ctypes.byref(words, Word.MUTEX * _WORD_BYTES), None)
    _libc.pthread_cond_init(ctypes.byref(words, Word.CONDITION * _WORD_BYTES), None)
    # Workers outlive the interpreter, so their memory and code must never be freed.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((words, worker)))
    address = ctypes.addressof(words)
    with contextlib.suppress(RuntimeError):  # If no more threads can start, the rest steal.
        for number in range(1, threads):
            name = f"twinstep-worker-{number}"
            threading.Thread(None, _park, name, (worker, address, number), daemon=True).start()
    return address


def _park(worker: Kernel, address: int, number: int) -> None:
    ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(worker.address)(address, number)


def _forget_the_parents_pool() -> None:
    global _starting
    _starting = threading.Lock()
    _start.cache_clear()
    thread_count.cache_clear()


os.register_at_fork(after_in_child=_forget_the_parents_pool)

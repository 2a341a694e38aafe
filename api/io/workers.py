"""Forked processes that make batches ahead of the training loop."""

from __future__ import annotations

import collections
import contextlib
import itertools
import multiprocessing
import os
import pickle
import random
import signal
import tempfile
import traceback
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from twinstep.framework.context import Context, context
from twinstep.framework.errors import op_error
from twinstep.framework.random import set_seed

Fetch = Callable[[Any], Any]
"""Makes the batch for a request, or raises `Exhausted`."""
Initialise = Callable[[int], object] | None


class Exhausted(Exception):
    """A stream has no more batches."""


class WorkerInfo(NamedTuple):
    """Which worker this is. `dataset` is its own copy."""

    id: int
    num_workers: int
    dataset: Any
    seed: int


_this_worker: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """Describe the DataLoader worker that calls it, so that a stream can take its share."""
    return _this_worker


def _opened(tray: IO[bytes], mode: str) -> IO[bytes]:
    """Return `tray` from its start, with a buffer that holds nothing the other side has changed."""
    file = open(tray.fileno(), mode, closefd=False)  # noqa: SIM115
    file.seek(0)
    return file


def _portable(error: Exception, worker: int) -> Exception:
    """Return an error that can be sent to the main process, with its traceback as a note."""
    note = f"in DataLoader worker {worker}:\n{traceback.format_exc()}"
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(repr(error))
    error.add_note(note)
    return error


class Worker:
    """One process. Batches return through files, which is faster than a pipe and never blocks."""

    def __init__(
        self, info: WorkerInfo, depth: int, begin_epoch: Callable[[], Fetch], initialise: Initialise
    ) -> None:
        self._info = info
        self._trays = [tempfile.TemporaryFile() for _ in range(depth)]  # noqa: SIM115
        self._received = 0
        fork = multiprocessing.get_context("fork")
        self._pipe, far_end = fork.Pipe()
        job = (far_end, begin_epoch, initialise)
        self._process = fork.Process(target=self._serve, args=job, daemon=True)
        self._process.start()
        far_end.close()
        self._parent = os.getpid()

    def close(self) -> None:
        """End the process, unless the caller merely inherited this object through a fork."""
        if os.getpid() == self._parent:
            self._process.kill()
            self._process.join()
        self._pipe.close()
        for tray in self._trays:
            tray.close()

    def _serve(self, pipe: Any, begin_epoch: Callable[[], Fetch], initialise: Initialise) -> None:
        global _this_worker
        _this_worker = self._info
        self._pipe.close()  # so that the death of the main process ends the loop
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        context.mode = Context.mode
        random.seed(self._info.seed)
        np.random.seed(np.random.SeedSequence(self._info.seed).generate_state(4))
        set_seed(self._info.seed)
        with contextlib.suppress(EOFError, ConnectionError):
            fetch = None
            for tray in itertools.cycle(self._trays):
                first, request = pipe.recv()
                try:
                    if initialise is not None and fetch is None:
                        initialise(self._info.id)
                    if first or fetch is None:
                        fetch = begin_epoch()
                    with _opened(tray, "wb") as file:
                        pickle.dump(fetch(request), file, protocol=5)
                except Exception as error:
                    pipe.send(_portable(error, self._info.id))
                else:
                    pipe.send(None)

    def ask(self, request: Any, first: bool) -> None:
        """Order a batch; `first` starts an epoch."""
        with contextlib.suppress(ConnectionError):  # `collect` reports the death
            self._pipe.send((first, request))

    def collect(self, timeout: float) -> Any:
        """Wait for the oldest batch on order, and return it or raise what making it raised."""
        if not self._pipe.poll(timeout or None):
            problem = f"worker {self._info.id} gave no batch in {timeout} seconds"
            raise op_error(TimeoutError, "DataLoader", problem)
        try:
            error = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            problem = f"worker {self._info.id} died with exit code {self._process.exitcode}"
            raise op_error(RuntimeError, "DataLoader", problem) from None
        tray = self._trays[self._received % len(self._trays)]
        self._received += 1
        if error is not None:
            raise error
        with _opened(tray, "rb") as file:
            return pickle.load(file)


def fetch_in_turn(
    workers: list[Worker], requests: Iterable[Any], depth: int, timeout: float
) -> Iterator[Any]:
    """Yield the batch of each request, in order, with each worker up to `depth` batches ahead."""
    requests = iter(requests)
    waiting: collections.deque[Worker] = collections.deque()

    def ask(worker: Worker, first: bool = False) -> None:
        for request in itertools.islice(requests, 1):
            worker.ask(request, first)
            waiting.append(worker)

    for turn, worker in itertools.product(range(depth), workers):
        ask(worker, first=turn == 0)
    while waiting:
        worker = waiting.popleft()
        try:
            batch = worker.collect(timeout)
        except Exhausted:
            continue
        ask(worker)
        yield batch

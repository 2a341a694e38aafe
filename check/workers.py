"""Runs tasks in worker processes, so that a crash or a hang is a result like any other."""

from __future__ import annotations

import contextlib
import multiprocessing
import signal
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")

# Workers are forked from a clean server, so that replacing one that has died costs no imports.
_forking = multiprocessing.get_context("forkserver")
TIMEOUT = 120.0  # seconds for one task, which may include starting the worker


class Death(NamedTuple):
    """The end of a worker during a task: `kind` is "crash" or "hang"."""

    kind: str
    detail: str


def _serve(connection: Connection, function: Callable[[Any], Any]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent takes Ctrl-C, and ends the workers
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            connection.send(function(connection.recv()))


class _Worker:
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.connection, theirs = _forking.Pipe()
        self.process = _forking.Process(target=_serve, args=(theirs, function), daemon=True)
        self.process.start()
        theirs.close()

    def start(self, task: Any, timeout: float) -> None:
        self.task, self.deadline = task, time.monotonic() + timeout
        self.connection.send(task)

    def collect(self) -> Any:
        """Return the task's result, or how the worker died."""
        if not self.connection.poll():
            return Death("hang", "it did not finish, and was stopped")
        try:
            return self.connection.recv()
        except (EOFError, ConnectionResetError):
            self.process.join()
            code = self.process.exitcode or 0
            cause = signal.Signals(-code).name if code < 0 else f"exit status {code}"
            return Death("crash", f"the process ended with {cause}")

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.connection.close()


def run_isolated(
    function: Callable[[Task], Result],
    tasks: Iterable[Task],
    jobs: int,
    timeout: float = TIMEOUT,
    preload: Sequence[str] = (),
) -> Iterator[tuple[Task, Result | Death]]:
    """Yield each task with its result, as they finish. `function` must be importable."""
    _forking.set_forkserver_preload([__name__, *preload])
    busy: list[_Worker] = []
    idle: list[_Worker] = []

    def finished() -> Iterator[tuple[Task, Result | Death]]:
        soonest = min(worker.deadline for worker in busy)
        ready = wait([worker.connection for worker in busy], max(soonest - time.monotonic(), 0))
        for worker in [w for w in busy if w.connection in ready or w.deadline <= time.monotonic()]:
            result = worker.collect()
            busy.remove(worker)
            if isinstance(result, Death):
                worker.stop()
            else:
                idle.append(worker)
            yield worker.task, result

    try:
        for task in tasks:
            while len(busy) >= jobs:
                yield from finished()
            busy.append(idle.pop() if idle else _Worker(function))
            try:
                busy[-1].start(task, timeout)
            except ConnectionError:  # it died after its last answer, so this task is not to blame
                busy[-1].stop()
                busy[-1] = _Worker(function)
                busy[-1].start(task, timeout)
        while busy:
            yield from finished()
    finally:
        for worker in busy + idle:
            worker.stop()

"""The measuring side: each runner lives in a process of its own, and they take turns."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from twinstep.compiler.native.pool import thread_count

CORES = thread_count()
# pip compiles the peers' bytecode, so an editable twinstep must be allowed to keep its own.
_UNSET = ("OPENBLAS_", "PYTHONDONTWRITEBYTECODE")
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(_UNSET)}
_SETTLE_SECONDS = 0.02  # Lets the last runner's threads stop spinning.


class WorkerError(RuntimeError):
    """A worker ended early; the message is the end of what it printed."""


class Remote(contextlib.AbstractContextManager):
    """A process of worker.py with `threads` threads, and these extra environment variables."""

    def __init__(self, threads=CORES, **variables):
        # NPROC sizes XLA's pool.
        counts = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "NPROC", "TWINSTEP_NUM_THREADS")
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115 (closed in __exit__)
        self._process = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("worker.py")],
            env=ENVIRONMENT | dict.fromkeys(counts, str(threads)) | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
        )

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()
        self._log.close()

    def ask(self, method, **arguments):
        """Call a method of the process's `Worker`."""
        self._process.stdin.write(json.dumps([method, arguments]) + "\n")
        self._process.stdin.flush()
        reply = self._process.stdout.readline()
        if not reply:
            self._log.seek(0)
            raise WorkerError(self._log.read().strip()[-2000:])
        return json.loads(reply)

    def start(self, function="worker.model_step", **arguments):
        """Build a step, and return the values of its first runs."""
        self.ask("build", function=function, **arguments)
        return self.ask("first_values")

    def step_seconds(self, seconds):
        """The mean time of a step, over about `seconds`."""
        elapsed, count = self.ask("time_steps", seconds=seconds)
        return elapsed / count


def alternate(remotes, seconds, rounds):
    """Time a dict of started remotes in turn, and return each one's median step."""
    samples = {key: [] for key in remotes}
    for _ in range(rounds):
        for key, remote in remotes.items():
            time.sleep(_SETTLE_SECONDS)
            remote.step_seconds(seconds / 5)  # Refills the caches and wakes the threads.
            samples[key].append(remote.step_seconds(seconds))
    return {key: statistics.median(times) for key, times in samples.items()}

"""The measured side: builds one step at a time and times it, as the parent process asks."""

import functools
import importlib
import itertools
import json
import os
import resource
import sys
import time
from pathlib import Path

import numpy as np

import frameworks
from workloads import make_problem

FIRST_STEPS = 5


def model_step(runner, workload, sizes):
    """A workload's step on its one batch."""
    problem = make_problem(workload, sizes)
    convert, step = frameworks.build(runner, problem)
    return functools.partial(step, *convert(problem.inputs))


def varying_length_step(runner, sizes, shortest):
    """The transformer's step, on a sequence of another length each time."""
    problem = make_problem("gpt", sizes)
    convert, step = frameworks.build(runner, problem)
    lengths = np.random.default_rng(0).permutation(np.arange(shortest, sizes["length"]))
    batches = [convert([x[..., :length].copy() for x in problem.inputs]) for length in lengths]
    upcoming = itertools.cycle(batches)
    return lambda: step(*next(upcoming))


class Worker:
    """The requests that a parent can make."""

    def build(self, function, **arguments):
        """Make the step that `function`, named as "module.name", returns."""
        module, _, name = function.rpartition(".")
        self.step = getattr(importlib.import_module(module), name)(**arguments)

    def first_values(self):
        """The sum of each of the first steps' results."""
        return [_total(self.step()) for _ in range(FIRST_STEPS)]

    def time_steps(self, seconds, most=sys.maxsize):
        """Step for about `seconds`, and return the time taken and the count of steps."""
        step, count, elapsed = self.step, 0, 0.0
        start = time.perf_counter()
        while elapsed < seconds and count < most:
            # Wait for results only between bursts, so that JAX can dispatch ahead.
            burst = min(count // 2 + 1, most - count)
            for _ in range(burst):
                result = step()
            if hasattr(result, "block_until_ready"):
                result.block_until_ready()
            count, elapsed = count + burst, time.perf_counter() - start
        return elapsed, count

    def peak_bytes(self):
        """The most resident memory that this process has had."""
        if sys.platform != "linux":
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        # Linux's ru_maxrss would include the parent's size at the fork.
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def _total(result):
    if isinstance(result, list | tuple):
        return sum(map(_total, result))
    array = result.detach().numpy() if hasattr(result, "detach") else np.asarray(result)
    return float(np.abs(array).sum(dtype=np.float64))


def serve():
    """Answer one JSON line with another. What the frameworks print goes to standard error."""
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    worker = Worker()
    for line in sys.stdin:
        method, arguments = json.loads(line)
        print(json.dumps(getattr(worker, method)(**arguments)), file=replies)


if __name__ == "__main__":
    serve()

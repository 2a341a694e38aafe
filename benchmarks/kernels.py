"""Show where a workload's step spends its time, kernel by kernel."""

import argparse
import time

from frameworks import PEERS, RUNNERS
from twinstep.profiler import Profiler
from worker import model_step
from workloads import SHAPES, WORKLOADS, draw_sizes


def main():
    """Profile one workload in this process."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--shape", choices=SHAPES, default="round")
    parser.add_argument("--runner", choices=sorted(RUNNERS.keys() - PEERS), default="traced")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=0.5)
    parser.add_argument("--rows", type=int, default=25)
    options = parser.parse_args()
    sizes = draw_sizes(options.workload, options.shape, options.seed)
    step = model_step(options.runner, options.workload, sizes)
    for _ in range(5):
        step()
    deadline = time.perf_counter() + options.seconds
    with Profiler() as profiler:
        while time.perf_counter() < deadline:
            step()
            profiler.step()
    print(options.workload, sizes)
    profiler.summary(options.rows)


if __name__ == "__main__":
    main()

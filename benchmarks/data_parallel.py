"""Times a data-parallel MLP step on one core for each rank, and the share that is communication.

python benchmarks/data_parallel.py
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

BATCHES = (256, 2048)  # over all ranks


def median_time(function):
    """Return the median time of a call, in microseconds."""
    times = []
    for _ in range(100):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def time_rank(batch):
    """Print the times of a step and of its all-reduce, from rank 0."""
    import twinstep as ts

    widths = [(784, 256), (256, 256), (256, 10)]
    layers = [layer for pair in widths for layer in (ts.nn.Linear(*pair), ts.nn.ReLU())]
    model = ts.DataParallel(ts.nn.Sequential(*layers[:-1]))
    optimizer = ts.optimizer.Adam(parameters=model.parameters())
    rows = batch // ts.distributed.get_world_size()
    x, labels = ts.randn([rows, 784]), ts.randint(0, 10, [rows])

    @ts.jit.to_static(full_graph=True)
    def step():
        ts.nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()
        optimizer.clear_grad()

    bucket = ts.randn([sum(parameter.size for parameter in model.parameters())])
    average = ts.distributed.ReduceOp.AVG
    times = median_time(step), median_time(lambda: ts.distributed.all_reduce(bucket, average))
    if ts.distributed.get_rank() == 0:
        print(json.dumps(times))


def main():
    """Print a table with a row for each batch size."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rank-batch", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rank_batch:
        return time_rank(options.rank_batch)

    def launch(ranks, batch):
        mpiexec = Path(sys.executable).with_name("mpiexec")
        command = [mpiexec, "-n", str(ranks), sys.executable, __file__, f"--rank-batch={batch}"]
        environment = os.environ | {"TWINSTEP_NUM_THREADS": "1"}
        return json.loads(subprocess.check_output(command, env=environment))

    print(f"| Batch | 1 rank, us | {options.ranks} ranks, us | Speed-up | All-reduce, us |")
    print("|---|---|---|---|---|")
    for batch in BATCHES:
        (alone, _), (shared, talk) = launch(1, batch), launch(options.ranks, batch)
        print(f"| {batch} | {alone:.0f} | {shared:.0f} | {alone / shared:.2f}x | {talk:.0f} |")


if __name__ == "__main__":
    main()

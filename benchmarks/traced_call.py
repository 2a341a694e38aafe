"""The time that a cached call of a traced training step spends outside its kernels.

    python benchmarks/traced_call.py

The step is timed whole, and then its table of kernels is timed alone on the same arrays. The
difference is the overhead: the guard, gathering the state, the call itself, and making the result.
"""

import time
import timeit
from collections.abc import Callable

import twinstep as paddle
from twinstep import nn
from twinstep.compiler.native.driver import CallTable
from twinstep.nn import functional as F
from twinstep.profiler import Profiler

WIDTH = 8
MODELS = {"3-layer MLP": (3, 10), "100 parameters": (50, 30)}  # layers, and the target in us


def training_step(layers: int) -> Callable[[], object]:
    """Return a call of a traced Adam step, past its traces."""
    model = nn.Sequential(
        *(part for _ in range(layers) for part in (nn.Linear(WIDTH, WIDTH), nn.Tanh()))
    )
    optimizer = paddle.optimizer.Adam(1e-3, parameters=model.parameters())

    @paddle.jit.to_static(full_graph=True)
    def step(x, y):
        loss = F.mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    x, y = paddle.randn([4, WIDTH]), paddle.randn([4, WIDTH])
    for _ in range(4):
        step(x, y)
    assert step.counts.reused == 2, step.explain()
    return lambda: step(x, y)


def native_seconds(table: CallTable, arrays: tuple[object, ...]) -> float:
    """Return the least time of the driver's call, which includes ctypes' own."""
    return least_seconds(lambda: table._drive(table.address, id(arrays), 0, 0))


def kernel_seconds(call: Callable[[], object]) -> float:
    """Return the least time that the kernels of the one native call inside `call` take."""
    run, times = CallTable.run, []

    def timed(table, arrays):
        times.append(native_seconds(table, arrays) - native_seconds(CallTable([]), arrays))
        return run(table, arrays)

    CallTable.run = timed
    try:
        with Profiler():  # so that the table is run from Python
            call()
    finally:
        CallTable.run = run
    (seconds,) = times
    return seconds


def least_seconds(call: Callable[[], object]) -> float:
    """Return the least time of one call over many short runs."""
    return min(timeit.repeat(call, timer=time.perf_counter, number=20, repeat=500)) / 20


def main() -> None:
    """Print each model's times in microseconds."""
    print(f"{'model':16}{'call':>8}{'kernels':>9}{'overhead':>10}{'target':>8}")
    for name, (layers, target) in MODELS.items():
        call = training_step(layers)
        whole, kernels = least_seconds(call) * 1e6, kernel_seconds(call) * 1e6
        print(f"{name:16}{whole:8.1f}{kernels:9.1f}{whole - kernels:10.1f}{target:8}")


if __name__ == "__main__":
    main()

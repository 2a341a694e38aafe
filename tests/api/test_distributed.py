import json
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import twinstep as ts

HEADER = """
import json, sys
import numpy as np
import twinstep as ts
import twinstep.distributed as dist
dist.init_parallel_env()
rank, ranks = dist.get_rank(), dist.get_world_size()
"""


def launch(script, ranks=2, *arguments):
    mpiexec = Path(sys.executable).with_name("mpiexec")
    command = [mpiexec, "-n", str(ranks), sys.executable, *script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=240, check=False)


def job(source, ranks=2):
    return launch(["-c", HEADER + textwrap.dedent(source)], ranks)


def test_collectives():
    result = job("""
        for op, expected in [("SUM", 3), ("AVG", 1.5), ("MAX", 2), ("MIN", 1), ("PROD", 2)]:
            for dtype in ("float32", "float16", "bfloat16"):
                x = ts.full([2, 3], rank + 1, dtype).T
                dist.all_reduce(x, dist.ReduceOp[op])
                assert x.astype("float32").tolist() == [[expected] * 2] * 3
        x = ts.to_tensor([0.0, float("nan")][rank])
        dist.all_reduce(x, dist.ReduceOp.MAX)
        assert x.isnan()
        x, parts = ts.to_tensor(rank + 5), []
        dist.all_gather(parts, x)
        dist.broadcast(x, 1)
        dist.barrier()
        assert x.item() == 6 and [part.item() for part in parts] == [5, 6]
    """)
    assert result.returncode == 0, result.stderr


TRAINING = """
    class Model(ts.nn.Layer):
        def __init__(self):
            super().__init__()
            self.hidden, self.out, self.unused = (ts.nn.Linear(4, n) for n in (4, 1, 1))

        def forward(self, x):
            return self.out(self.hidden(x).tanh())

    curves = []
    for wrap in (lambda step: step, ts.jit.to_static(full_graph=True)):
        ts.seed(rank)
        layers = Model()
        model = ts.DataParallel(layers, comm_buffer_size=1e-5)
        optimizer = ts.optimizer.AdamW(0.05, parameters=model.parameters())

        @wrap
        def step(x):
            with model.no_sync():
                model(x).square().mean().backward()
            loss = (model(x) - x[:, :1]).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            loss = loss.detach().clone()
            dist.all_reduce(loss, dist.ReduceOp.AVG)
            return loss

        batches = np.random.default_rng(0).normal(size=(10, 8, 4)).astype("float32")
        curves.append([step(ts.to_tensor(batch[rank::ranks])).item() for batch in batches])
        assert layers.unused.weight.grad is None
    if rank == 0:
        print(json.dumps(curves))
"""


def test_two_ranks_follow_one_process_on_the_joined_batch():
    alone, together = job(TRAINING, 1), job(TRAINING, 2)
    assert alone.returncode == together.returncode == 0, alone.stderr + together.stderr
    expected = json.loads(alone.stdout)[0]
    np.testing.assert_allclose(json.loads(together.stdout), [expected] * 2, rtol=1e-4)


def test_a_parameter_that_one_rank_uses_is_averaged_with_zeros():
    result = job("""
        layers = ts.nn.LayerList([ts.nn.Linear(1, 1), ts.nn.Linear(1, 1)])
        model = ts.DataParallel(layers)
        layers[rank](ts.ones([1, 1])).backward()
        assert [p.grad.item() for p in model.parameters()] == [0.5] * 4
    """)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("sys.exit(0)", "rank 1 is at the end of the program"),
        ("x = ts.ones([3])", "rank 1 is at all_reduce SUM of float32[3]"),
    ],
)
def test_a_failing_rank_ends_the_job(fault, message):
    result = job(f"x = ts.ones([2])\nif rank == 1: {fault}\ndist.all_reduce(x)")
    assert result.returncode != 0 and message in result.stderr


def test_outside_a_job_there_is_one_rank():
    x = ts.ones([2])
    ts.distributed.all_reduce(x)
    assert (ts.distributed.get_rank(), ts.distributed.get_world_size()) == (0, 1)
    assert x.tolist() == [1, 1]


def test_the_example():
    result = launch([Path(__file__).parents[2] / "examples" / "data_parallel.py"])
    assert result.returncode == 0, result.stderr
    losses = [float(line.split()[-1]) for line in result.stdout.splitlines()]
    assert losses[-1] < losses[0] / 2

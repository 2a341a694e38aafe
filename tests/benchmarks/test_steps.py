import subprocess
import sys
from pathlib import Path

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def test_the_step_benchmark_runs_and_twinsteps_modes_agree(tmp_path):
    options = "--workloads tiny-mlp --shapes awkward --seed 3 --runners traced executor eager"
    command = [sys.executable, BENCHMARKS / "steps.py", *options.split(), "--seconds", "0.01"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("| tiny-mlp, awkward |") == 3

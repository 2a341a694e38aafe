import subprocess
import sys
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).parents[2] / "examples"


def output_of(name, *arguments):
    return subprocess.check_output([sys.executable, EXAMPLES / name, *arguments], text=True)


def test_the_main_job_reaches_its_accuracy_on_one_loss_curve():
    assert "the two losses differ by at most" in output_of("digits.py")  # it exits with 1 if not


def test_eager_mode():
    assert output_of("eager_mode.py").splitlines() == [
        "derivatives of x**3: [3.0, 12.0, 27.0] [6.0, 12.0, 18.0]",
        "y = 3.00 x -2.00",
    ]


def test_static_program():
    assert output_of("static_program.py").endswith("loss: -2.0 gradient: [1.5 2.5 3.5]\n")


def test_save_and_export():
    lines = output_of("save_and_export.py").splitlines()
    eager, *others = ([float(n) for n in line.partition("[")[2][:-1].split()] for line in lines)
    np.testing.assert_allclose(others, [eager] * 2, atol=1e-5)


def test_other_device():
    first, *_, last = output_of("other_device.py").splitlines()
    assert "strict:0" in last and float(last.split()[-1]) < float(first.split()[-1]) / 4

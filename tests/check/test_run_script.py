import subprocess
import sys

import pytest

from twinstep.check.run_script import paddle_alias, run_script

SCRIPT = """
import sys
import paddle
import paddle.nn.functional as F
from paddle.optimizer.lr import StepDecay
import twinstep
from beside import GREETING

assert __name__ == "__main__"
assert paddle is twinstep and F is twinstep.nn.functional
assert StepDecay is twinstep.optimizer.lr.StepDecay
print(GREETING, sys.argv[1:], F.relu(paddle.to_tensor(-1.0)).item())
sys.exit(3)
"""


def test_the_command_runs_a_script_as_python_would(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    (tmp_path / "beside.py").write_text("GREETING = 'hello'")
    main = "import sys; from twinstep.check.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", main, "run", tmp_path / "train.py", "--epochs", "2"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (3, "hello ['--epochs', '2'] 0.0\n"), done.stderr


def test_a_missing_module_is_named_and_the_alias_ends():
    before = sys.modules.get("paddle")
    with paddle_alias(), pytest.raises(ModuleNotFoundError, match=r"provide.*'paddle\.fluid'"):
        import paddle.fluid.layers  # noqa: F401
    assert sys.modules.get("paddle") is before


def test_a_missing_script_is_named(tmp_path):
    with pytest.raises(SystemExit, match=r"absent\.py"):
        run_script(tmp_path / "absent.py")

"""`twinstep check --target paddle` finds known faults of Paddle 3.3.1, and reproduces them."""

import json
import subprocess
import sys


def test_faults_are_found_with_reproductions_that_need_only_paddle(tmp_path):
    command = [sys.executable, "-c", "import sys, twinstep.check.cli as cli; sys.exit(cli.main())"]
    command += ["check", "log_softmax", "exp", "--target", "paddle", "--json"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 1
    findings = json.loads(run.stdout)["findings"]
    [capped] = [x for x in findings if "large" in x["cases"][0] and "softmax" in x["op"]]
    assert [failure["lane"] for failure in capped["failures"]] == ["eager", "static"]
    assert "twinstep" not in capped["reproduction"]
    (tmp_path / "found.py").write_text(capped["reproduction"])
    again = subprocess.run([sys.executable, tmp_path / "found.py"], capture_output=True, text=True)
    assert "Not equal to tolerance" in again.stderr

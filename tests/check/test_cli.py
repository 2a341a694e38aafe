"""The `twinstep` command, its workers, its page, and the pytest plugin."""

import json
import multiprocessing
import os
import subprocess
import sys
import time

import numpy as np
import pytest

import twinstep
from twinstep.check import compare
from twinstep.check.cli import main
from twinstep.check.findings import LANES
from twinstep.check.page import program_html
from twinstep.check.workers import run_isolated
from twinstep.framework.registry import OPS, Op

USER_FILE = """
import numpy as np
import twinstep
from twinstep.check import cases_for

print("loading")
good = twinstep.register_op("good", lambda x: x, np.sin, lambda g, x: g * x.cos())
# Its rule forgets that a 0-D input has no axis to flip.
bad = twinstep.register_op(
    "bad", lambda x: x, np.flip, lambda g: bad(g), lambda x: x.flip([0]) if x.ndim else -x
)
scaled = twinstep.register_op("scaled", lambda x, *, by: x, lambda x, *, by: x * by)
scaled_cases = cases_for(scaled, attrs={"by": 2}, shapes=[[(3,)]], reference=lambda x, by: x + x)

def model(x, y):
    return bad(x * y)

def make_net():
    return twinstep.nn.Linear(3, 2)

def typo(x):
    return x.summ()

Conv = twinstep.nn.Conv2D
"""


@pytest.fixture
def user_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "test_mine.py").write_text(USER_FILE)
    before = dict(OPS)
    yield tmp_path / "test_mine.py"
    OPS.clear()
    OPS.update(before)


def test_an_op_is_checked_in_every_lane(capsys):
    assert main(["check", "multiplex", "--jobs", "1"]) == 0
    header, row = [line.split() for line in capsys.readouterr().out.strip().splitlines()[:2]]
    assert header == ["op", "cases", *LANES]
    assert (row[0], row[2:]) == ("multiplex", ["ok"] * len(LANES))


def test_fuzz_reports_as_json(capsys):
    assert main(["fuzz", "--programs", "2", "--seed", "3", "--jobs", "1", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["ok"], report["cases"], report["findings"]) == (True, 2, [])


def test_a_device_is_held_against_the_cpu(capsys):
    pytest.importorskip("array_api_strict")
    assert main(["check", "multiplex", "--device", "strict", "--jobs", "1", "--json"]) == 0
    lanes = json.loads(capsys.readouterr().out)["ops"]["multiplex"]["lanes"]
    assert lanes["device"].keys() == {"ok", "refused"}


def test_a_function_of_a_file(user_file, tmp_path, capsys):
    target, found = f"{user_file}:model", tmp_path / "found"
    assert main(["check", target, "--input", "5", "--input", "5"]) == 0
    capsys.readouterr()
    inputs = ["--input", "float64:2x3", "--input", "float64:"]
    assert main(["check", target, *inputs, "--json", "--write-tests", str(found)]) == 1
    [finding] = json.loads(capsys.readouterr().out)["findings"]
    culprit = finding["failures"][0]["culprit"]
    assert (culprit["op"], culprit["line"]) == ("bad", f"{user_file}:16")
    assert [file.read_text() for file in found.iterdir()] == [finding["reproduction"]]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["matmull"], "did you mean matmul"),
        (["nowhere.py:f"], "no file"),
        (["FILE:absent"], "defines no 'absent'"),
        (["FILE:model"], "needs inputs"),
        (["FILE"], "name what to check"),
        (["FILE:np"], "not a function"),
        (["FILE:make_net"], "needs inputs"),
        (["FILE:Conv", "--input", "3"], "missing 3 required"),
        (["FILE:typo", "--input", "3", "--steps", "1"], "uses parameters"),
        (["exp", "--steps", "2"], "need FILE.py:NAME"),
        (["exp", "--device", "abacus"], "abacus"),
    ],
)
def test_bad_usage_is_explained(user_file, capsys, arguments, complaint):
    assert main(["check", *(word.replace("FILE", str(user_file)) for word in arguments)]) == 2
    assert complaint in capsys.readouterr().err


@pytest.mark.parametrize(
    "arguments",
    [["fuzz", "--seconds", "0"], ["check", "--html", "."], ["check", "--write-tests", __file__]],
)
def test_bad_options_are_refused_before_any_work(arguments):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)


def test_a_file_that_does_not_run_is_no_inconsistency(user_file, capsys):
    user_file.write_text("\nimport absent_module")
    assert main(["check", f"{user_file}:model"]) == 2
    assert f"raised at {user_file}:2" in capsys.readouterr().err


def test_a_function_may_make_the_model(user_file):
    assert main(["check", f"{user_file}:make_net", "--input", "4x3", "--steps", "2"]) == 0


def test_a_python_error_comes_with_the_users_line(user_file, capsys):
    assert main(["check", f"{user_file}:typo", "--input", "3"]) == 1
    assert f"raised at {user_file}:22" in capsys.readouterr().out


def test_the_plugin_tests_a_modules_ops(user_file):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-rA",
        "--tb=no",
        "-k",
        "float64",
        user_file.name,
    ]
    lines = subprocess.run(command, cwd=user_file.parent, capture_output=True, text=True).stdout
    seen = {line.partition("[")[0] for line in lines.splitlines() if "::" in line}
    assert seen == {
        "PASSED test_mine.py::good",
        "PASSED test_mine.py::bad",
        "FAILED test_mine.py::bad",
        "PASSED test_mine.py::scaled_cases",
    }


def test_the_plugin_does_not_import_twinstep():
    code = "import sys, pytest_twinstep; sys.exit('twinstep' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_names_stay_text_on_the_page(tmp_path):
    name = "<script>alert(1)</script>"
    report = compare(Op(name, lambda x: x, np.abs, composite=lambda x: x + 0), [-1.0], order=0)
    report.write_html(tmp_path / "page.html")
    for page in ((tmp_path / "page.html").read_text(), report._repr_html_()):
        assert "<script" not in page and "&lt;script&gt;" in page
        assert page.count('class="culprit"') == 1


def test_a_program_draws_itself():
    program = twinstep.static.Program()
    with twinstep.static.program_guard(program):
        twinstep.static.data("<b>", [-1, 3]).exp().sum()
    picture = program_html(program)
    assert (picture.count("<rect"), picture.count("<path")) == (3, 2)
    assert ">exp<" in picture and "<b>" not in picture


def test_a_crash_or_a_hang_is_a_result():
    crashes = dict(run_isolated(os._exit, [3, 4], jobs=1))
    assert {task: death.detail[-1] for task, death in crashes.items()} == {3: "3", 4: "4"}
    [(_, death)] = run_isolated(time.sleep, [60], jobs=1, timeout=0.2)
    assert death.kind == "hang"


def test_a_worker_that_dies_between_tasks_is_replaced():
    results = run_isolated(abs, [-1, -2], jobs=1)
    assert next(results) == (-1, 1)
    [worker] = multiprocessing.active_children()
    worker.kill()
    worker.join()
    assert list(results) == [(-2, 2)]

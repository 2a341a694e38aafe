import numpy as np

import twinstep
from twinstep.compiler.native.driver import Call, CallTable, Note
from twinstep.compiler.native.function import Function
from twinstep.compiler.native.loader import load
from twinstep.profiler import Profiler


def call(name, fails=False):
    f = Function()
    f.return_if(f.compare("!=", f.argument(0, "i64"), 0))
    return Call(load(f.text()), [fails], 1, note=Note(name, 10, 4, ("/home/model.py:7",)))


def test_counts_only_what_ran_while_it_was_on():
    table = CallTable([call("layer"), call("layer"), call("check", fails=True), call("update")])
    table.run(())
    with Profiler() as profiler:
        for _ in range(3):
            table.run(())
    table.run(())
    totals = {k.name: (k.calls, k.flops, k.bytes) for k in profiler.kernels()}
    assert totals == {"layer": (6, 60, 24), "check": (3, 30, 12)}
    assert 0 < sum(kernel.seconds for kernel in profiler.kernels()) < profiler.seconds


def test_summary_keeps_names_as_text(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "150")
    with Profiler() as profiler:
        CallTable([call("add [/bold]")]).run(())
        profiler.step()
    profiler.summary()
    printed = capsys.readouterr().out
    assert all(part in printed for part in ("add [/bold]", "model.py:7", "outside kernels"))


def test_a_product_is_reported_with_its_work_and_the_users_line():
    program = twinstep.static.Program()
    with twinstep.static.program_guard(program):
        x = twinstep.static.data("x", [64, 64])
        y = twinstep.matmul(x, x)
    with Profiler() as profiler:
        twinstep.static.Executor().run(program, {"x": np.eye(64, dtype=np.float32)}, [y])
    product = max(profiler.kernels(), key=lambda kernel: kernel.flops)
    assert product.flops == 2 * 64**3
    assert any(line.startswith(__file__) for line in product.lines)

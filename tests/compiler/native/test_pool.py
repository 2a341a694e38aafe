import os
import sys

import pytest

from twinstep.compiler.native import pool
from twinstep.compiler.native.driver import driver_text
from twinstep.compiler.native.loader import assembly
from twinstep.compiler.native.sharing import worker_text
from twinstep.compiler.native.target import NAMED_TARGETS


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_every_chunk_runs_once_whatever_the_thread_count(run_script, threads):
    code = """
        rng = np.random.default_rng(0)
        for _ in range(200):
            check(int(rng.integers(0, 3000)), int(rng.integers(1, 700)), repeats=100)
        print(threading.active_count())
    """
    assert run_script(code, TWINSTEP_NUM_THREADS=str(threads)) == str(threads)


def test_a_sleeping_worker_wakes_and_takes_chunks(run_script):
    code = """
        g = Function()
        place = g.offset(g.argument(0), "i64", g.parameters[1])
        g.store(g.call("i64", "pthread_self"), place)
        g.call("i32", "usleep", g.convert("trunc", g.argument(1, "i64"), "i32"))
        naps = CallTable([Call(load(g.text()), [Address(0), 1000], 16, 1)])
        runners = np.zeros(16, np.int64)
        naps.run((runners,))
        for _ in range(500):
            time.sleep(0.05)
            naps.run((runners,))
            if len(set(runners)) > 1:
                break
        print(len(set(runners)))
    """
    assert run_script(code, TWINSTEP_NUM_THREADS="2") == "2"


def test_a_failed_chunk_fails_the_run_and_leaves_the_pool_usable(run_script):
    code = """
        for bad in range(0, 4000, 37):
            counts = np.zeros(4000, np.int64)
            counts[bad] = -1
            assert table(4000, 100, repeats=3).run((counts,)) == 1
            check(4000, 100)
        print("done")
    """
    assert run_script(code, TWINSTEP_NUM_THREADS="3") == "done"


def test_concurrent_callers(run_script):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(4) as callers:
            print(len(list(callers.map(lambda n: check(2000 + n, 64, 200), range(80)))))
    """
    assert run_script(code, TWINSTEP_NUM_THREADS="3") == "80"


def test_fork_and_exit_while_other_threads_run_and_compile(run_script):
    code = """
        def repeat(action):
            for number in range(10**9):
                action(number)

        def compile_afresh(number):
            load(f"; {os.getpid()} {number}\\n" + f.text())

        for action in (lambda _: check(5000, 50, 500), compile_afresh):
            threading.Thread(target=repeat, args=(action,), daemon=True).start()
        for _ in range(5):
            time.sleep(0.02)
            child = os.fork()
            if child == 0:
                compile_afresh(-1)
                check(3000, 10, 20)
                os._exit(threading.active_count())
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), end="")
    """
    assert run_script(code, TWINSTEP_NUM_THREADS="3", TWINSTEP_CACHE_DIR=os.devnull) == "33333"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has CPU affinity")
def test_thread_count_follows_affinity(run_script):
    code = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); print(thread_count())"
    assert run_script(code) == "1"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has CPU quotas")
@pytest.mark.parametrize(("quota", "expected"), [("250000 100000", 3), ("max 100000", 8)])
def test_thread_count_follows_a_containers_quota(monkeypatch, tmp_path, quota, expected):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(pool, "_CPU_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    monkeypatch.delenv("TWINSTEP_NUM_THREADS", raising=False)
    assert pool.thread_count.__wrapped__() == expected


@pytest.mark.parametrize("setting", ["0", "-1", "two", "1.5", "100000"])
def test_a_bad_thread_count_is_named(monkeypatch, setting):
    monkeypatch.setenv("TWINSTEP_NUM_THREADS", setting)
    with pytest.raises(ValueError, match=f"TWINSTEP_NUM_THREADS.*{setting}"):
        pool.thread_count.__wrapped__()


@pytest.mark.parametrize("target", NAMED_TARGETS.values(), ids=NAMED_TARGETS)
@pytest.mark.parametrize("text", [driver_text, worker_text])
def test_compiles_for_every_target(text, target):
    assert ("pause" in assembly(text(target), target)) == target.is_x86

import os
import subprocess
import sys
import textwrap

import pytest

# `table(items, chunk)` adds each chunk's first item, plus one, to the items of that chunk.
PRELUDE = """
import os, threading, time
import numpy as np
from twinstep.compiler.native.driver import Address, Call, CallTable
from twinstep.compiler.native.function import Function
from twinstep.compiler.native.loader import load
from twinstep.compiler.native.pool import thread_count

f = Function()
_, first, last = f.parameters
with f.loop(first, last) as item:
    place = f.offset(f.argument(0), "i64", item.index)
    old = f.load("i64", place)
    f.return_if(f.compare("<", old, 0))
    f.store(f.add(old, f.add(first, 1)), place)

def table(items, chunk, repeats=1):
    return CallTable([Call(load(f.text()), [Address(0)], items, chunk)] * repeats)

def check(items, chunk, repeats=1):
    counts = np.zeros(items, np.int64)
    assert table(items, chunk, repeats).run((counts,)) == 0
    assert np.array_equal(counts, (np.arange(items) // chunk * chunk + 1) * repeats)
"""


@pytest.fixture
def run_script():
    """Runs code after the prelude in a new interpreter, which must exit cleanly."""

    def run(code, **variables):
        inherited = {k: v for k, v in os.environ.items() if k != "TWINSTEP_NUM_THREADS"}
        command = [sys.executable, "-Wignore", "-c", PRELUDE + textwrap.dedent(code)]
        done = subprocess.run(
            command, env=inherited | variables, capture_output=True, text=True, timeout=120
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    return run

"""Plants mechanical faults in twinstep, one at a time, and counts those that the checker catches.

Usage: python benchmarks/planted_faults.py [--faults 150] [--seed 0] [--jobs 2]

Each fault is one edit to a function's syntax tree, made in a worker process; no file changes. To
save time a fault meets only some of the generated cases and random programs: most of all those of
the ops that spend their time at its line. So `twinstep check --full` may catch a survivor.
"""

from __future__ import annotations

import argparse
import ast
import gc
import importlib
import itertools
import os
import random
import resource
import sys
import tempfile
import time
import types
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import twinstep.compiler.runner
from twinstep.check.cases import patterns
from twinstep.check.cases.table import entries
from twinstep.check.lanes import (
    ACCURACY,
    COMPILED,
    COMPOSITE,
    DIFFERENCES,
    EXPECTED,
    SHAPE_RULES,
    STRESSED,
    Examination,
)
from twinstep.check.sweep import FUZZ, Task, table_tasks
from twinstep.check.tolerance import distance
from twinstep.check.widened import widen
from twinstep.check.workers import Death, run_isolated
from twinstep.framework.registry import OPS

ROOT = Path(twinstep.compiler.runner.__file__).parents[1]
SOURCES = ["framework/ops/*.py", "prim/rules/*.py", "compiler/loops/*.py"]
SOURCES += [f"compiler/{name}.py" for name in ("simplify", "builder", "fusion", "padding", "arena")]
FILES = {
    str(x): str(x.relative_to(ROOT)) for x in sorted(itertools.chain(*map(ROOT.glob, SOURCES)))
}
AREAS = ["kernel", "shape rule", "gradient rule", "composite rule", "compiler pass"]
PRELOAD = ["__main__", "scipy.special", "scipy.linalg", "ml_dtypes"]
UNCOMPILED = [SHAPE_RULES, COMPOSITE, EXPECTED, ACCURACY, DIFFERENCES]
# These are seconds of processor time, so that a busy machine changes no verdict.
PER_FAULT = 20
PER_CONTROL = 3  # the same cases without the fault
ENDLESS = 90  # a worker that has computed for this long is in a loop, and is ended

MOST_TRIALS = 6000  # more than there is time for
STALLED = 900  # seconds by the clock, after which a fault counts as undecided
RESHAPING = {"reshape", "_shaped", "sum_to", "swap_last", "transpose", "broadcast_to", "squeeze"}


Line = tuple[str, int]


class Trial(NamedTuple):
    """A case, and whether to run it in the compiled lane too, which costs most of the time."""

    task: Task
    compiled: bool


class Fault(NamedTuple):
    """Replaces the node at `position` in a file's syntax tree by the expression `new`."""

    area: str
    kind: str
    file: str
    line: int
    column: int
    function: range  # its lines
    position: int
    old: str
    new: str

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}:{self.column}"
        return f"{place} ({self.area}, {self.kind}): {self.old}  ->  {self.new}"


def edits(node: ast.AST) -> Iterator[tuple[str, str]]:
    """Yield the kind and the new source of each fault that fits a node."""
    text = ast.unparse
    match node:
        case ast.BinOp(left, ast.Add() | ast.Sub() as op, right):
            yield (
                "sign",
                f"({text(left)}) {'-' if isinstance(op, ast.Add) else '+'} ({text(right)})",
            )
        case ast.UnaryOp(ast.USub(), ast.Constant(1 | 2 as value)):
            yield "axis", str(value - 3)
        case ast.UnaryOp(ast.USub(), operand):
            yield "sign", text(operand)
        case ast.Constant(value) if type(value) in (int, float):
            yield "constant", repr(value + 1 if isinstance(value, int) else value * 1.1 or 0.1)  # type: ignore[operator]
        case ast.Name("axis", ast.Load()):
            yield "axis", "0"
        case ast.Name("scatter_add", ast.Load()) | ast.Attribute(_, "scatter_add"):
            yield "overwrite for add", text(node).replace("_add", "_set")
        case ast.Call(ast.Attribute(ast.Attribute(_, "add"), "at"), [target, *rest]):
            yield "overwrite for add", f"{text(target)}.__setitem__({', '.join(map(text, rest))})"
        case ast.Call(ast.Name(name), [first, *_]) if name in RESHAPING:
            yield "dropped reshaping", text(first)
        case ast.Call(ast.Attribute(owner, "reshape" | "sum" | "squeeze")) if text(owner) != "np":
            yield "dropped reshaping", text(owner)


def area_of(file: str, function: ast.FunctionDef | ast.Lambda) -> str:
    """Tell what a function is, from its folder and its parameters."""
    if not file.startswith("framework"):
        return "composite rule" if file.startswith("prim") else "compiler pass"
    words = set(ast.unparse(function.args).replace(",", " ").replace(":", " ").split())
    if words & {"g", "Tensor"}:
        return "gradient rule"
    return "shape rule" if words & {"TensorType", "Shape"} else "kernel"


def all_faults() -> Iterator[Fault]:
    """Yield every fault in the body of a function, other than in the text of an error."""
    for path, file in FILES.items():
        nodes = list(ast.walk(ast.parse(Path(path).read_text())))
        owners: dict[ast.AST, ast.FunctionDef | ast.Lambda] = {}
        for node in nodes:  # outer nodes come first, so that the innermost function wins
            if isinstance(node, ast.FunctionDef | ast.Lambda):
                body = node.body if isinstance(node.body, list) else [node.body]
                owners.update(dict.fromkeys(itertools.chain(*map(ast.walk, body)), node))
        errors = [ast.walk(node) for node in nodes if isinstance(node, ast.Raise | ast.Assert)]
        excluded = set(itertools.chain(*errors))
        for position, node in enumerate(nodes):
            if isinstance(node, ast.expr) and node in owners and node not in excluded:
                for kind, new in edits(node):
                    area = area_of(file, owners[node])
                    lines = range(owners[node].lineno, (owners[node].end_lineno or 0) + 1)
                    place = file, node.lineno, node.col_offset + 1, lines
                    yield Fault(area, kind, *place, position, ast.unparse(node), new)


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def plant(fault: Fault) -> bool:
    """Give every live function of the file its code after the edit, and tell if any changed."""
    path = ROOT / fault.file
    importlib.import_module("twinstep." + fault.file.removesuffix(".py").replace("/", "."))
    tree = ast.parse(path.read_text())
    before = compile(tree, path, "exec", dont_inherit=True)
    target = list(ast.walk(tree))[fault.position]
    new = ast.parse(fault.new, mode="eval").body
    for node in ast.walk(new):
        ast.copy_location(node, target)

    class Replace(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> Any:
            return new if node is target else self.generic_visit(node)

    after = compile(Replace().visit(tree), path, "exec", dont_inherit=True)
    edited = {(code.co_qualname, code.co_firstlineno, at): code for at, code in _numbered(after)}
    changes = {
        old: edited.get((old.co_qualname, old.co_firstlineno, at)) for at, old in _numbered(before)
    }
    changed = False
    for function in gc.get_objects():
        if type(function) is types.FunctionType and function.__code__.co_filename == str(path):
            code = changes.get(function.__code__)
            if code is not None and code.co_freevars == function.__code__.co_freevars:
                changed |= code != function.__code__
                function.__code__ = code
    return changed


def _numbered(module: types.CodeType) -> Iterator[tuple[int, types.CodeType]]:
    """Number the functions that start on one line."""
    seen: Counter[object] = Counter()
    for code in _codes(module):
        seen[code.co_qualname, code.co_firstlineno] += 1
        yield seen[code.co_qualname, code.co_firstlineno], code


def lines_run(trial: Trial) -> Counter[Line]:
    """Count how often a case runs each line of the files in which faults are planted."""
    found: Counter[Line] = Counter()

    def trace(frame: types.FrameType, event: str, _: object) -> Any:
        if file := FILES.get(frame.f_code.co_filename):
            found[file, frame.f_lineno] += 1
            return trace
        return None

    for op in OPS.values():
        op.signatures.clear()  # or its shape rule would not run
    sys.settrace(trace)
    try:
        Examination(trial.task.subject(), [COMPOSITE, *[COMPILED, STRESSED] * trial.compiled])
    finally:
        sys.settrace(None)
    return found


def examine(job: tuple[Fault | None, Sequence[Trial]]) -> Trial | list[list[Any]] | None:
    """Return the first case that fails, or else the results of those that there was time for.

    None means that the fault could not be planted.
    """
    fault, tasks = job
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (ENDLESS, ENDLESS + 1))
    if fault is not None and not plant(fault):
        return None
    results = []
    for task, compiled in tasks:
        if time.process_time() > (PER_FAULT if fault else PER_CONTROL):
            break
        examination = Examination(task.subject(), None if compiled else UNCOMPILED)
        if examination.failures:
            return Trial(task, compiled)
        results.append([x for run in examination.results.values() for x in run.values()])
    return results


def _differ(first: Any, second: Any) -> bool:
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return True
    rounding = 1e-4 if first.itemsize > 2 else 3e-2
    sizes = np.abs(np.nan_to_num(widen(first), posinf=0, neginf=0).astype(complex))
    return bool((distance(first, second) > rounding * sizes.max(initial=1)).any())


def verdict(fault: Fault, tasks: Sequence[Trial]) -> str:
    """Return "caught", "missed" (results changed), "no effect" (none did), or why it cannot say."""

    def in_new_process(job: tuple[Fault | None, Sequence[Trial]]) -> Any:
        [(_, result)] = run_isolated(examine, [job], 1, STALLED, PRELOAD)
        return result

    if not tasks:
        return "not reached"
    faulty = in_new_process((fault, tasks))
    if faulty is None:
        return "not planted"
    clean = in_new_process((None, [faulty] if isinstance(faulty, Trial) else tasks))
    if isinstance(clean, Trial):  # a case that fails without the fault shows nothing
        return verdict(fault, [trial for trial in tasks if trial.task != clean.task])
    if isinstance(clean, Death) or (isinstance(faulty, Death) and "SIG" not in faulty.detail):
        return "undecided"  # a time-out or a Python error in this script is no finding
    if isinstance(faulty, Trial | Death):
        return "caught" if isinstance(faulty, Trial) else f"caught ({faulty.detail})"
    with np.errstate(all="ignore"):
        changed = any(map(_differ, itertools.chain(*clean), itertools.chain(*faulty)))
    return "missed" if changed else "no effect"


def survey(jobs: int) -> dict[str, Counter[Line]]:
    """Return how often a sample of each op's cases runs each line."""
    trials = [Trial(Task(FUZZ, 0, number), True) for number in range(60)]
    for entry in entries():
        # The cases of several ops each aim at other lines.
        is_pattern = entry.function is not None and entry.function.__module__ == patterns.__name__
        sample = entry.sample(0, 3 + len(entry.forms) // (2 if is_pattern else 8))
        whole = [case for case in entry.cases() if case.flavour[:2] == ("int32", "large")]
        compiled = {case.seed for case in (sample if is_pattern else sample[:1] + whole[:1])}
        chosen = compiled | {case.seed for case in sample}
        trials += [
            Trial(Task(entry.name, 0, position), case.seed in compiled)
            for position, case in enumerate(entry.cases())
            if case.seed in chosen
        ]
    counts: dict[str, Counter[Line]] = defaultdict(Counter)
    for trial, found in run_isolated(lines_run, trials, jobs, STALLED, PRELOAD):
        counts[trial.task.op].update(() if isinstance(found, Death) else found)
    return counts


def cases_to_try(
    fault: Fault, counts: dict[str, Counter[Line]], tasks: Sequence[Task], rng: random.Random
) -> list[Trial]:
    """Return the cases of the ops that reach a fault's function, the more direct the sooner."""
    in_compiler = fault.area == "compiler pass"
    shares = {}
    for op, lines in counts.items():
        total = sum(n for (file, _), n in lines.items() if file.startswith("comp") == in_compiler)
        nearby = sum(lines[fault.file, line] for line in fault.function) / len(fault.function)
        shares[op] = (lines[fault.file, fault.line] + nearby / 3) / max(total, 1)
    reaching = [task for task in tasks if shares[task.op] and task.op != FUZZ]
    reaching.sort(key=lambda task: rng.random() / shares[task.op] ** 2)
    if in_compiler:
        programs = [task for task in tasks if task.op == FUZZ]
        mixed = itertools.chain(*itertools.zip_longest(reaching[::2], programs, reaching[1::2]))
        return [Trial(task, True) for task in mixed if task]
    # The compiled lane takes ten times as long, but only it can contradict a primitive's kernel.
    turns = [(at, Trial(task, False)) for at, task in enumerate(reaching)]
    turns += [(at * 6 + 30, Trial(task, True)) for at, task in enumerate(reaching)]
    return [trial for _, trial in sorted(turns)]


def main() -> None:
    """Plant the faults, and print what became of each, and the counts."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=150)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    rng = random.Random(options.seed)
    possible = list(all_faults())
    rng.shuffle(possible)
    share = options.faults // len(AREAS)
    faults = [x for area in AREAS for x in [x for x in possible if x.area == area][:share]]
    faults += [x for x in possible if x.kind == "overwrite for add" and x not in faults]

    lines = survey(options.jobs)
    tasks = table_tasks([], 0, full=True) + [Task(FUZZ, 0, number) for number in range(500)]
    plans = [cases_to_try(fault, lines, tasks, rng)[:MOST_TRIALS] for fault in faults]
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    with ThreadPoolExecutor(options.jobs) as pool:
        for fault, result in zip(faults, pool.map(verdict, faults, plans), strict=True):
            counts[fault.area][result.partition(" (")[0]] += 1
            counts["all"][result.partition(" (")[0]] += 1
            print(f"{result}: {fault}", flush=True)
    for area in [*AREAS, "all"]:
        print(f"{area}: {counts[area].total()} planted, {dict(counts[area])}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TWINSTEP_CACHE_DIR"] = cache  # faulty code must not reach the user's cache
        main()

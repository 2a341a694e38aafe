"""What `twinstep check` and `twinstep fuzz` do."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import importlib.util
import itertools
import json
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from twinstep.check import paddle_target, sweep, terminal
from twinstep.check.findings import Outcome, UsageError
from twinstep.check.page import write_page
from twinstep.check.summary import by_cause, matrix
from twinstep.check.user_target import check_target
from twinstep.compiler.native.pool import thread_count
from twinstep.framework.devices.backend import open_device

_CAUSES_DETAILED = 20  # shrinking takes seconds for each


def _simplest(found: Sequence[tuple[sweep.Task, Outcome]]) -> dict[sweep.Task, Outcome]:
    """Return the case that stands for each cause."""
    tasks = {id(outcome): task for task, outcome in found}
    return {tasks[id(first)]: first for first, *_ in by_cause([outcome for _, outcome in found])}


def _check_paddle(options: argparse.Namespace) -> list[Outcome]:
    if importlib.util.find_spec("paddle") is None:
        raise UsageError("Paddle is not installed; `pip install paddlepaddle` provides it")
    tasks = paddle_target.paddle_tasks(options.names, options.seed)
    found = terminal.with_progress(paddle_target.sweep_paddle(tasks, options.jobs), len(tasks))
    for task, outcome in _simplest(found).items():
        outcome.reproduction = paddle_target.reproduction(task, outcome.failures[0])
    return [outcome for _, outcome in found]


def _sweep(options: argparse.Namespace) -> list[Outcome]:
    if options.command == "fuzz":
        deadline = time.monotonic() + options.seconds
        numbers = itertools.islice(itertools.count(options.start), options.programs)
        timely = itertools.takewhile(lambda _: time.monotonic() < deadline, numbers)
        programs = (sweep.Task(sweep.FUZZ, options.seed, number) for number in timely)
        found = terminal.with_progress(sweep.sweep(programs, options.jobs), options.programs)
    else:
        full = options.full or bool(options.names)
        try:
            device = options.device and open_device(options.device)
        except ValueError as error:
            raise UsageError(str(error)) from None
        tasks = sweep.table_tasks(options.names, options.seed, full, device)
        found = terminal.with_progress(sweep.sweep(tasks, options.jobs), len(tasks))
    if options.json or options.html or options.write_tests:
        shown = itertools.islice(_simplest(found).items(), _CAUSES_DETAILED)
        sweep.add_details(dict(shown), options.jobs)
    return [outcome for _, outcome in found]


def _outcomes(options: argparse.Namespace) -> list[Outcome]:
    if options.command == "fuzz":
        return _sweep(options)
    files = [name for name in options.names if ":" in name or name.endswith(".py")]
    on_paddle = options.target == "paddle"
    if files and (files != options.names or on_paddle or options.device):
        raise UsageError("FILE.py:NAME cannot be combined with ops, --target or --device")
    if (not files and (options.input or options.steps)) or (on_paddle and options.device):
        raise UsageError("--input and --steps need FILE.py:NAME, and --device is for twinstep")
    if not files:
        return _check_paddle(options) if on_paddle else _sweep(options)
    with contextlib.redirect_stdout(
        sys.stderr
    ):  # what the user's code prints is no part of the report
        checked = [check_target(name, options.input, options.steps, options.seed) for name in files]
    return list(itertools.chain(*checked))


def _as_json(outcomes: Sequence[Outcome]) -> str:
    causes = [
        {
            "op": first.op,
            "cases": [outcome.case for outcome in (first, *others)],
            "failures": list(map(dataclasses.asdict, first.failures)),
            "reproduction": first.reproduction,
        }
        for first, *others in by_cause(outcomes)
    ]
    ops = {op: {"cases": row.cases, "lanes": row.lanes} for op, row in matrix(outcomes)[1].items()}
    report = {"ok": not causes, "cases": len(outcomes), "ops": ops, "findings": causes}
    return json.dumps(report, indent=2) + "\n"


def _write_tests(folder: Path, outcomes: Sequence[Outcome], prefix: str) -> None:
    folder.mkdir(exist_ok=True)
    for number, (first, *_) in enumerate(by_cause(outcomes), 1):
        if first.reproduction:
            name = re.sub(r"\W+", "_", first.op)
            (folder / f"{prefix}_{name}_{number}.py").write_text(first.reproduction, "utf-8")


def run_checks(options: argparse.Namespace) -> int:
    """Check, write the reports, and return the exit status."""
    options.jobs = options.jobs or thread_count()
    start = time.monotonic()
    try:
        outcomes = _outcomes(options)
    except UsageError as error:
        print(f"twinstep {options.command}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    if options.json == Path("-"):
        sys.stdout.write(_as_json(outcomes))
    else:
        terminal.show(outcomes, time.monotonic() - start)
        if options.json:
            options.json.write_text(_as_json(outcomes), "utf-8")
    on_paddle = vars(options).get("target") == "paddle"
    if options.html:
        names = vars(options).get("names", [sweep.FUZZ])
        write_page(options.html, " ".join(["Paddle"] * on_paddle + names) or "every op", outcomes)
    if options.write_tests:
        _write_tests(options.write_tests, outcomes, "paddle" if on_paddle else "test")
    return int(any(outcome.failures for outcome in outcomes))

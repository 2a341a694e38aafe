"""Runs the built-in cases on an installed Paddle, with twinstep's checked results as reference."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import twinstep
from twinstep.check import paddle_modes
from twinstep.check.cases.case import Case
from twinstep.check.cases.inner_ops import INNER
from twinstep.check.eager_lane import EagerRun, run_eager
from twinstep.check.findings import FAILED, OK, REFUSED, Failure, Outcome, error_text
from twinstep.check.source import argument_list, literal
from twinstep.check.subject import Results, is_inexact
from twinstep.check.sweep import Task, table_tasks
from twinstep.check.tolerance import Mismatch, worst_element
from twinstep.check.workers import Death, run_isolated

MODES = ("eager", "static", "prim")
_TOLERANCE = 1e-3  # relative: this looks for faults, and not for Paddle's rounding
_TIMEOUT = 30.0
_PRELOAD = (__name__, "paddle", "paddle.decomposition")
_RANDOM = ("random_bits", "dropout", "sample", "multinomial")
_EAGER_ONLY = re.compile(r"We only support .* in dynamic graph mode")
_FORWARD = "the forward pass"


def paddle_tasks(names: Sequence[str], seed: int) -> list[Task]:
    """Return the cases that Paddle's CPU kernels are meant to take."""

    def wanted(case: Case) -> bool:
        dtype, style, twist = case.flavour
        usual = dtype in ("float32", "float64") or (dtype, style) == ("int64", "plain")
        usual &= not case.entry.name.startswith(INNER)
        usual &= "bfloat16" not in str(case)  # Paddle exchanges no such arrays with NumPy.
        return usual and not twist and style != "offset" and case.form.raises is None

    return [task for task in table_tasks(names, seed, full=True) if wanted(task.case())]


@functools.cache
def _paddle() -> Any:
    with open(os.devnull, "w") as nowhere:  # its native code logs, and dumps stacks when it aborts
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
    import paddle
    import paddle.decomposition

    paddle.disable_signal_handler()
    return paddle


def _reference(case: Case) -> tuple[EagerRun, bool]:
    """Return twinstep's eager run, and whether its values depend on the random seed."""
    subject = dataclasses.replace(case.subject(twinstep), order=min(case.order, 1))
    calls: list[Any] = []
    run = run_eager(subject, calls)
    drawn = any(op.name in _RANDOM for op, _ in calls)
    return run, drawn or case.entry.name.startswith("empty")


def _arguments(case: Case, run: EagerRun) -> tuple[list[Any], list[int], dict[int, Any]]:
    tracked = [at for at, name in enumerate(case.arrays) if name in case.tracked]
    upstream = {int(label.split()[1]): array for label, array in run.upstream.items()}
    return list(case.arrays.values()), tracked, upstream


def _mismatch(case: Case, label: str, got: Any, want: Any, drawn: bool) -> Mismatch | None:
    is_gradient = label.startswith("gradient")
    if got is None:
        missing = not is_gradient or (not drawn and np.nan_to_num(want).any())
        return Mismatch("value", label, "there is none") if missing else None
    if got.shape != want.shape:
        return Mismatch("shape", label, f"shape {list(got.shape)}, expected {list(want.shape)}")
    if drawn or (is_gradient and case.flavour.style == "special"):
        return None
    if not is_inexact(want):
        return worst_element(label, got, want, 0)
    allowed = _TOLERANCE * np.abs(want[np.isfinite(want)]).max(initial=1)
    if is_gradient and case.flavour.style == "ties":  # at a kink, any finite slope is a convention
        allowed = np.where(np.isfinite(want), np.finfo(np.float64).max, np.inf)
    return worst_element(label, got, want, allowed)


def _telling_line(error: Exception) -> str:
    """Return the line that gives the reason, which in static mode follows a traceback."""
    lines = [line.strip() for line in error_text(error).splitlines()]
    return next((line for line in lines if re.search(r"\([A-Z]\w+\) ", line)), lines[0])[:200]


def _run_mode(job: tuple[Task, str]) -> Mismatch | None:
    task, mode = job
    case, paddle = task.case(), _paddle()
    reference, drawn = _reference(case)
    arrays, tracked, upstream = _arguments(case, reference)
    function = functools.partial(case.call, paddle)
    run: Any = (
        paddle_modes.eager
        if mode == "eager"
        else functools.partial(paddle_modes.static, prim=mode == "prim")
    )
    paddle.base.core._set_prim_all_enabled(False)
    try:
        outputs, grads = run(paddle, function, arrays, tracked, upstream)
    except Exception as error:
        try:
            run(paddle, function, arrays, [], {})
        except Exception:
            return Mismatch("error", _FORWARD, _telling_line(error))
        return Mismatch("error", "the backward pass", _telling_line(error))
    results: Results = {f"output {at}": output for at, output in enumerate(outputs)}
    results.update(zip([f"gradient of {name}" for name in case.tracked], grads, strict=True))
    with np.errstate(all="ignore"):
        found = (
            _mismatch(case, label, results.get(label), want, drawn)
            for label, want in reference.results.items()
            if not label.endswith("afterwards")
        )
        return next(filter(None, found), None)


def _outcome(task: Task, found: dict[str, Mismatch | None]) -> Outcome:
    failures = [Failure(mode, "Paddle", *wrong) for mode in MODES if (wrong := found[mode])]
    # An input that no mode takes, or a function that says it is eager's, is a limit and no fault.
    no_mode = [failure.label for failure in failures] == [_FORWARD] * len(MODES)
    lanes = dict.fromkeys(MODES, OK)
    lanes |= {
        x.lane: REFUSED if no_mode or _EAGER_ONLY.search(x.detail) else FAILED for x in failures
    }
    failures = [failure for failure in failures if lanes[failure.lane] == FAILED]
    return Outcome(task.op, str(task.case()), lanes, failures)


def sweep_paddle(tasks: Sequence[Task], jobs: int) -> Iterator[tuple[Task, Outcome]]:
    """Yield each task with its outcome in Paddle's three modes."""
    found: dict[Task, dict[str, Mismatch | None]] = {}
    work = ((task, mode) for task in tasks for mode in MODES)
    for (task, mode), result in run_isolated(_run_mode, work, jobs, _TIMEOUT, _PRELOAD):
        if result is not None and result.kind != "error":
            # An earlier case may have damaged the process's memory, so a fresh one must agree.
            [(_, result)] = run_isolated(_run_mode, [(task, mode)], 1, _TIMEOUT, _PRELOAD)
        modes = found.setdefault(task, {})
        modes[mode] = (
            Mismatch(result.kind, "", result.detail) if isinstance(result, Death) else result
        )
        if len(modes) == len(MODES):
            yield task, _outcome(task, found.pop(task))


def reproduction(task: Task, failure: Failure) -> str:
    """Return a script that imports only Paddle and NumPy, and fails as the case did."""
    case = task.case()
    reference, _ = _reference(case)
    names = list(case.arrays)
    markers = [object() for _ in names]
    args, kwargs = case.arguments(markers)
    arguments = argument_list(args, kwargs, dict(zip(map(id, markers), names, strict=True)))
    runner = paddle_modes.eager if failure.lane == "eager" else paddle_modes.static
    definitions = [inspect.getsource(runner)]
    callee = f"paddle.{case.entry.name}"
    if (snippet := case.entry.function) is not None:
        definitions.append(inspect.getsource(snippet))
        callee, arguments = snippet.__name__, f"paddle, {arguments}"
    given = [f"lambda {', '.join(names)}: {callee}({arguments})"]
    given += [*map(literal, _arguments(case, reference)), *["prim=True"] * (failure.lane == "prim")]
    lines = [
        "paddle.disable_signal_handler()  # It can hang on a damaged heap.",
        f"outputs, grads = {runner.__name__}(",
        "    paddle,",
        *(f"    {x}," for x in given),
        ")",
    ]
    if failure.label in reference.results:
        kind, name = failure.label.split()[0], failure.label.split()[-1]
        got = f"outputs[{name}]" if kind == "output" else f"grads[{case.tracked.index(name)}]"
        lines += [f"got, right = {got}, {literal(reference.results[failure.label])}"]
        lines += ["assert got is not None and got.shape == right.shape, got"]
        lines += [f"np.testing.assert_allclose(got, right, rtol={_TOLERANCE}, atol={_TOLERANCE})"]
    head = f"# {case}, in {failure.lane} mode\n# {failure.problem}\n"
    head += (
        "from typing import Any\n\nimport numpy as np\nimport paddle\nimport paddle.decomposition\n"
    )
    return "\n\n".join([head, *definitions, "\n".join(lines) + "\n"])

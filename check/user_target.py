"""Checks what `twinstep check file.py:name` names."""

from __future__ import annotations

import inspect
import re
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import twinstep
from twinstep.check.cases.custom import CustomCases, cases_for
from twinstep.check.comparison import compare
from twinstep.check.findings import Outcome, UsageError
from twinstep.check.report import Report
from twinstep.framework.dtypes import ALL, as_dtype
from twinstep.framework.registry import Op


def parse_input(text: str, rng: np.random.Generator) -> Any:
    """Return a random array for a description such as "8x4", "int64:8" or "float64:" (0-D).

    Floats are standard normal, and integers are 0 or 1.
    """
    dtype, _, sizes = text.rpartition(":")
    if not re.fullmatch(r"(\d+([x,]\d+)*)?", sizes) or dtype not in ("", *(x.name for x in ALL)):
        raise UsageError(f"--input takes a shape such as 8x4 or int64:8, not {text!r}")
    shape, kind = list(map(int, re.findall(r"\d+", sizes))), as_dtype(dtype or "float32")
    numbers = rng.normal(size=shape) if kind.differentiable else rng.integers(2, size=shape)
    return np.asarray(numbers).astype(kind.numpy)


def _load(target: str) -> tuple[dict[str, Any], str]:
    file, _, name = target.rpartition(":")
    if not Path(file).is_file():
        raise UsageError(f"there is no file {file!r}")
    sys.path.insert(0, str(Path(file).resolve().parent))  # as `python file.py` would
    namespace = runpy.run_path(file)
    if name not in namespace:
        raise UsageError(f"{file} defines no {name!r}")
    return namespace, name


def check_target(target: str, inputs: Sequence[str], steps: int, seed: int) -> list[Outcome]:
    """Check a function, Layer or op of a file.

    The inputs are those described, or else the file's `example_inputs`: a list, or a function that
    returns one. Without either, an op gets generated cases, and a function is called with none; if
    it then returns a function or Layer followed by inputs, those are checked.
    """
    namespace, name = _load(target)
    subject = namespace[name]
    rng = np.random.default_rng(seed)
    given = [parse_input(text, rng) for text in inputs]
    if isinstance(subject, Op | CustomCases) and not given:
        entry = (cases_for(subject) if isinstance(subject, Op) else subject).entry
        reports = [Report(case.subject(twinstep), line=target) for case in entry.cases(seed)]
        failed = [report for report in reports if not report.ok]
        shown = min(failed, key=lambda report: (len(report.name), report.name), default=None)
        return [report.outcome(name, detailed=report is shown) for report in reports]
    if not given:
        examples = namespace.get("example_inputs", ())
        examples = examples() if callable(examples) else examples
        given = list(examples) if isinstance(examples, list | tuple) else [examples]
    if isinstance(subject, type):
        subject = subject()
    if not given:
        subject, *given = _without_inputs(subject, name)
    return [compare(subject, *given, steps=steps, seed=seed).outcome(name, detailed=True)]


def _without_inputs(function: Any, name: str) -> Sequence[Any]:
    """Return the function to check, followed by its inputs."""
    try:
        inspect.signature(getattr(function, "forward", function)).bind()
    except TypeError:
        hint = "give --input SHAPE for each, or define example_inputs in the file"
        raise UsageError(f"{name} needs inputs: {hint}") from None
    made = function()
    return made if isinstance(made, list | tuple) and made and callable(made[0]) else [function]

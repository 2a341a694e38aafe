"""Checks what `twinstep check file.py:name` names."""

from __future__ import annotations

import contextlib
import inspect
import re
import runpy
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import twinstep
from twinstep.check.cases.custom import CustomCases, cases_for
from twinstep.check.comparison import compare
from twinstep.check.findings import Outcome, UsageError, located_error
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


@contextlib.contextmanager
def _blaming(what: str) -> Iterator[None]:
    """Report an error that comes before any lane has run as bad usage, not as an inconsistency."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"cannot check {what}: {located_error(error)}") from None


def _load(target: str) -> tuple[dict[str, Any], str]:
    file, _, name = target.rpartition(":")
    if target.endswith(".py"):
        raise UsageError(f"name what to check in the file, as in {target}:model")
    if not Path(file).is_file():
        raise UsageError(f"there is no file {file!r}")
    sys.path.insert(0, str(Path(file).resolve().parent))  # as `python file.py` would
    with _blaming(file):
        namespace = runpy.run_path(file)
    if name not in namespace:
        raise UsageError(f"{file} defines no {name!r}")
    return namespace, name


def check_target(target: str, inputs: Sequence[str], steps: int, seed: int) -> list[Outcome]:
    """Check a function, Layer or op of a file.

    The inputs are those described, or else the file's `example_inputs`: a list, or a function that
    returns one. Without either, an op gets generated cases. A class, or a function without
    parameters, may make the model, and may return its inputs after it.
    """
    namespace, name = _load(target)
    subject = namespace[name]
    rng = np.random.default_rng(seed)
    given = [parse_input(text, rng) for text in inputs]
    if isinstance(subject, Op | CustomCases) and not given:
        with _blaming(name):
            entry = (cases_for(subject) if isinstance(subject, Op) else subject).entry
        reports = [Report(case.subject(twinstep), line=target) for case in entry.cases(seed)]
        failed = [report for report in reports if not report.ok]
        shown = min(failed, key=lambda report: (len(report.name), report.name), default=None)
        return [report.outcome(name, detailed=report is shown) for report in reports]
    if not callable(subject):
        raise UsageError(f"{name} is not a function, Layer or op")
    with _blaming(name):
        subject, *made = _made_by(subject)
        given = given or made or _examples(namespace)
        if not given and _needs_inputs(subject):
            hint = "give --input SHAPE for each, or define example_inputs in the file"
            raise UsageError(f"{name} needs inputs: {hint}")
        report = compare(subject, *given, steps=steps, seed=seed)
    return [report.outcome(name, detailed=True)]


def _examples(namespace: dict[str, Any]) -> list[Any]:
    examples = namespace.get("example_inputs", ())
    examples = examples() if callable(examples) else examples
    return list(examples) if isinstance(examples, list | tuple) else [examples]


def _needs_inputs(function: Any) -> bool:
    parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    return any(x.default is x.empty and x.kind is not x.VAR_KEYWORD for x in parameters)


def _made_by(subject: Any) -> Sequence[Any]:
    """Return the function to check, followed by the inputs that come with it."""
    if isinstance(subject, type):
        return [subject()]
    if _needs_inputs(subject):
        return [subject]
    made = subject()
    parts = made if isinstance(made, list | tuple) else [made]
    return parts if parts and callable(parts[0]) else [subject]

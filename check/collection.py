"""The pytest items for a custom op's cases. The plugin imports this once it meets such an op."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import pytest

import twinstep
from twinstep.check.cases.case import Case
from twinstep.check.cases.custom import CustomCases, cases_for
from twinstep.check.report import Report
from twinstep.framework.registry import Op


def _check(case: Case) -> None:
    if not (report := Report(case.subject(twinstep), line="a generated case")).ok:
        pytest.fail(str(report), pytrace=False)


def tests_of(
    module: pytest.Module | pytest.Class, name: str, source: Op[Any] | CustomCases
) -> Iterator[pytest.Item]:
    """Yield a test for each case. An op that is given to `cases_for` is tested only there."""
    if isinstance(source, Op):
        given = [x.entry.name for x in vars(module.obj).values() if isinstance(x, CustomCases)]
        if source.name in given:
            return
        try:
            source = cases_for(source)
        except ValueError as error:
            skip = functools.partial(pytest.skip, str(error))
            yield pytest.Function.from_parent(module, name=name, callobj=lambda: skip())
            return
    for at, case in enumerate(source.entry.cases()):
        test = functools.partial(_check, case)
        yield pytest.Function.from_parent(module, name=f"{name}[{at}-{case}]", callobj=test)

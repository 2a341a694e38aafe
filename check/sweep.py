"""Runs the built-in cases, or random programs, on twinstep."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import twinstep
from twinstep.check.cases.case import TABLE, Case
from twinstep.check.cases.table import cases_of, entries
from twinstep.check.findings import FAILED, Failure, Outcome
from twinstep.check.fuzz import random_subject
from twinstep.check.report import Report
from twinstep.check.subject import Subject
from twinstep.check.workers import Death, run_isolated
from twinstep.framework.devices.backend import open_device

FUZZ = "random programs"


class Task(NamedTuple):
    """Names one case, so that a worker can generate it again."""

    op: str
    seed: int
    position: int
    full: bool = True
    device: str | None = None

    def case(self) -> Case:
        """Return the case of the table."""
        return _cases(self.op, self.seed, self.full)[self.position]

    def subject(self) -> Subject:
        """Return what the lanes run."""
        if self.op == FUZZ:
            return random_subject(self.seed, self.position)
        return self.case().subject(twinstep, self.device and open_device(self.device))

    def report(self) -> Report:
        """Check the case."""
        return Report(self.subject(), line="a generated case")


@functools.cache
def _cases(op: str, seed: int, full: bool) -> list[Case]:
    return cases_of(TABLE[op], seed, full)


def table_tasks(
    names: Sequence[str], seed: int, full: bool, device: str | None = None
) -> list[Task]:
    """Return a task for each case of the named ops, or of all."""
    return [
        Task(entry.name, seed, position, full, device)
        for entry in entries(names)
        for position in range(len(_cases(entry.name, seed, full)))
    ]


def _check(task: Task) -> Outcome:
    return task.report().outcome(task.op)


def _check_in_detail(task: Task) -> Outcome:
    return task.report().outcome(task.op, detailed=True)


def sweep(tasks: Iterable[Task], jobs: int) -> Iterator[tuple[Task, Outcome]]:
    """Yield each task with its outcome, as they finish."""
    for task, result in run_isolated(_check, tasks, jobs, preload=[__name__]):
        if isinstance(result, Death):  # of twinstep's own code, only the compiled can crash
            lane = "device" if task.device else "compiled"
            failure = Failure(lane, "a worker process", result.kind, "", result.detail)
            result = Outcome(task.op, task.subject().name, {lane: FAILED}, [failure])
        yield task, result


def add_details(outcomes: dict[Task, Outcome], jobs: int) -> None:
    """Give these outcomes their graphs and shrunken reproductions."""
    for task, result in run_isolated(_check_in_detail, outcomes, jobs):
        if isinstance(result, Outcome):
            outcomes[task].graph, outcomes[task].reproduction = result.graph, result.reproduction

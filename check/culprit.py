"""Finds the op behind a failure."""

from __future__ import annotations

import dataclasses
from typing import Any

from twinstep.check import lanes
from twinstep.check.eager_lane import run_eager
from twinstep.check.findings import Culprit, Failure
from twinstep.check.fragment import Fragment, Recording
from twinstep.check.lanes import Examination, Run
from twinstep.check.shrink import fewest_ops
from twinstep.check.static_lane import build
from twinstep.compiler.options import numpy_only
from twinstep.framework.dtypes import Array, DType
from twinstep.framework.ir import Instruction, Program
from twinstep.framework.registry import Op
from twinstep.framework.tensor import Tensor
from twinstep.prim.decomposition import decompose

_PASSES = {
    lanes.EAGER: "its kernel or gradient rule",
    lanes.STATIC: "building the Program",
    lanes.SHAPE_RULES: "its shape rule",
    lanes.COMPOSITE: "prim.decompose",
    lanes.COMPILED: "lowering",
    lanes.STRESSED: "tiling and threads",
    lanes.KERNELS: "eager's compiled kernels",
    lanes.DEVICE: "the device's kernel",
    lanes.ACCURACY: "rounding",
    lanes.DIFFERENCES: "its gradient rule",
}


def _recording(examination: Examination, run: Run) -> Recording:
    """Return the Program whose ops are the suspects of a failure in `run`."""
    subject = examination.subject
    forward = dataclasses.replace(subject, order=0)
    if run in (lanes.EAGER, lanes.DIFFERENCES):  # each forward op answers for its own gradient
        trace = build(forward, opaque=True)
        return Recording(trace.program, trace.arrays, subject)
    program = examination.trace.program
    if run in (lanes.COMPILED, lanes.STRESSED):
        program = decompose(program)
    return Recording(program, examination.trace.arrays, forward)


def _shown(value: Any) -> str:
    if isinstance(value, DType):
        return value.name
    return "..." if isinstance(value, Program) else repr(value)


def _culprit(call: Instruction, introduced_by: str, detail: str) -> Culprit:
    arguments = [str(var.type) for var in call.inputs]
    arguments += [f"{name}={_shown(value)}" for name, value in call.attrs.items()]
    text = f"{call.op.name}({', '.join(arguments)})"
    return Culprit(call.op.name, text, call.line, introduced_by, detail)


def _content(array: Array) -> tuple[object, ...]:
    return array.shape, array.dtype, array.tobytes()


def _first_not_in_eager(examination: Examination, recording: Recording) -> Instruction | None:
    """Return the first instruction with a result that the eager run never had."""
    calls: list[tuple[Op[Any], Any]] = []
    run_eager(examination.subject, calls)
    results = [x for _, out in calls for x in ([out] if isinstance(out, Tensor) else out)]
    seen = {_content(x._data) for x in results if x._data is not None}
    seen.update(map(_content, examination.trace.arrays))
    for call in recording.calls:
        values = [recording.values.get(var) for var in call.outputs]
        if any(value is None or _content(value) not in seen for value in values):
            return call
    return None


def _search(examination: Examination, failure: Failure) -> Fragment | None:
    run = Run(failure.lane, failure.run)
    with numpy_only():
        recording = _recording(examination, run)
    if recording.error and failure.kind == "error":
        # Eager trusts its kernels' shapes, so the op that raised there may only be a victim.
        failure.culprit = _culprit(recording.calls[-1], _PASSES[run], recording.error)
        fragment = recording.fragment(recording.calls[-1:])
        return fragment if fragment.fails_like(failure) else None
    for call in recording.calls:
        fragment = recording.fragment([call])
        if alone := fragment.fails_like(failure):
            failure.culprit = _culprit(call, _PASSES[run], alone.problem)
            return fragment
    if together := fewest_ops(recording, failure):
        ops = " + ".join(call.op.name for call in together.calls)
        introduced_by = "simplification or fusion" if run == lanes.COMPILED else _PASSES[run]
        failure.culprit = _culprit(together.calls[-1], f"{introduced_by} of {ops}", "")
        return together
    if run == lanes.STATIC and failure.kind != "error":
        with numpy_only():
            if differing := _first_not_in_eager(examination, recording):
                detail = "eager mode never computes this value"
                failure.culprit = _culprit(differing, _PASSES[run], detail)
    return None


def find_culprit(examination: Examination, failure: Failure) -> Fragment | None:
    """Set `failure.culprit` if an op can be named, and return the ops that fail by themselves."""
    run = Run(failure.lane, failure.run)
    if run not in _PASSES or examination.subject.raises:
        return None
    if raiser := failure.raiser():
        failure.culprit = Culprit(raiser[0], raiser[0], raiser[1], _PASSES[run], "")
    if run == lanes.SHAPE_RULES:  # the call at fault is not in the Program
        return None
    try:
        return _search(examination, failure)
    except Exception:
        if failure.kind != "error":
            raise
        return None  # the same error keeps the Program from being built

"""Runs a subject in every lane, and holds each lane's results against eager's."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from twinstep.check.differences import wrong_gradient
from twinstep.check.eager_lane import EagerRun, run_eager
from twinstep.check.findings import FAILED, LANES, OK, REFUSED, SKIPPED, Failure, located_error
from twinstep.check.near_misses import lax_shape_rule
from twinstep.check.static_lane import Trace, build
from twinstep.check.subject import Results, Subject
from twinstep.check.tolerance import Mismatch, Tolerance
from twinstep.compiler.options import numpy_only, stressed
from twinstep.framework.dtypes import Array
from twinstep.framework.interpreter import interpret
from twinstep.framework.passes import verify
from twinstep.prim.decomposition import decompose


class Run(NamedTuple):
    """One way of computing the results. A lane has one or more."""

    lane: str
    name: str


EAGER = Run("eager", "NumPy kernels")
STATIC = Run("static", "the Program, op by op")
SHAPE_RULES = Run("static", "shape rules on near misses")
COMPOSITE = Run("composite", "the decomposed Program")
COMPILED = Run("compiled", "the fused Program")
STRESSED = Run("compiled", "the fused Program, tiled and threaded")
KERNELS = Run("compiled", "eager's compiled kernels")
DEVICE = Run("device", "the device's kernels")
EXPECTED = Run("reference", "expected values")
ACCURACY = Run("reference", "a float64 run")
DIFFERENCES = Run("reference", "finite differences")


_REFUSALS = ("does not hold", "has no kernel for it")  # a dtype or a library op


class _Wrong(Exception):
    """Ends a run with a Mismatch."""


class Examination:
    """The outcome of running `subject` in every lane, or only in some runs.

    Eager and static always run, since the other lanes stand on them.
    """

    trace: Trace
    _tolerance: Tolerance
    _eager_run: EagerRun | None = None

    def __init__(self, subject: Subject, only: Collection[Run] | None = None) -> None:
        self.subject = subject
        self.results: dict[Run, Results] = {}
        self.failures: list[Failure] = []
        self.lanes = dict.fromkeys(LANES, SKIPPED)
        later: dict[Run, Callable[[], Results | None]] = {
            SHAPE_RULES: self._shape_rules,
            COMPOSITE: self._composite,
            COMPILED: self._compiled,
            STRESSED: self._stressed,
            KERNELS: self._eager_kernels,
            EXPECTED: self._expected,
            ACCURACY: self._accuracy,
            DIFFERENCES: self._differences,
        }
        if subject.device is not None:
            self.lanes = dict.fromkeys(("eager", "static", "device"), SKIPPED)
            later = {DEVICE: self._device}
        with np.errstate(all="ignore"), numpy_only():
            if self._attempt(EAGER, self._eager) and self._attempt(STATIC, self._static):
                for run, compute in later.items():
                    if (only is None or run in only) and self.lanes[run.lane] != FAILED:
                        self._attempt(run, compute)
        self.failures.sort(key=lambda failure: list(self.lanes).index(failure.lane))

    def _attempt(self, run: Run, compute: Callable[[], Results | None]) -> bool:
        """Make one run, and tell whether it passed."""
        raises = self.subject.raises
        mismatch = None
        try:
            if raises is not None:
                computes = run.lane != "reference" and run != SHAPE_RULES
                if computes and (run in (EAGER, STATIC) or hasattr(self, "trace")):
                    compute()
                    mismatch = Mismatch("error", "", f"expected {raises.__name__}, but none came")
            elif (results := compute()) is not None:
                self.results[run] = results
                if run != EAGER:
                    self._compare(results)
        except _Wrong as wrong:
            mismatch = wrong.args[0]
        except Exception as error:
            if run == DEVICE and any(words in str(error) for words in _REFUSALS):
                self.lanes[run.lane] = REFUSED
                return True
            if type(error) is not raises:
                mismatch = Mismatch("error", "", located_error(error))
        if mismatch is not None:
            self.failures.append(Failure(*run, *mismatch))
        self.lanes[run.lane] = OK if mismatch is None else FAILED
        return mismatch is None

    def _compare(self, results: Results) -> None:
        eager = self.results[EAGER]
        if not eager:
            _fail(Mismatch("error", "", "there is nothing to compare: return a tensor"))
        if results.keys() != eager.keys():
            _fail(Mismatch("shape", "results", f"{list(results)}, expected {list(eager)}"))
        for label, want in eager.items():
            _fail(self._tolerance.mismatch(label, results[label], want))

    def _eager(self) -> Results:
        self._eager_run = run_eager(self.subject)
        return self._eager_run.results

    def _static(self) -> Results:
        self.trace = build(self.subject, self._eager_run)
        eager = self.results.get(EAGER, {})
        self._tolerance = Tolerance(self.trace, eager, self.subject.stable)
        return self.trace.run(functools.partial(interpret, self.trace.program))

    def _shape_rules(self) -> None:
        if self.subject.near_misses:
            programs = [self.trace.program, decompose(self.trace.program)]
            _fail(lax_shape_rule(programs, self.trace.arrays))

    def _composite(self) -> Results:
        program = decompose(self.trace.program)
        for call in program.instructions:
            op = call.op
            if op.kind == "composite" or (
                op.builtin and op.kind == "library" and "_grad" in op.name
            ):
                _fail(Mismatch("undecomposed", "", f"{op.name} is left after prim.decompose"))
        verify(program)
        return self.trace.run(functools.partial(interpret, program))

    def _compiled(self) -> Results:
        from twinstep.compiler.runner import Runner  # loads LLVM

        carried = self.trace.carried
        runner = Runner(self.trace.program, carried)
        state = set(carried.values())
        arrays = [
            np.array(x, order="C") if at in state else x for at, x in enumerate(self.trace.arrays)
        ]

        def execute(inputs: list[Array]) -> list[Array]:
            before = {at: x.tobytes() for at, x in enumerate(inputs) if at not in state}
            outputs = runner(inputs, bool(state))
            if any(inputs[at].tobytes() != content for at, content in before.items()):
                _fail(Mismatch("value", "inputs", "the compiled Program wrote to an input"))
            return outputs

        return self.trace.run(execute, arrays)

    def _stressed(self) -> Results:
        with stressed():
            return self._compiled()

    def _eager_kernels(self) -> Results:
        with stressed():
            results = run_eager(self.subject).results
        # State is left out: the static lane has decided which of it is comparable.
        return self.results.get(EAGER, {}) | results

    def _device(self) -> Results:
        assert self.subject.device is not None
        return run_eager(self.subject, device=self.subject.device).results

    def _expected(self) -> None:
        eager = self.results[EAGER]
        for label, want in self.subject.expected.items():
            if label not in eager:
                _fail(
                    Mismatch("shape", label, "it is expected, but the function has no such result")
                )
            got = eager[label]
            if want.dtype.kind in "fc" and got.dtype.kind not in "biu":
                want = want.astype(got.dtype)  # a reference may be more precise
            _fail(self._tolerance.mismatch(label, got, want))

    def _accuracy(self) -> None:
        if self.subject.stable:
            _fail(self._tolerance.inaccuracy())

    def _differences(self) -> None:
        subject = self.subject
        judge = functools.partial(wrong_gradient, strict=subject.strict, seed=subject.seed)
        # A value that ties with its own detached copy does so at every point nearby too, unless
        # the copy stays behind. That takes another Program, so it is built only to confirm.
        if subject.differences and (self.trace.calls_layers or judge(self.trace)):
            _fail(judge(build(subject, self._eager_run, opaque=True, separate=not subject.strict)))


def _fail(mismatch: Mismatch | None) -> None:
    if mismatch is not None:
        raise _Wrong(mismatch)

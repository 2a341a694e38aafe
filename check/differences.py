"""Holds gradients against finite differences along random directions, in float64."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence

import numpy as np

from twinstep.check.static_lane import UNTRACKED, Trace
from twinstep.check.subject import random_like
from twinstep.check.tolerance import Mismatch
from twinstep.check.widened import Widened, value_of, widen
from twinstep.framework.dtypes import Array
from twinstep.framework.ir import Instruction
from twinstep.framework.passes import prune
from twinstep.framework.variable import Var

_GROUPS = 8  # a model's many parameters share this many directions
_NUDGES = (1e-3, 1e-2, 1e-1)
_HUGE = 1e4
_LINEARITY_TRIALS = 12
_TIE_TRIALS = 8

Direction = dict[int, Array]  # by the position of the input


class Verdict(enum.Enum):
    """What the differences say at one point."""

    RIGHT = enum.auto()
    WRONG = enum.auto()
    NOT_SMOOTH = enum.auto()


def _inner(first: Array, second: Array) -> Array:
    return np.asarray((first.conj() * second).real)


def _norm(terms: Sequence[Array]) -> float:
    return math.sqrt(sum(float(np.square(term).sum()) for term in terms))


def _reach(x: Array) -> Array:
    """Return how far each element moves in a unit step: huge ones more, so that it registers."""
    return np.where(np.isfinite(x), np.maximum(1, np.abs(x) / _HUGE), 0)


class _Point:
    """The results of one differentiation, weighted by their upstream gradients, near one point."""

    def __init__(
        self,
        trace: Trace,
        stage: int,
        arrays: Sequence[Array],
        hold_detached: bool,
        origin: _Point | None = None,
    ) -> None:
        """Evaluate at `arrays`. Values that pass through `UNTRACKED` stay as at `origin`."""

        def left_behind(call: Instruction, operands: list[Array]) -> list[Array]:
            return [origin.values[call.outputs[0]]] if origin and call.op is UNTRACKED else operands

        self.trace, self.arrays, self.hold_detached = trace, list(map(widen, arrays)), hold_detached
        upstream, self.sources = trace.stages[stage]
        outputs = dict(zip(trace.labels, trace.program.outputs, strict=True))
        whole = Widened(trace.program, trace.arrays)
        self.values: dict[Var, Array] = whole.values(self.arrays, before=left_behind)
        self.grads = {label: value_of(outputs[label], self.values) for label in self.sources}
        self.forward = Widened(prune(trace.program, map(outputs.get, upstream)), trace.arrays)  # type: ignore[arg-type]
        self.centre = [value_of(outputs[label], self.values) for label in upstream]
        self.weights = [self.arrays[position] for position in upstream.values()]
        self.epsilon = whole.epsilon
        self.step = self.epsilon ** (1 / 3)

    def _held(self, call: Instruction, operands: list[Array]) -> list[Array]:
        for at in self.trace.detached.get(call, ()) if self.hold_detached else ():
            operands[at] = value_of(call.inputs[at], self.values)
        return operands

    def _slope(self, direction: Direction, step: float) -> tuple[float, float]:
        """Return a one-sided difference quotient, and the size of its rounding error."""
        moved = [
            np.asarray(x + step * direction[at]) if at in direction else x
            for at, x in enumerate(self.arrays)
        ]
        try:
            outputs = self.forward(moved, before=self._held)
        except (ArithmeticError, IndexError, ValueError):  # the step left the function's domain
            return math.nan, math.nan
        if [x.shape for x in outputs] != [x.shape for x in self.centre]:
            return math.nan, math.nan
        changes = [
            _inner(weight, new - old)
            for weight, new, old in zip(self.weights, outputs, self.centre, strict=True)
        ]
        inputs = [np.minimum(np.abs(moved[at]), _HUGE) for at in direction]
        sizes = [np.abs(x[np.isfinite(x)]) for x in (*self.centre, *inputs)]
        rounding = 64 * self.epsilon * _norm(sizes) / abs(step)
        return sum(float(change.sum()) for change in changes) / step, rounding

    def central(self, direction: Direction, step: float) -> tuple[float, float, float]:
        """Return the central difference, its rounding error, and how far its two sides differ."""
        (right, rounding), (left, _) = self._slope(direction, step), self._slope(direction, -step)
        return (right + left) / 2, rounding, abs(right - left)

    def direction(self, labels: Sequence[str], rng: np.random.Generator) -> Direction:
        """Return a random direction in the inputs that these gradients belong to.

        It leans towards the gradient, so that an error in proportion to it cannot cancel.
        """
        direction = {}
        for label in labels:
            at, lean = self.sources[label], np.sign(np.nan_to_num(self.grads[label]))
            x = self.arrays[at]
            free = random_like(x.shape, x.dtype, rng)
            leans = (lean != 0) & (rng.random(x.shape) < 0.5)
            direction[at] = np.where(leans, lean * np.abs(free), free) * _reach(x)
        return direction

    def keeping_ties(self, labels: Sequence[str], rng: np.random.Generator) -> Direction:
        """Return a random direction in which equal numbers stay equal, so that a tie is no kink."""
        pace, phase = rng.uniform(1, 9, 2)
        arrays = {at: self.arrays[at] for at in map(self.sources.__getitem__, labels)}
        return {at: np.nan_to_num(np.sin(x.real * pace + phase)) for at, x in arrays.items()}

    def judge(self, labels: Sequence[str], direction: Direction) -> tuple[Verdict, str]:
        """Compare these gradients with the differences along one direction."""
        pairs = [(self.grads[label], direction[self.sources[label]]) for label in labels]
        terms = [np.where(along == 0, 0, _inner(grad, along)) for grad, along in pairs]
        claimed = sum(float(term.sum()) for term in terms)
        measured, rounding, bend = self.central(direction, self.step)
        error = abs(claimed - measured)
        if math.isfinite(error) and error <= self.step * _norm(terms) + rounding:
            return Verdict.RIGHT, ""
        # A real error is the same at every step size, and far beyond the function's curvature.
        others = [self.central(direction, self.step * factor) for factor in (4, 1 / 4)]
        doubt = min(bend, others[-1][2]) + sum(abs(other - measured) for other, *_ in others)
        if not math.isfinite(error):
            if not all(np.isfinite(x).all() for x in self.arrays):
                return Verdict.NOT_SMOOTH, ""
            error = 1e-2 * abs(measured) + 100 * (self.step + rounding)
        if not error > 3 * doubt:
            return Verdict.NOT_SMOOTH, ""
        detail = f"{claimed:.6g} along a random direction, but finite differences give"
        return Verdict.WRONG, f"{detail} {measured:.6g}"

    def wrong_at_kink(self, labels: Sequence[str], rng: np.random.Generator) -> str | None:
        """Check what holds by any convention: tied elements share the whole, and it is finite."""
        if not all(np.isfinite(x).all() for x in self.arrays):
            return None
        finite = all(np.isfinite(self.grads[label]).all() for label in labels)
        direction = (self.keeping_ties if finite else self.direction)(labels, rng)
        near, far = (np.array(self.central(direction, self.step * n)[::2]) for n in (1, 16))
        if not np.abs(near - far).sum() < np.abs(near).sum() / 100:
            return None  # the slopes have no limit, as at the foot of a square root
        if not finite:
            return "it is not finite, although the slopes on both sides are"
        # Kinks at two constants remain, and along one direction their bends may cancel by chance.
        for _ in range(_TIE_TRIALS):
            verdict, detail = self.judge(labels, self.keeping_ties(labels, rng))
            if verdict is not Verdict.WRONG:
                return None
        return f"{detail}, with ties kept"

    def is_differentiable(self, labels: Sequence[str], rng: np.random.Generator) -> bool:
        """Tell whether the slope is linear in the direction, which at a tied median it is not."""
        for _ in range(_LINEARITY_TRIALS):
            first, second = self.direction(labels, rng), self.direction(labels, rng)
            both = {at: first[at] + second[at] for at in first}
            (a, rounding), (b, _), (c, _) = (
                self._slope(d, self.step) for d in (first, second, both)
            )
            if not abs(a + b - c) <= 100 * self.step * (1 + abs(a) + abs(b)) + rounding:
                return False
        return True


def _nudged(trace: Trace, stage: int, size: float, rng: np.random.Generator) -> list[Array]:
    arrays = list(map(widen, trace.arrays))
    for at in trace.stages[stage][1].values():
        x = arrays[at]
        away_from_0 = np.where(x.real < 0, -1, 1)  # a domain often ends at 0
        arrays[at] = np.asarray(x + size * rng.random(x.shape) * away_from_0 * _reach(x))
    return arrays


def wrong_gradient(trace: Trace, strict: bool, seed: int) -> Mismatch | None:
    """Return the first gradient that finite differences contradict.

    At a kink they say nothing, so the check moves to a point nearby. Unless `strict` is set, a
    gradient is only wrong if it is wrong there too, and detached values are held fixed.
    """
    rng = np.random.default_rng(seed)

    def check(point: _Point, stage: int, labels: Sequence[str]) -> str | None:
        verdict, detail = point.judge(labels, point.direction(labels, rng))
        if verdict is Verdict.RIGHT:
            return None
        if verdict is Verdict.WRONG and strict and point.is_differentiable(labels, rng):
            return detail
        wrong = []
        for size in _NUDGES:
            try:
                nearby = _Point(trace, stage, _nudged(trace, stage, size, rng), not strict, point)
            except (ArithmeticError, IndexError, ValueError):
                continue
            verdict, detail = nearby.judge(labels, nearby.direction(labels, rng))
            if verdict is Verdict.RIGHT:
                return None
            wrong += [detail] * (verdict is Verdict.WRONG)
        return wrong[0] if len(wrong) > 1 else None

    for stage, (_, sources) in enumerate(trace.stages):
        point = _Point(trace, stage, trace.arrays, not strict)
        if not all(np.isfinite(result).all() for result in point.centre):
            break  # NaN and infinity have no slope
        labels = [label for label in sources if point.grads[label].size]
        for group in filter(None, (labels[start::_GROUPS] for start in range(_GROUPS))):
            if detail := check(point, stage, group):
                for label in group if len(group) > 1 else ():
                    if own := check(point, stage, [label]):
                        return Mismatch("gradient", label, own)
                return Mismatch("gradient", ", ".join(group), detail)
        if strict and labels and not stage and (detail := point.wrong_at_kink(labels, rng)):
            return Mismatch("gradient", ", ".join(labels), detail)
    return None

"""Decides whether two results differ by more than rounding explains.

Results that agree to a few units in the last place pass at once. For the others the allowance is
measured: it follows eager's own error against a float64 run, and how far that run moves when its
numbers are rounded at random. A fixed cap for each dtype bounds it.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from twinstep.check.static_lane import Execute, Trace
from twinstep.check.subject import Results, is_inexact
from twinstep.check.widened import Widened, epsilon, widen
from twinstep.framework import dtypes
from twinstep.framework.dtypes import Array, DType, as_dtype
from twinstep.framework.ir import Instruction
from twinstep.prim.decomposition import decompose

# For each dtype: the units in the last place that always pass, and the cap on the relative error.
LIMITS = {
    dtypes.float64: (64, 1e-9),
    dtypes.float32: (16, 1e-3),
    dtypes.float16: (1, 3e-2),
    dtypes.bfloat16: (1, 2e-1),
}
_MARGIN = 8  # a lane may err this many times more than what was measured
_SAMPLES = 8
_MORE_SAMPLES = 64
_GRID_ULPS = 4
# The primitives that combine many terms, in an order that each back end chooses.
_ACCUMULATING = frozenset({
    "reduce_sum", "reduce_prod", "sum_to", "cumsum", "scatter_add", "window_scatter",
    "dot", "conv", "conv_input_grad", "conv_weight_grad",
})  # fmt: skip


class Mismatch(NamedTuple):
    """How a result is wrong: its `kind` is "shape", "dtype", "value", "accuracy" or "gradient"."""

    kind: str
    label: str
    detail: str


def _typical(array: Array) -> float:
    sizes = np.abs(array[np.isfinite(array) & (array != 0)])
    return float(np.median(sizes)) if sizes.size else 0.0


def _largest(array: Array) -> float:
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))


def distance(first: Array, second: Array) -> Array:
    """Return how far apart elements are: 0 for two NaNs, and infinite if only one is finite."""
    if not is_inexact(first) and not is_inexact(second):
        return np.where(first == second, 0.0, np.inf)
    first, second = widen(first), widen(second)
    apart = np.abs(first - second)
    same = (first == second) | (np.isnan(first) & np.isnan(second))
    return np.where(same, 0.0, np.where(np.isnan(apart), np.inf, apart))


def base_allowance(want: Array, dtype: DType) -> Array:
    """Return the error that needs no explanation, for each element."""
    if not dtype.differentiable:
        return np.zeros(want.shape)
    wide = widen(want)
    size = np.where(np.isfinite(wide), np.abs(wide), 0) + _typical(wide)
    least = 2.0**-24 if dtype is dtypes.float16 else 2.0**-1022 if dtype.itemsize > 4 else 2.0**-126
    return np.asarray(LIMITS[dtypes.real_part(dtype)][0] * epsilon(dtype) * size + least)


def type_mismatch(label: str, got: Array, want: Array) -> Mismatch | None:
    """Compare shapes and then dtypes."""
    if got.shape != want.shape:
        return Mismatch("shape", label, f"shape {list(got.shape)}, expected {list(want.shape)}")
    if got.dtype != want.dtype:
        return Mismatch("dtype", label, f"dtype {got.dtype}, expected {want.dtype}")
    return None


def worst_element(label: str, got: Array, want: Array, allowed: Any) -> Mismatch | None:
    """Describe the element that is furthest past its allowance, if any is."""
    apart = distance(got, want)
    bad = apart > allowed
    if not bad.any():
        return None
    at = np.unravel_index(np.argmax(np.where(bad, apart, -1)), apart.shape)
    where = f" at {list(map(int, at))}" if at else ""
    count = f"{int(bad.sum())} of {bad.size} elements differ"
    return Mismatch("value", label, f"{got[at]!s}{where}, expected {want[at]!s} ({count})")


class _Grid:
    """A rounding to a randomly placed grid. Equal numbers stay equal, so ties stay ties."""

    def __init__(self, rng: np.random.Generator, ulps: float) -> None:
        self._rng, self._ulps, self._stretch = rng, ulps, rng.uniform(1, 2)

    def __call__(self, array: Array, dtype: DType) -> Array:
        if not dtype.differentiable:
            return array
        if dtype.kind == "c":
            parts = [self(part, dtypes.real_part(dtype)) for part in (array.real, array.imag)]
            return np.where(np.isfinite(array), parts[0] + 1j * parts[1], array)
        spacing = epsilon(dtype) * (self._ulps / _GRID_ULPS if dtype.is_half else self._ulps)
        fraction, exponent = np.frexp(array * self._stretch)
        moved = np.ldexp(np.rint(fraction / spacing) * spacing, exponent) / self._stretch
        exact = np.frexp(array)[0] * 16 % 1 == 0  # small integers and halves are where kinks are
        return np.where(exact | ~np.isfinite(moved), array, moved)

    def reordered(self, call: Instruction, arrays: list[Array]) -> list[Array]:
        """Round a sum's terms, or its total, on a grid of their own.

        Two sums of the same terms in different orders differ, and on one grid they would cancel.
        """
        if call.op.name not in _ACCUMULATING:
            return arrays
        own, dtype = _Grid(self._rng, self._ulps), call.outputs[0].type.dtype
        dtype = dtypes.float32 if dtype.is_half else dtype
        return [own(x, dtype) if is_inexact(x) else x for x in arrays]

    def results(self, call: Instruction, arrays: list[Array]) -> list[Array]:
        """Round an instruction's results to their declared dtypes."""
        pairs = zip(self.reordered(call, arrays), call.outputs, strict=True)
        return [self(x, var.type.dtype) for x, var in pairs]


class Tolerance:
    """Holds results against eager's for one subject. Each measurement is made on first need."""

    def __init__(self, trace: Trace, eager: Results, stable: bool) -> None:
        self.trace, self.eager, self.stable = trace, eager, stable
        self.widened = Widened(trace.program, trace.arrays)
        self._noises: dict[int, Results] = {}

    @functools.cached_property
    def exact(self) -> Results:
        """The float64 run."""
        try:
            exact = self.trace.run(self.widened)
        except (ArithmeticError, IndexError, ValueError):  # other rounding led to other indices
            return self.eager
        return {
            label: exact[label] if exact[label].shape == own.shape else own
            for label, own in self.eager.items()
        }

    def _spread(self, run: Widened, ulps: float, throughout: bool, samples: int) -> Results:
        """Return how far results move when the inputs, or all values, are rounded at random."""
        rng = np.random.default_rng(0)
        spread = {label: np.zeros(own.shape) for label, own in self.eager.items()}
        centre = None
        for sample in range(samples + 1):
            execute: Execute = run
            arrays = list(map(widen, self.trace.arrays))
            if sample:
                grid = _Grid(rng, ulps)
                arrays = [grid(widen(x), as_dtype(x.dtype)) for x in self.trace.arrays]
                if throughout:
                    execute = functools.partial(run, before=grid.reordered, after=grid.results)
            try:
                moved = self.trace.run(execute, arrays)
            except (ArithmeticError, IndexError, ValueError):
                continue
            centre = centre or moved
            for label, so_far in spread.items():
                if moved[label].shape == centre[label].shape == so_far.shape:
                    np.maximum(so_far, distance(moved[label], centre[label]), out=so_far)
        return spread

    @functools.cached_property
    def _conditioning(self) -> Results:
        return self._spread(self.widened, 4 * _GRID_ULPS, throughout=False, samples=_SAMPLES)

    def _noise(self, samples: int) -> Results:
        if samples not in self._noises:
            primitives = Widened(decompose(self.trace.program), self.trace.arrays)
            self._noises[samples] = self._spread(primitives, _GRID_ULPS, True, samples)
        return self._noises[samples]

    @functools.cached_property
    def _cap(self) -> float:
        used = {dtypes.real_part(var.type.dtype) for var in self.trace.program.variables()}
        return max((LIMITS[dtype][1] for dtype in used & LIMITS.keys()), default=0.0)

    def _limit(self, label: str) -> float:
        """Return the cap as an absolute error. A result may cancel, so its peers set the scale."""
        kind = label.partition(" ")[0]
        peers = [x for name, x in self.exact.items() if name.startswith(kind) and is_inexact(x)]
        return self._cap * max([1.0, *(_largest(widen(x)) for x in peers)])

    def _rounded(self, label: str) -> Array:
        return self.exact[label].astype(self.eager[label].dtype)

    def mismatch(self, label: str, got: Array, want: Array) -> Mismatch | None:
        """Compare shape, then dtype, then values."""
        if (found := type_mismatch(label, got, want)) or got.tobytes() == want.tobytes():
            return found
        allowed = base_allowance(want, as_dtype(want.dtype))
        if worst_element(label, got, want, allowed) is None:
            return None
        found = worst_element(label, got, want, allowed + self._explained(label, _SAMPLES))
        # Terms that cancel often do so exactly on a grid, so a few samples may all show no error.
        if found and distance(got, want).max() <= self._limit(label):
            return worst_element(label, got, want, allowed + self._explained(label, _MORE_SAMPLES))
        return found

    def _explained(self, label: str, samples: int) -> Array:
        """Return the error that rounding explains, for each element."""
        dtype = as_dtype(self.eager[label].dtype)
        own_error = distance(self.eager[label], self._rounded(label))
        measured = np.maximum(own_error, _largest(own_error)) + self._noise(samples)[label]
        if epsilon(dtype) == epsilon(dtypes.float64):  # there is no wider run to measure against
            scale = max((_largest(x) for x in self.trace.arrays if is_inexact(x)), default=1.0)
            measured += _MARGIN * epsilon(dtype) * min(scale, 1.0)
        measured *= _MARGIN
        if self.stable and dtype.differentiable:
            capped = np.minimum(measured, self._limit(label) + _MARGIN * self._conditioning[label])
            measured = np.where(np.isinf(own_error), np.inf, capped)
        return np.asarray(measured)

    def inaccuracy(self) -> Mismatch | None:
        """Return eager's first result whose own error is past the cap."""
        if not all(np.isfinite(widen(array)).all() for array in self.trace.arrays):
            return None
        for label, own in self.eager.items():
            if not is_inexact(own):
                continue
            rounded = self._rounded(label)
            if not np.isfinite(widen(rounded)).all():
                return None  # what follows an overflow or a pole has no right value
            limit = self._limit(label)
            if worst_element(label, own, rounded, limit) and (
                found := worst_element(
                    label, own, rounded, limit + _MARGIN * self._conditioning[label]
                )
            ):
                return Mismatch("accuracy", label, f"{found.detail} from a float64 run")
        return None

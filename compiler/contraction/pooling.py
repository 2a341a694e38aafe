"""Max pooling over windows that lie side by side, as elementwise ops, which fuse."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from twinstep.framework.context import context
from twinstep.framework.dtypes import int32
from twinstep.framework.ir import Instruction, Var
from twinstep.framework.operands import scalar
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops.shape import broadcast_to, concat, inverse, reshape, slice_
from twinstep.framework.tensor import Tensor

Sizes = tuple[int, ...]
MOST_TAPS = 9
_MOST_STEPS = 8
_CHEAP = frozenset({"add", "subtract", "multiply", "less_equal", "where"})


def is_tiling(window: Sizes, strides: Sizes, padding: Any, dilations: Sizes, **_: Any) -> bool:
    """Whether the windows lie side by side, from the first position on."""
    return window == strides and max(dilations) == 1 and not any(map(any, padding))


def scatter_tiles(y: Tensor, taps: Tensor, *, size: Sizes, window: Sizes) -> Tensor:
    """`window_scatter` for such windows."""
    batch, *places, channels = y._type.shape
    spread = (batch, *(n for count in places for n in (count, 1)), channels)
    across = [n for count in window for n in (count, 1)]
    numbers = np.arange(math.prod(window), dtype=np.int32).reshape(across)
    chosen = ew.equal(reshape(taps, shape=spread), context.mode.constant(numbers))
    covered = tuple(a * b for a, b in zip(places, window, strict=True))
    result = reshape(ew.masked(chosen, reshape(y, shape=spread)), shape=(batch, *covered, channels))
    for axis, (whole, part) in enumerate(zip(size, covered, strict=True), 1):
        if whole > part:
            shape = result._type.shape
            rest = (*shape[:axis], whole - part, *shape[axis + 1 :])
            result = concat(result, broadcast_to(ew.number_like(y, 0), shape=rest), axis=axis)
    return result


class Recipe:
    """The cheap steps that make `result` from its `sources`, such as batch norm's and ReLU's.

    Pooling repeats them on each tap's part of the sources, so that `result` need not be stored.
    """

    def __init__(self, result: Var, producers: Mapping[Var, Instruction]) -> None:
        self._result = result
        self._steps: dict[Var, Instruction] = {}
        self.sources: list[Var] = []
        reached = [result]

        def is_cheap(var: Var) -> bool:
            call = producers.get(var)
            if call and call.op.name == "transpose":
                return is_cheap(call.inputs[0])
            return bool(call and call.op.name in _CHEAP and var.type.size == result.type.size)

        for var in reached:
            if is_cheap(var) and len(self._steps) < _MOST_STEPS:
                call = self._steps[var] = producers[var]
                reached += [each for each in dict.fromkeys(call.inputs) if each not in reached]
            else:
                self.sources.append(var)

    def pooled(self, *sources: Tensor, window: Sizes, gives_taps: bool) -> Tensor:
        """`window_max` of the result, or if it `gives_taps`, `window_argmax`."""
        batch, *spatial, channels = map(int, self._result.type.shape)
        places = (size // count for size, count in zip(spatial, window, strict=True))
        given, steps = dict(zip(self.sources, sources, strict=True)), (1, *window, 1)
        sizes = batch, *places, channels
        best, *others = (
            self._part(self._result, given, list(zip((0, *tap, 0), steps, sizes, strict=True)))
            for tap in itertools.product(*map(range, window))
        )
        taps = scalar(0, int32)
        for number, value in enumerate(others, 1):
            stays = ew.bitwise_or(ew.less_equal(value, best), ew.not_equal(best, best))
            best, taps = ew.where(stays, best, value), ew.where(stays, taps, scalar(number, int32))
        return taps if gives_taps else best

    def _part(self, var: Var, given: Mapping[Var, Tensor], cuts: Sequence[Sizes]) -> Tensor:
        """A slice of a variable, by the start, step and size along each axis that it repeats to."""
        cuts = cuts[len(cuts) - var.type.ndim :]
        if var in given:
            axes = zip(var.type.shape, cuts, strict=True)
            kept = [(0, 1, 1) if size == 1 else cut for size, cut in axes]
            starts, steps, sizes = (tuple(cut[part] for cut in kept) for part in range(3))
            return slice_(given[var], starts=starts, steps=steps, sizes=sizes)
        call = self._steps[var]
        if call.op.name == "transpose":
            cuts = [cuts[axis] for axis in inverse(call.attrs["perm"])]
        result: Tensor = call.op(*(self._part(x, given, cuts) for x in call.inputs), **call.attrs)
        return result

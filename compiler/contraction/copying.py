"""Row-major copies with a border, for padding and for layouts that no strip kernel reads."""

import math
from collections.abc import Sequence

import numpy as np

from twinstep.compiler.contraction.addressing import (
    Offsets,
    Reader,
    address_of,
    shared_kernel,
    shared_table,
    temporary,
)
from twinstep.compiler.contraction.interface import Call, Operand
from twinstep.compiler.contraction.schedule import ceil_div
from twinstep.compiler.contraction.strip import Registers, entry, round_down
from twinstep.compiler.native.function import WRITE_AHEAD_BYTES, Function, Value, as_value, constant
from twinstep.compiler.native.target import Target
from twinstep.framework.followed import as_one_step

Border = tuple[int, int]
_BORDER_ROW = np.iinfo(np.int64).min
_ELEMENTS_PER_ITEM = 32 * 1024


def copied(
    source: Operand, borders: Sequence[Border] | None, fill: float, target: Target
) -> tuple[Operand, Call]:
    """A row-major copy, with `borders[axis]` positions of `fill` before and after each axis."""
    borders = list(borders or [(0, 0)] * len(source.shape))
    shape = [size + sum(border) for size, border in zip(source.shape, borders, strict=True)]
    result = temporary(shape, source.element)
    axes = list(zip(source.shape, source.strides, borders, strict=True))
    length, step, (before, after) = axes.pop()
    # An outer axis joins the run that is copied in one go, if its elements continue that run.
    while axes and not before + after and (length == 1 or axes[-1][1] == length * step):
        size, stride, border = axes.pop()
        step = stride if length == 1 else step
        before, after, length = border[0] * length, border[1] * length, size * length
    rows = _row_offsets(tuple(axes))
    count = math.prod(size + sum(border) for size, _, border in axes)
    rows_per_item = ceil_div(_ELEMENTS_PER_ITEM, max(1, before + length + after))
    kernel = shared_kernel(_copy_ir, Registers.of(source.element, target), fill)
    extents = count, rows_per_item, before, length, after, step
    words = address_of(source), address_of(result), rows, *extents
    return result, Call(kernel, words, max(1, ceil_div(count, rows_per_item)), 0)


@as_one_step
@shared_table
def _row_offsets(axes: tuple[tuple[int, int, Border], ...]) -> Offsets:
    """Where each row of the copy starts in the source."""
    offsets, inside = np.zeros(1, np.int64), np.ones(1, bool)
    for size, stride, (before, after) in axes:
        positions = np.arange(-before, size + after)
        offsets = np.add.outer(offsets, positions * stride).reshape(-1)
        inside = np.logical_and.outer(inside, (positions >= 0) & (positions < size)).reshape(-1)
    return np.where(inside, offsets, _BORDER_ROW)


def _copy_ir(registers: Registers, fill: float) -> str:
    fn, element = Function(), registers.element
    words = Reader(fn)
    source, result, row_offsets = words.pointer(), words.pointer(), words.pointer()
    rows, rows_per_item, before, length, after, step = words.integers(6)
    end = fn.add(before, length)
    width = fn.add(end, after)
    first, last = (fn.mul(item, rows_per_item) for item in fn.parameters[1:])

    def write(place: Value, count: Value, origin: Value | None = None) -> None:
        whole = round_down(fn, count, registers.lanes)
        if origin:
            whole = fn.select(fn.compare("==", step, 1), whole, 0)
        for start, stop, lanes, type_ in (
            (as_value(0), whole, registers.lanes, registers.type),
            (whole, count, 1, element),
        ):
            with fn.loop(start, stop, lanes) as run:
                value = constant(type_, fill)
                if origin:
                    value = fn.load(type_, fn.offset(origin, element, fn.mul(run.index, step)))
                fn.store(value, target := fn.offset(place, element, run.index))
                if lanes > 1:
                    fn.prefetch(fn.offset(target, "i8", WRITE_AHEAD_BYTES), writes=True)

    with fn.loop(first, fn.intrinsic("smin", last, rows)) as row:
        offset = entry(fn, row_offsets, row.index)
        place = fn.offset(result, element, fn.mul(row.index, width))
        inside = fn.compare("!=", offset, int(_BORDER_ROW))
        write(place, fn.select(inside, before, width))
        with fn.when(inside):
            write(fn.offset(place, element, before), length, fn.offset(source, element, offset))
            write(fn.offset(place, element, end), after)
    return fn.text()

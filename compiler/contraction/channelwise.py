"""Strip kernels in which each column reduces its own channel: depthwise convolution and pooling."""

import math
from typing import Literal

from twinstep.compiler.contraction.strip import (
    TILE_ROWS,
    Registers,
    Strip,
    each_vector,
    entry,
    store_sums,
    strip_function,
    tile_rows,
)
from twinstep.compiler.native.function import ELEMENT_BYTES, Function, Value, constant, vector

# sum:      the left elements.
# weighted: the left elements times the right ones.
# matching: the left elements whose label equals the right operand's integer for that step.
# max:      the largest left element, or NaN.
# argmax:   the step of the first such element.
Reduction = Literal["sum", "weighted", "matching", "max", "argmax"]


def index_element(element: str) -> str:
    """The integers that "argmax" gives and "matching" reads: as wide as the elements."""
    return f"i{8 * ELEMENT_BYTES[element]}"


def channelwise_ir(registers: Registers, reduction: Reduction) -> str:
    """A strip kernel for operands whose channels are adjacent. A maximum takes a single block."""
    fn, strip = strip_function()
    element = registers.element
    # "argmax" holds two registers for each row.
    together = TILE_ROWS // 2 if reduction == "argmax" else TILE_ROWS
    with fn.loop(0, strip.rows, TILE_ROWS) as tile:
        rows = tile_rows(fn, element, strip, tile.index)

        def channels(column: Value, mask: Value | None, _: list[Value]) -> None:
            totals = []
            for first in range(0, TILE_ROWS, together):
                offsets = rows.offsets[first : first + together]
                totals += _reduce(fn, registers, reduction, strip, offsets, column, mask)
            store_sums(fn, strip, totals, [fn.offset(row, element, column) for row in rows.sums])

        each_vector(fn, strip.columns, registers.lanes, channels)
    return fn.text()


def _reduce(
    fn: Function,
    registers: Registers,
    reduction: Reduction,
    strip: Strip,
    row_offsets: list[Value],
    column: Value,
    mask: Value | None,
) -> list[Value]:
    """One vector of channels, reduced for each of some rows."""
    element, lanes, rows = registers.element, registers.lanes, len(row_offsets)
    start = constant(registers.type, -math.inf) if "max" in reduction else registers.zero
    initial = [start] * rows
    if reduction == "argmax":
        initial += [constant(vector(index_element(element), lanes), 0)] * rows
    with fn.loop(0, strip.depth, 1, initial) as step:
        offset = fn.add(entry(fn, strip.depth_offsets, step.index), column)

        def load_rows(base: Value, element: str) -> list[Value]:
            first = fn.offset(base, element, offset)
            type_ = vector(element, lanes)
            return [fn.load(type_, fn.offset(first, element, row), mask) for row in row_offsets]

        values, totals = load_rows(strip.left, element), step.carried[:rows]
        pairs = list(zip(values, totals, strict=True))
        if reduction == "sum":
            step.carried = [fn.add(value, total) for value, total in pairs]
        elif reduction == "weighted":
            place = fn.add(fn.mul(step.index, strip.right_depth_step), column)
            weight = fn.load(registers.type, fn.offset(strip.right, element, place), mask)
            step.carried = [registers.multiply_add(fn, weight, *pair) for pair in pairs]
        elif reduction == "matching":
            wanted = fn.splat(fn.load("i32", fn.offset(strip.right, element, step.index)), lanes)
            step.carried = [
                fn.add(fn.select(fn.compare("==", label, wanted), value, 0), total)
                for label, (value, total) in zip(load_rows(strip.labels, "i32"), pairs, strict=True)
            ]
        else:
            wins = [_beats(fn, *pair) for pair in pairs]
            best = [fn.select(win, *pair) for win, pair in zip(wins, pairs, strict=True)]
            if reduction == "argmax":
                here = step.index
                if index_element(element) != here.type:
                    here = fn.convert("trunc", here, index_element(element))
                here = fn.splat(here, lanes)
                earlier = zip(wins, step.carried[rows:], strict=True)
                best += [fn.select(win, here, index) for win, index in earlier]
            step.carried = best
    return step.carried[-rows:]


def _beats(fn: Function, value: Value, best: Value) -> Value:
    """Whether `value` is larger than `best`, or is the first NaN."""
    return fn.binary("and", fn.compare("ugt", value, best), fn.compare("ord", best, best))

"""The main strip kernel: register tiles of broadcast left elements times right vectors."""

import functools
import itertools

from twinstep.compiler.contraction.lookahead import advance
from twinstep.compiler.contraction.strip import (
    TILE_ROWS,
    Registers,
    Strip,
    entry,
    round_down,
    store_sums,
    strip_function,
    tile_height,
)
from twinstep.compiler.native.function import ELEMENT_BYTES, Function, Value, as_value


def outer_product_ir(registers: Registers) -> str:
    """A strip kernel for a right operand that is laid out in panels of adjacent columns."""
    fn, strip = strip_function()
    with fn.loop(0, strip.rows, TILE_ROWS) as tile:
        tile.step = tile_height(fn, fn.sub(strip.rows, tile.index))
        for height in range(1, TILE_ROWS + 1):
            with fn.when(fn.compare("==", tile.step, height)):
                _row_of_tiles(fn, registers, strip, tile.index, height)
    return fn.text()


def _row_of_tiles(
    fn: Function, registers: Registers, strip: Strip, first_row: Value, height: int
) -> None:
    element, done = registers.element, as_value(0)
    vectors = fn.binary("udiv", fn.add(strip.columns, registers.lanes - 1), registers.lanes)
    offsets = fn.offset(strip.row_offsets, "i64", first_row)
    starts = [fn.offset(strip.left, element, entry(fn, offsets, row)) for row in range(height)]
    sums = fn.offset(strip.sums, element, fn.mul(first_row, strip.sums_row_step))
    for width in _widths(registers, height):
        stop = round_down(fn, vectors, width)
        with fn.loop(done, stop, width) as across:
            if height >= TILE_ROWS - 1 and width == registers.panel_vectors:
                advance(fn, strip.lookahead)
            rows = [fn.offset(sums, registers.type, across.index)]
            while len(rows) < height:
                rows.append(fn.offset(rows[-1], element, strip.sums_row_step))
            for row in rows:  # Another core may hold the lines of the result.
                fn.prefetch(row, width * registers.lanes * ELEMENT_BYTES[element], writes=True)
            totals = _tile(fn, registers, strip, starts, across.index, width)
            store_sums(fn, strip, totals, rows)
        done = stop


def _widths(registers: Registers, height: int) -> list[int]:
    """Tile widths in vectors, widest first. Low tiles span panels, to keep eight sums in flight."""
    widest = max(registers.panel_vectors, 8 // height)
    return [width for width in (8, 4, 2, 1) if width <= widest]


def _tile(
    fn: Function, registers: Registers, strip: Strip, starts: list[Value], first: Value, width: int
) -> list[Value]:
    """The sums of some rows with `width` vectors of columns from vector `first` on, row by row."""
    element, lanes, per_panel = registers.element, registers.lanes, registers.panel_vectors
    panel = fn.mul(fn.binary("udiv", first, per_panel), strip.right_column_step)
    within = fn.mul(fn.binary("urem", first, per_panel), lanes)
    right = fn.offset(strip.right, element, fn.add(panel, within))
    later_panels = [fn.mul(strip.right_column_step, i) for i in range(1, width // per_panel)]
    zeros = [registers.zero] * (len(starts) * width)
    with fn.loop(0, strip.depth, 1, [right, *zeros]) as step:
        right, *totals = step.carried
        panels = [right, *(fn.offset(right, element, offset) for offset in later_panels)]
        places = [
            fn.offset(panels[i // per_panel], registers.type, i % per_panel) for i in range(width)
        ]
        offset = entry(fn, strip.depth_offsets, step.index)

        # Each operand is loaded at its first use, and the longer side's are used up one by one.
        @functools.cache
        def left(row: int) -> Value:
            return fn.splat(fn.load(element, fn.offset(starts[row], element, offset)), lanes)

        factor = functools.cache(lambda i: fn.load(registers.type, places[i]))
        pairs = list(itertools.product(range(len(starts)), range(width)))
        for row, i in sorted(pairs, key=lambda pair: pair[width > len(starts)]):
            at = row * width + i
            totals[at] = registers.multiply_add(fn, left(row), factor(i), totals[at])
        step.carried = [fn.offset(right, element, strip.right_depth_step), *totals]
    return step.carried[1:]

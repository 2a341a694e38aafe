"""The main strip kernel: register tiles of broadcast left elements times right vectors."""

from twinstep.compiler.contraction.lookahead import advance
from twinstep.compiler.contraction.strip import (
    TILE_ROWS,
    Registers,
    Strip,
    entry,
    round_down,
    store_sums,
    strip_function,
    tile_rows,
)
from twinstep.compiler.native.function import Function, Value, as_value


def outer_product_ir(registers: Registers) -> str:
    """A strip kernel for a right operand that is laid out in panels of adjacent columns."""
    fn, strip = strip_function()
    vectors = fn.binary("udiv", fn.add(strip.columns, registers.lanes - 1), registers.lanes)
    with fn.loop(0, strip.rows, TILE_ROWS) as tile:
        rows = tile_rows(fn, registers.element, strip, tile.index)
        starts = [fn.offset(strip.left, registers.element, offset) for offset in rows.offsets]
        remaining = fn.intrinsic("smin", fn.sub(strip.rows, tile.index), TILE_ROWS)
        for fewer, height in (0, 1), (1, 2), (2, 4), (4, TILE_ROWS):
            with fn.when(fn.compare("ult", fn.sub(remaining, fewer + 1), height - fewer)):
                done = as_value(0)
                for width in _widths(registers, height):
                    stop = round_down(fn, vectors, width)
                    with fn.loop(done, stop, width) as across:
                        if (height, width) == (TILE_ROWS, registers.panel_vectors):
                            advance(fn, strip.lookahead)
                        places = [
                            fn.offset(
                                fn.offset(row, registers.type, across.index), registers.type, i
                            )
                            for row in rows.sums[:height]
                            for i in range(width)
                        ]
                        for place in places:  # Another core may hold the lines of the result.
                            fn.prefetch(place, writes=True)
                        totals = _tile(fn, registers, strip, starts[:height], across.index, width)
                        store_sums(fn, strip, totals, places)
                    done = stop
    return fn.text()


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
        factors = [fn.load(registers.type, place) for place in places]
        offset = entry(fn, strip.depth_offsets, step.index)
        step.carried = [fn.offset(right, element, strip.right_depth_step)]
        for row, start in enumerate(starts):
            left = fn.splat(fn.load(element, fn.offset(start, element, offset)), lanes)
            step.carried += [
                registers.multiply_add(fn, left, factor, totals[row * width + i])
                for i, factor in enumerate(factors)
            ]
    return step.carried[1:]

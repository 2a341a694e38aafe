"""The main strip kernel: register tiles of broadcast left elements times right vectors."""

from twinstep.compiler.contraction.addressing import LONGEST_BLOCK
from twinstep.compiler.contraction.strip import (
    TILE_ROWS,
    Registers,
    Strip,
    clamped,
    entry,
    store_sums,
    strip_function,
)
from twinstep.compiler.native.function import Function, Value, as_value, vector

_PACKED_PITCH = 8


def outer_product_ir(registers: Registers, pack_left: bool) -> str:
    """A strip kernel for a right operand that is laid out in panels of adjacent columns.

    With `pack_left`, a tile's rows are first copied together if they are adjacent in memory, as in
    a transposed operand, where each step of the sum would otherwise touch a new cache line.
    """
    fn, strip = strip_function()
    vectors = fn.binary("udiv", fn.add(strip.columns, registers.lanes - 1), registers.lanes)
    with fn.loop(0, strip.rows, TILE_ROWS) as tiles:
        rows = clamped(fn, tiles.index, TILE_ROWS, strip.rows)
        offsets = [entry(fn, strip.row_offsets, row) for row in rows]
        starts = [fn.offset(strip.left, registers.element, offset) for offset in offsets]
        sums = fn.offset(strip.sums, registers.element, fn.mul(tiles.index, strip.sums_row_step))
        tile = strip._replace(sums=sums)
        if pack_left:
            depth_offsets, *starts = _packed_rows(fn, registers, strip, offsets, starts)
            tile = tile._replace(depth_offsets=depth_offsets)
        remaining = fn.intrinsic("smin", fn.sub(strip.rows, tiles.index), TILE_ROWS)
        for fewer, height in (0, 1), (1, 2), (2, 4), (4, TILE_ROWS):
            fits = fn.compare("ult", fn.sub(remaining, fewer + 1), height - fewer)
            with fn.when(fits):
                done = as_value(0)
                for width in _widths(registers, height):
                    done = _tiles(fn, registers, tile, starts[:height], width, done, vectors)
    return fn.text()


def _widths(registers: Registers, height: int) -> list[int]:
    """Tile widths in vectors, widest first. Low tiles span panels, to keep eight sums in flight."""
    widest = max(registers.panel_vectors, 8 // height)
    return sorted({widest, registers.panel_vectors, 2, 1}, reverse=True)


def _packed_rows(
    fn: Function, registers: Registers, strip: Strip, offsets: list[Value], starts: list[Value]
) -> list[Value]:
    """The depth offsets and row starts to use: those of a packed copy, if the rows are adjacent."""
    element = registers.element
    packed = fn.alloca(element, LONGEST_BLOCK * _PACKED_PITCH)
    steps = ", ".join(f"i64 {k * _PACKED_PITCH}" for k in range(LONGEST_BLOCK))
    fn.declare(f"@packed_offsets = private constant [{LONGEST_BLOCK} x i64] [{steps}]")
    gaps = as_value(0)
    for row, offset in enumerate(offsets[1:], 1):
        gaps = fn.binary("or", gaps, fn.sub(fn.sub(offset, offsets[0]), row))
    with fn.when(fn.compare("==", gaps, 0), [strip.depth_offsets, *starts]) as chosen:
        with fn.loop(0, strip.depth) as step:
            source = fn.offset(starts[0], element, entry(fn, strip.depth_offsets, step.index))
            place = fn.offset(packed, element, fn.mul(step.index, _PACKED_PITCH))
            fn.store(fn.load(vector(element, TILE_ROWS), source), place)
        chosen[0] = Value("ptr", "@packed_offsets")
        chosen[1:] = [fn.offset(packed, element, row) for row in range(TILE_ROWS)]
    return chosen


def _tiles(
    fn: Function,
    registers: Registers,
    strip: Strip,
    starts: list[Value],
    width: int,
    first: Value,
    vectors: Value,
) -> Value:
    """Compute as many tiles of one size as fit from vector `first` on; return where they end."""
    element, lanes, per_panel = registers.element, registers.lanes, registers.panel_vectors
    stop = fn.binary("and", vectors, -width)
    with fn.loop(first, stop, width) as tile:
        panel = fn.mul(fn.binary("udiv", tile.index, per_panel), strip.right_column_step)
        within = fn.mul(fn.binary("urem", tile.index, per_panel), lanes)
        right = fn.offset(strip.right, element, fn.add(panel, within))
        panel_offsets = [fn.mul(strip.right_column_step, i) for i in range(-(-width // per_panel))]
        zeros = [registers.zero] * (len(starts) * width)
        with fn.loop(0, strip.depth, 1, [right, *zeros]) as step:
            right, *totals = step.carried
            panels = [right, *(fn.offset(right, element, offset) for offset in panel_offsets[1:])]
            places = [
                fn.offset(panels[i // per_panel], element, i % per_panel * lanes)
                for i in range(width)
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
        row_start = fn.offset(strip.sums, element, fn.mul(tile.index, lanes))
        places = []
        for _ in starts:
            places += [fn.offset(row_start, element, i * lanes) for i in range(width)]
            row_start = fn.offset(row_start, element, strip.sums_row_step)
        store_sums(fn, strip, step.carried[1:], places)
    return stop

"""The main strip kernel: register tiles of broadcast left elements times right vectors."""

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

# The most that a strip may span if its left operand is to be packed.
PACKED_ROWS = 4 * TILE_ROWS
PACKED_DEPTH = 320
_TILE_PITCH = PACKED_DEPTH + 8


def outer_product_ir(registers: Registers, pack_left: bool) -> str:
    """A strip kernel for a right operand that is laid out in panels of adjacent columns.

    With `pack_left`, rows that are adjacent in memory, as in a transposed operand, are first copied
    together, since each step of the sum would otherwise touch a new cache line.
    """
    fn, strip = strip_function()
    vectors = fn.binary("udiv", fn.add(strip.columns, registers.lanes - 1), registers.lanes)
    if pack_left:
        packed, packed_rows = _pack_left(fn, registers.element, strip)
    with fn.loop(0, strip.rows, TILE_ROWS) as tiles:
        rows = clamped(fn, tiles.index, TILE_ROWS, strip.rows)
        offsets = [entry(fn, strip.row_offsets, row) for row in rows]
        starts = [fn.offset(strip.left, registers.element, offset) for offset in offsets]
        sums = fn.offset(strip.sums, registers.element, fn.mul(tiles.index, strip.sums_row_step))
        tile = strip._replace(sums=sums)
        if pack_left:
            is_packed = fn.compare("<", tiles.index, packed_rows)
            with fn.when(is_packed, [strip.depth_offsets, *starts]) as chosen:
                first = fn.offset(packed, registers.element, fn.mul(tiles.index, _TILE_PITCH))
                chosen[0] = Value("ptr", "@packed_offsets")
                chosen[1:] = [fn.offset(first, registers.element, i) for i in range(TILE_ROWS)]
            tile, starts = tile._replace(depth_offsets=chosen[0]), chosen[1:]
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


def _pack_left(fn: Function, element: str, strip: Strip) -> tuple[Value, Value]:
    """Copy the leading tiles whose rows are adjacent. Return the copy and its number of rows."""
    packed = fn.alloca(element, PACKED_ROWS * _TILE_PITCH)
    steps = ", ".join(f"i64 {k * TILE_ROWS}" for k in range(PACKED_DEPTH))
    fn.declare(f"@packed_offsets = private constant [{PACKED_DEPTH} x i64] [{steps}]")
    first = fn.load("i64", strip.row_offsets)
    with fn.loop(0, strip.rows, 1, [as_value(0)]) as row:
        (run,) = row.carried
        follows = fn.compare("==", entry(fn, strip.row_offsets, row.index), fn.add(first, row.index))
        grows = fn.binary("and", follows, fn.compare("==", run, row.index))
        row.carried = [fn.add(run, fn.convert("zext", grows, "i64"))]
    rows = fn.sub(row.carried[0], fn.binary("urem", row.carried[0], TILE_ROWS))
    start = fn.offset(strip.left, element, first)
    for tiles in range(1, PACKED_ROWS // TILE_ROWS + 1):
        with fn.when(fn.compare("==", rows, tiles * TILE_ROWS)), fn.loop(0, strip.depth) as step:
            source = fn.offset(start, element, entry(fn, strip.depth_offsets, step.index))
            place = fn.offset(packed, element, fn.mul(step.index, TILE_ROWS))
            for at in range(0, tiles * TILE_ROWS, TILE_ROWS):
                values = fn.load(vector(element, TILE_ROWS), fn.offset(source, element, at))
                fn.store(values, fn.offset(place, element, at * _TILE_PITCH))
    return packed, rows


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

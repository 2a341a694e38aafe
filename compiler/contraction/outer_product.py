"""The main strip kernel: register tiles of broadcast left elements times right vectors."""

import functools
import itertools

from twinstep.compiler.contraction.packing import PACKED_DEPTH
from twinstep.compiler.contraction.strip import (
    TILE_ROWS,
    Registers,
    Strip,
    call_pointer,
    entry,
    store_sums,
    strip_function,
    tile_height,
    when_nonzero,
)
from twinstep.compiler.native.function import ELEMENT_BYTES, LINE_BYTES, Function, Value, as_value

LEAST_STREAMING_ROWS = 4


def outer_product_ir(registers: Registers) -> str:
    """A strip kernel for a right operand that is laid out in panels of adjacent columns."""
    fn, strip = strip_function()
    vectors = fn.binary("udiv", fn.add(strip.columns, registers.lanes - 1), registers.lanes)
    with fn.loop(0, strip.rows, TILE_ROWS) as tile:
        tile.step = tile_height(fn, fn.sub(strip.rows, tile.index))
        for height in range(1, TILE_ROWS + 1):
            with fn.when(fn.compare("==", tile.step, height)):
                tiles, done = _Tiles(fn, registers, strip, tile.index, height), as_value(0)
                for width in _widths(registers, height):
                    stop = fn.sub(vectors, fn.binary("urem", fn.sub(vectors, done), width))
                    with fn.loop(done, stop, width) as across:
                        tiles.compute(across.index, width)
                    done = stop
    return fn.text()


def streaming_ir(registers: Registers) -> str:
    """A strip kernel for few rows, for which packing would take as long as a tile or more.

    It takes a panel at a time. The first tile reads the panel in place and packs it as it goes, and
    the other rows are delegated while the copy is in the first-level cache.
    """
    fn, strip = strip_function()
    element, panel, width = registers.element, registers.panel, registers.panel_vectors
    copy, first_height = fn.alloca(element, PACKED_DEPTH * panel), tile_height(fn, strip.rows)
    # Fewer columns than a panel's have been packed by the driver.
    can_stream = fn.binary(
        "and",
        fn.compare(">=", strip.columns, panel),
        fn.compare(">=", first_height, LEAST_STREAMING_ROWS),
    )
    with fn.when(fn.binary("xor", can_stream, 1)):
        call_pointer(fn, strip.delegate, strip)
    for height in range(LEAST_STREAMING_ROWS, TILE_ROWS + 1):
        with fn.when(fn.binary("and", can_stream, fn.compare("==", first_height, height))):
            tiles = _Tiles(fn, registers, strip, as_value(0), height)
            below = fn.offset(strip.sums, element, fn.mul(strip.sums_row_step, height))
            with fn.loop(0, fn.binary("udiv", strip.columns, registers.lanes), width) as across:
                tiles.compute(across.index, width, copy)
                others = strip._replace(
                    row_offsets=fn.offset(strip.row_offsets, "i64", height),
                    right=copy,
                    sums=fn.offset(below, registers.type, across.index),
                    rows=fn.sub(strip.rows, height),
                    columns=as_value(panel),
                    right_depth_step=as_value(panel),
                )
                with when_nonzero(fn, others.rows):
                    call_pointer(fn, strip.delegate, others)
    return fn.text()


def _widths(registers: Registers, height: int) -> list[int]:
    """Tile widths in vectors, widest first. Low tiles span panels, to keep eight sums in flight."""
    widest = max(registers.panel_vectors, 8 // height)
    spanning = [width for width in (8, 4) if registers.panel_vectors < width <= widest]
    return [*spanning, *range(registers.panel_vectors, 0, -1)]


class _Tiles:
    """Emits the tiles of `height` rows of a strip, from `first_row` on."""

    def __init__(
        self, fn: Function, registers: Registers, strip: Strip, first_row: Value, height: int
    ) -> None:
        self._fn, self._registers, self._strip = fn, registers, strip
        element, offsets = registers.element, fn.offset(strip.row_offsets, "i64", first_row)
        self._starts = [
            fn.offset(strip.left, element, entry(fn, offsets, row)) for row in range(height)
        ]
        self._sums = fn.offset(strip.sums, element, fn.mul(first_row, strip.sums_row_step))

    def compute(self, first: Value, width: int, copy: Value | None = None) -> None:
        """The tile of `width` vectors from vector `first` on. It can `copy` its right operand."""
        fn, registers, strip = self._fn, self._registers, self._strip
        element, lanes, per_panel = registers.element, registers.lanes, registers.panel_vectors
        size = ELEMENT_BYTES[element]
        for row in self._sums_of(first):  # Another core may hold the lines of the result.
            fn.prefetch(row, width * lanes * size, writes=True)
        panel = fn.mul(fn.binary("udiv", first, per_panel), strip.right_column_step)
        within = fn.mul(fn.binary("urem", first, per_panel), lanes)
        right = fn.offset(strip.right, element, fn.add(panel, within))
        later_panels = [fn.mul(strip.right_column_step, i) for i in range(1, width // per_panel)]
        zeros = [registers.zero] * (len(self._starts) * width)
        # Counting up to zero spares a register and a comparison.
        offsets_end = fn.offset(strip.depth_offsets, "i64", strip.depth)
        with fn.loop(fn.sub(0, strip.depth), 0, 1, [right, *zeros]) as step:
            right, *totals = step.carried
            panels = [right, *(fn.offset(right, element, offset) for offset in later_panels)]
            places = [
                fn.offset(panels[i // per_panel], registers.type, i % per_panel)
                for i in range(width)
            ]
            factors = self._add_products(totals, entry(fn, offsets_end, step.index), places)
            if copy:
                packed = fn.offset(
                    copy, registers.type, fn.mul(fn.add(step.index, strip.depth), width)
                )
                for i, factor in enumerate(factors):
                    fn.store(factor, fn.offset(packed, registers.type, i))
                # Rows need not start on a line, so this asks for the next panel's last lines.
                ahead = registers.panel + min(registers.panel, LINE_BYTES // size) - 1
                fn.prefetch(fn.offset(right, element, ahead), registers.panel * size)
            step.carried = [fn.offset(right, element, strip.right_depth_step), *totals]
        store_sums(fn, strip, step.carried[1:], self._sums_of(first))

    def _sums_of(self, first: Value) -> list[Value]:
        """Each row's place for the sums of vector `first`. Keeping these would take registers."""
        fn, registers = self._fn, self._registers
        rows = [fn.offset(self._sums, registers.type, first)]
        while len(rows) < len(self._starts):
            rows.append(fn.offset(rows[-1], registers.element, self._strip.sums_row_step))
        return rows

    def _add_products(self, totals: list[Value], offset: Value, places: list[Value]) -> list[Value]:
        """One step of the sum, which gives the right operand's vectors that it loaded.

        Each operand is loaded at its first use, and the longer side's are used up one by one.
        """
        fn, registers, height, width = self._fn, self._registers, len(self._starts), len(places)

        @functools.cache
        def left(row: int) -> Value:
            place = fn.offset(self._starts[row], registers.element, offset)
            return fn.splat(fn.load(registers.element, place), registers.lanes)

        right = functools.cache(lambda i: fn.load(registers.type, places[i]))
        pairs = itertools.product(range(height), range(width))
        for row, i in sorted(pairs, key=lambda pair: pair[width > height]):
            at = row * width + i
            totals[at] = registers.multiply_add(fn, left(row), right(i), totals[at])
        return list(map(right, range(width)))

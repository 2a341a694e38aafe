"""Choose the blocks of a contraction.

The order of a sum follows from `block_depth` and `span`, which depend on shapes alone. The blocks
of the result also depend on the thread count, and change no bit.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from twinstep.compiler.contraction.addressing import LONGEST_BLOCK
from twinstep.compiler.contraction.driver import Schedule
from twinstep.compiler.contraction.strip import TILE_ROWS, Registers
from twinstep.compiler.native.function import ELEMENT_BYTES
from twinstep.compiler.native.parts import chunk_size
from twinstep.compiler.native.pool import thread_count
from twinstep.framework.followed import as_one_step

# The driver's two buffers. With a strip of the left operand, they fit a level 2 cache.
_PANELS_BYTES = 160 * 1024
_SUMS_BYTES = 272 * 1024
_RESIDENT_BYTES = 1024 * 1024
# Work is counted in vector multiply-adds; a core does about five in a nanosecond.
_LEAST_ITEM_WORK = 24_000
_UNIT_OVERHEAD = 300
_ROW_OVERHEAD = 8
_VECTOR_OVERHEAD = 4
_PACKING_WORK = 5
_STREAMING_WORK = 3
_MOVING_WORK = 2  # For one element to reach another core.
_MOST_ITEMS_PER_THREAD = 4
_STRIP_BYTES = 4 * 1024
_MOST_SPANS = 32
_LEAST_SPAN = 1024
# A result of at most this many vectors is too small to share out, so its sum is shared instead.
_SMALL_RESULT = 3 * 1024


class Extents(NamedTuple):
    """The sizes of a batch of products."""

    batches: int
    rows: int
    columns: int
    depth: int


class Limits(NamedTuple):
    """What a strip kernel asks of its blocks."""

    depth: int
    # How many multiply-adds one vector of one step is worth.
    cost: int
    columns: int = 1024
    strip_rows: int | None = None
    # The right operand is in panels already, so blocks start on one and pay for no packing.
    in_panels: bool = False
    # The strip kernel packs each panel itself, and so takes all the rows of a block at once.
    streams: bool = False
    # How many multiply-adds the epilogue is worth for one vector of the result.
    finishing: int = 0


def ceil_div(size: int, divisor: int) -> int:
    """The number of pieces of `divisor` that cover `size`."""
    return -(-size // divisor)


def _round_up(size: int, multiple: int) -> int:
    return ceil_div(size, multiple) * multiple


def _even_block(size: int, blocks: int, multiple: int) -> int:
    return _round_up(max(1, ceil_div(size, blocks)), multiple)


@as_one_step
def count_spans(extents: Extents, registers: Registers, keeps_rows: bool, stressed: bool) -> int:
    """Into how many separately scheduled parts to cut the sum.

    If that `keeps_rows` on the cores that wrote them, and the operands far outweigh the result,
    it is at least halved.
    """
    batches, rows, columns, depth = extents
    if stressed:
        return 2 if depth > 16 else 1
    vectors = batches * rows * ceil_div(columns, registers.lanes)
    work = vectors * depth
    outweighs = depth * (rows + columns) >= 4 * rows * columns
    is_large = work + _MOVING_WORK * depth * (rows + columns) >= 4 * _LEAST_ITEM_WORK
    least = 2 if keeps_rows and outweighs and batches == 1 and is_large else 1
    if vectors > _SMALL_RESULT:
        return least
    most = min(_MOST_SPANS, depth // _LEAST_SPAN, work // (2 * _LEAST_ITEM_WORK))
    return 1 << max(least, most).bit_length() - 1


@as_one_step
def plan_blocks(
    extents: Extents, registers: Registers, limits: Limits, spans: int, stressed: bool
) -> Schedule[int]:
    """Blocks that fit the driver's buffers and give each thread a share."""
    batches, rows, columns, depth = extents
    itemsize, panel = ELEMENT_BYTES[registers.element], registers.panel
    span = _even_block(depth, spans, 1)
    block_depth = _even_block(
        span, ceil_div(span, limits.depth), 1 if stressed else registers.lanes
    )
    products = batches * max(1, ceil_div(depth, span))

    most_columns = _PANELS_BYTES // itemsize // min(block_depth, LONGEST_BLOCK // 2)
    most_columns = min(most_columns, limits.columns) // panel * panel
    grain = panel if limits.in_panels or limits.streams else registers.grain
    work = products * _block_work(rows, columns, span, limits, registers)
    # An operand that is read only once is best read by the core that wrote it.
    moved = products * span * max(rows, columns)
    items, threads = _count_items(max(work, _MOVING_WORK * moved)), thread_count()

    # If the left operand and the result outweigh the right operand, each thread keeps to the same
    # rows as in the kernels before and after, so that those stay in its own core's cache.
    by_rows = rows * (depth + columns) > 2 * depth * columns and rows >= 4 * TILE_ROWS * threads
    if limits.in_panels and depth * columns * itemsize <= _RESIDENT_BYTES:
        by_rows = rows >= 2 * TILE_ROWS * threads  # Every core can keep all the panels.
    by_rows = by_rows and items > 1 and products == 1

    def cuts() -> Iterator[tuple[int, int]]:
        """Counts of row blocks, and widths, that fit the buffers and give `items` units or more."""
        fewest = ceil_div(columns, panel if stressed else most_columns)
        for column_blocks in range(fewest, fewest + min(items, ceil_div(columns, panel))):
            width = _even_block(columns, column_blocks, grain)
            most_rows = 2 * TILE_ROWS if stressed else rows
            if span > block_depth or limits.streams:
                # A block can be two tiles above the mean, with the rounding and the remainder.
                most_rows = min(most_rows, _SUMS_BYTES // itemsize // width - 2 * TILE_ROWS)
            others = products * ceil_div(columns, width)
            row_blocks = max(ceil_div(rows, most_rows), ceil_div(items, others))
            counts = {row_blocks, _round_up(row_blocks, threads // math.gcd(threads, others))}
            for count in [_round_up(row_blocks, threads)] if by_rows else counts:
                yield min(count, rows), width

    def duration(cut: tuple[int, int]) -> int:
        units = products * cut[0] * ceil_div(columns, cut[1])
        block = ceil_div(rows, cut[0]), cut[1]
        return ceil_div(units, min(items, threads)) * _block_work(*block, span, limits, registers)

    row_blocks, block_columns = min(cuts(), key=duration)
    row_grain = TILE_ROWS if rows > 16 * TILE_ROWS * row_blocks else 1
    block_rows = ceil_div(rows // row_grain, row_blocks) * row_grain + rows % row_grain
    column_blocks = ceil_div(columns, block_columns)
    units = products * row_blocks * column_blocks
    strip_tiles = max(1, _STRIP_BYTES // (TILE_ROWS * block_columns * itemsize))
    strip_rows = limits.strip_rows or TILE_ROWS * strip_tiles
    if limits.streams:
        strip_rows = block_rows
    elif not limits.strip_rows and block_rows <= 3 * TILE_ROWS:
        strip_rows = TILE_ROWS
    return Schedule(
        *extents,
        row_grain=row_grain,
        block_columns=block_columns,
        block_depth=block_depth,
        span=span,
        strip_rows=strip_rows,
        sums_row_step=block_columns,
        row_blocks=row_blocks,
        column_blocks=column_blocks,
        row_run=row_blocks // math.gcd(row_blocks, threads) if by_rows else row_blocks,
        units=units,
        units_per_item=1 if stressed else units if items == 1 else chunk_size(units, items),
        panels_size=block_depth * _round_up(block_columns, panel),
        sums_size=(block_rows if span > block_depth else strip_rows) * block_columns,
    )


def _block_work(rows: int, columns: int, depth: int, limits: Limits, registers: Registers) -> int:
    """An estimate for one unit, with the packing and the reading that every unit repeats."""
    vectors = ceil_div(columns, registers.lanes)
    packing = 1 if limits.in_panels else _STREAMING_WORK if limits.streams else _PACKING_WORK
    step = (rows * limits.cost + packing) * vectors + rows * (1 + vectors % 2) // 3
    row = (_VECTOR_OVERHEAD + limits.finishing) * vectors + _ROW_OVERHEAD
    return step * depth + rows * row + _UNIT_OVERHEAD


def _count_items(work: int) -> int:
    """How many items keep the threads busy. Long jobs get more, to even out a slow core."""
    threads, affordable = thread_count(), work // _LEAST_ITEM_WORK
    if threads == 1 or affordable < 2:
        return 1
    return min(affordable, threads * max(1, min(_MOST_ITEMS_PER_THREAD, affordable // 64)))

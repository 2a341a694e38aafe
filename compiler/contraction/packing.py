"""Copy blocks of the operands into the order in which a register tile reads them."""

from typing import NamedTuple

from twinstep.compiler.contraction.addressing import Reader
from twinstep.compiler.contraction.strip import (
    TILE_ROWS,
    Registers,
    call_pointer,
    clamped,
    entry,
    round_down,
    strip_function,
    transposed,
    when_nonzero,
)
from twinstep.compiler.native.function import Function, Value, as_value, vector

# The most that a strip may span if its left operand is to be packed.
PACKED_ROWS = 4 * TILE_ROWS
PACKED_DEPTH = 320
_ROW_ROOM = PACKED_DEPTH + 8  # The slack keeps the tiles out of one another's cache sets.


class _Block(NamedTuple):
    """A packing function's parameters. One of the source's two steps is 1."""

    source: Value
    panels: Value
    depth: Value
    columns: Value
    depth_step: Value
    column_step: Value


def right_packing_ir(registers: Registers, transposes: bool) -> str:
    """A function that packs a block with adjacent columns, or if it `transposes`, adjacent rows."""
    fn = Function(parameters=["ptr"] * 2 + ["i64"] * 4, returns="void")
    (_transpose if transposes else _copy)(fn, registers, _Block(*fn.parameters))
    return fn.text()


def whole_packing_ir(registers: Registers) -> str:
    """A kernel whose items each pack one panel of a right operand, at its full depth."""
    fn, element = Function(), registers.element
    words = Reader(fn)
    pack, source, panels = words.pointer(), words.pointer(), words.pointer()
    depth, columns, depth_step, column_step = words.integers(4)
    first, last = (fn.mul(item, registers.panel) for item in fn.parameters[1:])
    block = _Block(
        fn.offset(source, element, fn.mul(first, column_step)),
        fn.offset(panels, element, fn.mul(first, depth)),
        depth,
        fn.sub(fn.intrinsic("smin", last, columns), first),
        depth_step,
        column_step,
    )
    call_pointer(fn, pack, block)
    return fn.text()


def left_packing_ir(element: str) -> str:
    """A strip kernel that copies together the leading tiles whose rows are adjacent, and delegates.

    In a transposed left operand, each step of the sum would otherwise touch a new cache line.
    """
    fn, strip = strip_function()
    packed, first = fn.alloca(element, PACKED_ROWS * _ROW_ROOM), fn.load("i64", strip.row_offsets)
    with fn.loop(0, strip.rows, 1, [as_value(0)]) as row:
        (run,) = row.carried
        follows = fn.compare(
            "==", entry(fn, strip.row_offsets, row.index), fn.add(first, row.index)
        )
        grows = fn.binary("and", follows, fn.compare("==", run, row.index))
        row.carried = [fn.add(run, fn.convert("zext", grows, "i64"))]
    rows = fn.sub(row.carried[0], fn.binary("urem", row.carried[0], TILE_ROWS))
    start = fn.offset(strip.left, element, first)
    for count in range(TILE_ROWS, PACKED_ROWS + 1, TILE_ROWS):
        with fn.when(fn.compare("==", rows, count)), fn.loop(0, strip.depth) as step:
            source = fn.offset(start, element, entry(fn, strip.depth_offsets, step.index))
            place = fn.offset(packed, element, fn.mul(step.index, TILE_ROWS))
            for at in range(0, count, TILE_ROWS):
                values = fn.load(vector(element, TILE_ROWS), fn.offset(source, element, at))
                fn.store(values, fn.offset(place, element, at * _ROW_ROOM))

    row_offsets = [(i - i % TILE_ROWS) * _ROW_ROOM + i % TILE_ROWS for i in range(PACKED_ROWS)]
    depth_offsets = [k * TILE_ROWS for k in range(PACKED_DEPTH)]
    leading = strip._replace(
        left=packed,
        row_offsets=_constant_table(fn, "rows", row_offsets),
        depth_offsets=_constant_table(fn, "depths", depth_offsets),
        rows=rows,
    )
    others = strip._replace(
        row_offsets=fn.offset(strip.row_offsets, "i64", rows),
        sums=fn.offset(strip.sums, element, fn.mul(rows, strip.sums_row_step)),
        rows=fn.sub(strip.rows, rows),
    )
    for part in leading, others:
        with when_nonzero(fn, part.rows):
            call_pointer(fn, strip.delegate, part)
    return fn.text()


def _constant_table(fn: Function, name: str, offsets: list[int]) -> Value:
    entries = ", ".join(f"i64 {offset}" for offset in offsets)
    fn.declare(f"@{name} = private constant [{len(offsets)} x i64] [{entries}]")
    return Value("ptr", f"@{name}")


def _packed(fn: Function, registers: Registers, block: _Block, column: Value) -> Value:
    """Where the first row of a column goes."""
    panel = round_down(fn, column, registers.panel)
    offset = fn.add(fn.mul(panel, block.depth), fn.sub(column, panel))
    return fn.offset(block.panels, registers.element, offset)


def _copy(fn: Function, registers: Registers, block: _Block) -> None:
    element, lanes, panel = registers.element, registers.lanes, registers.panel
    whole = round_down(fn, block.columns, panel)
    panel_size = fn.mul(block.depth, panel)
    # A few rows at a time, so that both the reads and the writes run along cache lines.
    group = 8
    with fn.loop(0, block.depth, group) as rows:
        stop = fn.intrinsic("smin", fn.add(rows.index, group), block.depth)
        with fn.loop(0, whole, panel, [block.panels]) as column:
            (target,) = column.carried
            source = fn.offset(block.source, element, column.index)
            with fn.loop(rows.index, stop) as k:
                origin = fn.offset(source, element, fn.mul(k.index, block.depth_step))
                place = fn.offset(target, element, fn.mul(k.index, panel))
                for lane in range(0, panel, lanes):
                    value = fn.load(registers.type, fn.offset(origin, element, lane))
                    fn.store(value, fn.offset(place, element, lane))
            column.carried = [fn.offset(target, element, panel_size)]
    with fn.loop(whole, block.columns, lanes) as column:
        mask = fn.lane_mask(fn.sub(block.columns, column.index), lanes)
        source = fn.offset(block.source, element, column.index)
        target = _packed(fn, registers, block, column.index)
        with fn.loop(0, block.depth) as k:
            origin = fn.offset(source, element, fn.mul(k.index, block.depth_step))
            value = fn.load(registers.type, origin, mask)
            fn.store(value, fn.offset(target, element, fn.mul(k.index, panel)))


def _transpose(fn: Function, registers: Registers, block: _Block) -> None:
    element, lanes, panel = registers.element, registers.lanes, registers.panel
    whole = round_down(fn, block.depth, lanes)
    with fn.loop(0, block.columns, lanes) as group:
        sources = [
            fn.offset(block.source, element, fn.mul(column, block.column_step))
            for column in clamped(fn, group.index, lanes, block.columns)
        ]
        target = _packed(fn, registers, block, group.index)
        with fn.loop(0, whole, lanes) as k:
            square = [fn.load(registers.type, fn.offset(s, element, k.index)) for s in sources]
            place = fn.offset(target, element, fn.mul(k.index, panel))
            for i, row in enumerate(transposed(fn, square)):
                fn.store(row, fn.offset(place, element, i * panel))
        with fn.loop(whole, block.depth) as k:
            place = fn.offset(target, element, fn.mul(k.index, panel))
            for i, source in enumerate(sources):
                value = fn.load(element, fn.offset(source, element, k.index))
                fn.store(value, fn.offset(place, element, i))

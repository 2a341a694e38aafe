"""Copy a block of the right operand into panels that a register tile reads front to back."""

from typing import NamedTuple

from twinstep.compiler.contraction.strip import Registers, clamped, exchange, round_down
from twinstep.compiler.native.function import Function, Value


class _Block(NamedTuple):
    """A packing function's parameters. One of the source's two steps is 1."""

    source: Value
    panels: Value
    depth: Value
    columns: Value
    depth_step: Value
    column_step: Value


def packing_ir(registers: Registers, transposed: bool) -> str:
    """A function that packs a block with adjacent columns, or if `transposed` adjacent rows."""
    fn = Function(parameters=["ptr"] * 2 + ["i64"] * 4, returns="void")
    (_transpose if transposed else _copy)(fn, registers, _Block(*fn.parameters))
    return fn.text()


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
            for size in (1 << stage for stage in range(lanes.bit_length() - 1)):
                for i in (i for i in range(lanes) if not i & size):
                    square[i], square[i + size] = exchange(fn, square[i], square[i + size], size)
            place = fn.offset(target, element, fn.mul(k.index, panel))
            for i, row in enumerate(square):
                fn.store(row, fn.offset(place, element, i * panel))
        with fn.loop(whole, block.depth) as k:
            place = fn.offset(target, element, fn.mul(k.index, panel))
            for i, source in enumerate(sources):
                value = fn.load(element, fn.offset(source, element, k.index))
                fn.store(value, fn.offset(place, element, i))

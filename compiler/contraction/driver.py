"""The loop nest of every contraction: blocks of the result, then of the sum, then strips.

It calls the packing function, the strip kernel and the epilogue by address and reads every extent
from its arguments, so one copy per element type serves all shapes.
"""

from typing import Generic, NamedTuple, TypeVar

from twinstep.compiler.contraction.addressing import Reader
from twinstep.compiler.contraction.strip import (
    TILE_ROWS,
    Registers,
    Strip,
    call_pointer,
    tile_height,
    when_nonzero,
)
from twinstep.compiler.native.function import Function, Value, as_value, constant
from twinstep.compiler.native.parts import even_part

_BLOCK_IDENTITY = "<4 x i64>"

Number = TypeVar("Number", int, Value)


class Schedule(NamedTuple, Generic[Number]):
    """How a contraction is cut up. A unit is one block of the result over one span of the sum."""

    batches: Number
    rows: Number
    columns: Number
    depth: Number
    row_grain: Number  # The rows are cut evenly, at multiples of this.
    block_columns: Number
    block_depth: Number
    span: Number
    strip_rows: Number
    sums_row_step: Number
    row_blocks: Number
    column_blocks: Number
    # Units run down this many row blocks, then across the columns, then on to the next rows.
    row_run: Number
    units: Number
    units_per_item: Number
    # The two buffers on the stack. Each page of them is probed on entry, so small jobs keep small.
    panels_size: Number
    sums_size: Number


class Steps(NamedTuple, Generic[Number]):
    """How the operands are read."""

    left_column: Number
    right_depth: Number
    right_column: Number
    # What the strip kernel gets as `right_column_step` for columns that are read in place.
    in_place_column: Number
    # A block's column count, masked with this, is how many are read in place; the rest are packed.
    in_place_mask: Number


def driver_ir(registers: Registers) -> str:
    """The kernel. `product.py` lists its arguments in the order in which they are read here."""
    return _Driver(registers).fn.text()


class _Driver:
    def __init__(self, registers: Registers) -> None:
        fn = self.fn = Function()
        self.element, self.panel = registers.element, registers.panel
        words = Reader(fn)
        self.schedule = Schedule(*words.integers(len(Schedule._fields)))
        self.steps = Steps(*words.integers(len(Steps._fields)))
        self.left, self.labels, self.right = words.pointer(), words.pointer(), words.pointer()
        self.left_batches, self.left_rows, self.left_depths = (words.walk() for _ in range(3))
        self.right_batches = words.walk()
        self.pack, self.strip, self.delegate = words.pointer(), words.pointer(), words.pointer()
        self.result, self.result_batches = words.pointer(), words.walk()
        self.epilogue = words.pointer()
        # Without an epilogue, the sums go straight to `result`.
        self.has_epilogue = fn.compare("!=", self.epilogue, Value("ptr", "null"))
        self.epilogue_words = fn.offset(fn.parameters[0], "i64", words.position)
        self.panels, self.sums = (
            fn.emit("ptr", f"alloca {self.element}, {size}, align 64")
            for size in (self.schedule.panels_size, self.schedule.sums_size)
        )
        # Which block `panels` holds: neighbouring units often need the same one.
        self.packed_block = fn.alloca(_BLOCK_IDENTITY)
        fn.store(constant(_BLOCK_IDENTITY, 0), self.packed_block)
        first, last = (fn.mul(item, self.schedule.units_per_item) for item in fn.parameters[1:])
        with fn.loop(first, fn.intrinsic("smin", last, self.schedule.units)) as unit:
            self._unit(unit.index)

    def _divide(self, value: Value, divisor: Value) -> tuple[Value, Value]:
        return self.fn.binary("udiv", value, divisor), self.fn.binary("urem", value, divisor)

    def _extent(self, start: Value, most: Value, stop: Value) -> Value:
        return self.fn.intrinsic("smin", self.fn.sub(stop, start), most)

    def _unit(self, unit: Value) -> None:
        fn, schedule, steps, element = self.fn, self.schedule, self.steps, self.element
        rest, row_in_run = self._divide(unit, schedule.row_run)
        rest, column_block = self._divide(rest, schedule.column_blocks)
        result_batch, run_start = self._divide(fn.mul(rest, schedule.row_run), schedule.row_blocks)
        row_block = fn.add(run_start, row_in_run)
        span, batch = self._divide(result_batch, schedule.batches)
        first_row, rows = even_part(
            fn, row_block, schedule.row_blocks, schedule.rows, schedule.row_grain
        )
        first_column = fn.mul(column_block, schedule.block_columns)
        first_k = fn.mul(span, schedule.span)
        columns = self._extent(first_column, schedule.block_columns, schedule.columns)
        span_depth = self._extent(first_k, schedule.span, schedule.depth)
        left_corner = fn.add(
            self.left_batches.at(fn, batch), fn.mul(first_column, steps.left_column)
        )
        right_corner = fn.add(
            self.right_batches.at(fn, batch), fn.mul(first_column, steps.right_column)
        )
        in_place = fn.binary("and", columns, steps.in_place_mask)
        packed = fn.sub(columns, in_place)
        # With a single block of depth, every strip can use the same few cache lines for its sums.
        several = fn.compare(">", span_depth, schedule.block_depth)
        reused = fn.binary("and", self.has_epilogue, fn.binary("xor", several, 1))
        strip_step = fn.select(reused, 0, schedule.sums_row_step)
        corner = fn.add(fn.mul(first_row, schedule.sums_row_step), first_column)
        corner = fn.add(corner, self.result_batches.at(fn, result_batch))
        sums = fn.select(self.has_epilogue, self.sums, fn.offset(self.result, element, corner))

        # An empty sum still takes one pass, which hands zeros to the epilogue.
        with fn.loop(0, fn.intrinsic("smax", span_depth, 1), schedule.block_depth) as block:
            k = fn.add(first_k, block.index)
            depth = self._extent(block.index, schedule.block_depth, span_depth)
            is_last = fn.compare("==", fn.add(block.index, depth), span_depth)
            depth_base, depth_offsets = self.left_depths.block(fn, k)
            right = fn.offset(
                self.right, element, fn.add(right_corner, fn.mul(k, steps.right_depth))
            )
            with when_nonzero(fn, packed):
                self._pack(fn.offset(right, element, in_place), depth, packed)
            with fn.loop(0, rows, schedule.strip_rows) as strip:
                remaining = fn.sub(rows, strip.index)
                is_one_tile = fn.compare("==", schedule.strip_rows, TILE_ROWS)
                several_tiles = fn.intrinsic("smin", remaining, schedule.strip_rows)
                strip.step = fn.select(is_one_tile, tile_height(fn, remaining), several_tiles)
                row = fn.add(first_row, strip.index)
                row_base, row_offsets = self.left_rows.block(fn, row)
                left = fn.add(fn.add(left_corner, depth_base), row_base)
                call = Strip(
                    left=fn.offset(self.left, element, left),
                    row_offsets=row_offsets,
                    depth_offsets=depth_offsets,
                    labels=fn.offset(self.labels, "i32", left),
                    delegate=self.delegate,
                    right=right,
                    sums=fn.offset(sums, element, fn.mul(strip.index, strip_step)),
                    rows=strip.step,
                    depth=depth,
                    columns=in_place,
                    right_depth_step=steps.right_depth,
                    right_column_step=steps.in_place_column,
                    sums_row_step=schedule.sums_row_step,
                    accumulate=block.index,
                )
                self._strips(call, packed)
                with fn.when(fn.binary("and", is_last, self.has_epilogue)):
                    source = self.epilogue_words, call.sums, schedule.sums_row_step
                    where = result_batch, row, call.rows, first_column, columns
                    # Lines past the block are another thread's, and must not be fetched.
                    ahead = fn.intrinsic("smin", fn.sub(remaining, call.rows), call.rows)
                    call_pointer(fn, self.epilogue, [*source, *where, ahead])

    def _pack(self, source: Value, depth: Value, columns: Value) -> None:
        fn = self.fn
        wanted = constant(_BLOCK_IDENTITY, 0)
        for lane, part in enumerate((fn.convert("ptrtoint", source, "i64"), depth, columns)):
            wanted = fn.insert(wanted, part, lane)
        changes = fn.compare("!=", fn.load(_BLOCK_IDENTITY, self.packed_block), wanted)
        with fn.when(fn.call("i1", "llvm.vector.reduce.or", changes)):
            steps = self.steps.right_depth, self.steps.right_column
            call_pointer(fn, self.pack, [source, self.panels, depth, columns, *steps])
            fn.store(wanted, self.packed_block)

    def _strips(self, in_place: Strip, packed_columns: Value) -> None:
        fn = self.fn
        packed = in_place._replace(
            right=self.panels,
            sums=fn.offset(in_place.sums, self.element, in_place.columns),
            columns=packed_columns,
            right_depth_step=as_value(self.panel),
            right_column_step=fn.mul(in_place.depth, self.panel),
        )
        for strip in in_place, packed:
            with when_nonzero(fn, strip.columns):
                call_pointer(fn, self.strip, strip)

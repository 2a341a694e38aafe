"""The calling convention of strip kernels, and the vector idioms that they share.

A strip kernel reduces a few rows of the left operand against one block of the right operand, into
a buffer on the driver's stack or into the result. The driver is the same for all of them.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from twinstep.compiler.native.function import (
    ELEMENT_BYTES,
    Function,
    Value,
    as_value,
    constant,
    vector,
)
from twinstep.compiler.native.target import Target

TILE_ROWS = 6


class Registers(NamedTuple):
    """How one element type fills a target's vector registers."""

    element: str
    lanes: int
    available: int
    fused: bool

    @staticmethod
    def of(element: str, target: Target) -> "Registers":
        """Narrow integers get the lanes of 32-bit ones, which keeps their transposes small."""
        lanes = target.lanes(max(4, ELEMENT_BYTES[element]))
        fused = element[0] != "i" and (target.has("fma") or not target.is_x86)
        return Registers(element, lanes, target.registers, fused)

    @property
    def type(self) -> str:
        """The type of one register."""
        return vector(self.element, self.lanes)

    @property
    def zero(self) -> Value:
        """A register of zeros."""
        return constant(self.type, 0)

    @property
    def panel_vectors(self) -> int:
        """The width of a full tile: its sums take three quarters of the registers."""
        return self.available // 8

    @property
    def panel(self) -> int:
        """The number of columns in a full tile."""
        return self.panel_vectors * self.lanes

    @property
    def grain(self) -> int:
        """Strip kernels write up to a multiple of this many columns."""
        return max(self.lanes, min(8, self.panel))

    def multiply_add(self, fn: Function, left: Value, right: Value, total: Value) -> Value:
        """`left * right + total`, in one instruction where the target has it."""
        return fn.fma(left, right, total) if self.fused else fn.add(fn.mul(left, right), total)


class Strip(NamedTuple):
    """A strip kernel's parameters. Offsets and steps count elements.

    Element (row, k) of the left operand is `left[row_offsets[row] + depth_offsets[k]]`. Each row of
    `sums` has room for whole vectors, and what lands past `columns` is ignored.
    """

    left: Value
    row_offsets: Value
    depth_offsets: Value
    # An int32 buffer that is laid out as `left` is, for the kernels that need one.
    labels: Value
    # The strip kernel to hand on to, for one that only prepares the left operand.
    delegate: Value
    right: Value
    sums: Value
    rows: Value
    depth: Value
    columns: Value
    right_depth_step: Value
    # From one panel to the next; from one column to the next for an inner-product kernel.
    right_column_step: Value
    sums_row_step: Value
    # Non-zero when `sums` holds the totals of earlier blocks.
    accumulate: Value


def strip_function() -> tuple[Function, Strip]:
    """An empty strip kernel and its parameters."""
    fn = Function(parameters=["ptr"] * 7 + ["i64"] * 7, returns="void")
    return fn, Strip(*fn.parameters)


def call_pointer(fn: Function, callee: Value, arguments: Sequence[Value]) -> None:
    """Call a function that returns nothing, by its address."""
    fn.do(f"call void {callee.ref}({', '.join(map(str, arguments))})")


def entry(fn: Function, table: Value, index: Value | int) -> Value:
    """One offset from a table."""
    return fn.load("i64", fn.offset(table, "i64", index))


def clamped(fn: Function, first: Value, count: int, stop: Value) -> list[Value]:
    """`count` indices from `first`, repeating the last valid one so that an edge needs no code."""
    last = fn.sub(stop, 1)
    return [first, *(fn.intrinsic("smin", fn.add(first, i), last) for i in range(1, count))]


class TileRows(NamedTuple):
    """For each row of a tile, its offset in the left operand and the address of its sums."""

    offsets: list[Value]
    sums: list[Value]


def tile_rows(fn: Function, element: str, strip: Strip, first: Value) -> TileRows:
    """The rows of the tile that starts at row `first`. A short tile repeats its last row."""
    rows = clamped(fn, first, TILE_ROWS, strip.rows)
    sums = [fn.offset(strip.sums, element, fn.mul(row, strip.sums_row_step)) for row in rows]
    return TileRows([entry(fn, strip.row_offsets, row) for row in rows], sums)


def tile_height(fn: Function, rows: Value) -> Value:
    """How many of the remaining rows the next tile takes: an even share, as low tiles are slow."""
    tiles = fn.binary("udiv", fn.add(rows, TILE_ROWS - 1), TILE_ROWS)
    # The mean, rounded up, without a division.
    height = as_value(1)
    for lower in range(1, TILE_ROWS):
        height = fn.select(fn.compare(">", rows, fn.mul(tiles, lower)), lower + 1, height)
    return height


def round_down(fn: Function, value: Value, power_of_two: int) -> Value:
    """The largest multiple of `power_of_two` that is at most `value`."""
    return fn.binary("and", value, -power_of_two)


@contextmanager
def when_nonzero(fn: Function, flag: Value, carried: Sequence[Value] = ()) -> Iterator[list[Value]]:
    """`Function.when` for an integer flag."""
    with fn.when(fn.compare("!=", flag, 0), carried) as values:
        yield values


def store_sums(fn: Function, strip: Strip, totals: Sequence[Value], rows: Sequence[Value]) -> None:
    """Write a block's totals, equally many from each of the addresses `rows` on.

    Adding them to the earlier ones only now makes a long sum blocked.
    """
    width = len(totals) // len(rows)

    def place(number: int) -> Value:
        return fn.offset(rows[number // width], totals[number].type, number % width)

    with when_nonzero(fn, strip.accumulate, totals) as values:
        values[:] = [fn.add(total, fn.load(total.type, place(i))) for i, total in enumerate(totals)]
    for number, value in enumerate(values):
        fn.store(value, place(number))


def each_vector(
    fn: Function,
    count: Value,
    lanes: int,
    body: Callable[[Value, Value | None, list[Value]], list[Value] | None],
    carried: Sequence[Value] = (),
) -> list[Value]:
    """Emit `body(start, mask, carried)` for the whole vectors of a run, then for its masked end."""
    whole = round_down(fn, count, lanes)
    with fn.loop(0, whole, lanes, carried) as loop:
        loop.carried = body(loop.index, None, loop.carried) or []
    with fn.when(fn.compare("<", whole, count), loop.carried) as values:
        values[:] = body(whole, fn.lane_mask(fn.sub(count, whole), lanes), list(values)) or []
    return values


def exchange(fn: Function, first: Value, second: Value, size: int) -> tuple[Value, Value]:
    """One stage of a transpose: trade the odd `size`-lane blocks of `first` for the even ones."""
    lanes = first.lanes
    low = [lane + lanes - size if lane & size else lane for lane in range(lanes)]
    return fn.shuffle(first, second, low), fn.shuffle(first, second, [i + size for i in low])


def transposed(fn: Function, rows: Sequence[Value]) -> list[Value]:
    """The columns of a square whose rows are vectors."""
    square = list(rows)
    for size in (1 << stage for stage in range(len(square).bit_length() - 1)):
        for i in (i for i in range(len(square)) if not i & size):
            square[i], square[i + size] = exchange(fn, square[i], square[i + size], size)
    return square

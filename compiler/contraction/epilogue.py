"""The function that takes a finished strip of sums through the caller's elementwise work."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from twinstep.compiler.contraction.addressing import Axes, Reader, address_of
from twinstep.compiler.contraction.interface import Emit, Epilogue, Kernel, Word
from twinstep.compiler.native.function import (
    ELEMENT_BYTES,
    Function,
    Value,
    constant_vector,
    vector,
)
from twinstep.framework.followed import pinned

_REPEATED_SHARE = 8  # Wider steps may add one part in this many to a row.


class Placement(NamedTuple):
    """Which axes of the epilogue's operands are a contraction's batch, rows and columns."""

    batch: tuple[int, ...]
    rows: tuple[int, ...]
    column: int


class _Layout(NamedTuple):
    """What the code depends on, for operands with equal strides. None is read at run time."""

    even_rows: bool
    repeats_rows: bool
    column_stride: int | None


class _Structure(NamedTuple):
    """All that the code depends on, but its arithmetic. An operand is its element and layout."""

    element: str
    lanes: int
    has_narrow_blocks: bool
    layouts: tuple[_Layout, ...]
    reads: tuple[tuple[str, int], ...]
    writes: tuple[tuple[str, int], ...]


def epilogue_words(
    epilogue: Epilogue, placement: Placement, element: str, lanes: int, widths: Sequence[int]
) -> list[Word]:
    """The epilogue function, followed by the words that it reads.

    The sums are of type `element`, fill a register with `lanes`, and come in blocks of `widths`.
    """
    words: list[Word] = []
    numbers: dict[tuple[Axes, Axes, int], int] = {}
    layouts: list[_Layout] = []
    operands = []
    for operand in (*epilogue.reads, *epilogue.writes):
        batch, rows = Axes.of(operand, placement.batch), Axes.of(operand, placement.rows)
        stride = operand.strides[placement.column] if operand.shape[placement.column] > 1 else 1
        if (batch, rows, stride) not in numbers:
            numbers[batch, rows, stride] = len(layouts)
            known = stride if stride in (0, 1) else None
            layouts.append(_Layout(rows.stride is not None, rows.stride == 0, known))
            words += [*batch.words(), *rows.words(), stride]
        operands.append((operand.element, numbers[batch, rows, stride]))
    words += map(address_of, (*epilogue.reads, *epilogue.writes))
    if all(layout.column_stride is not None for layout in layouts):
        lanes *= _vectors_at_once(epilogue, lanes, widths)
    reads, writes = tuple(operands[: len(epilogue.reads)]), tuple(operands[len(epilogue.reads) :])
    narrow = min(widths) < lanes
    structure = pinned(_Structure(element, lanes, narrow, tuple(layouts), reads, writes))
    generate = functools.partial(_epilogue_ir, structure, epilogue.emit)
    return [Kernel((structure, epilogue.key), generate), *words]


def _vectors_at_once(epilogue: Epilogue, lanes: int, widths: Sequence[int]) -> int:
    """Several vectors share the work on addresses, and hide the latency of polynomials."""
    for count in (4, 2) if epilogue.has_polynomial else (2,):
        step = count * lanes
        added = sum(-width % step - -width % lanes for width in widths)
        if min(widths) >= step and added * _REPEATED_SHARE <= sum(widths):
            return count
    return 1


class _Cursor:
    """Finds the elements of the operands that have one layout, a row at a time."""

    def __init__(self, fn: Function, layout: _Layout, words: Reader, corner: Sequence[Value]):
        self._fn, self.layout = fn, layout
        batch, first_column, rows_ahead = corner
        batches, self._rows = words.walk(), words.walk()
        (self._stride,) = words.integers(1)
        self._corner = fn.add(batches.at(fn, batch), fn.mul(first_column, self._stride))
        self._start = self.offset = self._corner
        self.strip_step = fn.mul(rows_ahead, self._rows.stride)

    def move_to_row(self, row: Value) -> None:
        fn, (even_rows, repeats_rows, _) = self._fn, self.layout
        if not repeats_rows:
            offset = fn.mul(row, self._rows.stride) if even_rows else self._rows.at(fn, row)
            self._start = self.offset = fn.add(self._corner, offset)

    def move_to_column(self, column: Value, lanes: int) -> None:
        fn = self._fn
        if self.layout.column_stride == 1:
            self.offset = fn.add(self._start, column)
        elif self.layout.column_stride is None:
            columns = fn.add(fn.splat(column, lanes), constant_vector("i64", range(lanes)))
            steps = fn.mul(columns, fn.splat(self._stride, lanes))
            self.offset = fn.add(fn.splat(self._start, lanes), steps)


def _epilogue_ir(structure: _Structure, emit: Emit | None) -> str:
    element, lanes, has_narrow_blocks, layouts, reads, writes = structure
    fn = Function(parameters=["ptr"] * 2 + ["i64"] * 7, returns="void")
    _, sums, sums_row_step, batch, first_row, rows, first_column, columns, rows_ahead = (
        fn.parameters
    )
    words = Reader(fn)
    cursors = [_Cursor(fn, layout, words, (batch, first_column, rows_ahead)) for layout in layouts]
    readers, writers = (
        [(words.pointer(), kind, cursors[layout]) for kind, layout in operands]
        for operands in (reads, writes)
    )

    def load(base: Value, kind: str, cursor: _Cursor, mask: Value | None) -> Value:
        place = fn.offset(base, kind, cursor.offset)
        if cursor.layout.column_stride == 0:
            return fn.splat(fn.load(kind, place), lanes)
        return fn.load(vector(kind, lanes), place, mask)

    def store(value: Value, base: Value, kind: str, cursor: _Cursor, mask: Value | None) -> None:
        fn.store(value, fn.offset(base, kind, cursor.offset), mask)
        if cursor.layout.even_rows and cursor.layout.column_stride == 1:
            # The next strip's lines can leave another core while that strip is summed.
            below = fn.offset(base, kind, fn.add(cursor.offset, cursor.strip_step))
            fn.prefetch(below, lanes * ELEMENT_BYTES[kind], writes=True)

    def finish(mask: Value | None) -> None:
        with fn.loop(0, rows) as row:
            row_sums = fn.offset(sums, element, fn.mul(row.index, sums_row_step))
            for cursor in cursors:
                cursor.move_to_row(fn.add(first_row, row.index))
            with fn.loop(0, columns, lanes) as step:
                # Masked stores are slow, so a row's last vector overlaps the one before it.
                column = step.index if mask else fn.intrinsic("smin", step.index, last)
                for cursor in cursors:
                    cursor.move_to_column(column, lanes)
                result = fn.load(vector(element, lanes), fn.offset(row_sums, element, column))
                loaded = (load(*reader, mask) for reader in readers)
                values = emit(fn, result, loaded) if emit else [result]
                for value, writer in zip(values, writers, strict=True):
                    store(value, *writer, mask)

    last = fn.sub(columns, lanes)
    with fn.when(fn.compare(">=", last, 0)):
        finish(None)
    if has_narrow_blocks:
        with fn.when(fn.compare("<", last, 0)):
            finish(fn.lane_mask(columns, lanes))
    return fn.text()

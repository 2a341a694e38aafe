"""The function that takes a finished strip of sums through the caller's elementwise work."""

import functools
from typing import NamedTuple

from twinstep.compiler.contraction.addressing import Axes, Reader, Walk, address_of
from twinstep.compiler.contraction.interface import Emit, Epilogue, Kernel, Operand, Word
from twinstep.compiler.native.function import (
    ELEMENT_BYTES,
    Function,
    Value,
    as_value,
    constant_vector,
    vector,
)


class Placement(NamedTuple):
    """Which axes of the epilogue's operands are a contraction's batch, rows and columns."""

    batch: tuple[int, ...]
    rows: tuple[int, ...]
    column: int


class _Access(NamedTuple):
    """What the code for one operand depends on. A column stride of None is read at run time."""

    element: str
    even_rows: bool
    column_stride: int | None


def epilogue_words(
    epilogue: Epilogue, placement: Placement, element: str, lanes: int
) -> list[Word]:
    """The epilogue function for sums of type `element`, followed by the words that it reads."""
    words: list[Word] = []
    accesses = []
    for operand in (*epilogue.reads, *epilogue.writes):
        rows, stride = Axes.of(operand, placement.rows), _column_stride(operand, placement)
        accesses.append(
            _Access(operand.element, rows.stride is not None, stride if stride in (0, 1) else None)
        )
        batch = Axes.of(operand, placement.batch)
        words += [address_of(operand), *batch.words(), *rows.words(), stride]
    structure = element, lanes, tuple(accesses), len(epilogue.reads)
    generate = functools.partial(_epilogue_ir, *structure, epilogue.emit)
    return [Kernel((_epilogue_ir, *structure, epilogue.key), generate), *words]


def _column_stride(operand: Operand, placement: Placement) -> int:
    return operand.strides[placement.column] if operand.shape[placement.column] > 1 else 1


class _Cursor:
    """Loads or stores one operand, a row at a time."""

    def __init__(
        self, fn: Function, access: _Access, lanes: int, words: Reader, batch: Value, column: Value
    ) -> None:
        self._fn, self._access, self._lanes = fn, access, lanes
        base, batches = words.pointer(), words.walk()
        self._rows: Walk = words.walk()
        (self._stride,) = words.integers(1)
        corner = fn.add(batches.at(fn, batch), fn.mul(column, self._stride))
        self._corner = self._start = fn.offset(base, access.element, corner)
        self._repeated: Value | None = None

    def move_to(self, row: Value) -> None:
        fn, element = self._fn, self._access.element
        even = self._access.even_rows
        offset = fn.mul(row, self._rows.stride) if even else self._rows.at(fn, row)
        self._start = fn.offset(self._corner, element, offset)
        if self._access.column_stride == 0:
            self._repeated = fn.splat(fn.load(element, self._start), self._lanes)

    def place(self, column: Value) -> Value:
        fn, lanes = self._fn, self._lanes
        if self._access.column_stride != 1:
            columns = fn.add(fn.splat(column, lanes), constant_vector("i64", range(lanes)))
            column = fn.mul(columns, fn.splat(self._stride, lanes))
        return fn.offset(self._start, self._access.element, column)

    def fetch_below(self, column: Value, rows: Value, writes: bool) -> None:
        """Ask for the same vector `rows` further down, to arrive while that strip is summed."""
        fn, (element, even_rows, column_stride) = self._fn, self._access
        if even_rows and column_stride == 1:
            below = fn.offset(self.place(column), element, fn.mul(rows, self._rows.stride))
            fn.prefetch(below, self._lanes * ELEMENT_BYTES[element], writes)

    def load(self, column: Value, mask: Value | None = None) -> Value:
        type_ = vector(self._access.element, self._lanes)
        return self._repeated or self._fn.load(type_, self.place(column), mask)


def _epilogue_ir(
    element: str, lanes: int, accesses: tuple[_Access, ...], read_count: int, emit: Emit | None
) -> str:
    fn = Function(parameters=["ptr"] * 2 + ["i64"] * 6, returns="void")
    _, sums, sums_row_step, batch, first_row, rows, first_column, columns = fn.parameters
    words = Reader(fn)
    cursors = [_Cursor(fn, access, lanes, words, batch, first_column) for access in accesses]
    readers, writers = cursors[:read_count], cursors[read_count:]

    def start_row(row: Value) -> Value:
        position = fn.add(first_row, row)
        for cursor in cursors:
            cursor.move_to(position)
        return fn.offset(sums, element, fn.mul(row, sums_row_step))

    def finish(row_sums: Value, column: Value, reads: list[Value], mask: Value | None) -> None:
        result = fn.load(vector(element, lanes), fn.offset(row_sums, element, column))
        values = emit(fn, result, reads) if emit else [result]
        for cursor, value in zip(writers, values, strict=True):
            fn.store(value, cursor.place(column), mask)

    # Masked stores are slow, so a row's last vector overlaps the one before it. Reading one vector
    # ahead of the writes keeps that right when a write replaces a read.
    last, zero = fn.sub(columns, lanes), as_value(0)
    with fn.when(fn.compare(">=", last, 0)), fn.loop(0, rows) as row:
        row_sums = start_row(row.index)
        with fn.loop(0, columns, lanes, [zero, *(each.load(zero) for each in readers)]) as step:
            column, *reads = step.carried
            following = fn.intrinsic("smin", fn.add(step.index, lanes), last)
            step.carried = [following, *(each.load(following) for each in readers)]
            finish(row_sums, column, reads, None)
            for cursor in cursors:
                cursor.fetch_below(column, rows, cursor in writers)
    with fn.when(fn.compare("<", last, 0)):
        mask = fn.lane_mask(columns, lanes)
        with fn.loop(0, rows) as row:
            row_sums = start_row(row.index)
            finish(row_sums, zero, [each.load(zero, mask) for each in readers], mask)
    return fn.text()

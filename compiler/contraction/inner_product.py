"""The strip kernel for a few rows when both operands are contiguous along the summed axis."""

from twinstep.compiler.contraction.strip import (
    Registers,
    clamped,
    each_vector,
    entry,
    exchange,
    store_sums,
    strip_function,
)
from twinstep.compiler.native.function import Function, Value


def inner_product_ir(registers: Registers) -> str:
    """A strip kernel that vectorises along the sum, so a transposed operand needs no packing."""
    fn, strip = strip_function()
    element, width = registers.element, min(8, registers.grain)
    with fn.loop(0, strip.columns, width) as group:
        columns = [
            fn.offset(strip.right, element, fn.mul(column, strip.right_column_step))
            for column in clamped(fn, group.index, width, strip.columns)
        ]
        with fn.loop(0, strip.rows) as row:
            left = fn.offset(strip.left, element, entry(fn, strip.row_offsets, row.index))

            def step(k: Value, mask: Value | None, totals: list[Value]) -> list[Value]:
                factor, *others = (
                    fn.load(registers.type, fn.offset(start, element, k), mask)
                    for start in (left, *columns)
                )
                return [
                    registers.multiply_add(fn, factor, other, total)
                    for other, total in zip(others, totals, strict=True)
                ]

            totals = each_vector(fn, strip.depth, registers.lanes, step, [registers.zero] * width)
            totals = _lane_sums(fn, totals)
            first = fn.add(fn.mul(row.index, strip.sums_row_step), group.index)
            store_sums(fn, strip, totals, [fn.offset(strip.sums, element, first)])
    return fn.text()


def _lane_sums(fn: Function, vectors: list[Value]) -> list[Value]:
    """Vectors whose lanes, taken in order, are the sums of the given vectors."""
    if vectors[0].lanes > len(vectors):
        halves = range(len(vectors)), range(len(vectors), 2 * len(vectors))
        vectors = [fn.add(*(fn.shuffle(v, v, half) for half in halves)) for v in vectors]
    size = 1
    while size < vectors[0].lanes:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [fn.add(*exchange(fn, first, second, size)) for first, second in pairs]
        size *= 2
    return vectors

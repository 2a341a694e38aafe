"""The strip kernel that only changes layout, such as from channels first to channels last."""

from collections.abc import Sequence

from twinstep.compiler.contraction.addressing import Axes
from twinstep.compiler.contraction.interface import Operand
from twinstep.compiler.contraction.strip import (
    Registers,
    clamped,
    each_vector,
    strip_function,
    transposed,
)
from twinstep.compiler.native.function import Value


def transposing_ir(registers: Registers) -> str:
    """A strip kernel that copies a left operand whose rows are adjacent."""
    fn, strip = strip_function()
    element, lanes = registers.element, registers.lanes
    with fn.loop(0, strip.columns, lanes) as group:
        columns = [
            fn.offset(strip.left, element, fn.mul(column, strip.right_column_step))
            for column in clamped(fn, group.index, lanes, strip.columns)
        ]
        sums = fn.offset(strip.sums, element, group.index)

        def square(first: Value, mask: Value | None, _: list[Value]) -> None:
            loaded = [fn.load(registers.type, fn.offset(c, element, first), mask) for c in columns]
            rows = [fn.add(first, i) for i in range(lanes)]
            if mask:
                rows = clamped(fn, first, lanes, strip.rows)
            # Last to first, so that a real row overwrites those that repeat its place.
            for row, values in reversed(list(zip(rows, transposed(fn, loaded), strict=True))):
                fn.store(values, fn.offset(sums, element, fn.mul(row, strip.sums_row_step)))

        each_vector(fn, strip.rows, lanes, square)
    return fn.text()


def adjacent_axes(operand: Operand, *others: Operand) -> Sequence[int]:
    """The axes but the last along which `operand` is contiguous and `others` are evenly spaced."""
    run: list[int] = []
    *leading, _ = operand.shape
    axes = (axis for axis, size in enumerate(leading) if size > 1 and operand.strides[axis])
    for axis in sorted(axes, key=lambda axis: abs(operand.strides[axis])):
        longer = [axis, *run]
        if Axes.of(operand, longer).stride != 1 or any(
            Axes.of(o, longer).stride is None for o in others
        ):
            break
        run = longer
    return run

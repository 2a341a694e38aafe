"""A contraction of strided views, and the call of the driver that computes it."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from twinstep.compiler.contraction.addressing import (
    Axes,
    address_of,
    shared_kernel,
)
from twinstep.compiler.contraction.driver import Steps, driver_ir
from twinstep.compiler.contraction.epilogue import Placement, epilogue_words
from twinstep.compiler.contraction.interface import Call, Epilogue, Kernel, Operand, Word
from twinstep.compiler.contraction.schedule import (
    Extents,
    Limits,
    ceil_div,
    plan_blocks,
)
from twinstep.compiler.contraction.strip import Registers
from twinstep.compiler.native.function import ELEMENT_BYTES
from twinstep.compiler.native.target import Target
from twinstep.framework.followed import as_one_step

_SET_BYTES = 2048  # Lines this far apart share two sets of the level 1 cache.
_least = as_one_step(min)


class Product(NamedTuple):
    """A contraction. Batch, rows and depth are each any number of axes.

    `left` is [batch, rows, depth], `right` is [batch, depth, column] and the epilogue's operands
    are [batch, rows, column]. In a channelwise reduction `left` ends with the column too.
    """

    left: Operand
    right: Operand
    epilogue: Epilogue
    batch_rank: int
    row_rank: int

    @property
    def placement(self) -> Placement:
        """The axes of the result."""
        batch, column = self.batch_rank, self.batch_rank + self.row_rank
        return Placement(tuple(range(batch)), tuple(range(batch, column)), column)

    @property
    def left_axes(self) -> tuple[Axes, Axes, Axes]:
        """The batch, rows and depth of the left operand."""
        batch, rows, first = self.placement
        depth = range(first, self.row_rank + len(self.right.shape) - 1)
        return Axes.of(self.left, batch), Axes.of(self.left, rows), Axes.of(self.left, depth)

    @property
    def right_axes(self) -> tuple[Axes, Axes, Axes]:
        """The batch, depth and column of the right operand."""
        right, last = self.right, len(self.right.shape) - 1
        batch, depth = range(self.batch_rank), range(self.batch_rank, last)
        return Axes.of(right, batch), Axes.of(right, depth), Axes.of(right, [last])

    @property
    def extents(self) -> Extents:
        """The sizes."""
        batch, rows, depth = self.left_axes
        return Extents(batch.size, rows.size, self.right.shape[-1], depth.size)


class Method(NamedTuple):
    """A strip kernel, and how the driver feeds it."""

    strip: Kernel
    steps: Steps[int]
    limits: Limits
    pack: Word = 0
    labels: Word = 0
    delegate: Word = 0
    # The type of the sums, if it is not that of the operands.
    result_element: str | None = None
    # It stores one vector to each of many rows in turn.
    scatters_rows: bool = False

    def limited(self, **limits: int) -> "Method":
        """The same method with some limits lowered."""
        lowered: dict[str, Any] = {
            name: min(most, getattr(self.limits, name)) for name, most in limits.items()
        }
        return self._replace(limits=self.limits._replace(**lowered))


def map_operands(epilogue: Epilogue, view: Callable[[Operand], Operand]) -> Epilogue:
    """The same epilogue on another view of each of its operands."""
    return epilogue._replace(
        reads=tuple(map(view, epilogue.reads)), writes=tuple(map(view, epilogue.writes))
    )


def driver_call(
    product: Product,
    method: Method,
    target: Target,
    stressed: bool,
    spans: int = 1,
) -> Call:
    """The call that runs a product. With `spans`, the result has a leading axis of that size."""
    registers, extents = Registers.of(product.left.element, target), product.extents
    limits = method.limits._replace(finishing=product.epilogue.cost)
    schedule = plan_blocks(extents, registers, limits, spans, stressed)
    if not method.pack:
        schedule = schedule._replace(panels_size=0)
    placement = product.placement
    if spans > 1:
        batch, rows, column = placement
        placement = Placement((*batch, len(batch)), tuple(axis + 1 for axis in rows), column + 1)
    result = product.epilogue.writes[0]
    row_step = Axes.of(result, placement.rows).stride
    whole_vectors = result.strides[-1] == 1 and extents.columns % registers.grain == 0
    if method.scatters_rows and (row_step or 0) * ELEMENT_BYTES[result.element] % _SET_BYTES == 0:
        row_step = None  # The rows would evict one another, so they are gathered on the stack.
    finish: Sequence[Word]
    if product.epilogue.emit is None and whole_vectors and row_step is not None:
        schedule, finish = schedule._replace(sums_row_step=row_step, sums_size=0), [0]
    else:
        element = method.result_element or registers.element
        last_width = extents.columns - (schedule.column_blocks - 1) * schedule.block_columns
        widths = min(schedule.block_columns, extents.columns), last_width
        finish = epilogue_words(product.epilogue, placement, element, registers.lanes, widths)
    left_batch, left_rows, left_depth = product.left_axes
    words = (
        *schedule,
        *method.steps,
        address_of(product.left),
        method.labels,
        address_of(product.right),
        *left_batch.words(),
        *left_rows.words(),
        *left_depth.words(_least(schedule.block_depth, extents.depth)),
        *product.right_axes[0].words(),
        method.pack,
        method.strip,
        method.delegate,
        address_of(result),
        *Axes.of(result, placement.batch).words(),
        *finish,
    )
    items = ceil_div(schedule.units, schedule.units_per_item)
    driver = shared_kernel(driver_ir, registers)
    return Call(driver, words, items, 2 * math.prod(extents))

"""Choose how to compute a product: its strip kernel, and what to pack, copy or transpose."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from twinstep.compiler.contraction.addressing import (
    LONGEST_BLOCK,
    Axes,
    address_of,
    permuted,
    shared_kernel,
    sliced,
    temporary,
)
from twinstep.compiler.contraction.channelwise import Reduction, channelwise_ir, index_element
from twinstep.compiler.contraction.copying import Border, copied
from twinstep.compiler.contraction.driver import Steps
from twinstep.compiler.contraction.inner_product import inner_product_ir
from twinstep.compiler.contraction.interface import Call, Epilogue, Operand
from twinstep.compiler.contraction.outer_product import (
    LEAST_STREAMING_ROWS,
    outer_product_ir,
    streaming_ir,
)
from twinstep.compiler.contraction.packing import (
    PACKED_DEPTH,
    PACKED_ROWS,
    left_packing_ir,
    right_packing_ir,
    whole_packing_ir,
)
from twinstep.compiler.contraction.product import Method, Product, driver_call, map_operands
from twinstep.compiler.contraction.schedule import (
    Limits,
    ceil_div,
    count_spans,
)
from twinstep.compiler.contraction.strip import Registers
from twinstep.compiler.contraction.transposing import adjacent_axes, transposing_ir
from twinstep.compiler.native.function import ELEMENT_BYTES
from twinstep.compiler.native.target import Target
from twinstep.framework.ops.shape import inverse

# The packed copies of a right operand that several products read, by the view that was packed.
Panels = dict[Operand, Operand]

_ALL_COLUMNS = -1
_WHOLE_DEPTH = 1 << 62
_FEW_ROWS = 8
# Up to this many rows, fetching the right operand takes a good part of the time.
_STREAMING_ROWS = 64
_THIN_ROWS = 16  # Up to this many, it does so even if the left operand is transposed.
_STREAMING_BYTES_PER_ROW = 384  # of the packed panel, which must stay in the level 1 cache
_SHALLOW_DEPTH = 64
_FAR_STEP_BYTES = 768
_TALL = 5
_BATCH_ROWS = 48
_LEAST_SQUARE = 6
_TRANSPOSED_BYTES = 256  # of each column, at a time
# Steps of a multiple of this reach only a few sets of the level 1 cache.
CLASHING_BYTES = 512


def _for_transposed_left(method: Method, depth: Axes, registers: Registers, columns: int) -> Method:
    """Each step of the sum reads a new cache line, which must last until the next tile needs it."""
    step = depth.strides[-1] * ELEMENT_BYTES[registers.element]
    is_far = step % CLASHING_BYTES == 0 or abs(step) >= _FAR_STEP_BYTES
    if is_far and columns > 2 * registers.panel:
        packer = shared_kernel(left_packing_ir, registers.element)
        limits = method.limits._replace(strip_rows=PACKED_ROWS)
        return method._replace(strip=packer, delegate=method.strip, limits=limits)
    blocks = 2 if step % (CLASHING_BYTES // 2) else 1
    return method.limited(depth=blocks * _SHALLOW_DEPTH)


def _streaming(method: Method, registers: Registers, rows: int) -> Method:
    """The fewer the rows, the more memory sets the pace, and it is faster in a few long runs."""
    step_bytes = registers.panel * ELEMENT_BYTES[registers.element]
    depth = min(PACKED_DEPTH, max(_SHALLOW_DEPTH, rows * _STREAMING_BYTES_PER_ROW // step_bytes))
    limits = method.limits._replace(depth=depth, streams=True)
    strip = shared_kernel(streaming_ir, registers)
    return method._replace(strip=strip, delegate=method.strip, limits=limits)


def _halves_keep_rows(product: Product, method: Method) -> bool:
    """Whether each half of the sum would read mostly rows that its own core wrote.

    That holds for a weight gradient. It also holds for a weight that far outweighs a batch of rows,
    since the optimizer updates half of it on each core.
    """
    _, rows, columns, depth = product.extents
    if not method.pack or product.right_axes[2].stride != 1:
        return False
    # A convolution's windows look transposed too, if the channels come first.
    is_transposed = product.left_axes[1].strides[-1:] == (1,) and (
        product.row_rank == 1 or depth >= rows
    )
    is_tall = depth >= _TALL * (rows if rows >= _BATCH_ROWS else columns)
    return is_transposed or (is_tall and rows <= columns)


class Planner:
    """Collects the calls of one op. When `stressed`, even small operands are cut into blocks."""

    def __init__(self, target: Target, stressed: bool, panels: Panels | None) -> None:
        self.target, self.stressed, self.panels = target, stressed, panels
        self.calls: list[Call] = []

    def copy(
        self, source: Operand, borders: Sequence[Border] | None = None, fill: float = 0
    ) -> Operand:
        """A row-major copy of a view, with a border of `fill`."""
        result = temporary(source.shape, source.element)
        if borders or not self.try_transposing(source, result):
            result, call = copied(source, borders, fill, self.target)
            self.calls.append(call)
        return result

    def try_transposing(self, source: Operand, result: Operand) -> bool:
        """Copy by squares to a view with an adjacent last axis, if that pays. Tell if it did."""
        rows = adjacent_axes(source, result)
        if pays := self._is_worth_transposing(source, rows):
            self._transpose(source, Epilogue((), (result,)), rows, [len(source.shape) - 1])
        return pays

    @contextmanager
    def channels_last(self, epilogue: Epilogue, element: str) -> Iterator[Epilogue]:
        """The epilogue for the body's calls, whose vectors run along the last axis.

        If the result is laid out otherwise, they write a buffer that a last call transposes.
        """
        result = epilogue.writes[0]
        columns = adjacent_axes(*epilogue.writes, *epilogue.reads)
        if not self._is_worth_transposing(result, columns):
            yield epilogue
            return
        last = len(result.shape) - 1
        order = [*(axis for axis in range(last) if axis not in columns), *columns, last]
        staged = permuted(temporary(permuted(result, order).shape, element), inverse(order))
        yield Epilogue((), (staged,))
        self._transpose(staged, epilogue, [last], columns)

    def _is_worth_transposing(self, operand: Operand, adjacent: Sequence[int]) -> bool:
        least = 2 if self.stressed else _LEAST_SQUARE
        sides = Axes.of(operand, adjacent).size, operand.shape[-1]
        return operand.strides[-1] != 1 and min(sides) >= least and 0 not in operand.shape

    def _transpose(
        self, source: Operand, epilogue: Epilogue, rows: Sequence[int], columns: Sequence[int]
    ) -> None:
        """Pass a view that is contiguous along `rows` through an epilogue, along `columns`."""
        batch = [axis for axis in range(len(source.shape)) if axis not in (*rows, *columns)]

        def arranged(operand: Operand) -> Operand:
            outer, column = permuted(operand, [*batch, *rows]), Axes.of(operand, columns)
            return outer._replace(
                shape=(*outer.shape, column.size), strides=(*outer.strides, *column.strides)
            )

        registers, left = Registers.of(source.element, self.target), arranged(source)
        step, run = left.strides[-1], _TRANSPOSED_BYTES // max(4, ELEMENT_BYTES[source.element])
        method = Method(
            shared_kernel(transposing_ir, registers),
            Steps(step, 0, 0, step, _ALL_COLUMNS),
            Limits(1, cost=4, columns=2 * run, strip_rows=run),
            scatters_rows=True,
        )
        unread = permuted(left, [*range(len(batch)), -1])
        product = Product(left, unread, map_operands(epilogue, arranged), len(batch), len(rows))
        self._drive(product, method)

    def multiply(self, product: Product, panels: Panels | None = None) -> None:
        """Add the calls of a matrix product, whose right operand may be kept in `panels`."""
        registers = Registers.of(product.left.element, self.target)
        _, depth, column = product.right_axes
        if depth.stride is None or 1 not in (depth.stride, column.stride):
            product, panels = self._with_dense_right(product), None
            _, depth, column = product.right_axes
        assert depth.stride is not None and column.stride is not None
        _, rows, columns, size = product.extents
        _, left_rows, left_depth = product.left_axes
        itemsize = ELEMENT_BYTES[registers.element]

        along_depth = left_depth.stride == depth.stride == 1 and size >= 2 * registers.lanes
        if along_depth and rows <= _FEW_ROWS:
            steps = Steps(0, 1, column.stride, column.stride, _ALL_COLUMNS)
            strip = shared_kernel(inner_product_ir, registers)
            return self._run(product, Method(strip, steps, Limits(4 * LONGEST_BLOCK, cost=2)))

        transposed = column.stride != 1
        cached = self._stays_in_cache(depth, itemsize)
        few_rows = rows <= _STREAMING_ROWS
        method = Method(
            shared_kernel(outer_product_ir, registers),
            Steps(0, depth.stride, column.stride, registers.panel, 0),
            Limits(PACKED_DEPTH, cost=3 if rows < 3 else 1),
            pack=shared_kernel(right_packing_ir, registers, transposed),
        )
        in_place = method._replace(steps=method.steps._replace(in_place_mask=-registers.panel))
        is_left_turned = left_rows.strides[-1:] == (1,)
        is_left_far = is_left_turned and not self._stays_in_cache(left_depth, itemsize)
        reuses = (transposed or not cached) and few_rows and not product.batch_rank
        if panels is not None and reuses and size:
            product, method = self._from_panels(product, method, registers, panels)
        elif not transposed and cached:
            method = in_place
        elif not transposed and rows < LEAST_STREAMING_ROWS:
            method = in_place.limited(depth=_SHALLOW_DEPTH)
        elif not transposed and few_rows and (not is_left_far or rows <= _THIN_ROWS):
            return self._run(product, _streaming(in_place, registers, rows))
        if is_left_far:
            method = _for_transposed_left(method, left_depth, registers, columns)
        return self._run(product, method)

    def _from_panels(
        self, product: Product, method: Method, registers: Registers, panels: Panels
    ) -> tuple[Product, Method]:
        """The same product on a packed copy of its right operand, which the first user makes."""
        right, (_, _, columns, depth), panel = product.right, product.extents, registers.panel
        if right not in panels:
            count = ceil_div(columns, panel)
            packed = temporary((count, depth, panel), right.element)
            steps = method.steps.right_depth, method.steps.right_column
            words = method.pack, address_of(right), address_of(packed), depth, columns, *steps
            self.calls.append(Call(shared_kernel(whole_packing_ir, registers), words, count, 0))
            panels[right] = packed._replace(shape=right.shape, strides=(0, 0))
        steps_in_panels = Steps(0, panel, depth, depth * panel, _ALL_COLUMNS)
        limits = method.limits._replace(in_panels=True)
        return product._replace(right=panels[right]), Method(method.strip, steps_in_panels, limits)

    def reduce(self, product: Product, reduction: Reduction, labels: Operand | None = None) -> None:
        """Add the calls of a channelwise reduction, whose `left` has adjacent columns."""
        registers = Registers.of(product.left.element, self.target)
        _, depth, column = product.right_axes
        if reduction == "weighted" and (depth.stride is None or column.stride != 1):
            product = self._with_dense_right(product)
            _, depth, column = product.right_axes
        method = Method(
            shared_kernel(channelwise_ir, registers, reduction),
            Steps(1, depth.stride or 0, column.stride or 0, 0, _ALL_COLUMNS),
            Limits(_WHOLE_DEPTH if "max" in reduction else 256, cost=4),
            labels=address_of(labels) if labels else 0,
        )
        if reduction in ("max", "argmax"):
            element = index_element(registers.element) if reduction == "argmax" else None
            return self._drive(product, method._replace(result_element=element))
        return self._run(product, method)

    def _stays_in_cache(self, axes: Axes, itemsize: int) -> bool:
        reach = max((size * abs(stride) for size, stride in zip(*axes, strict=True)), default=0)
        return reach * itemsize <= self.target.l1_bytes // 2

    def _with_dense_right(self, product: Product) -> Product:
        """Copy the right operand; along a broadcast batch axis, only once."""
        right = product.right
        repeated = [axis for axis in range(product.batch_rank) if right.strides[axis] == 0]
        for axis in repeated:
            right = sliced(right, axis, 0, 1, 1)
        right = self.copy(right)
        for axis in repeated:
            right = sliced(right, axis, 0, 0, product.right.shape[axis])
        return product._replace(right=right)

    def _run(self, product: Product, method: Method) -> None:
        """Run a sum whole, or in spans whose partial results a second call adds up."""
        element, extents = product.left.element, product.extents
        if self.stressed:
            method = method.limited(depth=7)
        registers = Registers.of(element, self.target)
        spans = count_spans(extents, registers, _halves_keep_rows(product, method), self.stressed)
        if spans == 1:
            return self._drive(product, method)
        spans = ceil_div(extents.depth, ceil_div(extents.depth, spans))
        shape = product.epilogue.writes[0].shape
        partials = temporary((spans, *shape), element)
        first = product._replace(epilogue=Epilogue((), (partials,)))
        self._drive(first, method, spans)

        terms = permuted(partials, [*range(1, len(shape)), 0, len(shape)])
        unread = partials._replace(shape=(spans, shape[-1]), strides=(0, 0))
        strip = shared_kernel(channelwise_ir, registers, "sum")
        method = Method(strip, Steps(1, 0, 0, 0, _ALL_COLUMNS), Limits(spans, cost=4))
        return self._drive(Product(terms, unread, product.epilogue, 0, len(shape) - 1), method)

    def _drive(self, product: Product, method: Method, spans: int = 1) -> None:
        self.calls.append(driver_call(product, method, self.target, self.stressed, spans))

"""Turns a fused group into a loop kernel and the arguments of its call."""

import functools
import math
from collections.abc import Container, Hashable, Iterator

from twinstep.compiler.builder import reduction
from twinstep.compiler.fusion import Group, folds_rows
from twinstep.compiler.graph import Access, Kind, Node, Span
from twinstep.compiler.launch import Argument, Launch, Pointer, describe
from twinstep.compiler.loops import ir
from twinstep.compiler.loops.emit import kernel_text
from twinstep.compiler.loops.tiling import LONGEST_CHAIN, Pass, Tiling, in_register_order
from twinstep.compiler.native.loader import Kernel, load
from twinstep.compiler.native.target import Target
from twinstep.compiler.options import Options
from twinstep.compiler.strides import Shape, coalesce, dense_strides
from twinstep.framework.dtypes import float32
from twinstep.framework.followed import pinned

# A kernel touches each page of its stack frame on entry, so most take the smaller size.
_SCRATCH_SIZES = (0, 48 << 10, 384 << 10)
_LARGE_BATCH = 1 << 14


def lower_loops(
    group: Group,
    stored: Container[Node],
    in_place: bool,
    target: Target,
    options: Options,
    on_one_core: Container[Node] = (),
) -> Iterator[Launch]:
    """The calls that compute `group` and leave its `stored` nodes in memory.

    With `in_place`, a stored node may share memory with an operand that is read in step with it.
    The nodes `on_one_core` were computed without threads.
    """
    tiling = Tiling(group, target.vector_bytes, options)
    lowering = Lowering(group, tiling, stored, in_place)
    kernel, chunk = _load(pinned(lowering.kernel), target), tiling.chunk
    if chunk and not tiling.repays_moving:
        sources = (source for node in group.nodes for source in node.sources())
        if any(source in on_one_core and source.size >= group.trips for source in sources):
            chunk = 0
    yield Launch(kernel, lowering.arguments, tiling.items, chunk, describe(group, stored))
    for finish in lowering.finishes:
        yield from lower_loops(Group.of(finish), {finish}, False, target, options)


@functools.lru_cache(maxsize=2048)
def _load(kernel: ir.LoopKernel, target: Target) -> Kernel:
    return load(kernel_text(kernel, target), target)


def literal(node: Node, user: Node) -> int | None:
    """A scalar constant as a whole number, if knowing it makes the user's code better."""
    number = node.detail[0]
    if node.dtype.kind != "f" and user.op in ("floor_divide", "remainder"):
        return int(number) or None
    return (
        0
        if not any(node.detail.tobytes())
        else 1
        if number == 1 and not node.dtype.is_half
        else None
    )


class Lowering:
    """A group's `kernel` and `arguments`, and the `finishes` that fold its partial results."""

    def __init__(
        self, group: Group, tiling: Tiling, stored: Container[Node], in_place: bool
    ) -> None:
        self.arguments: list[Argument] = []
        self.finishes: list[Node] = []
        self._tiling, self._stored, self._in_place = tiling, stored, in_place
        self._layouts: list[ir.Layout] = []
        self._layout_numbers: dict[Hashable, int] = {}
        self._places: dict[Node, ir.Place] = {}
        self._scratch_bytes = 0
        self._body: list[ir.Statement] = []
        self._values: dict[Hashable, int] = {}
        sizes = zip(tiling.shape, tiling.counts, tiling.grains, strict=True)
        axes = tuple(ir.Axis(self._word(n), self._word(count), grain) for n, count, grain in sizes)
        stages = tuple(map(self._stage, tiling.passes))
        scratch = next(size for size in _SCRATCH_SIZES if size >= self._scratch_bytes)
        slabs = None
        if slab := tiling.slab:
            slabs = ir.Slabs(slab.axis, self._word(slab.length), slab.least)
        self.kernel = ir.LoopKernel(axes, tuple(self._layouts), stages, scratch, slabs)

    def _word(self, argument: Argument) -> ir.Word:
        self.arguments.append(argument)
        return ir.Word(len(self.arguments) - 1)

    def _layout(self, strides: Shape, tile_steps: Shape = (), scratch: bool = False) -> int:
        key = (strides, tile_steps, scratch)
        if key not in self._layout_numbers:
            self._layout_numbers[key] = len(self._layouts)
            within = tuple(step if step in (0, 1) else self._word(step) for step in strides)
            between = tuple(self._word(step) if step else 0 for step in tile_steps)
            self._layouts.append(ir.Layout(within, between, scratch))
        return self._layout_numbers[key]

    def _place(self, user: Node, access: Access) -> ir.Place:
        node, offset = access.node, access.offset
        base = offset if node.kind is Kind.IOTA else Pointer.into(node, offset)
        return ir.Place(self._word(base), self._layout(self._tiling.strides(user, access)))

    def _append(self, statement: ir.Statement) -> int:
        self._body.append(statement)
        return len(self._body) - 1

    def _stage(self, one: Pass) -> ir.Stage:
        self._body, self._values = [], {}
        for node in in_register_order(one.nodes):
            self._compute(node, one)
        if self._in_place:  # After every load, since these overwrite what the loads read.
            for node in one.nodes:
                if node.kind in (Kind.MAP, Kind.TAKE):
                    self._keep(node, one, "update")
        ragged = one.lanes > 1
        if ragged and any(statement.op in ir.ONCE_ONLY for statement in self._body):
            # Masks cost time, so only the axis that is likely the batch has them without need.
            axis, extent = one.loops[-1], self._tiling.shape[one.loops[-1]]
            is_batch = not (axis or self._in_place) and extent <= _LARGE_BATCH
            ragged = is_batch or bool(extent % one.lanes)
        return ir.Stage(one.loops, one.lanes, ragged, tuple(self._body))

    def _read(self, user: Node, access: Access) -> int:
        node = access.node
        if node.is_scalar_constant:
            number = literal(node, user)
            if number is not None:
                return self._append(ir.Statement("literal", node.dtype, detail=number))
            bits = int.from_bytes(node.detail.tobytes(), "little", signed=True)
            return self._append(ir.Statement("scalar", node.dtype, detail=self._word(bits)))
        key = node if node in self._values or node in self._places else access
        if key not in self._values:
            place = self._places.get(node) or self._place(user, access)
            op = "index" if node.kind is Kind.IOTA else "load"
            self._values[key] = self._append(ir.Statement(op, node.dtype, place=place))
        return self._values[key]

    def _compute(self, node: Node, one: Pass) -> None:
        operands = node.operands[1:] if node.kind is Kind.TAKE else node.operands
        args = tuple(self._read(node, access) for access in operands)
        statement = ir.Statement(node.op, node.dtype, args)
        if node.kind is Kind.TAKE:
            place = self._place(node, node.operands[0])
            statement = ir.Statement("load", node.dtype, args, place, self._word(node.detail))
        elif node.kind is Kind.REDUCE:
            statement = self._fold(node, args, one)
        elif node.kind is Kind.SCAN:
            assert node.span
            (axis,) = self._tiling.axes_of(node.span)
            statement = ir.Statement("scan", node.dtype, args, self._own_place(node), axis)
        elif node.target:
            op = "increase" if node.op == "add" else "update" if self._in_place else "store"
            jump = self._word(node.detail) if node.kind is Kind.SCATTER else 0
            statement = ir.Statement(op, node.dtype, args, self._place(node, node.target), jump)
        number = self._append(statement)
        if node.kind in (Kind.MAP, Kind.TAKE):
            self._values[node] = number
            if not self._in_place:
                self._keep(node, one, "store")

    def _keep(self, node: Node, one: Pass, op: str) -> None:
        if node in self._stored or node in self._tiling.crossing:
            place = self._home(node, one, one.loops)
            self._append(ir.Statement(op, node.dtype, (self._values[node],), place))

    def _own_place(self, node: Node) -> ir.Place:
        dims = [(node.size, 1)]
        if node.kind is Kind.REDUCE and node.span:
            extent, inner = node.span
            dims = [(node.size // inner, inner), (extent, 0), (inner, 1)]
        return self._place(node, Access(node, coalesce(dims)))

    def _home(self, node: Node, one: Pass, axes: Shape) -> ir.Place:
        """Where `node`, which varies along `axes`, waits for later passes and later kernels."""
        place = None if node in self._stored else self._scratch(node, one, axes)
        self._places[node] = place or self._own_place(node)
        return self._places[node]

    def _scratch(self, node: Node, one: Pass, axes: Shape, padding: int = 0) -> ir.Place | None:
        """Scratch for a tile's part of `axes`, in the order of the pass, if there is room."""
        tiling = self._tiling
        lengths = [tiling.longest(axis) if axis in axes else 1 for axis in range(len(tiling.shape))]
        if padding:
            lengths[axes[-1]] += -lengths[axes[-1]] % padding
        end = self._scratch_bytes + math.prod(lengths) * node.dtype.itemsize
        if end > _SCRATCH_SIZES[-1]:
            return None
        layout = self._layout(dense_strides(lengths, one.loops), scratch=True)
        place = ir.Place(self._word(self._scratch_bytes), layout)
        self._scratch_bytes = end + -end % 64
        return place

    def _fold(self, node: Node, args: tuple[int, ...], one: Pass) -> ir.Statement:
        assert node.span
        tiling = self._tiling
        axes, inner = tiling.axes_of(node.span), one.loops[-1]
        parts = math.prod(tiling.counts[axis] for axis in axes)
        if folds_rows(node):
            place = self._home(node, one, tuple(axis for axis in one.loops if axis not in axes))
        elif parts == 1:
            place = self._own_place(node)
        else:
            place = self._partial_place(node, axes, parts)
        is_long = (
            node.op == "add"
            and node.dtype is float32
            and inner in axes
            and tiling.longest(inner) > LONGEST_CHAIN * one.lanes
        )
        spare = None
        if inner not in axes and tiling.shape[inner] % one.lanes and not self._in_place:
            kept = tuple(axis for axis in one.loops if axis not in axes)
            spare = self._scratch(node, one, kept, one.lanes)
        fold = ir.Fold(node.op, axes, is_long, spare)
        return ir.Statement("fold", node.dtype, args, place, fold)

    def _partial_place(self, node: Node, axes: Shape, parts: int) -> ir.Place:
        """Memory with one result per block of the folded `axes`, which a later kernel folds."""
        assert node.span
        tiling = self._tiling
        partial = Node(Kind.EMPTY, "empty", node.dtype, node.size * parts)
        whole = Access(partial, ((partial.size, 1),))
        finish = reduction(node.op, whole, partial.size, Span(parts, node.span.inner))
        finish.home, finish.line = node.storage, node.line
        self.finishes.append(finish)
        everyone = range(len(tiling.shape))
        dense = dense_strides([(tiling.counts if a in axes else tiling.shape)[a] for a in everyone])
        steps = tuple(0 if a in axes else dense[a] for a in everyone)
        tile_steps = tuple(dense[a] if a in axes else 0 for a in everyone)
        return ir.Place(self._word(Pointer(partial)), self._layout(steps, tile_steps))

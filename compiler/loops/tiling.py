"""Chooses a loop kernel's passes, vector axes and tiles. Every choice depends on shapes alone."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from twinstep.compiler.fusion import Group, accesses
from twinstep.compiler.graph import Access, Kind, Node, Span
from twinstep.compiler.native.parts import MOST_CHUNKS, chunk_size
from twinstep.compiler.options import Options
from twinstep.compiler.strides import Shape, nest_shape, strides_for
from twinstep.framework.followed import as_one_step

# Vector instructions per element, roughly. Other ops count 1, and a load or a store 2.
_COSTS = {
    "divide": 4, "sqrt": 6, "exp": 16, "expm1": 20, "log": 24, "log1p": 28, "tanh": 24, "erf": 28,
    "sin": 32, "cos": 32, "atan2": 60, "pow": 100, "floor_divide": 60, "remainder": 60,
}  # fmt: skip
HEAVY = 16  # From this cost on, full vectors are worth gathering lane by lane.
_NARROWEST = 4
_WORTH_MORE_CODE = 1 << 19
LONGEST_CHAIN = 256  # The most float additions that one accumulator takes in a row.
_FOLDED_ROWS = 32  # Rows per partial result, at least, so that partial results stay small.
_FOLDED_TILES = 64  # Beyond this many tiles, each takes more rows instead.
_SLAB_BYTES = 128 << 10  # What the values that wait for a later pass should fit in.
_EVEN_BLOCKS = 8
_CHUNK_WORK = 4  # In units of the least work that threads share.
_PAGE_BYTES = 4096
_CACHE_WAYS = 4  # Half of the first-level cache's.
_gcd = as_one_step(math.gcd)


@dataclass
class Pass:
    """The nodes of one stage, and its loops: outermost first, the last `lanes` at a time."""

    nodes: list[Node]
    loops: Shape = ()
    lanes: int = 1


class Slab(NamedTuple):
    """The sizes of `ir.Slabs`."""

    axis: int
    length: int
    least: int


def cost(node: Node) -> int:
    """The work of one step of `node`, in rough vector instructions."""
    return _COSTS.get(node.op, 1) * (2 if node.dtype.itemsize == 8 else 1)


def in_register_order(nodes: list[Node]) -> list[Node]:
    """The nodes of one loop, each just before its first use, so that few values wait in registers.

    Of a node's operands, the one at the end of the longest chain comes first.
    """
    depths: dict[Node, int] = {}
    sources: dict[Node, list[Node]] = {}
    for node in nodes:
        inside = [access.node for access in node.operands if access.node in depths]
        sources[node] = sorted(inside, key=depths.__getitem__, reverse=True)
        depths[node] = 1 + depths[sources[node][0]] if inside else 0
    used = {source for each in sources.values() for source in each}
    ordered: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if node not in ordered:
            for source in sources[node]:
                visit(source)
            ordered[node] = None

    for node in nodes:
        if node not in used:
            visit(node)
    return list(ordered)


class Tiling:
    """The loop nest of a group, cut into `counts` blocks along each axis, at whole `grains`.

    The `crossing` nodes are computed in one of the `passes` and read in a later one.
    """

    def __init__(self, group: Group, vector_bytes: int, options: Options) -> None:
        self._group = group
        self.shape = nest_shape(group.cuts)
        self.row_axes = self.axes_of(Span(group.width, 1)) if group.width else ()
        self._across = self.axes_of(group.span) if group.span else ()
        self._ordered = group.head.kind in (Kind.SCAN, Kind.SCATTER)
        self.passes = _split_passes(group)
        for one in self.passes:
            self._vectorise(one, vector_bytes)

        inside = {node: one for one in self.passes for node in one.nodes}
        self.crossing = {
            access.node
            for node, one in inside.items()
            for access in node.operands
            if inside.get(access.node, one) is not one
        }
        streams = 1 + sum(
            access.node not in inside and access.node.size > 1
            for node in group.nodes
            for access in node.operands
        )
        work = sum(node.trips * cost(node) for node in group.nodes) + 2 * streams * group.trips
        threaded = work >= options.thread_work
        goal = options.row_tile if len(self.passes) > 1 else options.tile
        if self._across and len(self.passes) == 1:
            goal *= 4  # A tile takes many rows, which should still be read in long runs.
        if threaded:
            goal = min(goal, group.trips // 8)
        elif len(self.passes) == 1:
            goal = max(goal, options.thread_work)
        self.grains = tuple(map(self._lanes, range(len(self.shape))))
        self.counts = self._cut(goal, threaded)
        self.slab: Slab | None = None
        self.slab = self._cut_slabs(options)
        self.items = math.prod(self.counts)
        wanted = MOST_CHUNKS if options.stressed else work // (_CHUNK_WORK * options.thread_work)
        self.chunk = chunk_size(self.items, wanted) if threaded else 0
        self.repays_moving = wanted > 0  # Whether threads gain even if one core has the operands.

    def axes_of(self, span: Span) -> Shape:
        """The axes of the nest that make up `span`."""
        return tuple(
            axis
            for axis in range(len(self.shape))
            if span.inner <= math.prod(self.shape[axis + 1 :]) < span.inner * span.extent
        )

    def strides(self, node: Node, access: Access) -> Shape:
        """The strides over the nest of one of the node's maps."""
        repeats = self._group.trips // node.trips
        dims = (*access.dims, (repeats, 0)) if repeats > 1 else access.dims
        strides = strides_for(dims, self.shape)
        assert strides is not None
        return strides

    def longest(self, axis: int) -> int:
        """The most steps that a pass takes along `axis`."""
        if self.slab and self.slab.axis == axis:
            return self.slab.length + self.slab.least - 1
        units, rest = divmod(self.shape[axis], self.grains[axis])
        return -(-units // self.counts[axis]) * self.grains[axis] + rest

    def _vectorise(self, one: Pass, vector_bytes: int) -> None:
        shape, per_row = self.shape, one.nodes[0].trips != self._group.trips
        loops = [axis for axis in range(len(shape)) if not (per_row and axis in self.row_axes)]
        one.loops = tuple(loops)
        if not loops or (self._ordered and loops[-1] in self._across):
            return
        floats = [node.dtype.itemsize for node in one.nodes if node.dtype.kind == "f"]
        widest = max(floats or [node.dtype.itemsize for node in one.nodes])
        lanes = vector_bytes // max(widest, 4)
        total = sum(map(cost, one.nodes))
        enough = min(lanes, 2 * _NARROWEST if total >= HEAVY else _NARROWEST)
        inner = loops[-1]
        if shape[inner] < enough and not self._ordered:
            # Narrow rows: put several rows side by side in the lanes.
            inner = max(reversed(loops), key=lambda axis: min(shape[axis], 4 * lanes))
        extent = shape[inner]
        if per_row:
            lanes = lanes if extent >= lanes and self._group.width <= 256 else 1
        elif inner == loops[-1] and self._is_contiguous(one, inner):
            # Two or four vectors at a time hide the latency of folds and polynomials.
            lanes *= 2 if extent >= 8 * lanes or (inner and extent % (2 * lanes) == 0) else 1
            is_bare_fold = len(one.nodes) == 1 and one.nodes[0].kind is Kind.REDUCE
            is_long = total >= HEAVY and self._group.trips >= _WORTH_MORE_CODE
            if (is_bare_fold or is_long) and extent >= 16 * lanes:
                lanes *= 2
        one.loops = (*(axis for axis in loops if axis != inner), inner)
        one.lanes = min(lanes, 1 << extent.bit_length() - 1)

    def _is_contiguous(self, one: Pass, axis: int) -> bool:
        return all(
            self.strides(node, access)[axis] in (0, 1)
            and not (node.kind is Kind.TAKE and self.strides(node, node.operands[1])[axis])
            for node in one.nodes
            for access in accesses(node)
        )

    def _lanes(self, axis: int) -> int:
        return max((one.lanes for one in self.passes if one.loops[-1:] == (axis,)), default=1)

    def _cut_slabs(self, options: Options) -> Slab | None:
        """Slabs of the innermost axis that runs across rows, if a tile has several passes."""
        across = [axis for axis in range(len(self.shape)) if axis not in self.row_axes]
        if not (self.crossing and across):
            return None
        *outer, axis = across
        step_bytes = sum(node.nbytes for node in self.crossing) * self._group.width
        step_bytes *= math.prod(map(self.longest, outer))
        fitting = 1 if options.stressed else _SLAB_BYTES * self._group.trips // step_bytes
        least = self.grains[axis]
        return Slab(axis, max(1, min(fitting, self.longest(axis)) // least) * least, least)

    def _limits(self) -> list[int]:
        """The longest blocks for which the cache holds each line of a transposed operand."""
        limits = list(self.shape)
        for one in self.passes:
            for node in one.nodes:
                for access in accesses(node):
                    if not access.dims or access.dims[-1][1] in (0, 1):
                        continue
                    strides, inner = self.strides(node, access), one.loops[-1]
                    if 1 in strides and strides[inner] not in (0, 1):
                        # Lines a multiple of this far apart compete for the same few sets.
                        spacing = _gcd(strides[inner] * node.dtype.itemsize, _PAGE_BYTES)
                        lines = _CACHE_WAYS * _PAGE_BYTES // max(spacing, 512)
                        limits[inner] = min(limits[inner], max(lines, one.lanes))
        return limits

    def _cut(self, goal: int, threaded: bool) -> Shape:
        """How many blocks along each axis make tiles of about `goal` steps."""
        shape, axes = self.shape, range(len(self.shape))
        whole = self.row_axes + (self._across if self._ordered else ())
        lanes = self.grains
        blocks = [shape[axis] if axis in whole else lanes[axis] for axis in axes]
        if self._ordered:
            blocks[-1] = max(blocks[-1], min(shape[-1], 64))  # Threads keep to their own lines.
        limits = self._limits()

        folded = () if self._ordered else self._across

        def grow(axis: int, among: Shape, product: int) -> int:
            others = math.prod(blocks[other] for other in among if other != axis)
            return max(blocks[axis], min(limits[axis], product // others))

        rows = _FOLDED_ROWS
        if self.crossing and self._group.span:
            rows = min(LONGEST_CHAIN, max(rows, self._group.span.extent // _FOLDED_TILES))
        for axis in reversed(folded):
            blocks[axis] = grow(axis, folded, rows)
        chain = LONGEST_CHAIN * max((lanes[axis] for axis in folded), default=1)
        for axis in reversed(axes):
            block = grow(axis, tuple(axes), goal)
            blocks[axis] = min(block, grow(axis, folded, chain)) if axis in folded else block
        counts = [-(-shape[axis] // blocks[axis]) for axis in axes]
        if threaded and (outer := [axis for axis in axes if counts[axis] > 1]):
            # Threads can then take equal parts, which are the same rows from kernel to kernel.
            count = counts[outer[0]]
            counts[outer[0]] += -count % min(_EVEN_BLOCKS, 1 << (count - 1).bit_length())
        return tuple(min(counts[axis], shape[axis] // lanes[axis]) for axis in axes)


def _split_passes(group: Group) -> list[Pass]:
    """Even passes visit every element and odd ones every row; a fold is complete after its pass."""
    if not group.width:
        return [Pass(group.nodes)]
    number: dict[Node, int] = {}
    users: defaultdict[Node, list[Node]] = defaultdict(list)

    def gap(source: Node, user: Node) -> int:
        return 1 if source.trips != user.trips else 2 if source.kind is Kind.REDUCE else 0

    for node in group.nodes:
        sources = [access.node for access in node.operands if access.node in number]
        earliest = int(node.trips != group.trips)
        number[node] = max([earliest, *(number[source] + gap(source, node) for source in sources)])
        for source in sources:
            users[source].append(node)
    # A value that is computed in the pass that uses it needs no scratch memory.
    for node in reversed(group.nodes):
        if users[node] and node.kind is not Kind.REDUCE:
            number[node] = min(number[user] - gap(node, user) for user in users[node])
    return [
        Pass([node for node in group.nodes if number[node] == one])
        for one in sorted(set(number.values()))
    ]

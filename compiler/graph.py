"""The compiler's graph: flat buffers, and the strided maps through which they are read.

Reshape, transpose, slice and broadcast have no node. They only change a `View`.
"""

import enum
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from twinstep.compiler.strides import Dims, Shape, coalesce, dense_strides, strides_for
from twinstep.framework.dtypes import DType

CHECKS = frozenset({"check_index", "wrap_index", "check_divisor"})


class Kind(enum.IntEnum):
    """How a node gets its elements."""

    INPUT = enum.auto()  # detail: its position
    CONSTANT = enum.auto()  # detail: its contiguous array
    IOTA = enum.auto()  # Element i is i, so it needs no memory.
    EMPTY = enum.auto()  # Memory for writes, or for a host op, to fill.
    JOIN = enum.auto()  # The contents of `home` once everything in `after` has run.
    MAP = enum.auto()  # An elementwise op on `operands`.
    TAKE = enum.auto()  # operands: table, index; detail: the table's stride along the index
    REDUCE = enum.auto()  # Folds the `span` of its operand with `op`.
    SCAN = enum.auto()  # Running sum along the `span`.
    WRITE = enum.auto()  # Stores its operand at `target`, or adds it there if `op` is "add".
    SCATTER = enum.auto()  # operands: value, index; detail: as TAKE; in order along the `span`
    CONTRACTION = enum.auto()  # views: its inputs; detail: (attrs, result shape)
    RANDOM = enum.auto()  # views: the key
    HOST = enum.auto()  # views: its inputs; detail: the Instruction; fills the nodes in `after`


GIVEN = frozenset({Kind.INPUT, Kind.CONSTANT, Kind.IOTA})  # No kernel computes these.


class Span(NamedTuple):
    """The middle axis of a flat index read as [outer, extent, inner]."""

    extent: int
    inner: int


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """A flat array of `size` elements, computed by a loop of `trips` steps."""

    kind: Kind
    op: str
    dtype: DType
    size: int
    trips: int = 0
    operands: tuple["Access", ...] = ()
    views: tuple["View", ...] = ()
    after: tuple["Node", ...] = ()
    target: "Access | None" = None
    span: Span | None = None
    detail: Any = None
    home: "Node | None" = None  # The node whose memory this one shares.
    anchored: bool = False  # Laid out as an input is, and so likely to replace it.
    position: int = 0
    line: str = ""

    @property
    def storage(self) -> "Node":
        """The node that owns this one's memory."""
        return self.home or self

    @property
    def nbytes(self) -> int:
        """The size of the elements in bytes."""
        return self.size * self.dtype.itemsize

    @property
    def is_scalar_constant(self) -> bool:
        """Whether this is one known number."""
        return self.kind is Kind.CONSTANT and self.size == 1

    def sources(self) -> Iterator["Node"]:
        """The nodes that must be complete before this one is computed."""
        for access in self.operands:
            yield access.node
        for view in self.views:
            yield view.node
        yield from self.after

    def __repr__(self) -> str:
        return f"{self.op}#{self.position}"


class Access(NamedTuple):
    """Where each step of a flat loop finds its element of `node`."""

    node: Node
    dims: Dims
    offset: int = 0

    @property
    def is_identity(self) -> bool:
        """Whether step i finds element i, for every element."""
        size = self.node.size
        return not self.offset and self.dims == (((size, 1),) if size != 1 else ())

    def repeats_rows(self, width: int) -> bool:
        """Whether step i finds element i // width, for every element."""
        return self.dims == coalesce([(self.node.size, 1), (width, 0)])


class View(NamedTuple):
    """A tensor: a strided window on a node."""

    node: Node
    shape: Shape
    strides: Shape
    offset: int = 0

    @staticmethod
    def dense(node: Node, shape: Shape, order: Sequence[int] | None = None) -> "View":
        """All of `node`, with the axes nested as in `order` (row-major by default)."""
        return View(node, shape, dense_strides(shape, order))

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self.node.dtype

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    def access(self, order: Sequence[int] | None = None) -> Access:
        """How a loop over the axes in `order` (all of them by default) reads this view."""
        axes = range(len(self.shape)) if order is None else order
        dims = coalesce([(self.shape[axis], self.strides[axis]) for axis in axes])
        return Access(self.node, dims, self.offset)

    def broadcast(self, shape: Shape) -> "View":
        """This view repeated to `shape`."""
        if shape == self.shape:
            return self
        strides = (0,) * (len(shape) - len(self.shape)) + self.strides
        return View(self.node, shape, strides, self.offset)

    def transpose(self, perm: Sequence[int]) -> "View":
        """This view with its axes reordered."""
        shape, strides = tuple(self.shape[a] for a in perm), tuple(self.strides[a] for a in perm)
        return View(self.node, shape, strides, self.offset)

    def window(self, starts: Sequence[int], steps: Sequence[int], sizes: Sequence[int]) -> "View":
        """A slice along every axis."""
        offset = sum(start * stride for start, stride in zip(starts, self.strides, strict=True))
        strides = tuple(
            0 if size == 1 else step * stride
            for size, step, stride in zip(sizes, steps, self.strides, strict=True)
        )
        return View(self.node, tuple(sizes), strides, self.offset + offset)

    def reshape(self, shape: Shape) -> "View | None":
        """The same elements in another shape, or None if that needs a copy."""
        strides = strides_for(self.access().dims, shape)
        return None if strides is None else View(self.node, shape, strides, self.offset)

    def replace_axes(self, start: int, stop: int, shape: Shape, strides: Shape = ()) -> "View":
        """This view with other axes in place of `start` to `stop`; by default they repeat it."""
        return View(
            self.node,
            self.shape[:start] + shape + self.shape[stop:],
            self.strides[:start] + (strides or (0,) * len(shape)) + self.strides[stop:],
            self.offset,
        )


@dataclass
class Graph:
    """A bound program. Each output is all of a node that no other output shares."""

    inputs: list[Node]
    nodes: list[Node]
    outputs: list[View]

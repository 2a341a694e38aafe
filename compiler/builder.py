"""Builds the compiler's graph: chooses layouts, and makes each distinct node only once."""

import math
from collections.abc import Hashable, Sequence
from itertools import groupby
from typing import Any, cast

import numpy as np

from twinstep.compiler.graph import CHECKS, Access, Graph, Kind, Node, Span, View
from twinstep.compiler.strides import Shape, dense_strides, memory_order
from twinstep.framework.dtypes import DType, int64
from twinstep.framework.followed import Followed
from twinstep.framework.ops.checks import broadcast_shapes

_FEW_PARTS = 8


class GraphBuilder:
    """Appends nodes in dependency order. `line` is recorded on each new node."""

    def __init__(self) -> None:
        self.line = ""
        self._nodes: list[Node] = []
        self._known: dict[Hashable, Node] = {}
        self._always_run: list[Node] = []
        self._concats: dict[tuple[tuple[View, ...], int], View] = {}
        self._parts: dict[View, tuple[Sequence[View], int]] = {}

    def add(self, node: Node, key: Hashable = None, always_run: bool = False) -> Node:
        """Append `node`, or return the one that was appended under the same `key`."""
        if key is not None:
            known = self._known.setdefault(key, node)
            if known is not node:
                return known
        node.position, node.line = len(self._nodes), self.line
        self._nodes.append(node)
        if always_run:
            self._always_run.append(node)
        return node

    def finish(self, inputs: list[Node], outputs: list[View]) -> Graph:
        """The graph of what the outputs, the checks and the effects need."""
        live = {view.node for view in outputs} | set(self._always_run)
        for node in reversed(self._nodes):
            if node in live:
                live.update(node.sources())
        return Graph(inputs, [node for node in self._nodes if node in live], outputs)

    def constant(self, array: np.ndarray, dtype: DType) -> View:
        """A known array. Axes along which it is broadcast take no memory."""
        if array.size and 0 in array.strides:
            distinct = array[tuple(slice(None if stride else 1) for stride in array.strides)]
        else:
            distinct = array
        data = np.require(distinct, dtype.numpy, ["C", "A"]).reshape(-1)
        key = (dtype, data.tobytes()) if data.size <= 1 else None
        node = self.add(Node(Kind.CONSTANT, "constant", dtype, data.size, detail=data), key)
        return View.dense(node, distinct.shape).broadcast(array.shape)

    def full(self, shape: Shape, number: float, dtype: DType) -> View:
        """One number, repeated."""
        node = self.constant(np.array(number, dtype.numpy), dtype).node
        return View(node, shape, (0,) * len(shape))

    def iota(self, size: int) -> View:
        """The integers from 0 up to `size`."""
        return View.dense(self.add(Node(Kind.IOTA, "iota", int64, size), ("iota", size)), (size,))

    def size(self, size: Any) -> View:
        """A size as an int64. A followed one stays followed as an offset, but not as a constant."""
        if type(size) is Followed and size >= 0:
            return View(self.iota(size + 1).node, (), (), size)  # type: ignore[arg-type]
        return self.full((), size, int64)

    def map(self, op: str, dtype: DType, *views: View) -> View:
        """An elementwise op, laid out as its operands are and computed once per distinct value."""
        shape = views[0].shape
        if any(view.shape != shape for view in views):
            shape = cast(Shape, broadcast_shapes(*(view.shape for view in views)))
            views = tuple(view.broadcast(shape) for view in views)
        varies = [any(strides) for strides in zip(*(view.strides for view in views), strict=True)]
        order = [axis for axis in _shared_order(views, varies) if varies[axis]]
        size = math.prod(shape[axis] for axis in order)
        operands = tuple(view.access(order) for view in views)
        node = Node(Kind.MAP, op, dtype, size, size, operands)
        node.anchored = any(access.node.anchored and access.is_identity for access in operands)
        return View.dense(self.add(node, (op, dtype, operands), op in CHECKS), shape, order)

    def cast(self, view: View, dtype: DType) -> View:
        """`view` as another dtype."""
        return view if view.dtype is dtype else self.map("cast", dtype, view)

    def reshape(self, view: View, shape: Shape) -> View:
        """`view` in another shape, copied only if no strides can express that."""
        reshaped = view.reshape(shape)
        if reshaped is None:
            if view not in self._known:
                self._known[view] = self.copy(view).node
            return View.dense(self._known[view], shape)
        return reshaped

    def copy(self, view: View, order: Sequence[int] | None = None) -> View:
        """`view` in memory of its own, with the axes nested as in `order`."""
        access = view.access(order)
        if not access.is_identity and view.access(memory_order(view.strides)).is_identity:
            # Looping in the source's order lets the copy fuse with what computes the source.
            target = self.empty(view.shape, view.dtype, order)
            return self.write(target, [(target, view)])
        node = self.add(Node(Kind.MAP, "copy", view.dtype, view.size, view.size, (access,)))
        return View.dense(node, view.shape, order)

    def empty(self, shape: Shape, dtype: DType, order: Sequence[int] | None = None) -> View:
        """New memory, to be filled."""
        node = self.add(Node(Kind.EMPTY, "empty", dtype, math.prod(shape)))
        return View.dense(node, shape, order)

    def write(self, base: View, pieces: Sequence[tuple[View, View]], op: str = "write") -> View:
        """`base`, which nothing else may read, with each (window, value) stored or added."""
        writes = []
        for window, value in pieces:
            dense = all(stride or n == 1 for n, stride in zip(*value[1:3], strict=True))
            order = memory_order(value.strides if dense else window.strides)
            node = Node(Kind.WRITE, op, base.dtype, base.node.size, value.size)
            node.operands, node.target = (value.access(order),), window.access(order)
            node.after, node.home = (base.node,), base.node.storage
            writes.append(self.add(node))
        return self.join(base, writes)

    def join(self, base: View, writers: Sequence[Node]) -> View:
        """`base` once `writers` have run."""
        node = Node(Kind.JOIN, "join", base.dtype, base.node.size, home=base.node.storage)
        node.after = (base.node, *writers)
        return base._replace(node=self.add(node))

    def concat(self, views: Sequence[View], axis: int) -> View:
        """The views side by side. Each is written straight to its place."""
        key = tuple(views), axis
        if key in self._concats:
            return self._concats[key]
        shape = list(views[0].shape)
        shape[axis] = sum(view.shape[axis] for view in views)
        order = memory_order(max(views, key=lambda view: view.node.size).strides)
        base = self.empty(tuple(shape), views[0].dtype, order)
        pieces = []
        for window, view in _side_by_side(base, views, axis):
            # The kernels that store a few parts of an inner concatenation store them here too.
            is_nested = view in self._parts
            pieces += _side_by_side(window, *self._parts[view]) if is_nested else [(window, view)]
        result = self._concats[key] = self.write(base, pieces)
        if len(views) <= _FEW_PARTS:
            self._parts[result] = key
        return result

    def reduce(self, op: str, view: View, axes: Sequence[int]) -> View:
        """Fold `axes` with the elementwise `op`, keeping them with size 1."""
        while True:
            order = [axis for axis in memory_order(view.strides) if view.shape[axis] != 1]
            runs = [list(run) for folds, run in groupby(order, axes.__contains__) if folds]
            if not runs:
                return view
            # One node folds axes that are adjacent in memory; the innermost go first.
            extent = math.prod(view.shape[axis] for axis in runs[-1])
            inner = math.prod(view.shape[axis] for axis in order[order.index(runs[-1][-1]) + 1 :])
            node = reduction(op, view.access(order), view.size, Span(extent, inner))
            shape = tuple(1 if axis in runs[-1] else n for axis, n in enumerate(view.shape))
            view = View.dense(self.add(node, (op, node.operands, node.span)), shape, order)

    def scan(self, view: View, axis: int) -> View:
        """The running sum along `axis`."""
        node = Node(Kind.SCAN, "add", view.dtype, view.size, view.size, (view.access(),))
        node.span = Span(view.shape[axis], math.prod(view.shape[axis + 1 :]))
        return View.dense(self.add(node), view.shape)

    def take(self, table: View, index: View, axis: int) -> View:
        """The slices of `table` at `index`, which has been checked."""
        rows, spread = _indexed(table, index, axis)
        operands, stride = (rows.access(), spread.access()), table.strides[axis]
        node = Node(Kind.TAKE, "take", table.dtype, rows.size, rows.size, operands, detail=stride)
        return View.dense(self.add(node, ("take", operands, stride)), rows.shape)

    def scatter(self, op: str, view: View, index: View, updates: View, axis: int) -> View:
        """A copy of `view` with `updates` stored ("copy") or added ("add") at `index`."""
        key = ("scatter", op, view, index, updates, axis)
        if key in self._known:
            return View.dense(self._known[key], view.shape)
        base = self.copy(view)
        rows, spread = _indexed(base, index, axis)
        operands = (updates.broadcast(rows.shape).access(), spread.access())
        node = Node(Kind.SCATTER, op, view.dtype, view.size, rows.size, operands)
        node.span = Span(index.size, math.prod(view.shape[axis + 1 :]))
        node.target, node.detail = rows.access(), base.strides[axis]
        node.after, node.home = (base.node,), base.node.storage
        return base._replace(node=self.add(node, key))

    def opaque(
        self, kind: Kind, op: str, views: Sequence[View], result: Any, attrs: dict[str, Any]
    ) -> View:
        """The `result` (a TensorType) of a kernel that has a generator of its own."""
        size = math.prod(result.shape)
        node = Node(kind, op, result.dtype, size, size, views=tuple(views))
        node.detail = (attrs, result.shape)
        return View.dense(self.add(node, (op, node.views, repr(attrs))), result.shape)


def reduction(op: str, operand: Access, trips: int, span: Span) -> Node:
    """The node that folds `span` of a loop of `trips` steps."""
    dtype = operand.node.dtype
    return Node(Kind.REDUCE, op, dtype, trips // span.extent, trips, (operand,), span=span)


def _side_by_side(base: View, views: Sequence[View], axis: int) -> list[tuple[View, View]]:
    """Each view that has elements, after the window of `base` that it fills."""
    starts, steps, pieces = [0] * len(base.shape), [1] * len(base.shape), []
    for view in views:
        if view.size:
            pieces.append((base.window(starts, steps, view.shape), view))
        starts[axis] += view.shape[axis]
    return pieces


def _indexed(table: View, index: View, axis: int) -> tuple[View, View]:
    """The table's slice 0 and the index, both repeated to the shape of the slices taken."""
    rows = table.replace_axes(axis, axis + 1, index.shape)
    spread = View(index.node, rows.shape, (0,) * len(rows.shape), index.offset)
    return rows, spread.replace_axes(axis, axis + len(index.shape), index.shape, index.strides)


def _shared_order(views: Sequence[View], varies: list[bool]) -> Sequence[int]:
    """The order of axes in memory for an elementwise result."""
    plain = tuple(range(len(varies)))
    chosen = plain
    for view in views:
        if view.strides == dense_strides(view.shape) and not view.node.anchored:
            continue
        if [stride != 0 for stride in view.strides] == varies:
            order = memory_order(view.strides)
            if view.node.anchored:
                return order
            if chosen == plain:
                chosen = order
    return chosen

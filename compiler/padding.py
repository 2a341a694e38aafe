"""Sums of zero-padded windows, which are the gradients of slicing, without the padding.

Otherwise the gradient of `x[:, t]` in a loop over `t` would take quadratic time.
"""

from bisect import bisect
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from twinstep.compiler.builder import GraphBuilder
from twinstep.compiler.graph import View
from twinstep.compiler.strides import Shape, memory_order


class Piece(NamedTuple):
    """The operands of an `update_slice`, but for what is updated."""

    starts: Shape
    steps: Shape
    view: View

    def within(self, base: View) -> tuple[View, View]:
        """The window of `base` that this piece takes, and the piece's values."""
        return base.window(self.starts, self.steps, self.view.shape), self.view


@dataclass(frozen=True)
class Padded:
    """`zeros`, but for disjoint `pieces`. With an `axis`, they are slabs in order along it."""

    zeros: View
    pieces: tuple[Piece, ...]
    axis: int | None


def update(builder: GraphBuilder, base: View, piece: Piece) -> View | Padded:
    """`update_slice`, which waits to see whether it is summed if it only pads with zeros."""
    if not base.node.is_scalar_constant or any(base.node.detail.tobytes()):
        return _overwrite(builder, base, piece)
    short = [axis for axis, size in enumerate(piece.view.shape) if size != base.shape[axis]]
    is_slab = len(short) == 1 and set(piece.steps) == {1}
    return Padded(base, (piece,), short[0] if is_slab else None)


def _overwrite(builder: GraphBuilder, base: View, piece: Piece) -> View:
    leader = piece.view if base.node.size == 1 else base
    copy = builder.copy(base, memory_order(leader.strides))
    return builder.write(copy, [piece.within(copy)])


def add_padded(builder: GraphBuilder, first: View | Padded, second: Padded) -> View | Padded:
    """The sum of two values of one shape."""
    if isinstance(first, Padded):
        if merged := _merge_slabs(first, second):
            return merged
        first = fill_padding(builder, first)
    if first.node.op != "sum_of_windows":
        first = plus_zero(builder, first)
    total = builder.copy(first, memory_order(first.strides))
    total = builder.write(total, [piece.within(total) for piece in second.pieces], "add")
    total.node.op = "sum_of_windows"
    return total


def _merge_slabs(first: Padded, second: Padded) -> Padded | None:
    axis = first.axis
    if axis is None or axis != second.axis:
        return None
    fewer, more = sorted((first.pieces, second.pieces), key=len)
    pieces = list(more)
    for piece in fewer:
        at = bisect(pieces, piece.starts, key=lambda other: other.starts)
        pieces.insert(at, piece)
        for left, right in pairwise(pieces[max(at - 1, 0) : at + 2]):
            if left.starts[axis] + left.view.shape[axis] > right.starts[axis]:
                return None
    return Padded(first.zeros, tuple(pieces), axis)


def plus_zero(builder: GraphBuilder, view: View) -> View:
    """`view` added to zeros: -0.0 becomes 0.0."""
    if view.dtype.kind != "f":
        return view
    zero = builder.full((), 0, view.dtype)
    return builder.map("add", view.dtype, view, zero)


def fill_padding(builder: GraphBuilder, padded: Padded) -> View:
    """The view of a Padded."""
    zeros, axis = padded.zeros, padded.axis
    if axis is None:
        return _overwrite(builder, zeros, *padded.pieces)
    parts, end = [], 0
    for starts, _, view in padded.pieces:
        parts.append(zeros.replace_axes(axis, axis + 1, (starts[axis] - end,)))
        parts.append(plus_zero(builder, view) if len(padded.pieces) > 1 else view)
        end = starts[axis] + view.shape[axis]
    parts.append(zeros.replace_axes(axis, axis + 1, (zeros.shape[axis] - end,)))
    return builder.concat(parts, axis)

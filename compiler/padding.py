"""Sums of zero-padded slices, which are the gradients of slicing, as one concatenation.

Without this, the gradient of `x[:, t]` in a loop over `t` would take quadratic time.
"""

from bisect import bisect
from dataclasses import dataclass

from twinstep.compiler.builder import GraphBuilder
from twinstep.compiler.graph import View
from twinstep.compiler.strides import Shape


@dataclass(frozen=True)
class Padded:
    """`zeros`, but for disjoint `pieces`: (start along `axis`, view), in order."""

    zeros: View
    axis: int
    pieces: tuple[tuple[int, View], ...]


def pad(base: View, update: View, starts: Shape, steps: Shape) -> Padded | None:
    """`update_slice` as a Padded, if it pads with zeros along one axis."""
    short = [axis for axis, size in enumerate(update.shape) if size != base.shape[axis]]
    is_zero = base.node.is_scalar_constant and not any(base.node.detail.tobytes())
    if is_zero and len(short) == 1 and set(steps) == {1}:
        return Padded(base, short[0], ((starts[short[0]], update),))
    return None


def add_padded(first: object, second: object) -> Padded | None:
    """The sum of two values, if both are padded alike and no pieces overlap."""
    if not (isinstance(first, Padded) and isinstance(second, Padded)):
        return None
    if (first.zeros, first.axis) != (second.zeros, second.axis):
        return None
    fewer, more = sorted((first.pieces, second.pieces), key=len)
    pieces, axis = list(more), first.axis
    for start, view in fewer:
        at = bisect(pieces, start, key=lambda piece: piece[0])
        if at and pieces[at - 1][0] + pieces[at - 1][1].shape[axis] > start:
            return None
        if at < len(pieces) and start + view.shape[axis] > pieces[at][0]:
            return None
        pieces.insert(at, (start, view))
    return Padded(first.zeros, axis, tuple(pieces))


def fill_padding(builder: GraphBuilder, padded: Padded) -> View:
    """The view of a Padded."""
    zeros, axis = padded.zeros, padded.axis
    parts, end = [], 0
    for start, view in padded.pieces:
        if len(padded.pieces) > 1 and view.dtype.kind == "f":
            # The sum that this stands for turns -0.0 into 0.0.
            zero = builder.full((), 0, view.dtype)
            view = builder.map("add", view.dtype, view, zero)
        parts += [zeros.replace_axes(axis, axis + 1, (start - end,)), view]
        end = start + view.shape[axis]
    parts.append(zeros.replace_axes(axis, axis + 1, (zeros.shape[axis] - end,)))
    return builder.concat(parts, axis)

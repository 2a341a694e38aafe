"""Index arithmetic on strided layouts. Strides count elements, and are 0 on axes of size 1."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

Shape = tuple[int, ...]
Dims = tuple[tuple[int, int], ...]
"""A map from a flat row-major index to an offset: (extent, stride) pairs, outermost first."""


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> Shape:
    """Strides without gaps, with the axes nested as in `order` (row-major by default)."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        if shape[axis] != 1:
            strides[axis] = step
            step *= shape[axis]
    return tuple(strides)


def coalesce(pairs: Iterable[tuple[int, int]]) -> Dims:
    """The shortest form of a map, so that equal maps compare equal."""
    dims: list[tuple[int, int]] = []
    for extent, stride in pairs:
        if extent == 1:
            continue
        if dims and dims[-1][1] == extent * stride:
            dims[-1] = (dims[-1][0] * extent, stride)
        else:
            dims.append((extent, stride))
    return tuple(dims)


def strides_for(dims: Dims, shape: Sequence[int]) -> Shape | None:
    """The strides that give the map `dims` over `shape`, or None if there are none."""
    strides, remaining = [0] * len(shape), list(dims)
    left, step = 1, 0
    for axis in reversed(range(len(shape))):
        if shape[axis] == 1:
            continue
        if left == 1:
            left, step = remaining.pop()
        if left % shape[axis]:
            return None
        strides[axis] = step
        step *= shape[axis]
        left //= shape[axis]
    return tuple(strides)


def cuts_of(extents: Sequence[int]) -> set[int]:
    """Where nested loops of these extents cut a flat index: the products of the inner extents."""
    cuts, product = {1}, 1
    for extent in reversed(extents):
        product *= extent
        cuts.add(product)
    return cuts


def can_nest(cuts: set[int]) -> bool:
    """Whether one loop nest has all these cuts."""
    return all(outer % inner == 0 for inner, outer in pairwise(sorted(cuts)))


def nest_shape(cuts: set[int]) -> Shape:
    """The extents, outermost first, of the loop nest with these cuts."""
    pairs = pairwise(sorted(cuts, reverse=True))  # A followed size may be in it beside its equal.
    return tuple(outer // inner for outer, inner in pairs if outer != inner) or (1,)


def memory_order(strides: Sequence[int]) -> Shape:
    """The axes from largest stride to smallest. Axes of stride 0 keep their place."""
    moving = iter(sorted((a for a, s in enumerate(strides) if s), key=lambda a: -abs(strides[a])))
    return tuple(next(moving) if stride else axis for axis, stride in enumerate(strides))

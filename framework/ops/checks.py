"""What shape rules have in common. They raise plain errors, to which the caller adds the op."""

import itertools

from twinstep.framework.sizes import Extent, Shape, broadcast_sizes, differ
from twinstep.framework.types import TensorType

_KIND_NAMES = {"b": "bool", "i": "integer", "f": "floating-point", "c": "complex"}


def require_dtype(kinds: str, first: TensorType, *others: TensorType) -> None:
    """Require one dtype for all the operands, of one of these kinds."""
    if any(other.dtype is not first.dtype for other in others):
        raise TypeError("the inputs must have the same dtype")
    if first.dtype.kind not in kinds:
        allowed = " or ".join(_KIND_NAMES[kind] for kind in kinds)
        raise TypeError(f"the dtype must be {allowed}, not {first.dtype.name}")


def require_axis(x: TensorType, *axes: int) -> None:
    """Require axes that `x` has, counted from the front."""
    for axis in axes:
        if not 0 <= axis < x.ndim:
            raise ValueError(f"axis {axis} is not in [0, {x.ndim})")


def same_size(first: Extent, second: Extent, what: str) -> Extent:
    """Return the better known of two sizes that must be equal."""
    if differ(first, second):
        raise ValueError(f"{what} differ: {first} and {second}")
    return second if isinstance(second, int) else first


def same_shape(first: Shape, second: Shape, what: str = "the shapes") -> Shape:
    """Return the better known of two shapes that must be equal."""
    if len(first) != len(second) or any(map(differ, first, second)):
        raise ValueError(f"{what} differ: {list(first)} and {list(second)}")
    return tuple(same_size(a, b, what) for a, b in zip(first, second, strict=True))


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Return the shape that `shapes` broadcast to."""
    columns = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(map(broadcast_sizes, columns))[::-1]


def replaced(shape: Shape, axis: int, *sizes: Extent) -> Shape:
    """Return `shape` with `sizes` in the place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def reduced(shape: Shape, axes: tuple[int, ...], keepdim: bool) -> Shape:
    """Return the shape that is left after reducing over `axes`."""
    return tuple(1 if at in axes else n for at, n in enumerate(shape) if keepdim or at not in axes)

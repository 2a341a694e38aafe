"""The vocabulary of the case tables: operands, calls, and the awkward shapes and axes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from twinstep.check.cases.values import Domain, Shape, real
from twinstep.framework.dtypes import Array


@dataclass(frozen=True)
class T:
    """A tensor operand, by default of the case's dtype. A `fixed` one has no gradient."""

    shape: Shape
    domain: Domain = real
    dtype: str | None = None
    fixed: bool = False


@dataclass(frozen=True)
class Indices:
    """Positions in an axis of `size`, which repeat and are negative unless that is ruled out."""

    size: int | Shape
    negative: bool = True
    unique: bool = False

    def __call__(self, rng: np.random.Generator, shape: Shape) -> Array:
        """Draw them. With several sizes, the last axis holds one position for each."""
        if isinstance(self.size, int) and self.unique:
            order = rng.random((*shape[:-1], self.size)).argsort()
            return order[..., : math.prod(shape[-1:])].reshape(shape)
        high = np.maximum(self.size, 1)
        return np.asarray(rng.integers(-high * self.negative, high, shape))


def index(shape: Shape, size: int | Shape, dtype: str = "int64", **options: bool) -> T:
    """Return an operand of `Indices`."""
    return T(shape, Indices(size, **options), dtype)


def labels(shape: Shape, classes: int) -> T:
    """Return an operand of class numbers."""
    return index(shape, classes, negative=False)


def mask(shape: Shape) -> T:
    """Return a bool operand."""
    return T(shape, dtype="bool")


@dataclass(frozen=True)
class Form:
    """The arguments of one call. Any array or `T` among them becomes a tensor."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    raises: type[Exception] | None = None

    def raising(self, error: type[Exception]) -> Form:
        """Return this call as bad input, for which every lane must raise `error`."""
        return Form(self.args, self.kwargs, error)


def call(*args: Any, **kwargs: Any) -> Form:
    """Return the form of a call with these arguments."""
    return Form(args, kwargs)


def emptied(shape: Shape) -> list[Shape]:
    """Return `shape` with 0 in each position in turn."""
    return [(*shape[:axis], 0, *shape[axis + 1 :]) for axis in range(len(shape))]


def with_empties(*shapes: Shape) -> list[Shape]:
    """Return the shapes, and then the last one with 0 in each position."""
    return [*shapes, *emptied(shapes[-1])]


# 37 and 19 leave a tail after any number of whole vectors.
SHAPES = [(), (1,), (3,), (0,), (37,), (1, 1), (2, 3), (3, 19), (2, 1, 3), *with_empties((2, 3, 4))]
RANKED = SHAPES[1:]
FEW_SHAPES = [(), (3,), (0,), (2, 19), (2, 0, 3), (2, 3, 4)]
BROADCAST_PAIRS = [
    *((shape, shape) for shape in FEW_SHAPES),
    *itertools.permutations([(), (1,), (2, 3)], 2),
    ((37,), (3, 1)),
    ((2, 1, 3), (4, 1)),
    ((3,), (2, 2, 3)),
    ((1, 3), (0, 1)),
    ((2, 0), ()),
]


def axes_of(shape: Shape) -> list[int]:
    """Return each axis, counted from the front or the back in turn. 0-D has axes 0 and -1."""
    rank = len(shape)
    return (
        [axis - rank * (axis % 2) for axis in range(rank)]
        + [-1] * (rank % 2 or not rank)
        + [0] * (not rank)
    )


def along_axes(shapes: list[Shape] = SHAPES) -> Iterator[tuple[Shape, int]]:
    """Yield each shape with each of its axes."""
    return ((shape, axis) for shape in shapes for axis in axes_of(shape))


def size_at(shape: Shape, axis: int) -> int:
    """Return the size of an axis; that of 0-D is 1."""
    return shape[axis] if shape else 1


def resized(shape: Shape, axis: int, *sizes: int) -> Shape:
    """Return `shape` with `sizes` in the place of one axis."""
    axis %= len(shape)
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def each_shape(
    domain: Domain = real, *variants: dict[str, Any], shapes: list[Shape] = SHAPES
) -> list[Form]:
    """Return a call on one operand of each shape, for each set of keyword arguments."""
    return [call(T(shape, domain), **kwargs) for kwargs in variants or ({},) for shape in shapes]


def each_pair(first: Domain = real, second: Domain = real, **kwargs: Any) -> list[Form]:
    """Return a call on two operands for each pair of shapes that broadcast."""
    return [call(T(x, first), T(y, second), **kwargs) for x, y in BROADCAST_PAIRS]

"""The numbers in generated inputs: each op's domain, and the awkward values to mix in."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from twinstep.framework.dtypes import Array, DType

Shape: TypeAlias = tuple[int, ...]
Domain: TypeAlias = Callable[[np.random.Generator, Shape], Array]

_KINKS = (0.0, 0.0, 0.0, 1.0, 1.0, -1.0, 2.0, 0.5, -0.5, 3.0, -3.0, 6.0)
_SPECIAL = (np.nan, np.inf, -np.inf, -np.inf, 0.0)


def real(rng: np.random.Generator, shape: Shape) -> Array:
    """Any sign. Only this domain takes zeros, large magnitudes and offsets."""
    return np.asarray(rng.uniform(-2, 2, shape))


def nonzero(rng: np.random.Generator, shape: Shape) -> Array:
    """Any sign, and at least 1 in size, so that integers stay away from 0 too."""
    return np.asarray(positive(rng, shape) * rng.choice((-1, 1), shape))


def positive(rng: np.random.Generator, shape: Shape) -> Array:
    """From 1 to 3."""
    return np.asarray(rng.uniform(1.05, 3, shape))


def unit(rng: np.random.Generator, shape: Shape) -> Array:
    """Strictly between 0 and 1."""
    return np.asarray(rng.uniform(0.05, 0.95, shape))


def sparse(rng: np.random.Generator, shape: Shape) -> Array:
    """Any sign, with zeros among them."""
    return np.asarray(real(rng, shape) * (rng.random(shape) < 0.6))


def counts(rng: np.random.Generator, shape: Shape) -> Array:
    """From 0 to 3, and whole, so that most are equal to another."""
    return np.asarray(rng.integers(4, size=shape), float)


def masks(rng: np.random.Generator, shape: Shape) -> Array:
    """Either 0 or -inf, as is added to scores."""
    return np.asarray(rng.choice((0, -np.inf), shape))


def signed_zeros(rng: np.random.Generator, shape: Shape) -> Array:
    """Zeros of either sign, and a few ones."""
    return np.asarray(rng.choice((0.0, -0.0, -0.0, 1.0, -1.0), shape))


def crowded(rng: np.random.Generator, shape: Shape) -> Array:
    """Numbers that differ only in their signs and their last bits."""
    return np.asarray(signs(rng, shape) * (1 + rng.integers(99, size=shape) * 2.0**-52))


def signs(rng: np.random.Generator, shape: Shape) -> Array:
    """Either 1 or -1."""
    return np.asarray(rng.choice((-1.0, 1.0), shape))


def probabilities(rng: np.random.Generator, shape: Shape) -> Array:
    """Rows that sum to 1."""
    weights = unit(rng, shape)
    return np.asarray(weights / weights.sum(-1, keepdims=True))


def increasing(rng: np.random.Generator, shape: Shape) -> Array:
    """Sorted rows."""
    return np.sort(real(rng, shape))


def _rotation(rng: np.random.Generator, batch: Shape, size: int) -> Array:
    return np.asarray(np.linalg.qr(rng.normal(size=(*batch, size, size)))[0])


def matrices(rng: np.random.Generator, shape: Shape) -> Array:
    """Matrices of full rank whose singular values lie well apart."""
    *batch, rows, columns = shape
    middle = np.eye(rows, columns) * (1 + 0.5 * np.arange(columns))
    return _rotation(rng, tuple(batch), rows) @ middle @ _rotation(rng, tuple(batch), columns)


def definite(rng: np.random.Generator, shape: Shape) -> Array:
    """Symmetric positive definite matrices whose eigenvalues lie well apart."""
    root = matrices(rng, shape)
    return np.asarray(root @ root.mT)


def dominant(rng: np.random.Generator, shape: Shape) -> Array:
    """Matrices whose diagonal outweighs the rest, so that each triangle is invertible."""
    return np.asarray(real(rng, shape) / 4 + np.eye(shape[-1]) * (2 + np.arange(shape[-1])))


def draw(domain: Domain, shape: Shape, dtype: DType, style: str, rng: np.random.Generator) -> Array:
    """Return an array in `domain`. `style` is "plain", "ties", "large", "offset" or "special"."""
    values = domain(rng, shape)
    if dtype.kind == "b":
        return np.asarray(values > 0)
    if dtype.kind == "i":
        whole = np.asarray(values * 3 if domain is real else values).astype(np.int64)
        if style == "ties" and domain is real:
            whole = whole * (rng.random(shape) < 0.3)
        elif style == "large" and domain is real:
            limits = np.iinfo(dtype.numpy)
            ends = rng.choice(np.array([limits.min, limits.max, limits.max - 1]), shape)
            whole = np.where(rng.random(shape) < 0.5, ends, whole)
            if rng.random() < 0.3:  # a maximum or minimum then rests on its starting value
                whole = np.full(shape, rng.choice(np.array([limits.min, limits.max])))
        return np.asarray(whole if dtype.signed else np.abs(whole)).astype(dtype.numpy)
    if dtype.kind == "c" and domain is not definite:
        values = values + 1j * real(rng, shape) / (1 if domain is real else 8)
    if style == "special":
        share = rng.choice((0.3, 1.0))  # sometimes a whole row is -inf
        chosen = (
            rng.choice(_SPECIAL, shape)
            if share < 1
            else rng.choice((-np.inf, np.nan), p=(0.7, 0.3))
        )
        values = np.where(rng.random(shape) < share, chosen, values)
    elif domain is real and style == "ties":
        values = rng.choice(_KINKS, shape)
    elif domain in (positive, nonzero) and style == "ties":
        values = np.rint(values)
    elif domain is real and style == "large":
        values = values * 100
    elif domain is real and style == "offset":
        values = values + 1000
    return np.array(values).astype(dtype.numpy)


def strided(array: Array) -> Array:
    """Return the same values with the axes reversed in memory, running backwards, with gaps."""
    if not array.ndim:
        return array
    view = np.zeros([2 * size for size in array.shape[::-1]], array.dtype).T
    view = view[(slice(None, None, -2),) * array.ndim]
    view[...] = array
    return view

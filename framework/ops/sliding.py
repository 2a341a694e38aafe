"""The geometry of a window that slides over [batch, *spatial, channels], and its NumPy views."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypedDict

import numpy as np

from twinstep.framework.dtypes import Array
from twinstep.framework.sizes import Extent, Shape

# Past this many taps, a sum over them is kept in float64.
_SHORT_SUM = 64


class Slide(TypedDict):
    """How a window moves, per spatial axis. Negative padding crops."""

    strides: tuple[int, ...]
    padding: tuple[tuple[Any, Any], ...]
    dilations: tuple[int, ...]


def slid_shape(size: Shape, window: Shape, slide: Slide) -> Shape:
    """Return the number of places that the window takes along each spatial axis."""
    strides, padding, dilations = slide["strides"], slide["padding"], slide["dilations"]
    if not 0 < len(size) == len(window) == len(strides) == len(padding) == len(dilations):
        raise ValueError(
            "expected an input [batch, *spatial, channels], and for each spatial axis a window "
            "size, a stride, a pair of paddings and a dilation"
        )
    if any(isinstance(n, int) and n < 1 for n in (*window, *strides, *dilations)):
        raise ValueError("window sizes, strides and dilations must be at least 1")
    places: list[Extent] = []
    for extent, taps, stride, (before, after), dilation in zip(
        size, window, strides, padding, dilations, strict=True
    ):
        room, reach = extent + before + after, (taps - 1) * dilation + 1
        if isinstance(room, int) and isinstance(reach, int) and room < reach:
            raise ValueError(f"a window that spans {reach} does not fit a padded size of {room}")
        places.append((room - reach) // stride + 1)
    return tuple(places)


def padded(x: Array, padding: Sequence[tuple[int, int]], fill: float = 0) -> Array:
    """Return `x` with its spatial axes padded or cropped."""
    if not any(map(any, padding)):
        return x
    size = [n + sum(pair) for n, pair in zip(x.shape[1:-1], padding, strict=True)]
    result = np.full((len(x), *size, x.shape[-1]), fill, x.dtype)
    source, target = [slice(None)], [slice(None)]
    for n, (before, after) in zip(x.shape[1:-1], padding, strict=True):
        start = max(0, -before)
        kept = max(0, n + min(0, after) - start)
        source.append(slice(start, start + kept))
        target.append(slice(max(0, before), max(0, before) + kept))
    result[tuple(target)] = x[tuple(source)]
    return result


def tap_views(x: Array, window: Sequence[int], slide: Slide) -> Iterator[Array]:
    """Yield, for each tap in row-major order, what it sees of the padded `x` at every place."""
    for tap in np.ndindex(*window):
        axes = zip(x.shape[1:-1], window, tap, slide["strides"], slide["dilations"], strict=True)
        yield x[:, *(slice(i * d, n - (taps - 1 - i) * d, s) for n, taps, i, s, d in axes)]


def sum_dtype(x: Array, window: Sequence[int]) -> Any:
    """Return the dtype in which to add up one term per tap."""
    return x.dtype if math.prod(window) <= _SHORT_SUM else np.float64


def spread_taps(
    terms: Iterator[Array], like: Array, shape: Sequence[int], window: Sequence[int], slide: Slide
) -> Array:
    """Return an array of `shape` in which each tap's term is added where that tap looked."""
    padding = slide["padding"]
    size = [n + sum(pair) for n, pair in zip(shape[1:-1], padding, strict=True)]
    total = np.zeros((shape[0], *size, shape[-1]), sum_dtype(like, window))
    for view, term in zip(tap_views(total, window, slide), terms, strict=True):
        view += term
    unpadded = padded(total, [(-before, -after) for before, after in padding])
    return unpadded.astype(like.dtype, copy=False)


def first_real_taps(places: Sequence[int], window: Sequence[int], slide: Slide) -> Array:
    """Return, for each place of the window, its first tap that is not in the leading padding."""
    first = []
    for axis, count in enumerate(places):
        hidden = slide["padding"][axis][0] - np.arange(count) * slide["strides"][axis]
        tap = np.clip(-(-hidden // slide["dilations"][axis]), 0, window[axis] - 1)
        first.append(tap * math.prod(window[axis + 1 :]))
    return np.asarray(functools.reduce(np.add.outer, first), np.int32)

"""A line search for the strong Wolfe conditions: bracket a step, then narrow the bracket."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from twinstep.framework.dtypes import Array

_DECREASE, _CURVATURE, _MOST_TRIES = 1e-4, 0.9, 25


class Point(NamedTuple):
    """The loss, its slope along the line and its gradient, after a step of `length`."""

    length: float
    loss: float
    slope: float
    grad: Array


def _cubic_minimum(a: Point, b: Point, low: float, high: float) -> float:
    """Return where the cubic through two points is least, kept within [low, high]."""
    try:
        bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.length - b.length)
        root = math.copysign(math.sqrt(bend * bend - a.slope * b.slope), b.length - a.length)
        share = (b.slope + root - bend) / (b.slope - a.slope + 2 * root)
    except (ValueError, ZeroDivisionError):
        share = math.nan
    if math.isnan(share):
        return (low + high) / 2
    return min(max(b.length - (b.length - a.length) * share, low), high)


def strong_wolfe(
    probe: Callable[[float], Point], start: Point, length: float, resolution: float
) -> Point:
    """Return a point where the loss has fallen enough and flattened, or else the best one found.

    `length` is the first step to try, and steps closer than `resolution` count as equal.
    """

    def falls(point: Point) -> bool:
        return point.loss <= start.loss + _DECREASE * point.length * start.slope

    def is_flat(point: Point) -> bool:
        return abs(point.slope) <= -_CURVATURE * start.slope

    best, other = start, probe(length)
    for tries in range(_MOST_TRIES):
        if not falls(other) or (tries > 1 and other.loss >= best.loss):
            break
        if is_flat(other):
            return other
        if other.slope >= 0:
            break
        least = other.length + 0.01 * (other.length - best.length)
        best, other = other, probe(_cubic_minimum(best, other, least, other.length * 10))
    else:
        return other if other.loss < start.loss else start
    if other.loss < best.loss:
        best, other = other, best

    was_near_end = False
    for _ in range(tries, _MOST_TRIES):
        low, high = sorted((best.length, other.length))
        if high - low < resolution:
            break
        length, margin = _cubic_minimum(best, other, low, high), 0.1 * (high - low)
        near_end = min(high - length, length - low) < margin
        if near_end and (was_near_end or not low < length < high):  # force some progress
            length, near_end = min(max(length, low + margin), high - margin), False
        was_near_end, point = near_end, probe(length)
        if not falls(point) or point.loss >= best.loss:
            best, other = (point, best) if point.loss < best.loss else (best, point)
        elif is_flat(point):
            return point
        else:
            turned = point.slope * (other.length - best.length) >= 0
            best, other = point, best if turned else other
    return best

"""Convolution and pooling from slices and `dot`, for devices and formats that lack them."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Unpack

from twinstep.framework import dtypes
from twinstep.framework.operands import full
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops import reduce
from twinstep.framework.ops import window as ops
from twinstep.framework.ops.matmul import dot, swap_last
from twinstep.framework.ops.shape import concat, reshape, slice_, sum_to, transpose, update_slice
from twinstep.framework.ops.sliding import Slide, slid_shape
from twinstep.framework.registry import OPS
from twinstep.framework.sizes import Shape, derive, product
from twinstep.framework.tensor import Tensor


def _padded(x: Tensor, padding: Sequence[tuple[Any, Any]], fill: float = 0) -> Tensor:
    pairs = [(0, 0), *padding, (0, 0)]
    grown = [(derive("max", before, 0), derive("max", after, 0)) for before, after in pairs]
    shape, steps = x._type.shape, (1,) * x.ndim
    canvas = full(tuple(n + a + b for n, (a, b) in zip(shape, grown, strict=True)), fill, x.dtype)
    canvas = update_slice(canvas, x, starts=tuple(a for a, _ in grown), steps=steps)
    starts = tuple(derive("max", -before, 0) for before, _ in pairs)
    sizes = tuple(n + a + b for n, (a, b) in zip(shape, pairs, strict=True))
    return slice_(canvas, starts=starts, steps=steps, sizes=sizes)


def _taps(window: Shape, slide: Slide) -> Iterator[dict[str, Any]]:
    """Yield the starts and steps of what each tap sees of the padded input."""
    for tap in itertools.product(*map(range, window)):
        starts = map(operator.mul, tap, slide["dilations"])
        yield {"starts": (0, *starts, 0), "steps": (1, *slide["strides"], 1)}


def _seen(x: Tensor, window: Shape, slide: Slide, fill: float = 0) -> list[Tensor]:
    batch, *size, channels = x._type.shape
    sizes = (batch, *slid_shape(tuple(size), window, slide), channels)
    whole = _padded(x, slide["padding"], fill)
    return [slice_(whole, sizes=sizes, **tap) for tap in _taps(window, slide)]


def _spread(terms: Sequence[Tensor], size: Shape, window: Shape, slide: Slide) -> Tensor:
    """Add each tap's term where that tap looked."""
    batch, *_, channels = terms[0]._type.shape
    room = (n + a + b for n, (a, b) in zip(size, slide["padding"], strict=True))
    zeros = full((batch, *room, channels), 0, terms[0].dtype)
    pairs = zip(terms, _taps(window, slide), strict=True)
    total = _total(update_slice(zeros, term, **tap) for term, tap in pairs)
    return _padded(total, [(-before, -after) for before, after in slide["padding"]])


def _total(terms: Iterable[Tensor]) -> Tensor:
    return functools.reduce(ew.add, terms)


def _by_group(x: Tensor, groups: int) -> Tensor:
    *places, channels = x._type.shape
    return transpose(
        reshape(x, shape=(product(places), groups, channels // groups)), perm=(1, 0, 2)
    )


def _joined(grouped: Tensor, places: Shape) -> Tensor:
    groups, _, channels = grouped._type.shape
    return reshape(transpose(grouped, perm=(1, 0, 2)), shape=(*places, groups * channels))


def _matrices(weight: Tensor, groups: int) -> list[Tensor]:
    taps = itertools.product(*map(range, weight._type.shape[:-2]))
    return [_by_group(weight[tap], groups) for tap in taps]


def _mix(x: Tensor, matrix: Tensor) -> Tensor:
    return _joined(dot(_by_group(x, len(matrix)), matrix), x._type.shape[:-1])


def _conv(x: Tensor, weight: Tensor, *, groups: int, **slide: Unpack[Slide]) -> Tensor:
    return _total(map(_mix, _seen(x, weight._type.shape[:-2], slide), _matrices(weight, groups)))


def _conv_input_grad(
    y: Tensor, weight: Tensor, *, size: Shape, groups: int, **slide: Unpack[Slide]
) -> Tensor:
    terms = [_mix(y, swap_last(matrix)) for matrix in _matrices(weight, groups)]
    return _spread(terms, size, weight._type.shape[:-2], slide)


def _conv_weight_grad(
    x: Tensor, y: Tensor, *, window: Shape, groups: int, **slide: Unpack[Slide]
) -> Tensor:
    outputs = _by_group(y, groups)
    taps = [dot(swap_last(_by_group(seen, groups)), outputs) for seen in _seen(x, window, slide)]
    return _joined(concat(*taps, axis=1), (*window, taps[0]._type.shape[1]))


def _window_max(x: Tensor, *, window: Shape, **slide: Unpack[Slide]) -> Tensor:
    return functools.reduce(ew.maximum, _seen(x, window, slide, -math.inf))


def _window_argmax(x: Tensor, *, window: Shape, **slide: Unpack[Slide]) -> Tensor:
    best = _window_max(x, window=window, **slide)
    real = _seen(full(x._type.shape, True, dtypes.bool_), window, slide)
    chosen = full(best._type.shape, 0, dtypes.int32)
    for tap, seen in reversed(list(enumerate(_seen(x, window, slide)))):
        wins = real[tap] & ((seen == best) | (seen != seen))
        chosen = ew.where(wins, ew.number_like(chosen, tap), chosen)
    return chosen


def _window_scatter(
    y: Tensor, taps: Tensor, *, size: Shape, window: Shape, **slide: Unpack[Slide]
) -> Tensor:
    terms = [ew.masked(taps == tap, y) for tap in range(product(window))]
    return _spread(terms, size, window, slide)


OPS["sum_to"].fallback = sum_to  # by the time a device runs it, the sizes are known
reduce.require_elements.fallback = lambda x, *, axes: x  # its shape rule is all that it does
ops.conv.fallback = _conv
ops.conv_input_grad.fallback = _conv_input_grad
ops.conv_weight_grad.fallback = _conv_weight_grad
ops.window_max.fallback = _window_max
ops.window_argmax.fallback = _window_argmax
ops.window_scatter.fallback = _window_scatter

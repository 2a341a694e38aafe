"""Lower convolution and pooling: their windows are overlapping views, so they are products too."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Unpack, cast

import numpy as np

from twinstep.compiler.contraction.addressing import (
    Axes,
    Table,
    dense_strides,
    permuted,
    sliced,
    split,
)
from twinstep.compiler.contraction.channelwise import Reduction, index_element
from twinstep.compiler.contraction.copying import Border
from twinstep.compiler.contraction.interface import Emit, Epilogue, Operand
from twinstep.compiler.contraction.planner import CLASHING_BYTES, Planner
from twinstep.compiler.contraction.product import Product, map_operands
from twinstep.compiler.contraction.schedule import ceil_div
from twinstep.compiler.native.function import ELEMENT_BYTES, Function, Value
from twinstep.framework.ops.shape import inverse
from twinstep.framework.ops.sliding import Slide, first_real_taps, slid_shape

Sizes = tuple[int, ...]
_FEW_PLACES = 1024


def lower_conv(
    planner: Planner,
    x: Operand,
    weight: Operand,
    epilogue: Epilogue,
    *,
    groups: int,
    **slide: Unpack[Slide],
) -> None:
    """Add the calls of `conv`."""
    depthwise = _is_depthwise(weight.shape, groups)
    x = _padded(planner, x, slide["padding"], adjacent_channels=depthwise)
    windows = _windows(x, weight.shape[:-2], slide)
    _convolve(planner, windows, split(weight, len(weight.shape) - 1, groups), epilogue)


def lower_conv_input_grad(
    planner: Planner,
    y: Operand,
    weight: Operand,
    epilogue: Epilogue,
    *,
    size: Sizes,
    groups: int,
    **slide: Unpack[Slide],
) -> None:
    """Add the calls of `conv_input_grad`: a convolution for each phase of the strides."""
    rank = len(size)
    phases = _Phases(size, weight.shape[:-2], y.shape[1:-1], slide)
    y = _padded(planner, y, phases.padding, adjacent_channels=_is_depthwise(weight.shape, groups))
    # [*window, out per group, group, in per group]: the two channel axes trade their roles.
    weight = permuted(split(weight, rank + 1, groups), [*range(rank), rank + 2, rank + 1, rank])
    for phase in phases:
        outputs = map_operands(epilogue, phase.outputs)
        _convolve(planner, phase.windows(y), phase.taps(weight), outputs)


def lower_conv_weight_grad(
    planner: Planner,
    x: Operand,
    y: Operand,
    epilogue: Epilogue,
    *,
    window: Sizes,
    groups: int,
    **slide: Unpack[Slide],
) -> None:
    """Add the calls of `conv_weight_grad`, whose sum runs over the batch and the places."""
    rank = len(window)
    places, taps, group = range(rank + 1), range(rank + 1, 2 * rank + 1), 2 * rank + 1
    depthwise = _is_depthwise(epilogue.writes[0].shape, groups)
    x = _padded(planner, x, slide["padding"], adjacent_channels=depthwise)
    windows = split(_windows(x, window, slide), group, groups)
    if depthwise:
        left = permuted(windows, [*taps, group + 1, *places, group])
        return planner.reduce(Product(left, y, epilogue, 0, rank + 1), "weighted")
    left = permuted(windows, [group, *taps, group + 1, *places])
    epilogue = map_operands(epilogue, functools.partial(_groups_first, groups=groups))
    return planner.multiply(Product(left, _groups_first(y, groups), epilogue, 1, rank + 1))


def lower_window_max(
    planner: Planner, x: Operand, epilogue: Epilogue, *, window: Sizes, **slide: Unpack[Slide]
) -> None:
    """Add the calls of `window_max`."""
    _pool(planner, x, epilogue, "max", window, slide)


def lower_window_argmax(
    planner: Planner, x: Operand, epilogue: Epilogue, *, window: Sizes, **slide: Unpack[Slide]
) -> None:
    """Add the calls of `window_argmax`."""
    shape = epilogue.writes[0].shape
    if any(before for before, _ in slide["padding"]) or index_element(x.element) != "i32":
        table = first_real_taps(shape[1:-1], window, slide)
        first_taps = Operand(Table(table), 0, shape, (0, *dense_strides(table.shape), 0), "i32")
        emit, key = functools.partial(_skip_padding, epilogue.emit), (_skip_padding, epilogue.key)
        epilogue = Epilogue((first_taps, *epilogue.reads), epilogue.writes, key, emit)
    _pool(planner, x, epilogue, "argmax", window, slide)


def lower_window_scatter(
    planner: Planner,
    y: Operand,
    taps: Operand,
    epilogue: Epilogue,
    *,
    size: Sizes,
    window: Sizes,
    **slide: Unpack[Slide],
) -> None:
    """Add the calls of `window_scatter`, in which each result gathers the windows that chose it."""
    phases = _Phases(size, window, y.shape[1:-1], slide)
    # One table of offsets serves both inputs, so they must be laid out alike.
    unlike = y.strides != taps.strides
    y, taps = (_padded(planner, each, phases.padding, True, copy=unlike) for each in (y, taps))
    numbers = np.arange(math.prod(window), dtype=f"<i{ELEMENT_BYTES[y.element]}").reshape(window)
    for phase in phases:
        wanted = numbers[np.ix_(*(axis.taps for axis in phase.axes))]
        shape, strides = (*wanted.shape, y.shape[-1]), (*dense_strides(wanted.shape), 0)
        right = Operand(Table(wanted), 0, shape, strides, index_element(y.element))
        outputs = map_operands(epilogue, phase.outputs)
        product = Product(phase.windows(y), right, outputs, 0, len(size) + 1)
        planner.reduce(product, "matching", phase.windows(taps))


def _skip_padding(
    emit: Emit | None, fn: Function, result: Value, reads: Iterator[Value]
) -> Iterable[Value]:
    """Where the largest value is -inf, the padding ties with it but must not win."""
    if result.element != "i32":
        result = fn.convert("trunc", result, "i32")
    result = fn.intrinsic("smax", result, next(reads))
    return emit(fn, result, reads) if emit else [result]


def _is_depthwise(weight_shape: Sizes, groups: int) -> bool:
    return weight_shape[-2:] == (1, groups) and groups > 1


def _groups_first(operand: Operand, groups: int) -> Operand:
    """[..., channels] as [group, ..., channels per group]."""
    last = len(operand.shape) - 1
    return permuted(split(operand, last, groups), [last, *range(last), last + 1])


def _padded(
    planner: Planner,
    x: Operand,
    padding: Sequence[Border],
    adjacent_channels: bool,
    fill: float = 0,
    copy: bool = False,
) -> Operand:
    """A view of `x` padded or cropped, which is a copy where it has to be."""
    borders = [(0, 0)]
    for axis, (before, after) in enumerate(padding, 1):
        size, start = x.shape[axis], max(0, -before)
        kept = max(0, size + min(0, after) - start)
        x = sliced(x, axis, start, 1, kept)
        lead = min(max(0, before), size + before + after)
        borders.append((lead, size + before + after - kept - lead))
    borders.append((0, 0))
    if Axes.of(x, [-1]).stride != 1:
        if any(map(any, borders)):
            # Padding runs along memory, so the channels stay first for now.
            order = [0, len(x.shape) - 1, *range(1, len(x.shape) - 1)]
            x = planner.copy(permuted(x, order), [borders[axis] for axis in order], fill)
            x = permuted(x, inverse(order))
        return planner.copy(x) if adjacent_channels else x
    if not (copy or any(map(any, borders))):
        return x
    if x.shape[-1] * ELEMENT_BYTES[x.element] % CLASHING_BYTES == 0 and not adjacent_channels:
        borders[-1] = 0, 16  # Keeps neighbouring positions out of one another's cache sets.
    return sliced(planner.copy(x, borders, fill), len(x.shape) - 1, 0, 1, x.shape[-1])


def _overlapping(
    x: Operand, places: Sequence[int], window: Sizes, strides: Sizes, dilations: Sizes
) -> Operand:
    """[batch, *spatial, channels] as [batch, *places, *window, channels]."""
    batch, *spatial, channel = x.strides
    steps = [a * b for a, b in zip(spatial * 2, strides + dilations, strict=True)]
    shape = x.shape[0], *places, *window, x.shape[-1]
    return x._replace(shape=shape, strides=(batch, *steps, channel))


def _windows(x: Operand, window: Sizes, slide: Slide) -> Operand:
    """Every window of an input that is already padded."""
    places = slid_shape(x.shape[1:-1], window, {**slide, "padding": ((0, 0),) * len(window)})
    return _overlapping(x, cast(Sizes, places), window, slide["strides"], slide["dilations"])


def _convolve(planner: Planner, windows: Operand, weight: Operand, epilogue: Epilogue) -> None:
    """Multiply windows by [*window, in channels per group, group, out channels per group]."""
    *window, inputs, groups, outputs = weight.shape
    rank = len(window)
    if _is_depthwise((inputs, groups * outputs), groups):
        right = permuted(weight, [*range(rank), rank + 1])
        return planner.reduce(Product(windows, right, epilogue, 0, rank + 1), "weighted")
    depth = list(range(rank + 1))
    if math.prod(windows.shape[: rank + 1]) <= _FEW_PLACES:
        # Reordering the weights would cost as much as using them, so follow their memory order.
        depth.sort(key=lambda axis: -abs(weight.strides[axis]))
    order = [*range(rank + 2), *(rank + 2 + axis for axis in depth)]
    left = permuted(_groups_first(windows, groups), order)
    right = permuted(weight, [rank + 1, *depth, rank + 2])
    epilogue = map_operands(epilogue, functools.partial(_groups_first, groups=groups))
    return planner.multiply(Product(left, right, epilogue, 1, rank + 1))


def _pool(
    planner: Planner,
    x: Operand,
    epilogue: Epilogue,
    reduction: Reduction,
    window: Sizes,
    slide: Slide,
) -> None:
    x = _padded(planner, x, slide["padding"], adjacent_channels=True, fill=-math.inf)
    unread = x._replace(shape=(*window, x.shape[-1]), strides=(0,) * (len(window) + 1))
    product = Product(_windows(x, window, slide), unread, epilogue, 0, len(window) + 1)
    planner.reduce(product, reduction)


class _Positions(NamedTuple):
    """A range, whose `length` may be a followed size."""

    start: int
    step: int
    length: int


class _AxisPhase(NamedTuple):
    """Along one axis, the input positions that are equal modulo the stride.

    The same taps see all of them. Tap `taps[j]` sees the `i`th of them from the window's place
    `first_place + i + j * place_step`.
    """

    positions: _Positions
    taps: range
    first_place: int
    place_step: int

    @property
    def last_place(self) -> int:
        return self.first_place + self.positions.length - 1 + (len(self.taps) - 1) * self.place_step


def _axis_phases(size: int, taps: int, stride: int, before: int, dilation: int) -> list[_AxisPhase]:
    common = math.gcd(stride, dilation)
    phases = []
    for first in range(min(stride, size)):
        seeing = (t for t in reversed(range(taps)) if (first + before - t * dilation) % stride == 0)
        last_tap = next(seeing, -1)
        place = (first + before - last_tap * dilation) // stride
        chosen = range(last_tap, -1, -(stride // common))
        positions = _Positions(first, stride, ceil_div(size - first, stride))
        phases.append(_AxisPhase(positions, chosen, place, dilation // common))
    return phases


class _Phase(NamedTuple):
    """The input positions that one subset of the taps sees, and the padding before the places."""

    axes: tuple[_AxisPhase, ...]
    leads: Sizes

    def outputs(self, operand: Operand) -> Operand:
        for axis, (positions, *_) in enumerate(self.axes, 1):
            operand = sliced(operand, axis, *positions)
        return operand

    def taps(self, weight: Operand) -> Operand:
        for axis, phase in enumerate(self.axes):
            weight = sliced(weight, axis, phase.taps.start, phase.taps.step, len(phase.taps))
        return weight

    def windows(self, y: Operand) -> Operand:
        positions, taps, first_places, steps = zip(*self.axes, strict=True)
        for axis, (place, lead) in enumerate(zip(first_places, self.leads, strict=True), 1):
            y = sliced(y, axis, place + lead, 1, 0)
        window = tuple(map(len, taps))
        return _overlapping(
            y, [each.length for each in positions], window, (1,) * len(steps), steps
        )


class _Phases:
    """A strided window's transpose, as dense windows over its padded places."""

    def __init__(self, size: Sizes, window: Sizes, places: Sizes, slide: Slide) -> None:
        befores = [before for before, _ in slide["padding"]]
        self._axes = list(
            map(_axis_phases, size, window, slide["strides"], befores, slide["dilations"])
        )
        self.padding: list[Border] = []
        for count, phases in zip(places, self._axes, strict=True):
            seen = [phase for phase in phases if phase.taps]
            first = min([0, *(phase.first_place for phase in seen)])
            last = max([count - 1, *(phase.last_place for phase in seen)])
            self.padding.append((-first, last + 1 - count))

    def __iter__(self) -> Iterator[_Phase]:
        leads = tuple(before for before, _ in self.padding)
        return (_Phase(axes, leads) for axes in itertools.product(*self._axes))

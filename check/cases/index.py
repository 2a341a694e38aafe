"""Cases for reading and writing by index."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from twinstep.check.cases.forms import (
    FEW_SHAPES,
    RANKED,
    Form,
    T,
    along_axes,
    call,
    each_shape,
    index,
    labels,
    mask,
    resized,
    with_empties,
)
from twinstep.check.cases.shape import moving
from twinstep.check.cases.values import Shape, counts, real

_SOURCES = [(1,), (5,), (0,), (3, 19), *with_empties((2, 3, 4))]


def _lookups(*index_shapes: Shape) -> Iterator[Form]:
    for at, (shape, axis) in enumerate(along_axes(_SOURCES)):
        for picked in index_shapes if shape[axis] else [(0,)]:
            yield call(T(shape), index(picked, shape[axis], ("int64", "int32")[at % 2]), axis=axis)
    for axis in (0, 1):  # few of many wide rows, whose gradient the compiler keeps sparse
        yield call(T((13, 12, 8)), index((3,), 12), axis=axis)
    for bad in (3, -4):
        yield call(T((3, 2)), np.array([0, bad]), axis=0).raising(IndexError)


moving("gather", _lookups((), (0,), (1,), (7,)), np.take, unknown="all")
moving("index_select", _lookups((0,), (7,)), np.take, unknown="all")
moving(
    "gather_nd",
    [
        call(T(shape), index((*batch, depth), shape[:depth]))
        for shape in ((5,), (2, 3, 4), (2, 3, 0), (3, 1, 2))
        for depth in (1, 2)[: len(shape)]
        for batch in ((), (0,), (5,), (2, 2))
    ],
    lambda x, index: x[tuple(np.moveaxis(index, -1, 0))],
)
moving(
    "take_along_axis",
    [
        call(T(shape), index(resized(shape, axis, count), shape[axis]), axis)
        for shape, axis in along_axes(_SOURCES)
        for count in (1, 5)
        if shape[axis]
    ],
    np.take_along_axis,
)
moving(
    "take",
    [
        call(T((2, 3)), index(x, 6), mode=mode)
        for x in ((), (0,), (2, 5))
        for mode in ("raise", "wrap")
    ],
    np.take,
)
moving(
    "index_sample",
    [call(T((n, 4)), labels((n, k), 4)) for n, k in ((1, 1), (3, 6), (0, 2))],
    kinds="if",
)
moving("multiplex", [call([T((4, 3))] * 2, labels((4, 1), 2))], kinds="if")
moving("shard_index", [call(labels((n, 1), 20), 20, 2, 1) for n in (0, 5)], kinds="i")
moving(
    "masked_select", [call(T(shape), mask(shape)) for shape in FEW_SHAPES], lambda x, mask: x[mask]
)
moving("nonzero", each_shape(real, {}, {"as_tuple": True}, shapes=RANKED), kinds="bif", without=[])
moving("argwhere", each_shape(shapes=RANKED), np.argwhere, kinds="bif", without=[])
moving(
    "nn.functional.embedding",
    [
        call(labels(shape, 5), T((5, width)), padding_idx=padding)
        for shape in ((), (0,), (7,), (2, 3))
        for width, padding in ((19, None), (1, 2))
    ],
    kinds="f",
)
moving("nn.functional.one_hot", [call(labels(x, 4), 4) for x in FEW_SHAPES], kinds="i")
moving("nn.functional.sequence_mask", [call(labels(x, 4), 5) for x in FEW_SHAPES], kinds="i")


def _indexed(x: Any, key: Any) -> Any:
    """Index as NumPy does, except that a leading integer picks first, as it does in Paddle."""
    return x[key[0]][key[1:]] if type(key) is tuple and type(key[0]) is int else x[key]


def getitem(m: Any, x: Any, key: Any) -> Any:
    """Index a tensor."""
    return x[key]


def setitem(m: Any, x: Any, key: Any, value: Any) -> Any:
    """Assign to a part of a copy."""
    y = x.clone()
    y[key] = value
    return y


def write_through_view(m: Any, x: Any, key: Any, method: str, operand: Any) -> Any:
    """Change a part of a copy in place, through a view of it."""
    y = x.clone()
    getattr(y[key], method)(operand)
    return y


_ALL = slice(None)
_BASIC_KEYS = [
    *((shape, key) for shape in FEW_SHAPES for key in (..., None)),
    *((shape, key) for shape in FEW_SHAPES[1:] for key in (slice(1, None), slice(None, None, -2))),
    *(((2, 3, 4), key) for key in (-1, (1, -1, 2), (..., 0), (_ALL, slice(2, 1)), (0, None, _ALL))),
]
_ADVANCED_KEYS = [
    *(((2, 3), (_ALL, index(shape, 3))) for shape in ((), (0,), (5,), (2, 2))),
    *(((3, 19), index(shape, 3)) for shape in ((), (0,), (5,))),
    ((2, 3, 4), (index((5,), 2), _ALL, index((5,), 4))),
    ((2, 3, 4), (_ALL, index((2, 1), 3), index((3,), 4))),
    ((2, 3, 4), (1, _ALL, index((2,), 4))),
    ((3, 1, 2), (index((9,), 3), index((9,), 1))),
    *(((3, 19), index((5,), 3, narrow)) for narrow in ("int8", "int16")),
    ((2, 3, 4), mask((2, 3))),
    ((2, 3, 4), (_ALL, mask((3,)))),
    ((0, 3), mask((0, 3))),
]
_KEYS: list[tuple[Shape, Any]] = [*_BASIC_KEYS, *_ADVANCED_KEYS]
moving(
    "getitem",
    [
        *(call(T(shape), key) for shape, key in _KEYS),
        *(call(T((3,)), bad).raising(IndexError) for bad in (np.array([3]), [0, 3])),
    ],
    _indexed,
    function=getitem,
    unknown="all",
)
moving(
    "setitem",
    [
        *(call(T(shape), key, value) for shape, key in _KEYS for value in (1, T(()))),
        call(T((2, 3, 4)), (_ALL, 1), T((2, 4))),
        call(T((3, 4)), index((5,), 3), T((5, 4))),
        call(T((3,)), np.array([-4]), 1).raising(IndexError),
    ],
    function=setitem,
)
moving(
    "write_through_view",
    [
        call(T((2, 3, 4)), key, *write)
        for key in (slice(1), (_ALL, 1), (..., slice(None, None, 2)))
        for write in (("scale_", 3.0), ("add_", T(())))
    ],
    function=write_through_view,
    kinds="f",
)

_ROW_WRITES = [((5,), 3), ((5, 19), 7), ((2, 3, 4), 1), ((3, 2), 0), ((3, 0), 2)]
moving(
    "scatter",
    [
        call(T(shape), labels((count,), shape[0]), T((count, *shape[1:])), overwrite)
        for shape, count in _ROW_WRITES
        for overwrite in (True, False)
    ],
    kinds="if",
)
moving(
    "scatter_nd_add",
    [call(T(x), index((n, 1), x[:1]), T((n, *x[1:]))) for x, n in _ROW_WRITES],
    kinds="if",
)
moving(
    "scatter_nd",
    [call(index((n, 1), x[:1]), T((n, *x[1:])), list(x)) for x, n in _ROW_WRITES],
    kinds="if",
)
moving(
    "index_put",
    [
        call(T(x), (index((n,), x[0]),), T((n, *x[1:])), add)
        for x, n in _ROW_WRITES
        for add in (False, True)
    ],
    kinds="if",
)
_AXIS_WRITES = [
    (shape, axis, count) for shape, axis in along_axes(_SOURCES) if shape[axis] for count in (0, 5)
]
moving(
    "index_add",
    [call(T(x), index((n,), x[axis]), axis, T(resized(x, axis, n))) for x, axis, n in _AXIS_WRITES],
    kinds="if",
)
moving(
    "index_fill",
    [call(T(x), index((n,), x[axis]), axis, 2) for x, axis, n in _AXIS_WRITES],
    kinds="if",
)
_PLACED = [
    *((T(x), labels((2, 2), x[axis]), T((2, 2)), axis) for x, axis in (((2, 5), 1), ((3, 2), 0))),
    (T((9, 2), counts), labels((9, 3), 2), T((9, 3), counts), 1),  # with zeros and ties
]
_COMBINERS = ("mean", "amax", "amin")
moving(
    "put_along_axis",
    [
        call(*placed, how, keep)
        for placed in _PLACED
        for how in ("assign", "add", "mul", *_COMBINERS)
        for keep in (True, False)
    ],
    kinds="f",
)
moving("scatter_add", [call(x, axis, at, new) for x, at, new, axis in _PLACED], kinds="if")
moving(
    "scatter_reduce",
    [
        call(x, axis, at, new, how)
        for x, at, new, axis in _PLACED
        for how in ("sum", "prod", *_COMBINERS)
    ],
    kinds="f",
)
moving(
    "masked_scatter", [call(T(shape), mask(shape), T((40,))) for shape in FEW_SHAPES], kinds="if"
)
moving(
    "nn.functional.gather_tree",
    [call(labels((3, 2, 4), 9), labels((3, 2, 4), 4))],
    kinds="i",
    unknown="none",
)

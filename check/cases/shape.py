"""Cases for functions that only move elements."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from typing import Any, Unpack

import numpy as np

from twinstep.check.cases.case import Options, define
from twinstep.check.cases.forms import (
    BROADCAST_PAIRS,
    FEW_SHAPES,
    RANKED,
    SHAPES,
    Form,
    T,
    along_axes,
    call,
    each_shape,
    resized,
    with_empties,
)

_CUBES = with_empties((1, 1, 1), (2, 4, 6))
_WIDTHS = ("int8", "int32", "int64")
_FEW_RANKED = FEW_SHAPES[1:]


def moving(
    names: str, forms: Iterable[Form], by_numpy: Any = None, /, **options: Unpack[Options]
) -> None:
    """Define functions that take any dtype, and for which the size of the values means nothing."""
    defaults: Options = {"kinds": "bifc", "without": ["ties", "large", "offset", "int16"]}
    define(names, forms, **(defaults | {"reference": by_numpy} | options))


moving("clone assign", each_shape(), np.copy, unknown="all")
moving("ravel", each_shape(), np.ravel, unknown="all")
moving("t", each_shape(shapes=[shape for shape in SHAPES if len(shape) < 3]), np.transpose)
moving("matrix_transpose", each_shape(shapes=[(2, 3), *_CUBES]), np.matrix_transpose)
for rank in (1, 2, 3):
    moving(f"atleast_{rank}d", each_shape(shapes=FEW_SHAPES), getattr(np, f"atleast_{rank}d"))
moving(
    "reshape view",
    [
        *(call(T(shape), [1, math.prod(shape)]) for shape in SHAPES if 0 not in shape),
        *(call(T(shape), [-1]) for shape in SHAPES),
        call(T((1, 1)), []),
        call(T((2, 3, 4)), [0, -1]),
        call(T((2, 3, 4)), [4, 3, 2]),
        call(T((0, 3)), [3, 0]),
    ],
    unknown="none",
)
moving("view_as", [call(T((2, 6)), T((3, 4), fixed=True)), call(T(()), T((1,), fixed=True))])
moving(
    "transpose permute",
    [
        call(T(shape), list(perm))
        for shape in ((), (3,), (19, 37), (2, 0, 3), (2, 3, 4))
        for perm in itertools.permutations(range(len(shape)))
    ],
    np.transpose,
    unknown="all",
)
moving(
    "moveaxis",
    [call(T(x), a, b) for x in _CUBES for a, b in ((0, -1), ([0, 1], [2, 0]))],
    np.moveaxis,
)
moving(
    "flatten",
    [*each_shape(), *(call(T(x), *axes) for x in _CUBES for axes in ((1, -1), (0, 1), (1, 1)))],
    unknown="all",
)
moving("unflatten", [call(T(x), 1, sizes) for x in ((2, 6), (0, 6)) for sizes in ([2, 3], [-1, 2])])
moving("squeeze", [*each_shape(), *(call(T(x), axis) for x, axis in along_axes())], unknown="none")
moving(
    "unsqueeze",
    [call(T(shape), axis) for shape in FEW_SHAPES for axis in (0, -1, [0, 1])],
    np.expand_dims,
    unknown="all",
)
_SPREAD = [(x, list(np.broadcast_shapes(x, y))) for x, y in BROADCAST_PAIRS]
moving("broadcast_to expand", [call(T(x), shape) for x, shape in _SPREAD], np.broadcast_to)
moving(
    "expand_as", [call(T(x), T(tuple(shape), fixed=True)) for x, shape in _SPREAD], unknown="all"
)
moving(
    "broadcast_tensors",
    [call([T(x), T(y)]) for x, y in BROADCAST_PAIRS],
    lambda arrays: np.broadcast_arrays(*arrays),
)
moving("tile", [call(T(x), times) for x in FEW_SHAPES for times in ([], [2], [2, 1, 3])], np.tile)
moving(
    "concat",
    [
        call([T(resized(shape, axis, size)) for size in sizes], axis)
        for shape, axis in along_axes(_FEW_RANKED)
        for sizes in ((2,), (1, 0, 19))
    ],
    np.concatenate,
    unknown="all",
)
moving(
    "stack",
    [call([T(x)] * 3, axis) for x in FEW_SHAPES for axis in (0, -1)],
    np.stack,
    unknown="all",
)
for name in ("hstack", "vstack", "dstack", "column_stack"):
    moving(name, [call([T(shape)] * 2) for shape in FEW_SHAPES], getattr(np, name))
moving(
    "split",
    [
        call(T(resized(shape, axis, 6)), sections, axis)
        for shape, axis in along_axes(_FEW_RANKED)
        for sections in (3, [1, -1, 2])
    ],
    lambda x, sections, axis: np.split(x, 3 if sections == 3 else [1, 4], axis),
)
moving("chunk", [call(T(x), 2, axis) for x, axis in along_axes(_CUBES[1:]) if x[axis]], np.split)
moving(
    "tensor_split",
    [call(T(x), parts, axis) for x, axis in along_axes(_CUBES[1:3]) for parts in (3, [1, 5])],
    np.array_split,
    unknown="none",
)
for name in ("hsplit", "vsplit", "dsplit"):
    moving(
        name, [call(T((2, 4, 6)), parts) for parts in (2, [1])], getattr(np, name), unknown="none"
    )
moving(
    "unbind unstack",
    [call(T(x), axis) for x, axis in along_axes(RANKED) if 0 < x[axis] < 5],
    lambda x, axis: np.unstack(x, axis=axis),
    unknown="none",
)
moving("flip", [call(T(x), [axis]) for x, axis in along_axes(RANKED)], np.flip, unknown="all")
moving(
    "roll",
    [
        *(call(T(x), shift, axis) for x, axis in along_axes(_FEW_RANKED) for shift in (1, -7)),
        *(call(T(x), 2) for x in _FEW_RANKED),
        call(T((2, 3, 4)), [1, -1], [0, 2]),
    ],
    np.roll,
)
moving("rot90", [call(T(x), k, [0, 2]) for x in _CUBES[1:3] for k in (-1, 0, 1, 2)], np.rot90)
moving(
    "slice",
    [call(T(x), [0, 2], *ends) for x in _CUBES for ends in (([0, 1], [1, -1]), ([1, -9], [9, 2]))],
    lambda x, _, starts, ends: x[starts[0] : ends[0], :, starts[1] : ends[1]],
    unknown="all",
)
moving(
    "strided_slice",
    [call(T(x), [2], [a], [b], [step]) for x in _CUBES for a, b, step in ((0, 9, 2), (-1, 0, -2))],
    lambda x, _, starts, ends, steps: x[..., starts[0] : ends[0] : steps[0]],
)
moving("crop", [call(T((3, 5)), [2, 2], offsets) for offsets in ([0, 0], [1, 3])])
moving("narrow", [call(T((3, 5)), axis, 1, length) for axis in (0, -1) for length in (0, 2)])
moving(
    "unfold",
    [call(T(x), -1, size, step) for x in ((6,), (2, 7), (0, 6)) for size, step in ((2, 2), (3, 1))],
)
moving("meshgrid", [call(T(x), T(y)) for x, y in (((2,), (3,)), ((), (3,)), ((0,), (1,)))])
moving(
    "nn.functional.pad",
    [
        *(call(T(x), [1, 2] * len(x), value=1) for x in _FEW_RANKED),
        *(
            call(T(shape), pad, mode, data_format=layout)
            for mode in ("constant", "reflect", "replicate", "circular")
            for shape, pad, layout in (
                ((2, 3, 4), [1, 2], "NCL"),
                ((2, 4, 3, 2), [2, 0, 1, 1], "NHWC"),
                ((0, 2, 3, 3), [1, 1, 0, 2], "NCHW"),
                ((1, 2, 3, 3, 3), [1, 0, 0, 1, 2, 2], "NCDHW"),
            )
        ),
    ],
    kinds="if",
)
moving("nn.functional.zeropad2d", [call(T((n, 2, 3, 1)), [1, 0, 2, 1]) for n in (0, 2)], kinds="if")
define(
    "numel rank shape is_empty",
    each_shape(shapes=FEW_SHAPES),
    order=0,
    unknown="all",
    without=["ties", "large", "offset", "special"],
)
_MATRICES = [(1, 1), (3, 19), (0, 3), (2, 4, 3)]
_DIAGONALS = [call(T(shape), offset) for shape in _MATRICES for offset in (0, 1, -2, 30)]
for name in ("tril", "triu", "diagonal"):
    moving(name, _DIAGONALS, getattr(np, name))
moving("trace", _DIAGONALS, np.trace, kinds="if")
for name in ("diag", "diagflat"):
    moving(name, [call(T(x), k) for x in ((0,), (3,), (2, 3)) for k in (0, -1)], getattr(np, name))
moving("diag_embed", [call(T(x), k, *axes) for x in _FEW_RANKED for k, *axes in ((0,), (-1, 1, 0))])
moving("diagonal_scatter", [call(T((3, 4)), T((n,)), k) for n, k in ((3, 0), (2, 2), (1, -2))])
moving("select_scatter", [call(T((2, 3, 4)), T((2, 4)), 1, at) for at in (0, -1)])
moving(
    "slice_scatter", [call(T((2, 7)), T((2, n)), [1], [1], [6], [k]) for n, k in ((5, 1), (3, 2))]
)
moving("block_diag", [call([T(x), T((2, 3))]) for x in ((), (2,), (0, 2), (1, 2))])
moving("cartesian_prod", [call([T((n,)), T((3,))]) for n in (0, 1, 2)])
moving(
    "vander",
    [call(T((n,)), columns) for n in (0, 3) for columns in (None, 1, 4)],
    np.vander,
    kinds="if",
    unknown="none",
)
moving(
    "repeat_interleave",
    [
        *(
            call(T(shape), 2, axis)
            for shape, axis in [*along_axes(_FEW_RANKED), ((), None), ((2, 3), None)]
        ),
        call(T((2, 3)), np.array([2, 0, 1]), 1),
    ],
    np.repeat,
)
moving(
    "as_strided",
    [call(T((12,)), shape, steps) for shape, steps in (([3, 4], [1, 3]), ([4, 3], [2, 1]))],
    unknown="none",
)


def reinterpret(m: Any, x: Any, dtype: str) -> Any:
    """Read the same bytes as another dtype."""
    return m.view(x, dtype)


moving(
    "reinterpret",
    [
        *(call(T((3, 8), dtype=x), to) for x, to in itertools.product(_WIDTHS, repeat=2)),
        *(call(T(x, dtype="int32"), "float32") for x in FEW_SHAPES),
        *(call(T(x, dtype="int32"), "int64") for x in ((2,), (3, 2, 4), (2, 0))),
        *(call(T(x, dtype="int32"), "int64").raising(ValueError) for x in ((), (2, 3), (1,))),
        call(T((2, 3), dtype="int8"), "int32").raising(ValueError),
    ],
    lambda x, dtype: np.array(x, order="C").view(dtype),
    function=reinterpret,
    kinds="if",
    unknown="all",
)

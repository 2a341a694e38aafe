"""Seeded random Programs of primitives, compiled, against the op-by-op NumPy kernels."""

import contextlib
import dataclasses
import math
import os

import numpy as np
import pytest

import twinstep  # noqa: F401
from twinstep.compiler.native.target import host
from twinstep.compiler.options import numpy_only, stressed
from twinstep.compiler.runner import Runner
from twinstep.framework.builder import Builder
from twinstep.framework.context import using
from twinstep.framework.dtypes import as_dtype
from twinstep.framework.interpreter import interpret
from twinstep.framework.registry import OPS
from twinstep.framework.types import type_of

# TWINSTEP_TEST_SEEDS=0:5000 searches further.
SEEDS = range(*map(int, os.environ.get("TWINSTEP_TEST_SEEDS", "0:40").split(":")))
SIZES = [1, 2, 3, 4, 5, 8, 9, 16, 17, 33, 64, 70]


class RandomProgram:
    """Values stay small whole numbers, so every order of summation gives the same bits."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.dtype = as_dtype(
            self.pick(["float32"] * 4 + ["float64", "int32", "int64", "uint8", "int8", "float16"])
        )
        self.builder, self.arrays, self.pool = Builder(), [], []
        shape = [self.pick([*SIZES, 0] if seed % 8 == 0 else SIZES) for _ in range(rng.integers(5))]
        if shape and seed % 5 == 0:
            shape[rng.integers(len(shape))] = self.pick([300, 1031, 4100])
        while math.prod(shape) > 90000:
            shape[rng.integers(len(shape))] = 2
        moves = [getattr(self, name) for name in dir(self) if name.startswith("move_")]
        moves += [self.move_binary] * 4 + [self.move_normalise, self.move_reduce]
        with using(mode=self.builder, recording=False):
            self.pool.append(self.input(shape))
            for _ in range(rng.integers(2, 24)):
                x = self.pick(self.pool[-3:] if rng.random() < 0.8 else self.pool)
                result = self.pick(moves)(x)
                if result is not None and result._type.size <= 100000:
                    self.pool.append(result)
        self.program = self.builder.program
        chosen = [self.pool[-1], *(self.pick(self.pool) for _ in range(rng.integers(6)))]
        self.program.outputs = [x._data for x in chosen]
        self.overwrite = {}
        for at, out in enumerate(self.program.outputs):
            free = [
                position
                for position, var in enumerate(self.program.inputs)
                if var.type is out.type and position not in self.overwrite.values()
            ]
            if free and rng.random() < 0.7:
                self.overwrite[at] = self.pick(free)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def feed(self, array):
        if self.rng.random() < 0.1:
            return self.builder.constant(array)
        self.arrays.append(np.asfortranarray(array) if array.ndim > 1 else array)
        return self.builder.add_input(type_of(array))

    def input(self, shape):
        array = np.array(self.rng.integers(-3, 4, shape)).astype(self.dtype.numpy)
        if self.dtype.kind == "f" and array.size > 50 and self.rng.random() < 0.1:
            array.flat[self.rng.integers(array.size)] = np.nan
        return self.feed(array)

    def scalar(self, number):
        return self.builder.constant(np.array(number).astype(self.dtype.numpy))

    def partner(self, x):
        alike = [y for y in self.pool if y._type is x._type]
        if alike and self.rng.random() < 0.5:
            return self.pick(alike)
        return self.input([n if self.rng.random() < 0.7 else 1 for n in x.shape])

    def bounded(self, x):
        return OPS["minimum"](
            OPS["maximum"](x, self.scalar(-5 * self.dtype.signed)), self.scalar(7)
        )

    def axis(self, x):
        return int(self.rng.integers(x.ndim))

    def window(self, x):
        parts = []
        for n in x.shape:
            whole = self.rng.random() < 0.5 or not n
            step = 1 if whole else self.pick([1, 1, 2, -1, -3])
            start = 0 if whole else int(self.rng.integers(n))
            most = len(range(start, n if step > 0 else -1, step))
            parts.append((start, step, most if whole else int(self.rng.integers(1, most + 1))))
        return [tuple(part[at] for part in parts) for at in range(3)]

    def index(self, size):
        shape = self.pick([(), (1,), (5,), (19,), (2, 9)])
        dtype = self.pick([np.int32, np.int64])
        return self.feed(np.array(self.rng.integers(-size, size, shape), dtype))

    def move_binary(self, x):
        op = self.pick(["add", "subtract", "multiply", "maximum", "minimum"])
        y = self.partner(x) if self.rng.random() < 0.8 else self.scalar(self.pick([0, 1, 2]))
        return self.bounded(OPS[op](x, y)) if op == "multiply" else OPS[op](x, y)

    def move_where(self, x):
        condition = OPS[self.pick(["less_than", "equal"])](x, self.partner(x))
        return OPS["where"](condition, self.partner(x), OPS["neg"](x))

    def move_reduce(self, x):
        axes = tuple(axis for axis in range(x.ndim) if self.rng.random() < 0.5)
        op = OPS[self.pick(["reduce_sum", "reduce_sum", "reduce_max", "reduce_min"])]
        return self.bounded(op(x, axes=axes, keepdim=bool(self.rng.integers(2))))

    def move_normalise(self, x):
        axes = tuple(range(int(self.rng.integers(x.ndim + 1)), x.ndim))
        folded = OPS[self.pick(["reduce_sum", "reduce_max"])](x, axes=axes, keepdim=True)
        return OPS["subtract"](x, OPS["remainder"](folded, self.scalar(5)))

    def move_position(self, x):
        if x.ndim and x._type.size:
            found = OPS[self.pick(["argmax", "argmin"])](x, axis=self.axis(x), keepdim=True)
            return OPS["cast"](found, dtype=self.dtype)

    def move_cumsum(self, x):
        return self.bounded(OPS["cumsum"](x, axis=self.axis(x))) if x.ndim else None

    def move_transpose(self, x):
        return OPS["transpose"](x, perm=tuple(map(int, self.rng.permutation(x.ndim))))

    def move_reshape(self, x):
        size = x._type.size
        first = self.pick([n for n in range(1, 80) if size % n == 0])
        shape = self.pick([(size,), (first, size // first), (size // first, 1, first)])
        return OPS["reshape"](x, shape=shape)

    def move_broadcast(self, x):
        shape = [self.pick(SIZES[:7]) if n == 1 else n for n in [1, *x.shape]]
        return OPS["broadcast_to"](x, shape=tuple(shape)) if x.ndim < 4 else None

    def move_slice(self, x):
        starts, steps, sizes = self.window(x)
        return OPS["slice"](x, starts=starts, steps=steps, sizes=sizes)

    def move_update(self, x):
        starts, steps, sizes = self.window(x)
        part = OPS["neg"](OPS["slice"](x, starts=starts, steps=steps, sizes=sizes))
        zeros = OPS["broadcast_to"](self.scalar(0), shape=tuple(x.shape))
        return OPS["update_slice"](self.pick([x, x, zeros]), part, starts=starts, steps=steps)

    def move_sum_of_pads(self, x):
        if not x.ndim:
            return None
        axis, total, steps = self.axis(x), None, (1,) * x.ndim
        shape = tuple(4 * n if at == axis else n for at, n in enumerate(x.shape))
        for slot in self.rng.integers(7, size=3):
            starts = tuple(int(slot) * n // 2 if at == axis else 0 for at, n in enumerate(x.shape))
            zeros = OPS["broadcast_to"](self.scalar(0), shape=shape)
            piece = OPS["add"](x, self.scalar(slot))
            padded = OPS["update_slice"](zeros, piece, starts=starts, steps=steps)
            if total is not None and self.rng.random() < 0.2:
                total = OPS["neg"](total)
            total = padded if total is None else OPS["add"](total, padded)
        return total

    def move_concat(self, x):
        other = OPS["add"](x, self.partner(x))
        return OPS["concat"](x, other, x, axis=self.axis(x)) if x.ndim else None

    def move_iota(self, x):
        if x.ndim:
            return OPS["add"](x, OPS["cast"](OPS["iota"](size=x.shape[-1]), dtype=self.dtype))

    def move_take(self, x):
        if x.ndim and x._type.size:
            axis = self.axis(x)
            return OPS["take"](x, self.index(x.shape[axis]), axis=axis)

    def move_scatter(self, x):
        if x.ndim and x._type.size:
            axis = self.axis(x)
            index = self.index(x.shape[axis])
            updates = self.input([*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]])
            op = OPS[self.pick(["scatter_add", "scatter_set"])]
            if self.rng.random() < 0.5:
                x = OPS["broadcast_to"](self.scalar(self.pick([0, 2])), shape=tuple(x.shape))
            return op(x, index, OPS["neg"](updates), axis=axis)

    def move_dot(self, x):
        if x.ndim > 1:
            weight = self.input([*x.shape[:-2], x.shape[-1], self.pick([x.shape[-1], *SIZES])])
            return self.bounded(OPS["dot"](x, weight))


@pytest.mark.parametrize("seed", SEEDS)
def test_compiled_program_equals_interpreted(seed, monkeypatch):
    case = RandomProgram(seed)
    if seed % 3:  # This processor runs other processors' vector widths too, only slower.
        target = dataclasses.replace(host(), vector_bytes=16 if seed % 3 == 1 else 64)
        monkeypatch.setattr("twinstep.compiler.blueprint.host", lambda: target)
    with numpy_only():
        expected = interpret(case.program, case.arrays)
    for thresholds in (contextlib.nullcontext(), stressed()):
        with thresholds:
            results = Runner(case.program, case.overwrite)(case.arrays)
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_array_equal(result, wanted, str(case.program), strict=True)

"""Builds an ONNX graph, in which unknown sizes are computed from the inputs' shapes."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from twinstep.framework.dtypes import Array, DType
from twinstep.framework.extras import require
from twinstep.framework.sizes import Atom, Dim, Extent, is_symbol
from twinstep.framework.types import TensorType

OPSET = 18


class Value(str):
    """The name of an ONNX value, with its twinstep type where that is known."""

    type: TensorType


class Graph:
    """One graph's nodes. A `parent` lends its values to the body of a branch or loop."""

    def __init__(self, parent: Graph | None = None) -> None:
        self.onnx = require("onnx", "onnx")
        self.nodes: list[Any] = []
        self.initializers: list[Any] = []
        self._serial: Iterator[int] = parent._serial if parent else itertools.count()
        self._sizes: dict[Dim | Atom, str] = dict(parent._sizes) if parent else {}
        self._labels: dict[Dim, str] = parent._labels if parent else {}

    def fresh(self, hint: str) -> str:
        """Return a name that no other value has."""
        return f"{hint}#{next(self._serial)}"

    def many(self, op: str, count: int, /, *inputs: str, **attrs: Any) -> list[str]:
        """Add a node with `count` outputs."""
        outputs = [self.fresh(op) for _ in range(count)]
        self.nodes.append(self.onnx.helper.make_node(op, map(str, inputs), outputs, **attrs))
        return outputs

    def __call__(self, op: str, /, *inputs: str, **attrs: Any) -> str:
        """Add a node with one output."""
        return self.many(op, 1, *inputs, **attrs)[0]

    def constant(self, value: Any, dtype: DType | None = None, name: str | None = None) -> str:
        """Add an initializer."""
        array: Array = np.asarray(value, None if dtype is None else dtype.numpy)
        name = name or self.fresh("constant")
        self.initializers.append(self.onnx.numpy_helper.from_array(array, name))
        return name

    def element(self, dtype: DType) -> int:
        """Return ONNX's code for a dtype."""
        return int(self.onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy))

    def cast(self, x: str, dtype: DType) -> str:
        """Convert `x` to `dtype`."""
        return self("Cast", x, to=self.element(dtype))

    def declare(self, name: str, type: TensorType) -> Any:
        """Return the description of a graph input or output."""
        labels = self._labels
        shape = [
            labels.setdefault(n, f"size_{len(labels)}") if isinstance(n, Dim) else n
            for n in type.shape
        ]
        return self.onnx.helper.make_tensor_value_info(name, self.element(type.dtype), shape)

    def learn_sizes(self, name: str, type: TensorType) -> None:
        """Take the symbols that `type` brings in from the shape of the value `name`."""
        for axis, size in enumerate(type.shape):
            if (
                isinstance(size, Dim)
                and is_symbol(size)
                and size.atom
                and size.atom not in self._sizes
            ):
                self._sizes[size.atom] = self("Shape", name, start=axis, end=axis + 1)

    def sizes(self, sizes: Sequence[Extent]) -> str:
        """Return sizes as an int64 vector."""
        if not any(isinstance(size, Dim) for size in sizes):
            return self.constant(np.array(sizes, np.int64))
        return self("Concat", *map(self._size, sizes), axis=0)

    def scalar(self, size: Extent) -> str:
        """Return one size as a 0-D int64."""
        return self("Squeeze", self.sizes([size]))

    def reshape(self, x: str, shape: Sequence[Extent]) -> str:
        """Give `x` this shape, in which 0 means 0."""
        return self("Reshape", x, self.sizes(shape), allowzero=1)

    def _size(self, size: Extent | Atom) -> str:
        if not isinstance(size, Dim | Atom):
            return self.sizes([size])
        if size not in self._sizes:
            if isinstance(size, Atom):
                self._sizes[size] = self._call(size.function, *size.arguments)
            else:
                terms = [self._fold("Mul", n, *atoms) for atoms, n in size.terms.items()]
                self._sizes[size] = functools.reduce(functools.partial(self, "Add"), terms)
        return self._sizes[size]

    def _fold(self, op: str, *sizes: Extent | Atom) -> str:
        return functools.reduce(functools.partial(self, op), map(self._size, sizes))

    def _call(self, function: str, *arguments: Any) -> str:
        if function in ("max", "min", "mod"):
            return self._fold(function.title(), *arguments)
        if function == "floordiv":
            return self._fold("Div", arguments[0] - arguments[0] % arguments[1], arguments[1])
        if function == "broadcast":  # the largest, unless one is 0
            return self("Mul", self._fold("Max", *arguments), self._fold("Min", 1, *arguments))
        # A Python slice's start and length are those of the same slice of 0, 1, 2, ...
        extent, start, stop, step = arguments
        far = 2**62 if step > 0 else -(2**62)
        ends = [
            self._size(default if end is None else end)
            for end, default in ((start, -far), (stop, far))
        ]
        every = self("Range", self.scalar(0), self.scalar(extent), self.scalar(1))
        if step < 0 and start is not None:  # ONNX moves a start that is too early to index 0
            reached = self("Clip", self._size(extent + start + 1), self.scalar(0), self.scalar(1))
            every = self("Slice", every, self._size(0), self("Mul", reached, self._size(extent)))
        picked = self("Slice", every, *ends, self.sizes([0]), self.sizes([step]))
        if function == "slice_size":
            return self("Shape", picked)
        return self(
            "Slice", self("Concat", picked, self._size(0), axis=0), self._size(0), self._size(1)
        )

    def finish(self, name: str, inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
        """Return the GraphProto."""
        return self.onnx.helper.make_graph(self.nodes, name, inputs, outputs, self.initializers)

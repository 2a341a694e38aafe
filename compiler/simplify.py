"""From a bound Program of primitives to the compiler's graph, with exact rewrites only."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from twinstep.compiler import padding
from twinstep.compiler.builder import GraphBuilder
from twinstep.compiler.contraction.lower import CONTRACTIONS
from twinstep.compiler.graph import GIVEN, Graph, Kind, Node, View
from twinstep.compiler.padding import Padded, Piece
from twinstep.compiler.strides import Shape, memory_order
from twinstep.framework.dtypes import bool_, float32, float64, int32, int64
from twinstep.framework.ir import Instruction, Program, Var
from twinstep.framework.types import TensorType, tensor_type

_ELEMENTWISE = frozenset({
    "exp", "expm1", "log", "log1p", "sqrt", "tanh", "erf", "sin", "cos", "floor", "ceil", "round",
    "neg", "abs", "sign", "add", "subtract", "multiply", "divide", "floor_divide", "remainder",
    "pow", "maximum", "minimum", "atan2", "equal", "not_equal", "less_than", "less_equal",
    "bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not", "where", "cast",
})  # fmt: skip
_FOLDS = {
    "reduce_sum": "add", "reduce_prod": "multiply", "reduce_max": "maximum", "reduce_min": "minimum"
}  # fmt: skip
_INDEXED = frozenset({"take", "scatter_add", "scatter_set"})
_SPARSE = 4
_WIDE = 8  # Rows of this many elements fill a vector.


def simplify(program: Program, strides: Sequence[Shape] | None = None) -> Graph:
    """The graph of `program`, whose inputs and outputs are row-major.

    If the inputs' `strides` are given instead, the outputs have their axes in any order.
    """
    translator = _Translator(program)
    builder, inputs = translator.builder, []
    for position, var in enumerate(program.inputs):
        shape = shape_of(var.type)
        node = Node(Kind.INPUT, "input", var.type.dtype, math.prod(shape), detail=position)
        view = View.dense(builder.add(node), shape)
        if strides is not None and node.size:
            view = view._replace(strides=strides[position])
            node.size = 1 + sum((n - 1) * abs(step) for n, step in view.access().dims)
        node.anchored = True
        translator.values[var] = view
        inputs.append(node)
    for instruction in program.instructions:
        translator.translate(instruction)
    outputs, claimed = [], set()
    for view in map(translator.view, program.outputs):
        node, order = view.node, None if strides is None else memory_order(view.strides)
        if not view.size:
            view = builder.empty(view.shape, view.dtype)
        elif node.storage in claimed or node.kind in GIVEN or not view.access(order).is_identity:
            view = builder.copy(view, order)
        claimed.add(view.node.storage)
        outputs.append(view)
    return builder.finish(inputs, outputs)


def shape_of(type_: TensorType) -> Shape:
    """The shape of a type whose sizes are all known."""
    return type_.shape  # type: ignore[return-value]


def _number(view: View) -> Any:
    """The one number that a view repeats, if that is known."""
    return view.node.detail[0] if view.node.is_scalar_constant else None


def _is_neutral(op: str, view: View) -> bool:
    """Whether `x op view` is `x`, bit for bit."""
    number = _number(view)
    if op in ("multiply", "divide", "pow"):
        return bool(number == 1)
    if op not in ("add", "subtract") or number != 0:
        return False
    return view.dtype.kind != "f" or (math.copysign(1, number) < 0) == (op == "add")


def _laid_out_like_inputs(program: Program) -> set[Var]:
    """The values that lead, element by element, to an output that may replace an input.

    A gradient among them is best written in its parameter's layout at once.
    """
    types = {var.type for var in program.inputs}
    found = {var for var in program.outputs if var.type in types}
    for call in reversed(program.instructions):
        if (call.op.name in _ELEMENTWISE or call.op.name == "reshape") and call.outputs[0] in found:
            found.update(var for var in call.inputs if var.type.size == call.outputs[0].type.size)
    return found


class _Translator:
    """Gives each variable a view. A method named after a primitive translates it."""

    def __init__(self, program: Program) -> None:
        self.builder = GraphBuilder()
        self._like_inputs = _laid_out_like_inputs(program)
        self.values: dict[Var, View | Padded] = {}
        self._bounds: dict[Node, int] = {}  # of the indices that have been checked

    def view(self, var: Var) -> View:
        """The view that holds a variable."""
        value = self.values.get(var)
        if not var.type.size:
            return self.builder.full(shape_of(var.type), 0, var.type.dtype)
        if value is None:
            assert var.constant is not None
            value = self.values[var] = self.builder.constant(var.constant, var.type.dtype)
        elif isinstance(value, Padded):
            value = self.values[var] = padding.fill_padding(self.builder, value)
        return value

    def translate(self, call: Instruction) -> None:
        """Add the nodes of one instruction."""
        self.builder.line = call.line
        name = call.op.name
        if name == "add" and call.inputs[0].type is call.inputs[1].type:
            for one, other in (call.inputs, call.inputs[::-1]):
                if isinstance(padded := self.values.get(other), Padded):
                    first = self.values.get(one) or self.view(one)
                    self.values[call.outputs[0]] = padding.add_padded(self.builder, first, padded)
                    return
        views = [self.view(var) for var in call.inputs]
        result = self._native(call, views) if call.op.builtin and call.op.primitive else None
        if result is None:
            self._host(call, views)
        else:
            shape = shape_of(call.outputs[0].type)
            self.values[call.outputs[0]] = (
                result.broadcast(shape) if isinstance(result, View) else result
            )

    def _native(self, call: Instruction, views: list[View]) -> View | Padded | None:
        name, result = call.op.name, call.outputs[0].type
        if result.dtype.kind == "c" or any(view.dtype.kind == "c" for view in views):
            return None
        if not result.size:
            if name in _INDEXED:
                self._checked(views[1], views[0].shape[call.attrs["axis"]], True)
            return self.builder.full(shape_of(result), 0, result.dtype)
        if name in _ELEMENTWISE:
            return self._elementwise(call, views)
        if name in _FOLDS:
            return self._reduce(call, views[0])
        if name == "transpose" and call.outputs[0] in self._like_inputs:
            view = views[0].transpose(call.attrs["perm"])
            return self.builder.copy(view) if view.node.kind is Kind.CONTRACTION else view
        if name in CONTRACTIONS:
            return self._contract(name, views, result, call.attrs)
        method: Callable[..., View | Padded] | None = getattr(self, f"_op_{name}", None)
        return method(shape_of(result), *views, **call.attrs) if method else None

    def _host(self, call: Instruction, views: list[View]) -> None:
        builder = self.builder
        results = [builder.empty(shape_of(var.type), var.type.dtype) for var in call.outputs]
        node = Node(Kind.HOST, call.op.name, bool_, 0, views=tuple(views), detail=call)
        node.after = tuple(result.node for result in results)
        builder.add(node, always_run=True)  # Unused or not, it may raise as it does eagerly.
        for var, result in zip(call.outputs, results, strict=True):
            self.values[var] = builder.join(result, [node])

    def _evaluate(self, call: Instruction, arrays: list[Any]) -> View:
        """The result of the op's reference kernel on small known arrays."""
        types = [var.type.like(array.shape) for var, array in zip(call.inputs, arrays, strict=True)]
        (result,) = call.op.signature(types, call.attrs).run(arrays)
        return self.builder.constant(result, call.outputs[0].type.dtype)

    def _elementwise(self, call: Instruction, views: list[View]) -> View:
        builder, op, dtype = self.builder, call.op.name, call.outputs[0].type.dtype
        first, last = views[0], views[-1]
        if op in ("floor_divide", "remainder") and dtype.kind != "f" and not _number(last):
            views = [first, builder.map("check_divisor", dtype, last)]
        if all(view.node.is_scalar_constant for view in views):
            return self._evaluate(call, [view.node.detail.reshape(()) for view in views])
        if op == "cast":
            return builder.cast(first, dtype)
        if op in ("floor", "ceil", "round") and dtype.kind != "f":
            return first
        if op == "where" and _number(first) is not None:
            return views[1] if _number(first) else last
        if _is_neutral(op, last):
            return first
        if op in ("add", "multiply") and _is_neutral(op, first):
            return last
        if op == "pow" and _number(last) == 0:
            return builder.full((), 1, dtype)
        if op == "pow" and _number(last) == 2:
            return builder.map("multiply", dtype, first, first)
        if op == "pow" and _number(last) == 0.5:
            return builder.map("sqrt", dtype, first)  # as NumPy does
        if op == "pow" and _number(last) == -1 and dtype.kind == "f":
            return builder.map("divide", dtype, builder.full((), 1, dtype), first)
        return builder.map(op, dtype, *views)

    def _widen(self, view: View) -> View:
        return self.builder.cast(view, float32) if view.dtype.is_half else view

    def _reduce(self, call: Instruction, view: View) -> View:
        builder, result = self.builder, call.outputs[0].type
        if not view.size:
            shape = [min(size, 1) for size in view.shape]
            return self._evaluate(call, [np.empty(shape, view.dtype.numpy)])
        folded = builder.reduce(_FOLDS[call.op.name], self._widen(view), call.attrs["axes"])
        return builder.cast(builder.reshape(folded, shape_of(result)), result.dtype)

    def _contract(
        self, name: str, views: list[View], result: TensorType, attrs: dict[str, Any]
    ) -> View | None:
        if result.dtype is bool_:
            return None
        wide = tensor_type(result.shape, float32) if result.dtype.is_half else result
        operands = [self._in_memory(self._widen(view)) for view in views]
        if name == "dot" and result.shape[-2:] == (1, 1) and operands[0].size:
            product = self._inner_product(*operands)
        else:
            product = self.builder.opaque(Kind.CONTRACTION, name, operands, wide, attrs)
        return self.builder.cast(product, result.dtype)

    def _inner_product(self, row: View, column: View) -> View:
        """A row times a column reuses no element, so a loop kernel does better than a tile."""
        builder, last = self.builder, len(row.shape) - 1
        other = column.transpose([*range(last - 1), last, last - 1])
        total = builder.reduce("add", builder.map("multiply", row.dtype, row, other), [last])
        return padding.plus_zero(builder, total)  # A sum of products is never -0.0.

    def _in_memory(self, view: View) -> View:
        return self.builder.copy(view) if view.node.kind is Kind.IOTA else view

    def _checked(self, index: View, size: int, wrap: bool) -> View:
        """`index` as int64, and in range. The check is a node, so it runs once and runs early."""
        builder, node = self.builder, index.node
        if node.kind is Kind.IOTA:
            bound = node.size
        elif node in self._bounds:
            bound = self._bounds[node]
        elif node.kind is Kind.CONSTANT and node.size and node.detail.min() >= 0:
            bound = int(node.detail.max()) + 1
        else:
            bound = size + 1
        if not index.size:
            return index
        index = builder.cast(index, int64)
        if bound <= size:
            return index
        checked = builder.map(
            "wrap_index" if wrap else "check_index", int64, index, builder.size(size)
        )
        self._bounds[checked.node] = size
        return checked

    def _op_check_index(self, _: Shape, index: View, *, size: int, wrap: bool) -> View:
        return self._checked(index, size, wrap)

    def _op_take(self, _: Shape, table: View, index: View, *, axis: int) -> View:
        index = self._checked(index, table.shape[axis], True)
        return self.builder.take(self._in_memory(table), index, axis)

    def _scatter(self, op: str, view: View, index: View, updates: View, axis: int) -> View:
        index = self._checked(index, view.shape[axis], True)
        if not index.size:
            return view
        builder, rows = self.builder, view.shape[axis]
        width = math.prod(view.shape[axis + 1 :])
        if not (view.node.is_scalar_constant and rows >= _SPARSE * index.size and width >= _WIDE):
            return builder.scatter(op, view, index, updates, axis)
        # An embedding's gradient. It is a take from the few rows that change, after one row that
        # stands for all the others, so it fuses with the optimizer and is never stored.
        numbers = builder.iota(index.size + 1).window([1], [1], [index.size])
        none = builder.full((rows,), 0, int64)
        slots = builder.scatter("copy", none, index, builder.reshape(numbers, index.shape), 0)
        few = view.replace_axes(axis, axis + 1, (index.size + 1,))
        changed = builder.scatter(op, few, builder.take(slots, index, 0), updates, axis)
        return builder.take(changed, slots, axis)

    def _op_scatter_add(self, _: Shape, x: View, index: View, updates: View, *, axis: int) -> View:
        total = self._scatter("add", self._widen(x), index, self._widen(updates), axis)
        return self.builder.cast(total, x.dtype)

    def _op_scatter_set(self, _: Shape, x: View, index: View, updates: View, *, axis: int) -> View:
        return self._scatter("copy", x, index, updates, axis)

    def _op_reshape(self, result: Shape, view: View, **_: Any) -> View:
        return self.builder.reshape(view, result)

    def _op_transpose(self, _: Shape, view: View, *, perm: Shape) -> View:
        return view.transpose(perm)

    def _op_broadcast_to(self, result: Shape, view: View, **_: Any) -> View:
        return view.broadcast(result)

    def _op_slice(self, _: Shape, view: View, *, starts: Shape, steps: Shape, sizes: Shape) -> View:
        return view.window(starts, steps, sizes)

    def _op_update_slice(
        self, _: Shape, view: View, update: View, *, starts: Shape, steps: Shape
    ) -> View | Padded:
        if not update.size:
            return view
        if update.shape == view.shape and set(steps) <= {1}:
            return update
        return padding.update(self.builder, view, Piece(starts, steps, update))

    def _op_concat(self, _: Shape, *views: View, axis: int) -> View:
        return self.builder.concat(views, axis) if len(views) > 1 else views[0]

    def _op_iota(self, _: Shape, *, size: int) -> View:
        return self.builder.iota(size)

    def _op_size(self, _: Shape, *, value: int) -> View:
        return self.builder.size(value)

    def _op_cumsum(self, _: Shape, view: View, *, axis: int) -> View:
        if view.shape[axis] == 1:
            return view
        builder, wide = self.builder, view.dtype
        # Float totals run in float64, so that they cannot drift: in a register, or else in memory.
        if wide.kind == "f" and (wide.is_half or math.prod(view.shape[axis + 1 :]) > 1):
            wide = float64
        return builder.cast(builder.scan(builder.cast(view, wide), axis), view.dtype)

    def _position(self, op: str, result: Shape, view: View, axis: int) -> View:
        """The first position of the extreme, or of a NaN: two passes over a row."""
        builder, view, size = self.builder, self._widen(view), view.shape[axis]
        found = builder.map("equal", bool_, view, builder.reduce(op, view, [axis]))
        if view.dtype.kind == "f":
            is_nan = builder.map("not_equal", bool_, view, view)
            found = builder.map("bitwise_or", bool_, found, is_nan)
        dtype = int32 if size < 2**31 else int64
        along = (size,) + (1,) * (len(view.shape) - axis - 1)
        positions = builder.cast(builder.reshape(builder.iota(size), along), dtype)
        beyond = builder.full((), np.iinfo(dtype.numpy).max, dtype)
        marked = builder.map("where", dtype, found, positions, beyond)
        first = builder.reduce("minimum", marked, [axis])
        return builder.cast(builder.reshape(first, result), int64)

    def _op_argmax(self, result: Shape, view: View, *, axis: int, keepdim: bool) -> View:
        return self._position("maximum", result, view, axis)

    def _op_argmin(self, result: Shape, view: View, *, axis: int, keepdim: bool) -> View:
        return self._position("minimum", result, view, axis)

    def _op_random_bits(self, result: Shape, key: View, **_: Any) -> View:
        key = self._in_memory(key) if key.strides == (1,) else self.builder.copy(key)
        bits = tensor_type(result, int32)
        return self.builder.opaque(Kind.RANDOM, "random_bits", [key], bits, {"shape": result})

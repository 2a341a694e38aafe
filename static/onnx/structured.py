"""ONNX translations of convolution, pooling, sorting and control flow."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Unpack

from twinstep.framework import dtypes
from twinstep.framework.ir import Program
from twinstep.framework.ops.sliding import Slide
from twinstep.framework.sizes import Extent, Shape, known
from twinstep.framework.types import TensorType, tensor_type
from twinstep.static.onnx.graph import Graph, Value
from twinstep.static.onnx.translations import translate, translates


def _channels_first(g: Graph, x: Value) -> str:
    return g("Transpose", x, perm=(0, x.type.ndim - 1, *range(1, x.type.ndim - 1)))


def _channels_last(g: Graph, x: str, rank: int) -> str:
    return g("Transpose", x, perm=(0, *range(2, rank), 1))


def _filters(g: Graph, weight: Value) -> str:
    rank = weight.type.ndim
    return g("Transpose", weight, perm=(rank - 1, rank - 2, *range(rank - 2)))


def _pad(g: Graph, x: str, padding: Sequence[tuple[Any, Any]], fill: float = 0) -> str:
    before, after = zip(*padding, strict=True)
    return g("Pad", x, g.sizes((0, 0, *before, 0, 0, *after)), g.constant(fill, dtypes.float32))


def _sliding(
    g: Graph, op: str, x: Value, fill: float, slide: Slide, *others: str, **attrs: Any
) -> Any:
    if x.type.dtype is not dtypes.float32:  # the one dtype that every runtime has kernels for
        return NotImplemented
    padded = _pad(g, _channels_first(g, x), slide["padding"], fill)
    result = g(op, padded, *others, strides=slide["strides"], dilations=slide["dilations"], **attrs)
    return _channels_last(g, result, x.type.ndim)


@translates
def _conv(g: Graph, x: Value, weight: Value, *, groups: int, **slide: Unpack[Slide]) -> Any:
    return _sliding(g, "Conv", x, 0, slide, _filters(g, weight), group=groups)


@translates
def _window_max(g: Graph, x: Value, *, window: Shape, **slide: Unpack[Slide]) -> Any:
    if not known(window):
        return NotImplemented
    return _sliding(g, "MaxPool", x, -math.inf, slide, kernel_shape=window)


@translates
def _conv_input_grad(
    g: Graph, y: Value, weight: Value, *, size: Shape, groups: int, **slide: Unpack[Slide]
) -> Any:
    if y.type.dtype is not dtypes.float32:
        return NotImplemented
    strides, dilations = slide["strides"], slide["dilations"]
    operands = _channels_first(g, y), _filters(g, weight)
    whole = g("ConvTranspose", *operands, strides=strides, dilations=dilations, group=groups)
    trims = []
    for axis, (before, _) in enumerate(slide["padding"]):
        reach = (weight.type.shape[axis] - 1) * dilations[axis] + 1
        covered = (y.type.shape[axis + 1] - 1) * strides[axis] + reach
        trims.append((-before, size[axis] + before - covered))
    return _channels_last(g, _pad(g, whole, trims), y.type.ndim)


@translates
def _topk(g: Graph, x: Value, *, axis: int, count: Extent, descending: bool) -> str:
    return g.many("TopK", 2, x, g.sizes([count]), axis=axis, largest=descending)[1]


@translates
def _argsort(g: Graph, x: Value, *, axis: int, descending: bool) -> str:
    return _topk(g, x, axis=axis, count=x.type.shape[axis], descending=descending)


def _subgraph(
    body: Graph, inputs: Sequence[Any], results: Sequence[str], types: Sequence[TensorType]
) -> Any:
    named = [body("Identity", result) for result in results]  # outputs must be the body's own
    return body.finish(body.fresh("body"), inputs, list(map(body.declare, named, types)))


@translates
def _cond(g: Graph, test: Value, *operands: Value, then: Program, otherwise: Program) -> list[str]:
    branches = {}
    for name, program in (("then_branch", then), ("else_branch", otherwise)):
        body, types = Graph(g), [var.type for var in program.outputs]
        branches[name] = _subgraph(body, [], translate(body, program, operands), types)
    return g.many("If", len(then.outputs), test, **branches)


@translates
def _while_loop(g: Graph, *operands: Value, condition: Program, body: Program) -> list[str]:
    count, inner = len(body.outputs), Graph(g)
    fixed, first = operands[:-count], operands[-count:]
    types = [tensor_type((), dtypes.bool_), *(var.type for var in body.inputs[-count:])]
    names = [inner.fresh("carried") for _ in range(count + 2)]
    inputs = list(map(inner.declare, names, [tensor_type((), dtypes.int64), *types]))
    results = translate(inner, body, [*fixed, *names[2:]])
    again = translate(inner, condition, [*fixed, *results])
    loop = _subgraph(inner, inputs, [*again, *results], types)
    return g.many("Loop", count, "", *translate(g, condition, operands), *first, body=loop)

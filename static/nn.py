"""Layers as functions for building Programs: each call makes its own parameters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from twinstep import nn
from twinstep.framework.dtypes import DTypeLike
from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_axis
from twinstep.framework.ops.shape import reshape
from twinstep.framework.sizes import known
from twinstep.framework.tensor import Tensor
from twinstep.nn import functional as F
from twinstep.nn.functional.activation import activation_named
from twinstep.nn.functional.options import Ints, channel_axis
from twinstep.nn.initializer import Constant
from twinstep.nn.parameter import AttrLike
from twinstep.static.control_flow import cond, while_loop

__all__ = ["batch_norm", "cond", "conv2d", "embedding", "fc", "layer_norm", "while_loop"]


def _activated(x: Tensor, name: str | None) -> Tensor:
    return x if name is None else activation_named(name)(x)


def _features(x: Tensor, first: int, stop: int | None, op: str) -> int:
    """Return the number of elements on some axes, which a parameter's shape needs."""
    sizes = x.shape[first:stop]
    if not known(sizes):
        raise op_error(ValueError, op, "the sizes that decide a parameter's shape must be known", x)
    return int(math.prod(sizes))


def _channels(x: Tensor, data_format: str, op: str) -> int:
    axis = channel_axis(x, data_format, op)
    return _features(x, axis, axis + 1, op)


def fc(
    x: Tensor | Sequence[Tensor],
    size: int,
    num_flatten_dims: int = 1,
    weight_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    activation: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Map the axes from `num_flatten_dims` on to `size` features; several inputs are summed."""
    inputs, owner = [x] if isinstance(x, Tensor) else list(x), nn.Layer(name or "fc")
    attrs = weight_attr if isinstance(weight_attr, list | tuple) else [weight_attr] * len(inputs)
    operands = []
    for part, attr in zip(inputs, attrs, strict=True):
        first = as_axis(num_flatten_dims, part, "fc", extra=num_flatten_dims > 0)
        width = _features(part, first, None, "fc")
        weight = owner.create_parameter([width, size], attr, part.dtype)
        operands.append((reshape(part, shape=(*part.shape[:first], width)), weight))
    bias = owner.create_parameter([size], bias_attr, inputs[0].dtype, is_bias=True)
    result = sum((F.linear(*pair) for pair in operands[1:]), F.linear(*operands[0], bias))
    return _activated(result, activation)


def layer_norm(
    input: Tensor,
    scale: bool = True,
    shift: bool = True,
    begin_norm_axis: int = 1,
    epsilon: float = 1e-5,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    act: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Standardise over the axes from `begin_norm_axis` on; then scale and shift."""
    first, owner = as_axis(begin_norm_axis, input, "layer_norm"), nn.Layer(name or "layer_norm")
    shape = [_features(input, first, None, "layer_norm")]
    weight = owner.create_parameter(shape, scale and param_attr, input.dtype, False, Constant(1))
    bias = owner.create_parameter(shape, shift and bias_attr, input.dtype, True)
    return _activated(F.layer_norm(input, input.shape[first:], weight, bias, epsilon), act)


def batch_norm(
    input: Tensor,
    act: str | None = None,
    is_test: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    data_layout: str = "NCHW",
    in_place: bool = False,
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    use_global_stats: bool = False,
) -> Tensor:
    """Apply a new `nn.BatchNorm`."""
    first = _channels(input, data_layout, "batch_norm"), act, is_test, momentum, epsilon
    layout = param_attr, bias_attr, input.dtype, data_layout, in_place
    running = moving_mean_name, moving_variance_name, do_model_average_for_mean_and_var
    return nn.BatchNorm(*first, *layout, *running, use_global_stats).forward(input)


def conv2d(
    input: Tensor,
    num_filters: int,
    filter_size: Ints,
    stride: Ints = 1,
    padding: Any = 0,
    dilation: Ints = 1,
    groups: int | None = None,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Tensor:
    """Apply a new `nn.Conv2D`. `use_cudnn` is a hint, which changes no result."""
    sizes = _channels(input, data_format, "conv2d"), num_filters, filter_size
    attrs = {"weight_attr": param_attr, "bias_attr": bias_attr, "data_format": data_format}
    layer = nn.Conv2D(*sizes, stride, padding, dilation, groups or 1, dtype=input.dtype, **attrs)
    return _activated(layer(input), act)


def embedding(
    input: Tensor,
    size: Sequence[int],
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: AttrLike = None,
    dtype: DTypeLike = "float32",
) -> Tensor:
    """Look up `input` in a new table of shape `size`."""
    if is_distributed:
        raise op_error(NotImplementedError, "embedding", "is_distributed=True is not supported")
    weight = nn.Layer("embedding").create_parameter(size, param_attr, dtype)
    weight.sparse_grad = is_sparse
    return F.embedding(input, weight, padding_idx)

"""Normalisation over layers, batches, groups and instances."""

from __future__ import annotations

from twinstep.framework import dtypes
from twinstep.framework.context import using
from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_shape, as_size, as_tensor, astype, floating, full
from twinstep.framework.ops import batch_norm as batch_ops
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops import norm as ops
from twinstep.framework.ops.batch_norm import along
from twinstep.framework.ops.checks import replaced
from twinstep.framework.ops.fused import fused
from twinstep.framework.ops.reduce import mean
from twinstep.framework.ops.shape import reshape, slice_axis
from twinstep.framework.sizes import Extent, Shape, differ, product
from twinstep.framework.tensor import Tensor, snapshot
from twinstep.framework.views import assign
from twinstep.nn.functional.common import normalize
from twinstep.nn.functional.options import Ints, channel_axis, move_axis, require_shape
from twinstep.nn.functional.padding import pad_axes
from twinstep.tensor.convention import conventional

__all__ = [
    "batch_norm", "group_norm", "instance_norm", "layer_norm", "local_response_norm", "rms_norm",
]  # fmt: skip


def _widened(x: Tensor, *others: Tensor | None) -> Tensor:
    """Return half-precision `x` in float32 if a parameter is held in that."""
    x = floating(x)
    if x.dtype.is_half and any(getattr(y, "dtype", None) is dtypes.float32 for y in others):
        return astype(x, dtypes.float32)
    return x


def _parameter(value: Tensor | None, default: float, shape: Shape, x: Tensor, op: str) -> Tensor:
    if value is None:
        return full(shape, default, x.dtype)
    value = as_tensor(value, x.dtype)
    if value._type.shape == shape:
        return value
    require_shape(value, (product(shape),) if value.ndim == 1 else shape, "a parameter", op, x)
    return reshape(value, shape=shape)


def _affine(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, shape: Shape, op: str
) -> tuple[Tensor, Tensor]:
    return _parameter(weight, 1, shape, x, op), _parameter(bias, 0, shape, x, op)


@conventional
def layer_norm(
    x: Tensor,
    normalized_shape: Ints,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 1e-5,
    name: str | None = None,
) -> Tensor:
    """Standardise over the last axes, which have `normalized_shape`; then scale and shift."""
    x, shape = floating(x), as_shape(normalized_shape, "layer_norm")
    wide = _widened(x, weight, bias)
    affine = _affine(wide, weight, bias, shape, "layer_norm")
    return astype(ops.layer_norm(wide, *affine, epsilon=float(epsilon)), x.dtype)


@fused
def _rms_norm(x: Tensor, weight: Tensor, *, epsilon: float) -> Tensor:
    axes = tuple(range(x.ndim - weight.ndim, x.ndim))
    return x * (1 / ew.sqrt(mean(x * x, axes=axes, keepdim=True) + epsilon)) * weight


def rms_norm(
    input: Tensor,
    normalized_shape: Ints,
    weight: Tensor | None = None,
    eps: float = 1e-5,
    name: str | None = None,
) -> Tensor:
    """Divide by the root mean square over the last axes, and scale."""
    x, shape = floating(input), as_shape(normalized_shape, "rms_norm")
    require_shape(x, (*x._type.shape[: -len(shape)], *shape), "the input", "rms_norm")
    wide = _widened(x, weight)
    weight = _parameter(weight, 1, shape, wide, "rms_norm")
    return astype(_rms_norm(wide, weight, epsilon=float(eps)), x.dtype)


def batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    use_global_stats: bool | None = None,
    name: str | None = None,
) -> Tensor:
    """Standardise each channel; then scale and shift.

    Training uses the batch's statistics, and moves the running ones towards them in place, by
    `1 - momentum`. `use_global_stats`, if given, makes that choice in place of `training`.
    """
    op, x = "batch_norm", floating(x)
    axis, wide = channel_axis(x, data_format, op), _widened(x, running_mean, weight)
    shape, running = (x._type.shape[axis],), (as_tensor(running_mean), as_tensor(running_var))
    statistics = [_parameter(snapshot(held, tracked=False), 0, shape, wide, op) for held in running]
    inputs = wide, *statistics, *_affine(wide, weight, bias, shape, op)
    if not training if use_global_stats is None else use_global_stats:
        result = batch_ops.batch_norm_infer(*inputs, axis=axis, epsilon=float(epsilon))
    else:
        result, *updates = batch_ops.batch_norm(
            *inputs, axis=axis, epsilon=float(epsilon), momentum=float(momentum)
        )
        with using(recording=False):
            for held, update in zip(running, updates, strict=True):
                assign(held, astype(update, held.dtype), op)
    return astype(result, x.dtype)


@fused
def _group_norm(
    x: Tensor, weight: Tensor, bias: Tensor, *, groups: Extent, axis: int, epsilon: float
) -> Tensor:
    shape = x._type.shape
    grouped = reshape(x, shape=replaced(shape, axis, groups, shape[axis] // groups))
    axes = batch_ops.other_axes(grouped.ndim, axis)[1:]
    centred = grouped - mean(grouped, axes=axes, keepdim=True)
    unit = centred * (1 / ew.sqrt(mean(centred * centred, axes=axes, keepdim=True) + epsilon))
    return reshape(unit, shape=shape) * along(weight, axis, x.ndim) + along(bias, axis, x.ndim)


def group_norm(
    x: Tensor,
    num_groups: int,
    epsilon: float = 1e-5,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Standardise each sample's groups of channels; then scale and shift each channel."""
    op, x = "group_norm", floating(x)
    axis, wide = channel_axis(x, data_format, op), _widened(x, weight, bias)
    channels, groups = x._type.shape[axis], as_size(num_groups, op)
    if (isinstance(groups, int) and groups < 1) or differ(channels % groups, 0):
        raise op_error(ValueError, op, f"the channels do not make {groups} equal groups", x)
    affine = _affine(wide, weight, bias, (channels,), op)
    result = _group_norm(wide, *affine, groups=groups, axis=axis, epsilon=float(epsilon))
    return astype(result, x.dtype)


def instance_norm(
    x: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.9,
    eps: float = 1e-5,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Standardise each channel of each sample; then scale and shift. It keeps no statistics."""
    if running_mean is not None or running_var is not None or not use_input_stats:
        raise op_error(NotImplementedError, "instance_norm", "running statistics are not supported")
    x = floating(x)
    channels = x.shape[channel_axis(x, data_format, "instance_norm")]
    return group_norm(x, channels, eps, weight, bias, data_format)


def local_response_norm(
    x: Tensor,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Divide by `(k + alpha * m) ** beta`, where m is the mean square of `size` near channels."""
    x = floating(x)
    axis = channel_axis(x, data_format, "local_response_norm")
    squares = pad_axes(x * x, {axis: (size // 2, (size - 1) // 2)})
    total = sum(slice_axis(squares, axis, start, x.shape[axis]) for start in range(size))
    return x / (total * (alpha / size) + k) ** beta


def as_matrix(weight: Tensor, axis: int) -> Tensor:
    """Return `weight` with `axis` as its rows and the other axes as its columns."""
    rows, *others = (moved := move_axis(weight, axis, 0))._type.shape
    return reshape(moved, shape=(rows, product(others)))


def power_iteration(
    matrix: Tensor, u: Tensor, v: Tensor, steps: int, eps: float
) -> tuple[Tensor, Tensor]:
    """Return better, untracked, estimates of the first left and right singular vectors."""
    with using(recording=False):
        for _ in range(steps):
            v = normalize(u @ matrix, axis=0, epsilon=eps)
            u = normalize(matrix @ v, axis=0, epsilon=eps)
    return u, v

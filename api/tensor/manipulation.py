"""Functions that change a tensor's shape or the order of its elements.

Those that say "view" share their memory with the input: a write to either shows in both.
"""

from __future__ import annotations

import builtins
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from twinstep.framework.context import context
from twinstep.framework.dtypes import DType, as_dtype
from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_axes, as_axis, as_shape, as_size, as_tensor
from twinstep.framework.ops import shape as ops
from twinstep.framework.ops.checks import broadcast_shapes, replaced
from twinstep.framework.ops.index import check_index, take
from twinstep.framework.ops.special import bitcast
from twinstep.framework.sizes import Dim, Extent, Shape, derive, product
from twinstep.framework.tensor import Tensor, snapshot
from twinstep.framework.views import Step, view_of
from twinstep.tensor.convention import Int, Ints, Name, export, public, spreads
from twinstep.tensor.creation import clone


def viewed(x: Tensor, shape: Sequence[Extent]) -> Tensor:
    """Return a view of `x` with exactly this shape."""
    return view_of(x, Step(ops.reshape, {"shape": tuple(shape)}))


def is_free(size: Extent) -> bool:
    """Tell whether the user wrote -1. An unknown size equals -1 too, but is not left free."""
    return size == -1 and not isinstance(size, Dim)


def _inferred(sizes: Sequence[Extent], total: Extent, x: Tensor, op: str) -> Shape:
    """Return `sizes` with a -1 replaced by what makes their product `total`."""
    free = [at for at, size in enumerate(sizes) if is_free(size)]
    if not free:
        return tuple(sizes)
    others = [size for size in sizes if not is_free(size)]
    rest = product(others)
    if len(free) > 1 or rest == 0 or (isinstance(total % rest, int) and total % rest):
        raise op_error(ValueError, op, f"cannot infer the -1 in {list(sizes)}", x)
    return replaced(tuple(sizes), free[0], total // rest)


@public
@spreads(1)
def reshape(x: Tensor, shape: Ints, name: Name = None) -> Tensor:
    """Return a view with another shape, in which -1 is inferred and 0 keeps the input's size."""
    sizes, old = as_shape(shape, "reshape"), x._type.shape
    if 0 in sizes and x.size == 0:
        total = product(size for size in x.shape if size != 0)
        nonzero = iter(_inferred([size for size in sizes if size != 0], total, x, "reshape"))
        return viewed(x, [0 if size == 0 else next(nonzero) for size in sizes])
    if 0 in sizes[len(old) :]:
        raise op_error(ValueError, "reshape", f"a 0 in {list(sizes)} has no size to copy", x)
    if 0 in sizes:
        sizes = tuple(old[at] if size == 0 else size for at, size in enumerate(sizes))
    return viewed(x, _inferred(sizes, x._type.size, x, "reshape"))


@public
@spreads(1)
def view(x: Tensor, shape_or_dtype: Any, name: Name = None) -> Tensor:
    """Return a view with another shape, or a copy of the same bytes read as another dtype."""
    if isinstance(shape_or_dtype, str | DType | type | np.dtype):
        return bitcast(snapshot(x, tracked=False), dtype=as_dtype(shape_or_dtype))
    return reshape(x, shape_or_dtype)


@public
def view_as(x: Tensor, other: Tensor, name: Name = None) -> Tensor:
    """Return a view with the shape of `other`."""
    return viewed(x, other._type.shape)


@public
def flatten(x: Tensor, start_axis: int = 0, stop_axis: int = -1, name: Name = None) -> Tensor:
    """Return a view with the axes from `start_axis` to `stop_axis`, inclusive, merged."""
    first, last = as_axis(start_axis, x, "flatten"), as_axis(stop_axis, x, "flatten") + 1
    if first >= last:
        raise op_error(ValueError, "flatten", "start_axis must not come after stop_axis", x)
    shape = x._type.shape
    return viewed(x, (*shape[:first], product(shape[first:last]), *shape[last:]))


@public
def ravel(input: Tensor) -> Tensor:
    """Return a 1-D view."""
    return flatten(input)


@public
def unflatten(x: Tensor, axis: int, shape: Ints, name: Name = None) -> Tensor:
    """Return a view with one axis split into `shape`, in which -1 is inferred."""
    at = as_axis(axis, x, "unflatten")
    sizes = _inferred(as_shape(shape, "unflatten"), x._type.shape[at], x, "unflatten")
    return viewed(x, replaced(x._type.shape, at, *sizes))


@public
def squeeze(x: Tensor, axis: Ints = None, name: Name = None) -> Tensor:
    """Return a view without those of the given axes, or of all axes, that have size 1.

    An unknown size counts as 1 if its axis is named, and as larger if not.
    """
    axes = {as_axis(one, x, "squeeze") for one in as_shape(() if axis is None else axis, "squeeze")}

    def goes(at: int, size: Extent) -> bool:
        if axes and at not in axes:
            return False
        return context.mode.resolve(size) in ((1, -1) if axes else (1,))

    return viewed(x, [size for at, size in enumerate(x._type.shape) if not goes(at, size)])


@public
def unsqueeze(x: Tensor, axis: Ints, name: Name = None) -> Tensor:
    """Return a view with an axis of size 1 inserted at each position, one after another."""
    shape = list(x._type.shape)
    for added, one in enumerate(as_shape(axis, "unsqueeze"), 1):
        shape.insert(as_axis(one, x, "unsqueeze", added), 1)
    return viewed(x, shape)


@public
@spreads(1)
def permute(input: Tensor, dims: Ints) -> Tensor:
    """Return a view whose axes are those of the input, in the order `dims`."""
    perm = tuple(as_axis(axis, input, "transpose") for axis in as_shape(dims, "transpose"))
    return view_of(input, Step(ops.transpose, {"perm": perm}))


@public
def transpose(x: Tensor, perm: Ints = None, name: Any = None, **pair: int) -> Tensor:
    """Return a view with its axes in the order `perm`. `transpose(x, 0, 1)` swaps two axes."""
    if not pair and (name is None or isinstance(name, str)):
        return permute(x, perm)
    axes = [axis for axis in (perm, name) if axis is not None] + list(pair.values())
    if len(axes) != 2 or pair.keys() - {"dim0", "dim1", "axis0", "axis1"}:
        raise op_error(TypeError, "transpose", "give a permutation, or two axes to swap", x)
    first, second = (as_axis(axis, x, "transpose") for axis in axes)
    return permute(x, [{first: second, second: first}.get(at, at) for at in range(x.ndim)])


swapaxes = export("swapaxes", transpose)
swapdims = export("swapdims", transpose)


@public
def t(input: Tensor, name: Name = None) -> Tensor:
    """Return a view of a matrix transposed, or of a 0-D or 1-D tensor as it is."""
    if input.ndim > 2:
        raise op_error(ValueError, "t", "there must be at most two axes; use transpose", input)
    return permute(input, range(input.ndim)[::-1])


@public
def matrix_transpose(x: Tensor, name: Name = None) -> Tensor:
    """Return a view with the last two axes swapped."""
    return transpose(x, -2, -1)


@public
def moveaxis(x: Tensor, source: Ints, destination: Ints, name: Name = None) -> Tensor:
    """Return a view with the `source` axes at `destination`, and the others in their order."""
    old, new = (
        [as_axis(axis, x, "moveaxis") for axis in as_shape(axes, "moveaxis")]
        for axes in (source, destination)
    )
    if not len(set(old)) == len(old) == len(new) == len(set(new)):
        raise op_error(ValueError, "moveaxis", f"cannot move axes {old} to {new}", x)
    others = (axis for axis in range(x.ndim) if axis not in old)
    return permute(x, [old[new.index(at)] if at in new else next(others) for at in range(x.ndim)])


@public
@spreads(1)
def expand(x: Tensor, shape: Ints, name: Name = None) -> Tensor:
    """Return `x` broadcast to `shape`, in which -1 keeps the input's size."""
    sizes = list(as_shape(shape, "expand"))
    for at in range(-min(x.ndim, len(sizes)), 0):
        sizes[at] = x._type.shape[at] if is_free(sizes[at]) else sizes[at]
    return ops.broadcast_to(x, shape=tuple(sizes))


broadcast_to = export("broadcast_to", expand)


@public
def expand_as(x: Tensor, y: Tensor, name: Name = None) -> Tensor:
    """Return `x` broadcast to the shape of `y`."""
    return ops.broadcast_to(x, shape=y._type.shape)


@public
def broadcast_tensors(input: Sequence[Tensor], name: Name = None) -> list[Tensor]:
    """Return the tensors broadcast to one shape."""
    tensors = list(map(as_tensor, input))
    shape = broadcast_shapes(*(x._type.shape for x in tensors))
    return [ops.broadcast_to(x, shape=shape) for x in tensors]


@public
@spreads(1)
def tile(x: Tensor, repeat_times: Ints, name: Name = None) -> Tensor:
    """Return `x` repeated along each axis; the shorter of shape and counts is padded in front."""
    counts = as_shape(repeat_times, "tile")
    rank = max(x.ndim, len(counts))
    counts, sizes = ((1,) * (rank - len(one)) + one for one in (counts, x._type.shape))
    pairs = list(zip(counts, sizes, strict=True))
    spaced = ops.reshape(x, shape=tuple(n for size in sizes for n in (1, size)))
    copies = ops.broadcast_to(spaced, shape=tuple(n for pair in pairs for n in pair))
    return ops.reshape(copies, shape=tuple(map(product, pairs)))


@public
@spreads(1)
def flip(x: Tensor, axis: Ints, name: Name = None) -> Tensor:
    """Return `x` reversed along the given axes."""
    result = clone(x)
    for at in as_axes(axis, x, "flip") if as_shape(axis, "flip") else ():
        result = ops.flip_axis(result, at)
    return result


reverse = export("reverse", flip)


@public
def rot90(x: Tensor, k: int = 1, axes: Ints = (0, 1), name: Name = None) -> Tensor:
    """Return `x` turned by `k` right angles, from the first of two axes toward the second."""
    if len(axes) != 2 or len(as_axes(axes, x, "rot90")) != 2:
        raise op_error(ValueError, "rot90", "give two different axes", x)
    turned = flip(x, [[], axes[1], axes, axes[0]][k % 4])
    return transpose(turned, *axes) if k % 2 else turned


@public
def roll(x: Tensor, shifts: Ints, axis: Ints = None, name: Name = None) -> Tensor:
    """Shift elements round along the given axes, or along the flattened tensor."""
    if axis is None or not x.ndim:
        return ops.reshape(roll(flatten(x), shifts, 0), shape=x._type.shape)
    amounts, axes = as_shape(shifts, "roll"), as_shape(axis, "roll")
    if len(amounts) != len(axes):
        raise op_error(ValueError, "roll", f"{len(amounts)} shifts for {len(axes)} axes", x)
    for amount, one in zip(amounts, axes, strict=True):
        at = as_axis(one, x, "roll")
        size = x._type.shape[at]
        tail = amount % derive("max", size, 1)
        x = ops.concat(*ops.split(x, sizes=(size - tail, tail), axis=at)[::-1], axis=at)
    return clone(x)


@public
def strided_slice(
    x: Tensor, axes: Ints, starts: Ints, ends: Ints, strides: Ints, name: Name = None
) -> Tensor:
    """Return the view `x[start:end:stride]` along each of the given axes."""
    return x[slices(x, axes, starts, ends, strides)]


def slices(x: Tensor, *columns: Ints) -> tuple[builtins.slice, ...]:
    """Return the key for `x[key]`, from lists of axes, starts, ends and perhaps strides."""
    lists = [as_shape(column, "slice") for column in columns]
    if len(set(map(len, lists))) > 1:
        raise op_error(ValueError, "slice", "each axis needs one start, end and stride", x)
    key = [builtins.slice(None)] * x.ndim
    for axis, *bounds in zip(*lists, strict=True):
        key[as_axis(axis, x, "slice")] = builtins.slice(*bounds)
    return tuple(key)


@public
def slice(input: Tensor, axes: Ints, starts: Ints, ends: Ints) -> Tensor:
    """Return the view `input[start:end]` along each of the given axes."""
    return input[slices(input, axes, starts, ends)]


def _window(x: Tensor, starts: Shape, sizes: Shape) -> Tensor:
    return view_of(x, Step(ops.slice_, {"starts": starts, "steps": (1,) * x.ndim, "sizes": sizes}))


@public
def narrow(input: Tensor, dim: int, start: Int, length: Int) -> Tensor:
    """Return a view of `length` elements along one axis, from `start` on."""
    at, first, shape = as_axis(dim, input, "narrow"), as_size(start, "narrow"), input._type.shape
    first = first + shape[at] if isinstance(first, int) and first < 0 else first
    sizes = replaced(shape, at, as_size(length, "narrow"))
    return _window(input, replaced((0,) * input.ndim, at, first), sizes)


@public
def crop(x: Tensor, shape: Ints = None, offsets: Ints = None, name: Name = None) -> Tensor:
    """Return the block of `shape` that starts at `offsets`; a size of -1 runs to the end."""
    starts = as_shape([0] * x.ndim if offsets is None else offsets, "crop")
    wanted = as_shape([-1] * x.ndim if shape is None else shape, "crop")
    columns = zip(wanted, x._type.shape, starts, strict=True)
    sizes = tuple(whole - start if is_free(size) else size for size, whole, start in columns)
    return clone(_window(x, starts, sizes))


@public
def unfold(x: Tensor, axis: int, size: int, step: int, name: Name = None) -> Tensor:
    """Return the windows of `size` elements, `step` apart; a new last axis runs over each."""
    at, size, step = as_axis(axis, x, "unfold"), operator.index(size), operator.index(step)
    room = x._type.shape[at] - size
    if step < 1 or size < 0 or (isinstance(room, int) and room < 0):
        raise op_error(ValueError, "unfold", f"no windows of size {size} and step {step} fit", x)
    index = unsqueeze(ops.iota(size=room // step + 1) * step, 1) + ops.iota(size=size)
    return moveaxis(take(x, index, axis=at), at + 1, -1)


@public
def as_strided(x: Tensor, shape: Ints, stride: Ints, offset: int = 0, name: Name = None) -> Tensor:
    """Return a copy of the flattened `x` read with these strides, from `offset` bytes on."""
    index = as_tensor(offset // x.dtype.itemsize)
    for size, step in zip(
        as_shape(shape, "as_strided"), as_shape(stride, "as_strided"), strict=True
    ):
        index = unsqueeze(index, -1) + ops.iota(size=size) * step
    return take(flatten(x), check_index(index, size=x._type.size, wrap=False), axis=0)


def _at_least(inputs: Sequence[Any], rank: int) -> Any:
    if len(inputs) == 1 and isinstance(inputs[0], list | tuple):
        inputs = inputs[0] if all(isinstance(x, Tensor) for x in inputs[0]) else inputs
    results = []
    for x in map(as_tensor, inputs):
        front = (1,) * (min(rank, 2) - x.ndim) + x._type.shape
        results.append(viewed(x, front + (1,) * (rank - len(front))))
    return results[0] if len(results) == 1 else results


@public
def atleast_1d(*inputs: Any, name: Name = None) -> Any:
    """Return a view of each input with at least one axis."""
    return _at_least(inputs, 1)


@public
def atleast_2d(*inputs: Any, name: Name = None) -> Any:
    """Return a view of each input with at least two axes; a vector becomes a row."""
    return _at_least(inputs, 2)


@public
def atleast_3d(*inputs: Any, name: Name = None) -> Any:
    """Return a view of each input with at least three axes; a matrix gains a last one."""
    return _at_least(inputs, 3)

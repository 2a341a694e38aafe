"""`x[key]` and `x[key] = value`, from slices, takes and scatters."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from twinstep.framework import dtypes
from twinstep.framework.context import context
from twinstep.framework.errors import op_error
from twinstep.framework.operands import TensorLike, as_size, as_tensor, astype
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops import index as index_ops
from twinstep.framework.ops import shape as shape_ops
from twinstep.framework.sizes import Dim, Extent, Shape, derive, product, shapes_differ
from twinstep.framework.tensor import Tensor
from twinstep.framework.views import Step, apart_from, as_view, follow, view_of, write


class _Selection(NamedTuple):
    """`steps` lead to a view; then `picks`, if any, index its `axis`. The result has `shape`."""

    steps: list[Step]
    shape: Shape
    picks: Tensor | None = None
    axis: int = 0


def slice_bounds(size: Extent, key: slice) -> tuple[Extent, int, Extent]:
    """Return the start, step and length of a Python slice of an axis."""
    start, stop = (None if end is None else as_size(end, "slice") for end in (key.start, key.stop))
    step = 1 if key.step is None else operator.index(as_size(key.step, "slice"))
    if step == 0:
        raise op_error(ValueError, "slice", "the step cannot be zero")
    if step == 1 and start in (None, 0) and (stop is None or stop is size):
        return 0, 1, size
    bounds = (size, start, stop, step)
    return derive("slice_start", *bounds), step, derive("slice_size", *bounds)


def _item(item: Any, x: Tensor) -> Any:
    """Return one entry of a key as None, an Ellipsis, a slice, a size or a tensor."""
    if item is None or item is ... or type(item) in (int, slice, Dim):
        return item
    if isinstance(item, np.integer):
        return int(item)
    if isinstance(item, Tensor | np.ndarray | list | tuple | range | bool | np.bool_):
        tensor = as_tensor(item)
        if tensor.dtype.kind in "bi":
            return tensor
        if isinstance(item, list | tuple | range) and tensor._type.size == 0:
            return astype(tensor, dtypes.int64)
        item = tensor._type
    raise op_error(IndexError, "getitem", f"{item!r} is no integer, slice or mask", x)


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tensor) and item.dtype is dtypes.bool_


def _items(x: Tensor, key: Any) -> list[Any]:
    """Return a key's entries with the Ellipsis filled in."""
    items = [_item(item, x) for item in (key if isinstance(key, tuple) else (key,))]
    gaps = [at for at, item in enumerate(items) if item is ...]
    used = sum(
        item.ndim if _is_mask(item) else item is not None and item is not ... for item in items
    )
    if used > x.ndim or len(gaps) > 1:
        problem = "more than one Ellipsis" if len(gaps) > 1 else f"{used} indices for {x.ndim} axes"
        raise op_error(IndexError, "getitem", problem, x)
    at = gaps[0] if gaps else len(items)
    items[at : at + 1] = [slice(None)] * (x.ndim - used)
    return items


def _select(x: Tensor, items: list[Any]) -> _Selection:
    sizes = iter(x._type.shape)
    windows: list[tuple[Extent, int, Extent]] = []
    shape: list[Extent] = []
    picks: dict[int, Tensor] = {}  # by axis of the sliced tensor
    for item in items:
        if item is None:
            shape.append(1)
        elif isinstance(item, slice):
            windows.append(slice_bounds(next(sizes), item))
            shape.append(windows[-1][2])
        elif not isinstance(item, Tensor):
            windows.append((_position(item, next(sizes), x), 1, 1))
        else:
            covered = [next(sizes) for _ in range(item.ndim if _is_mask(item) else 1)]
            windows += [(0, 1, size) for size in covered]
            picks[len(shape)] = _mask_positions(item, covered, x) if _is_mask(item) else item
            shape.append(product(covered))
    steps = []
    starts, strides, lengths = zip(*windows, strict=True) if windows else ((), (), ())
    if windows != [(0, 1, size) for size in x._type.shape]:
        steps.append(Step(shape_ops.slice_, {"starts": starts, "steps": strides, "sizes": lengths}))
    if tuple(shape) != lengths:
        steps.append(Step(shape_ops.reshape, {"shape": tuple(shape)}))
    if not picks:
        return _Selection(steps, tuple(shape))
    # As in Paddle, single integers do not count: arrays that are side by side keep their place.
    arrays = [at for at, pick in picks.items() if pick.ndim] or [min(picks)]
    adjacent = all(at in picks for at in range(arrays[0], arrays[-1]))
    before = sum(at not in picks for at in range(arrays[0]))
    return _merge_picks(steps, shape, picks, before if adjacent else 0)


def _position(index: Extent, size: Extent, x: Tensor) -> Extent:
    if isinstance(index, Dim):
        return index + size * derive("min", derive("max", -index, 0), 1)
    if isinstance(size, int) and not -size <= index < size:
        raise op_error(IndexError, "getitem", f"index {index} is out of range for size {size}", x)
    return index + size if index < 0 else index


def _mask_positions(mask: Tensor, covered: list[Extent], x: Tensor) -> Tensor:
    if shapes_differ(mask._type.shape, tuple(covered)):
        raise op_error(IndexError, "getitem", f"the mask must have shape {covered}", x, mask)
    return index_ops.flat_nonzero(shape_ops.reshape(mask, shape=(product(covered),)))


def _merge_picks(
    steps: list[Step], shape: list[Extent], picks: dict[int, Tensor], axis: int
) -> _Selection:
    """Bring the indexed axes together at `axis`, and make one axis and one index of them."""
    others = [at for at in range(len(shape)) if at not in picks]
    perm = (*others[:axis], *picks, *others[axis:])
    if perm != tuple(range(len(shape))):
        steps.append(Step(shape_ops.transpose, {"perm": perm}))
    before, after = ([shape[at] for at in part] for part in (others[:axis], others[axis:]))
    index = index_ops.flat_index(list(picks.values()), [shape[at] for at in picks])
    if len(picks) > 1:
        merged = product(shape[at] for at in picks)
        steps.append(Step(shape_ops.reshape, {"shape": (*before, merged, *after)}))
    return _Selection(steps, (*before, *index._type.shape, *after), index, axis)


_KEYS_KEPT = 4096
_known_steps: dict[object, list[Step]] = {}
_PLAIN = {int, type(None)}


def _plain(key: Any) -> tuple[Any, ...] | None:
    """Return a key of Python integers and slices in hashable form, and any other as None."""
    parts = []
    for item in key if type(key) is tuple else (key,):
        if type(item) is slice:
            item = (item.start, item.stop, item.step)
            if not _PLAIN.issuperset(map(type, item)):
                return None
        elif type(item) not in _PLAIN and item is not ...:
            return None
        parts.append(item)
    return tuple(parts)


def get_item(x: Tensor, key: Any) -> Tensor:
    """Return `x[key]`: a view, unless the key holds a mask or several indices for an axis."""
    if (plain := _plain(key)) is not None and (steps := _known_steps.get((x._type, plain))):
        return view_of(x, *steps)
    items = _items(x, key)
    steps, _, index, axis = _select(x, items)
    if plain is not None:
        if len(_known_steps) >= _KEYS_KEPT:
            _known_steps.clear()
        _known_steps[x._type, plain] = steps
    if index is None:
        return view_of(x, *steps)
    result = index_ops.take(follow(x, steps), index, axis=axis)
    if index.ndim:
        return result
    places = [context.mode.position(item) if isinstance(item, Tensor) else item for item in items]
    return as_view(result, x, _select(x, places).steps)


def set_item(x: Tensor, key: Any, value: TensorLike) -> None:
    """Do `x[key] = value`. Where an index repeats, the last value stays."""
    items = _items(x, key)
    new = apart_from(as_tensor(value, x.dtype), x)
    if items and _is_mask(mask := items[0]) and not new.ndim and _only_masks(x, items):
        spread = shape_ops.reshape(mask, shape=mask._type.shape + (1,) * (x.ndim - mask.ndim))
        write(x, lambda old, _: ew.where(spread, new, old), op="setitem")
        return
    steps, shape, index, axis = _select(x, items)
    while new.ndim > len(shape) and new._type.shape[0] == 1:
        new = shape_ops.reshape(new, shape=new._type.shape[1:])
    new = shape_ops.broadcast_to(new, shape=shape) if new._type.shape != shape else new

    def update(old: Tensor, overwrite: bool) -> Any:
        if index is None:
            return new
        picked = (old, index, new)
        return context.mode.apply(index_ops.scatter_set, picked, {"axis": axis}, overwrite)

    write(x, update, steps, op="setitem")


def _only_masks(x: Tensor, items: list[Any]) -> bool:
    """Tell whether the key is one fitting mask, which needs no size that depends on data."""
    whole = all(isinstance(item, slice) and item == slice(None) for item in items[1:])
    return whole and items[0]._type.shape == x._type.shape[: items[0].ndim]

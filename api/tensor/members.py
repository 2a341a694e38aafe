"""The members of Tensor that are not tensor functions."""

from __future__ import annotations

import copy
import itertools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from twinstep.framework import autograd, dtypes, views
from twinstep.framework.context import context, using
from twinstep.framework.dtypes import Array, DTypeLike
from twinstep.framework.errors import op_error
from twinstep.framework.operands import TensorLike, as_tensor, scalar
from twinstep.framework.sizes import product
from twinstep.framework.tensor import Grad, Size, Tensor, snapshot
from twinstep.framework.variable import Handles, Var
from twinstep.tensor import creation, manipulation, special
from twinstep.tensor.convention import Ints, overwrite, placed, spreads

MEMBERS: dict[str, Any] = {}
_copies = itertools.count()
_NOT_COPIED = ("_leaf", "_grad", "_former")


def _member(member: Any) -> Any:
    """Note a function or a property, to be bound under its name."""
    MEMBERS[getattr(member, "fget", member).__name__] = member
    return member


@_member
def backward(self: Tensor, grad_tensor: Tensor | None = None, retain_graph: bool = False) -> None:
    """Add this tensor's gradient to the `.grad` of every leaf that it depends on."""
    autograd.backward(self, grad_tensor, retain_graph)


@_member
def clear_gradient(self: Tensor, set_to_zero: bool = True) -> None:
    """Make the gradient zeros, or None. A tensor without a gradient stays so."""
    own = context.mode.own(self)
    if own._grad is not None:
        own._grad = Grad.CLEARED if set_to_zero else None


MEMBERS.update(
    clear_grad=clear_gradient,
    detach=views.detach,
    register_hook=autograd.register_hook,
    retain_grads=autograd.retain_grads,
)


@_member
def gradient(self: Tensor) -> Array | None:
    """Return the gradient as a NumPy array, or None."""
    return None if self.grad is None else self.grad.numpy()


@_member
def detach_(self: Tensor) -> Tensor:
    """Cut this tensor off from its history."""
    self.stop_gradient = True
    return self


@_member
def requires_grad_(self: Tensor, requires_grad: bool = True) -> Tensor:
    """Set `stop_gradient` to the opposite of `requires_grad`."""
    self.stop_gradient = not requires_grad
    return self


MEMBERS["requires_grad"] = property(
    lambda self: not self.stop_gradient, requires_grad_, doc="The opposite of `stop_gradient`."
)


@_member
def set_value(self: Tensor, value: TensorLike) -> None:
    """Replace the value, unseen by gradients. In a hand-built Program, state changes at once."""
    outside = context.mode.can_read(self) and (
        not isinstance(value, Tensor) or context.mode.can_read(value)
    )
    with context.mode.immediately() if outside else using(), using(recording=False):
        typed = isinstance(value, Tensor) or hasattr(value, "dtype")
        views.assign(self, as_tensor(value, None if typed else self.dtype), "set_value")


def _set_data(self: Tensor, value: Tensor) -> None:
    if value._type is self._type:
        self.set_value(value)
        return
    with using(recording=False):
        overwrite(self, value, "data")


MEMBERS["data"] = property(views.detach, _set_data, doc="The tensor without its history.")


@_member
def copy_(
    self: Tensor, other: TensorLike, blocking: bool = True, *, non_blocking: bool = False
) -> Tensor:
    """Copy `other` into this tensor, broadcast and in this tensor's dtype."""
    with using(recording=context.recording and (self.stop_gradient or not self.is_leaf)):
        self[...] = other
    return self


@_member
def apply(self: Tensor, func: Callable[[Tensor], Tensor]) -> Tensor:
    """Return `func` of this tensor."""
    return func(self)


@_member
def apply_(self: Tensor, func: Callable[[Tensor], Tensor]) -> Tensor:
    """Replace this tensor by `func` of it."""
    return views.assign(self, func(self), "apply_")


@_member
def stride(self: Tensor, dim: int | None = None) -> Any:
    """Return the step in elements along each axis, or along one, in row-major order."""
    steps = [product(self.shape[axis + 1 :]) for axis in range(self.ndim)]
    return steps if dim is None else steps[dim]


@_member
def split_with_sizes(self: Tensor, split_sizes: Ints, dim: int = 0) -> list[Tensor]:
    """Cut the tensor into parts of these sizes."""
    return self.split(list(split_sizes), dim)


@_member
def dim(self: Tensor) -> int:
    """Return the number of axes."""
    return self.ndim


@_member
def element_size(self: Tensor) -> int:
    """Return the bytes that one element takes."""
    return self.dtype.itemsize


def _reversed_axes(self: Tensor) -> Tensor:
    """A view with the axes in reverse order."""
    return manipulation.permute(self, range(self.ndim)[::-1])


MEMBERS.update(
    ndimension=dim,
    itemsize=property(element_size),
    T=property(_reversed_axes),
    mT=property(manipulation.matrix_transpose),
    strides=property(stride),
    repeat=manipulation.tile,
)


@_member
def contiguous(self: Tensor) -> Tensor:
    """Return this tensor: no function depends on how its elements lie in memory."""
    return self


@_member
def is_contiguous(self: Tensor) -> bool:
    """Return True: no function depends on how the elements lie in memory."""
    return True


@_member
def type_as(self: Tensor, other: Tensor) -> Tensor:
    """Return the tensor in the dtype of `other`."""
    return self.astype(other.dtype)


def _converter(dtype: DTypeLike) -> Callable[[Tensor], Tensor]:
    def convert(self: Tensor) -> Tensor:
        return self.astype(dtype)

    convert.__doc__ = f"Return the tensor as {dtype}."
    return convert


_CONVERTERS = {dtype.name: dtype.name for dtype in dtypes.ALL} | {
    "byte": "uint8",
    "char": "int8",
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "cfloat": "complex64",
    "cdouble": "complex128",
}
MEMBERS.update({name: _converter(dtype) for name, dtype in _CONVERTERS.items()})


@_member
def to(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Return the tensor in another dtype, on another device, or as another tensor is."""
    if unknown := kwargs.keys() - {"device", "dtype", "other", "blocking", "non_blocking", "copy"}:
        raise op_error(TypeError, "to", f"unexpected arguments {sorted(unknown)}")
    result = creation.clone(self) if kwargs.get("copy") else self
    for target in (*args, *map(kwargs.get, ("device", "dtype", "other"))):
        if isinstance(target, Tensor):
            result = creation.beside(target, as_tensor(result, target.dtype))
        elif _is_dtype(target):
            result = as_tensor(result, target)
        elif target is not None and not isinstance(target, bool):  # a bool is `blocking`
            result = placed(result, target)
    return result


def _is_dtype(target: object) -> bool:
    if isinstance(target, str):
        return target.lower() in _CONVERTERS
    return isinstance(target, dtypes.DType | type | np.dtype)


def _place(self: Tensor) -> Any:
    """The device that holds the tensor."""
    from twinstep.device import place_of

    return place_of(self)


def _is_cuda(self: Tensor) -> bool:
    """Whether an NVIDIA GPU holds the tensor."""
    return self._type.device.startswith("gpu")


MEMBERS.update(place=property(_place), device=property(_place), is_cuda=property(_is_cuda))


@_member
def cpu(self: Tensor) -> Tensor:
    """Return the tensor on the CPU."""
    return placed(self, "cpu")


@_member
def cuda(self: Tensor, device_id: int | None = None, blocking: bool = True) -> Tensor:
    """Return the tensor on an NVIDIA GPU."""
    return placed(self, f"gpu:{device_id or 0}")


@_member
def __rlshift__(self: Tensor, x: TensorLike) -> Tensor:
    return special.bitwise_left_shift(x, self)


@_member
def __rrshift__(self: Tensor, x: TensorLike) -> Tensor:
    return special.bitwise_right_shift(x, self)


MEMBERS.update(__lshift__=special.bitwise_left_shift, __rshift__=special.bitwise_right_shift)


@_member
def new_full(
    self: Tensor,
    size: Ints,
    fill_value: TensorLike,
    *,
    dtype: DTypeLike | None = None,
    **options: Any,
) -> Tensor:
    """Return `full` with this tensor's dtype and device."""
    options["device"] = options.get("device") or self._type.device
    return creation.full(size, fill_value, dtype or self.dtype, **options)


def _filler(value: int) -> Callable[..., Tensor]:
    @spreads(1)
    def fill(self: Tensor, size: Ints, **options: Any) -> Tensor:
        return self.new_full(size, value, **options)

    fill.__doc__ = f"Return a tensor of {value}s with this tensor's dtype and device."
    return fill


MEMBERS.update(new_zeros=_filler(0), new_ones=_filler(1), new_empty=_filler(0))


@_member
def __init__(
    self: Tensor,
    value: TensorLike = (),
    *sizes: Any,
    dtype: DTypeLike | None = None,
    place: Any = None,
    stop_gradient: bool = True,
    name: str | None = None,
) -> None:
    """Copy `value`, as `to_tensor` does; `Tensor(2, 3)` makes zeros of that shape."""
    _fill_handle(self, scalar(0, dtypes.bool_))  # a whole tensor, should anything look at it
    if isinstance(value, int | Size):
        value = creation.zeros([value, *sizes] if sizes else value, dtype)
    elif sizes:
        (place,) = sizes
    elif isinstance(value, list | tuple):
        dtype = dtype or dtypes.default.float
    _fill_handle(self, creation.to_tensor(value, dtype, place))
    self.stop_gradient = stop_gradient
    if name is not None:
        self.name = name


def _fill_handle(handle: Tensor, value: Tensor) -> None:
    handle._data, handle._type = value._data, value._type
    handle._node = handle._view = None
    if isinstance(value._data, Var) and isinstance(value._data.owner, Handles):
        value._data.owner.append(weakref.ref(handle))  # as `wrap` does, so that a trace fills it


def _attributes(self: Tensor) -> dict[str, Any]:
    """Return what a copy keeps beside the value: not the history, hooks or gradient."""
    kept = {key: value for key, value in vars(self).items() if key not in _NOT_COPIED}
    return kept | {"stop_gradient": self.stop_gradient}


def _restored(kind: type[Tensor], value: TensorLike, attributes: dict[str, Any]) -> Tensor:
    tensor = object.__new__(kind)
    _fill_handle(tensor, snapshot(as_tensor(value), tracked=False))
    tensor.stop_gradient = attributes.pop("stop_gradient")
    vars(tensor).update(attributes)
    return tensor


@_member
def __reduce_ex__(self: Tensor, protocol: Any) -> tuple[Any, ...]:
    return _restored, (type(self), self.numpy(), _attributes(self))


@_member
def __deepcopy__(self: Tensor, memo: dict[int, Any]) -> Tensor:
    attributes = copy.deepcopy(_attributes(self), memo)
    if self._name is not None:  # optimizers and Programs tell tensors apart by name
        attributes["_name"] = f"{self._name}_deepcopy_{next(_copies)}"
    if not self.persistable:
        return _restored(type(self), self, attributes)
    return context.mode.create_state(lambda: _restored(type(self), self, attributes))

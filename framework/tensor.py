"""The Tensor: a mutable handle on a value, the same class in every mode."""

from __future__ import annotations

import enum
import itertools
import operator
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from twinstep.framework.context import context
from twinstep.framework.dtypes import Array, DType
from twinstep.framework.errors import op_error
from twinstep.framework.methods import TensorMethods
from twinstep.framework.sizes import Dim, product
from twinstep.framework.tape import Node
from twinstep.framework.types import TensorType
from twinstep.framework.variable import Handles, Var

if TYPE_CHECKING:
    from twinstep.framework.views import Era, View

_serial = itertools.count()
print_options: dict[str, Any] = {"precision": 8, "threshold": 1000, "edgeitems": 3}


class Grad(enum.Enum):
    """A gradient that needs no buffer."""

    CLEARED = "zeros"


class Size(list[Any]):
    """A shape: a list that also equals the same tuple. Unknown sizes compare as -1."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple) and _shown(self) == _shown(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return Size(item) if isinstance(index, slice) else item

    def __add__(self, other: Any) -> Size:
        return Size([*self, *other])

    def __radd__(self, other: Any) -> Size:
        return Size([*other, *self])

    def numel(self) -> Any:
        """Return the product of the sizes."""
        return product(self)


def _shown(shape: list[Any] | tuple[Any, ...]) -> list[Any]:
    return [-1 if isinstance(size, Dim) else size for size in shape]


class _Count(int):
    """The element count, which can also be called as PyTorch's `size(axis)`."""

    shape: Size

    def __call__(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]


class Tensor(TensorMethods):
    """An n-dimensional array that records how it was computed.

    `_data` is an array when the value is known and a `Var` when it belongs to a Program. It is
    only current on the handle that `context.mode.own` returns.
    """

    __slots__ = ("__dict__", "__weakref__", "_data", "_node", "_type", "_view")
    __array_priority__ = 100  # `array + tensor` is ours
    __hash__ = object.__hash__

    _data: Any
    _type: TensorType
    _node: Node | None
    _view: View | None
    _grad: Tensor | Grad | None = None
    _era: Era | None = None
    _name: str | None = None
    persistable = False

    @property
    def shape(self) -> Size:
        """The size of each axis."""
        shape = self._type.shape
        return Size(
            shape
            if type(self._type.size) is int and self._type.size
            else map(context.mode.resolve, shape)
        )

    @property
    def dtype(self) -> DType:
        """The element type."""
        return self._type.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._type.ndim

    @property
    def size(self) -> Any:
        """The number of elements."""
        size = context.mode.resolve(self._type.size)
        if isinstance(size, Dim):
            return size
        count = _Count(size)
        count.shape = self.shape
        return count

    @property
    def name(self) -> str:
        """The name by which an Executor fetches it."""
        if self._name is None and self._view is not None:
            self._view.refresh(self)
        if self._name is None and isinstance(self._data, Var):
            return self._data.name
        if self._name is None:
            self._name = f"generated_tensor_{next(_serial)}"
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._name = name
        if isinstance(self._data, Var):
            self._data.name = name

    @property
    def stop_gradient(self) -> bool:
        """False if ops on this tensor are recorded for differentiation."""
        return context.mode.own(self)._node is None

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        own = context.mode.own(self)
        if bool(stop) == (own._node is None):
            return
        own._node = None if stop else own._leaf_node()
        if own._view is not None:
            own._view.linked = False

    def _leaf_node(self) -> Node:
        """Return the node that fills `.grad`. It keeps its hooks while gradients are stopped."""
        if "_leaf" not in vars(self):
            self._leaf = Node(None, ())
            self._leaf.sink = weakref.ref(self)
        return self._leaf

    @property
    def is_leaf(self) -> bool:
        """True unless a recorded op computed it."""
        node = context.mode.own(self)._node
        return node is None or node is vars(context.mode.own(self)).get("_leaf")

    @property
    def grad(self) -> Tensor | None:
        """The gradient that `backward` has accumulated, or None."""
        own = context.mode.own(self)
        if own._grad is Grad.CLEARED:
            own._grad = context.mode.zeros(own._type)
        return own._grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        if grad is not None and getattr(grad, "_type", None) is not self._type:
            problem = "a gradient must be a Tensor of the same shape and dtype"
            raise op_error(ValueError, "grad", problem, self, grad)
        context.mode.own(self)._grad = grad

    def numpy(self) -> Array:
        """Return a copy of the value as a NumPy array."""
        return np.array(context.mode.read(self), order="C")

    def tolist(self) -> Any:
        """Return the value as nested Python lists."""
        return context.mode.read(self).tolist()

    def item(self, *index: int) -> Any:
        """Return the only element, or the one at `index`, as a Python number."""
        if not index and context.mode.resolve(self._type.size) != 1:
            raise op_error(ValueError, "item", "the tensor must have exactly one element", self)
        return context.mode.read(self).item(*index)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise op_error(ValueError, "asarray", "a Tensor does not share its memory", self)
        return np.array(context.mode.read(self), dtype=dtype, order="C")

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        if copy is False:
            raise op_error(BufferError, "to_dlpack", "a Tensor does not share its memory", self)
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()  # the copy that is handed over lies on the host

    def __bool__(self) -> bool:
        return bool(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if self.dtype.kind not in "bi" or self._type.size != 1:
            raise op_error(TypeError, "index", "only a single integer can be an index", self)
        return int(self.item())

    def __len__(self) -> int:
        if not self.ndim:
            raise op_error(TypeError, "len", "a 0-D tensor has no length", self)
        return operator.index(self._type.shape[0])

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __repr__(self) -> str:
        head = f"Tensor(shape={self.shape}, dtype={self.dtype.name}"
        head += f", stop_gradient={self.stop_gradient}"
        if not context.mode.can_read(self):
            return f"{head}, name={self.name!r})"
        indent = " " * len("Tensor(")
        values = np.array2string(self.numpy(), separator=", ", prefix=indent, **print_options)
        return f"{head},\n{indent}{values})"


_new = object.__new__


def wrap(data: Any, type: TensorType, node: Node | None = None) -> Tensor:
    """Return a new handle on `data`, which is neither checked nor copied."""
    tensor = _new(Tensor)
    tensor._data = data
    tensor._type = type
    tensor._node = node
    tensor._view = None
    if data.__class__ is Var and data.owner.__class__ is Handles:
        data.owner.append(weakref.ref(tensor))
    return tensor


def snapshot(tensor: Tensor, tracked: bool = True) -> Tensor:
    """Return a handle on `tensor`'s present value, which later writes to either do not share."""
    own = context.mode.own(tensor)
    return wrap(own._data, own._type, own._node if tracked else None)

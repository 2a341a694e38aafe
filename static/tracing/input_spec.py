"""InputSpec: what a traced function's argument must look like."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from twinstep.framework.dtypes import Array, DTypeLike
from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_tensor
from twinstep.framework.sizes import shapes_differ
from twinstep.framework.tensor import Tensor
from twinstep.static.building import declared_type


class InputSpec:
    """The shape, dtype and name of an input. A size of -1 or None may differ on each call."""

    def __init__(
        self,
        shape: Sequence[int | None],
        dtype: DTypeLike | None = "float32",
        name: str | None = None,
        stop_gradient: bool = False,
    ) -> None:
        declared = declared_type(shape, dtype, "InputSpec")
        self.shape = tuple(size if isinstance(size, int) else -1 for size in declared.shape)
        self.dtype, self.name, self.stop_gradient = declared.dtype, name, stop_gradient

    @classmethod
    def from_tensor(cls, tensor: Tensor, name: str | None = None) -> InputSpec:
        """Describe a tensor."""
        return cls(tensor.shape, tensor.dtype, name or tensor._name)

    @classmethod
    def from_numpy(cls, ndarray: Array, name: str | None = None) -> InputSpec:
        """Describe an array."""
        return cls(ndarray.shape, ndarray.dtype, name)

    def batch(self, batch_size: int | Sequence[int]) -> InputSpec:
        """Put a batch axis in front, in place."""
        (size,) = batch_size if isinstance(batch_size, list | tuple) else (batch_size,)
        self.shape = InputSpec([size, *self.shape]).shape
        return self

    def unbatch(self) -> InputSpec:
        """Remove the first axis, in place."""
        if not self.shape:
            raise op_error(ValueError, "unbatch", "a 0-D InputSpec has no batch axis")
        self.shape = self.shape[1:]
        return self

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        return f"InputSpec(shape={self.shape}, dtype={self.dtype.name}, name={self.name!r})"

    def checked(self, value: Any) -> Tensor:
        """Return an argument as a tensor, or raise if it does not fit."""
        tensor = as_tensor(value, None if hasattr(value, "dtype") else self.dtype)
        shape = tensor._type.shape
        wanted = tuple(
            got if size == -1 else size for size, got in zip(self.shape, shape, strict=False)
        )
        if (
            tensor.dtype is not self.dtype
            or len(shape) != len(self.shape)
            or shapes_differ(wanted, shape)
        ):
            raise op_error(ValueError, "to_static", f"an argument does not fit {self}", tensor)
        return tensor


def as_spec(value: Any) -> Any:
    """Return the spec of an example tensor, and anything else as it is."""
    return InputSpec(value.shape, value.dtype) if isinstance(value, Tensor) else value


def fitted(spec: Any, value: Any) -> Any:
    """Return an argument with the parts that `spec` describes checked and made tensors."""
    if isinstance(spec, InputSpec):
        return value if value is None else spec.checked(value)
    if isinstance(spec, dict) and isinstance(value, dict):
        parts = {key: fitted(spec.get(key), item) for key, item in value.items()}
        return value if all(parts[key] is value[key] for key in value) else parts
    if isinstance(spec, list | tuple) and type(value) in (list, tuple):
        items = [*map(fitted, spec, value), *value[len(spec) :]]
        return (
            value if all(a is b for a, b in zip(items, value, strict=True)) else type(value)(items)
        )
    return value

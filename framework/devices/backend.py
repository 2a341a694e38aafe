"""What a device must provide, and how one is found by name."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np

from twinstep.framework.dtypes import Array, DType, float32
from twinstep.framework.errors import op_error
from twinstep.framework.sizes import Shape
from twinstep.framework.types import CPU, TensorType, tensor_type

ENTRY_POINTS = "twinstep.devices"


class Backend(ABC):
    """One device.

    `kernels` maps an op's name to `kernel(*arrays, **attrs)` on the device's own arrays, which
    have a `shape` and are never changed. It needs the primitives, and refuses each library op
    that it leaves out. `dtypes` are the element types that the device holds.
    """

    kernels: Mapping[str, Callable[..., Any]]
    dtypes: Collection[DType]

    @abstractmethod
    def upload(self, array: Array) -> Any:
        """Copy a NumPy array to the device."""

    @abstractmethod
    def download(self, array: Any) -> Array:
        """Copy one of the device's arrays to the host."""


Factory: TypeAlias = Callable[[int], Backend]

_factories: dict[str, Factory] = {}
opened: dict[str, Backend] = {}


def register_device(kind: str, factory: Factory) -> None:
    """Make the devices `kind:N` available; `factory(N)` returns the back end of one, or raises."""
    _factories[kind] = factory


def open_device(name: str) -> str:
    """Return the full name of a device such as "cpu", "gpu" or "gpu:1", which must be present."""
    kind, _, index = name.lower().partition(":")
    if kind == CPU:
        return CPU
    if index and not index.isdecimal():
        raise op_error(ValueError, "device", f"{name!r} is not of the form 'gpu' or 'gpu:0'")
    device = f"{kind}:{int(index or 0)}"
    if device not in opened:
        try:
            opened[device] = _factory(kind)(int(index or 0))
        except (ImportError, RuntimeError, LookupError) as error:
            raise op_error(ValueError, "device", f"{device} is not available: {error}") from error
    return device


def _factory(kind: str) -> Factory:
    from importlib.metadata import entry_points

    if kind in _factories:
        return _factories[kind]
    installed = entry_points(group=ENTRY_POINTS)
    if kind not in installed.names:
        kinds = ", ".join([CPU, *sorted({*installed.names, *_factories})])
        raise LookupError(f"the installed kinds of device are {kinds}")
    factory: Factory = installed[kind].load()
    return factory


class DeviceArray:
    """A back end's array with its type. It reaches the host only through `to_host`."""

    __slots__ = ("array", "type")

    def __init__(self, array: Any, type: TensorType) -> None:
        self.array, self.type = array, type

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return self.type.shape

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(f"a value on {self.type.device} is not copied to the host silently")


def type_of_value(value: Array | DeviceArray) -> TensorType:
    """Return the type of a value on any device."""
    return value.type if isinstance(value, DeviceArray) else tensor_type(value.shape, value.dtype)


def to_host(value: Array | DeviceArray) -> Array:
    """Return a value as a NumPy array."""
    if isinstance(value, DeviceArray):
        return opened[value.type.device].download(value.array)
    return value


def moved(value: Array | DeviceArray, *, device: str) -> Any:
    """Return a value on `device`."""
    type = type_of_value(value)
    if type.device == device:
        return value
    if device == CPU:
        return to_host(value)
    _require_dtype(device, type.dtype)
    array = opened[device].upload(np.array(to_host(value), order="C", copy=None))
    return DeviceArray(array, tensor_type(type.shape, type.dtype, device))


def _require_dtype(device: str, dtype: DType) -> None:
    if dtype not in opened[device].dtypes:
        raise TypeError(f"{device} does not hold {dtype.name}")


def device_kernel(
    kernel: Callable[..., Any],
    device: str,
    outputs: Sequence[TensorType],
    single: bool,
    widen: bool,
) -> Callable[..., Any]:
    """Adapt a back end's kernel to DeviceArrays. With `widen`, halves compute in float32."""
    cast = opened[device].kernels["cast"]

    def operand(value: Array | DeviceArray) -> Any:
        held = moved(value, device=device)  # 0-D operands may come from the host
        return cast(held.array, dtype=float32) if widen and held.type.dtype.is_half else held.array

    def result(array: Any, declared: TensorType) -> DeviceArray:
        if widen and declared.dtype.is_half:
            array = cast(array, dtype=declared.dtype)
        return DeviceArray(array, declared.like(array.shape))

    def run(*values: Array | DeviceArray) -> Any:
        for declared in outputs:
            _require_dtype(device, declared.dtype)
        arrays = kernel(*map(operand, values))
        return result(arrays, outputs[0]) if single else list(map(result, arrays, outputs))

    return run

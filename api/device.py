"""Devices: choosing one, and moving tensors between them."""

from __future__ import annotations

import contextlib
from typing import TypeAlias

from twinstep.framework.context import Context, context
from twinstep.framework.devices.backend import Backend, open_device, opened, register_device
from twinstep.framework.devices.placement import on_device
from twinstep.framework.errors import op_error
from twinstep.framework.registry import OPS
from twinstep.framework.tensor import Tensor
from twinstep.framework.types import CPU

__all__ = [
    "Backend",
    "CPUPlace",
    "CUDAPlace",
    "Place",
    "cuda",
    "get_all_custom_device_type",
    "get_device",
    "is_compiled_with_cinn",
    "is_compiled_with_cuda",
    "is_compiled_with_custom_device",
    "is_compiled_with_rocm",
    "is_compiled_with_xpu",
    "place_of",
    "refused_ops",
    "register_device",
    "set_device",
    "to_device",
]

PlaceLike: TypeAlias = "Place | str"


class Place:
    """A device that is present, such as `Place("cpu")` or `Place("gpu:0")`."""

    def __init__(self, device: PlaceLike = CPU) -> None:
        if not isinstance(device, Place | str):
            raise op_error(TypeError, "device", f"expected a Place or a name, not {device!r}")
        self.device: str = device.device if isinstance(device, Place) else open_device(device)

    def is_cpu_place(self) -> bool:
        """Tell whether this is the CPU."""
        return self.device == CPU

    def is_gpu_place(self) -> bool:
        """Tell whether this is an NVIDIA GPU."""
        return self.device.startswith("gpu:")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and other.device == self.device

    def __hash__(self) -> int:
        return hash(self.device)

    def __repr__(self) -> str:
        return f"Place({self.device})"


class CPUPlace(Place):
    """The CPU."""

    def __init__(self) -> None:
        super().__init__(CPU)


class CUDAPlace(Place):
    """An NVIDIA GPU, through CuPy."""

    def __init__(self, device_id: int = 0) -> None:
        super().__init__(f"gpu:{device_id}")


def set_device(device: PlaceLike) -> Place:
    """Make new tensors on `device` from now on, in every thread."""
    place = Place(device)
    Context.device = place.device
    return place


def get_device(input: Tensor | None = None) -> str | int:
    """Return the name of the device for new tensors, or a tensor's device number (-1: the CPU)."""
    return context.device if input is None else int(input._type.device.partition(":")[2] or -1)


class cuda:
    """Questions about NVIDIA GPUs."""

    @staticmethod
    def device_count() -> int:
        """Return the number of GPUs that can be used."""
        count = 0
        with contextlib.suppress(ValueError):
            while CUDAPlace(count):
                count += 1
        return count


def is_compiled_with_cuda() -> bool:
    """Tell whether an NVIDIA GPU can be used."""
    return is_compiled_with_custom_device("gpu")


def is_compiled_with_xpu() -> bool:
    """Return False: this part of Paddle has no counterpart here."""
    return False


is_compiled_with_rocm = is_compiled_with_cinn = is_compiled_with_xpu


def is_compiled_with_custom_device(device_type: str) -> bool:
    """Tell whether a device of this kind can be used."""
    try:
        return bool(Place(device_type))
    except ValueError:
        return False


def get_all_custom_device_type() -> list[str]:
    """Return no names: Paddle's plug-in devices are not twinstep's back ends."""
    return []


def place_of(x: Tensor) -> Place:
    """Return the device that holds `x`."""
    return Place(x._type.device)


def to_device(x: Tensor, place: PlaceLike) -> Tensor:
    """Return `x` on a device, differentiably; `x` itself if it is there already."""
    return on_device(x, Place(place).device)


def refused_ops(place: PlaceLike) -> list[str]:
    """Return the names of the library ops that a device does not run."""
    device = Place(place).device
    if device == CPU:
        return []
    library = (op for op in OPS.values() if op.kind == "library" and op.builtin and not op.portable)
    return sorted(op.name for op in library if op.name not in opened[device].kernels)

"""Which device a new tensor is made on."""

from __future__ import annotations

from twinstep.framework.context import context, own_frames
from twinstep.framework.devices.backend import moved, opened
from twinstep.framework.registry import Op, register_op
from twinstep.framework.tensor import Tensor
from twinstep.framework.types import CPU, tensor_type

transfer: Op[Tensor] = register_op(
    "transfer",
    lambda x, *, device: tensor_type(x.shape, x.dtype, device),
    moved,
    lambda g: g,  # the backward walk brings it to the input's device
    moves=True,
    portable=True,
)


def on_device(x: Tensor, device: str) -> Tensor:
    """Return `x` on `device`: the same handle if it is there already."""
    return x if x._type.device == device else transfer(x, device=device)


def placed(x: Tensor) -> Tensor:
    """Return a new tensor on the device where it is wanted."""
    return on_device(x, wanted_device()) if opened else x


def wanted_device() -> str:
    """Return the device of the tensors that twinstep was given, or else the current one.

    A function such as `tril` or `zeros_like` thus makes its masks and fills beside its input,
    without each passing a device along. Only programs that open a device pay for the search.
    """
    for frame in own_frames():
        if frame.f_globals is globals():
            continue
        code, values = frame.f_code, frame.f_locals
        for name in code.co_varnames[: code.co_argcount]:
            value = values.get(name)
            first = value[0] if type(value) in (list, tuple) and value else value
            if isinstance(first, Tensor) and (first._type.ndim or first._type.device != CPU):
                return first._type.device
    return context.device

"""Automatic casts: products in half precision, and what needs range in float32."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from twinstep.framework.context import context, using
from twinstep.framework.dtypes import DType, DTypeLike, as_dtype, float32
from twinstep.framework.errors import op_error
from twinstep.framework.operands import astype
from twinstep.framework.registry import Op
from twinstep.framework.tensor import Tensor
from twinstep.framework.types import CPU
from twinstep.framework.views import rebind

_WHITE = frozenset({"conv", "dot", "linear", "matmul"})
_BLACK = frozenset(
    {"cross_entropy", "layer_norm", "log_softmax", "masked_softmax", "softmax"}
    | {"cumsum", "exp", "expm1", "log", "log1p", "mean", "pow", "reduce_prod", "reduce_sum"}
)
_PADDLE_NAMES = {
    "conv2d": "conv",
    "elementwise_add": "add",
    "elementwise_div": "divide",
    "elementwise_mul": "multiply",
    "elementwise_sub": "subtract",
    "matmul_v2": "matmul",
    "reduce_mean": "mean",
    "softmax_with_cross_entropy": "cross_entropy",
}
_NORMS = ("BatchNorm", "InstanceNorm", "LayerNorm", "SyncBatchNorm")


class _Cpu:
    emulates = False


def emulate_on_cpu(enable: bool = True) -> None:
    """Make `auto_cast` and `decorate` work on the CPU too: slower, but rounded as on a GPU."""
    _Cpu.emulates = enable


def _takes_effect(op: str) -> bool:
    if not is_float16_supported():
        advice = "call amp.emulate_on_cpu() to round as a GPU would"
        warnings.warn(f"{op} keeps float32 on the CPU, as Paddle does; {advice}", stacklevel=4)
        return False
    return True


@dataclasses.dataclass(frozen=True)
class _Policy:
    """Casts the inputs of each op."""

    half: DType
    white: frozenset[str]
    black: frozenset[str]

    def __call__(self, op: Op[Any], tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        castable = (self.half, float32)
        present = {x.dtype for x in tensors if isinstance(x, Tensor) and x.dtype in castable}
        if op.name in self.white:
            wanted = self.half
        elif op.name in self.black or len(present) > 1:
            wanted = float32
        else:
            return tensors
        return [
            astype(x, wanted) if isinstance(x, Tensor) and x.dtype in castable else x
            for x in tensors
        ]


def _half_dtype(dtype: DTypeLike, level: str, op: str) -> DType:
    if level.upper() not in ("O0", "O1", "O2"):
        raise op_error(ValueError, op, f"level must be 'O0', 'O1' or 'O2', not {level!r}")
    if not as_dtype(dtype).is_half:
        raise op_error(ValueError, op, f"dtype must be float16 or bfloat16, not {dtype}")
    return as_dtype(dtype)


def _op_names(names: Collection[str] | None) -> frozenset[str]:
    return frozenset(_PADDLE_NAMES.get(name, name) for name in names or ())


@contextmanager
def auto_cast(
    enable: bool = True,
    custom_white_list: Collection[str] | None = None,
    custom_black_list: Collection[str] | None = None,
    level: str = "O1",
    dtype: DTypeLike = "float16",
    use_promote: bool = True,
) -> Iterator[None]:
    """Run matrix products and convolutions in `dtype` inside a `with` block.

    Ops on the white list take `dtype`, and those on the black list or with mixed inputs float32.
    """
    policy = None
    if enable and level.upper() != "O0":
        half = _half_dtype(dtype, level, "auto_cast")
        white, black = _op_names(custom_white_list), _op_names(custom_black_list)
        if white & black:
            raise op_error(ValueError, "auto_cast", f"{sorted(white & black)} is on both lists")
        if _takes_effect("auto_cast"):
            if level.upper() == "O2" and not use_promote:
                raise op_error(NotImplementedError, "auto_cast", "O2 needs use_promote=True")
            policy = _Policy(half, (_WHITE | white) - black, (_BLACK | black) - white)
    with using(autocast=policy):
        yield


def _listed(items: Any) -> list[Any]:
    return [] if items is None else list(items) if isinstance(items, list | tuple) else [items]


def decorate(
    models: Any,
    optimizers: Any = None,
    level: str = "O1",
    dtype: DTypeLike = "float16",
    master_weight: bool | None = None,
    save_dtype: DTypeLike | None = None,
    master_grad: bool = False,
    excluded_layers: Any = None,
) -> Any:
    """At level O2, convert parameters to `dtype` and have optimizers keep float32 copies.

    Normalisation layers and `excluded_layers` (layers or their classes) stay as they are.
    """
    half = _half_dtype(dtype, level, "decorate")
    if level.upper() == "O2" and _takes_effect("decorate"):
        if master_grad:
            raise op_error(NotImplementedError, "decorate", "master_grad is not supported")
        for model in _listed(models):
            _convert(model, half, _listed(excluded_layers))
            if save_dtype is not None:
                model.register_state_dict_hook(lambda state: _in_dtype(state, save_dtype))
        for optimizer in _listed(optimizers):
            optimizer._multi_precision = master_weight is not False
    return models if optimizers is None else (models, optimizers)


def _in_dtype(state: dict[str, Tensor], dtype: DTypeLike) -> dict[str, Tensor]:
    return {key: astype(x, dtype) if x.dtype.kind == "f" else x for key, x in state.items()}


def _convert(layer: Any, half: DType, excluded: list[Any]) -> None:
    kinds = type(layer).__mro__
    if any(item is layer or item in kinds for item in excluded):
        return
    if not any(kind.__name__.startswith(_NORMS) for kind in kinds):
        with context.mode.immediately(), using(recording=False):
            for param in layer.parameters(include_sublayers=False):
                if param.dtype is float32:
                    rebind(param, lambda old: astype(old, half), "decorate")
                    param.grad = None
    for child in layer.children():
        _convert(child, half, excluded)


def is_autocast_enabled(device_type: object = None) -> bool:
    """Tell whether ops are being cast."""
    return context.autocast is not None


def is_float16_supported(device: object = None) -> bool:
    """Tell whether `auto_cast` takes effect on the current device, or on the one named."""
    return _Cpu.emulates or CPU not in str(context.device if device is None else device)


is_bfloat16_supported = is_float16_supported

"""A deep-learning framework with PaddlePaddle's API: eager, static, compiled and checked."""

import importlib
import importlib.util
from typing import Any

from twinstep import eager, prim, static
from twinstep.autograd import enable_grad, grad, is_grad_enabled, no_grad, set_grad_enabled
from twinstep.framework.dtypes import DType as dtype
from twinstep.framework.dtypes import (
    bfloat16,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
)
from twinstep.framework.dtypes import bool_ as bool
from twinstep.framework.registry import register_op
from twinstep.framework.tensor import Size, Tensor
from twinstep.static.building import disable_static, enable_static, in_dynamic_mode
from twinstep.version import full_version as __version__


def __getattr__(name: str) -> Any:
    """Import a submodule, such as `nn` or `check`, on first use."""
    if name.isidentifier() and importlib.util.find_spec(f"{__name__}.{name}") is not None:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"twinstep does not provide {name!r}")

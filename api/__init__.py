"""A deep-learning framework with PaddlePaddle's API: eager, static, compiled and checked."""
# ruff: noqa: F401, F403

import importlib
import importlib.util
from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi
from typing import Any

from twinstep import eager, framework, prim, static, tensor_methods
from twinstep.autograd import enable_grad as enable_grad
from twinstep.autograd import grad as grad
from twinstep.autograd import is_grad_enabled as is_grad_enabled
from twinstep.autograd import no_grad as no_grad
from twinstep.autograd import set_grad_enabled as set_grad_enabled
from twinstep.base.paths import lazy_names as _lazy_names
from twinstep.framework import dtypes as _dtypes
from twinstep.framework.registry import register_op as register_op
from twinstep.framework.tensor import Size as Size
from twinstep.framework.tensor import Tensor as Tensor
from twinstep.linalg import cholesky as cholesky
from twinstep.linalg import eigvalsh as eigvalsh
from twinstep.linalg import inverse as inverse
from twinstep.static.building import disable_static as disable_static
from twinstep.static.building import enable_static as enable_static
from twinstep.static.building import in_dynamic_mode as in_dynamic_mode
from twinstep.tensor import *
from twinstep.version import full_version

__version__ = full_version
newaxis = None
in_dygraph_mode = in_dynamic_mode

dtype = _dtypes.DType
bool = _dtypes.bool_
uint8 = _dtypes.uint8
int8 = _dtypes.int8
int16 = short = _dtypes.int16
int32 = int = _dtypes.int32
int64 = long = _dtypes.int64
float16 = half = _dtypes.float16
bfloat16 = _dtypes.bfloat16
float32 = float = _dtypes.float32
float64 = double = _dtypes.float64
complex64 = cfloat = _dtypes.complex64
complex128 = cdouble = _dtypes.complex128

# Names whose modules load on first use, which keeps `import twinstep` quick.
_LAZY = {
    "nn.parameter": "ParamAttr create_parameter",
    "serialization.files": "save load",
    "io.readers": "batch",
    "device": "Place CPUPlace CUDAPlace set_device get_device",
    "utils.dlpack": "from_dlpack to_dlpack",
    "distributed": "DataParallel",
    "nn.functional": "adaptive_avg_pool1d conv1d conv2d conv3d group_norm layer_norm",
    "model_summary": "summary",
}
_LAZY["device"] += "".join(
    f" is_compiled_with_{part}" for part in ("cinn", "cuda", "custom_device", "rocm", "xpu")
)
_find = _lazy_names(__name__, {f"{__name__}.{module}": names for module, names in _LAZY.items()})

# Paddle's `framework` has these too, and model zoos import them from there.
_IN_FRAMEWORK = """CPUPlace CUDAPlace ParamAttr dtype get_default_dtype grad in_dygraph_mode
in_dynamic_mode load no_grad save seed set_default_dtype"""
vars(framework)["__getattr__"] = _lazy_names(framework.__name__, {__name__: _IN_FRAMEWORK})


def _program_html(program: static.Program) -> Any:
    return importlib.import_module("twinstep.check.page").program_html(program)


static.Program._repr_html_ = _program_html  # type: ignore[attr-defined]


def __getattr__(name: str) -> Any:
    """Import a submodule, such as `nn` or `check`, or a name of one, on first use."""
    if name.isidentifier() and importlib.util.find_spec(f"{__name__}.{name}") is not None:
        return importlib.import_module(f"{__name__}.{name}")
    return _find(name)

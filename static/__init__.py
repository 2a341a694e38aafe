"""Static mode: building, tracing, running, saving and exporting Programs."""

import importlib
from typing import Any

from twinstep.framework.ir import Program
from twinstep.framework.tensor import Tensor as Variable
from twinstep.static.building import (
    data,
    default_main_program,
    default_startup_program,
    program_guard,
)

__all__ = [
    "Program",
    "Variable",
    "data",
    "default_main_program",
    "default_startup_program",
    "program_guard",
]

# Names whose modules load on first use, which keeps `import twinstep` quick.
_HOMES = {
    "Executor": "static.executor",
    "InputSpec": "static.tracing.input_spec",
    "accuracy": "metric",
    "append_backward": "optimizer.gradients",
    "create_parameter": "nn.parameter",
    "gradients": "static.backward",
    "load": "static.checkpoint",
    "save": "static.checkpoint",
    "load_inference_model": "static.saved.inference",
    "save_inference_model": "static.saved.inference",
}


def __getattr__(name: str) -> Any:
    if name == "nn":
        return importlib.import_module(f"{__name__}.nn")
    if name not in _HOMES:
        raise AttributeError(f"twinstep.static does not provide {name!r}")
    globals()[name] = getattr(importlib.import_module(f"twinstep.{_HOMES[name]}"), name)
    return globals()[name]

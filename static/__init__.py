"""Static mode: building, tracing, running, saving and exporting Programs."""

import importlib
from typing import Any

from twinstep.base.paths import lazy_names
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
_find = lazy_names(
    __name__,
    {
        "twinstep.metric": "accuracy",
        "twinstep.nn.parameter": "create_parameter",
        "twinstep.optimizer.gradients": "append_backward",
        "twinstep.static.backward": "gradients",
        "twinstep.static.checkpoint": "load save",
        "twinstep.static.executor": "Executor",
        "twinstep.static.saved.inference": "load_inference_model save_inference_model",
        "twinstep.static.tracing.input_spec": "InputSpec",
    },
)


def __getattr__(name: str) -> Any:
    return importlib.import_module(f"{__name__}.nn") if name == "nn" else _find(name)

"""Static mode: building, tracing, running, saving and exporting Programs."""

from twinstep.framework.ir import Program
from twinstep.framework.tensor import Tensor as Variable
from twinstep.static.backward import append_backward, gradients
from twinstep.static.building import (
    data,
    default_main_program,
    default_startup_program,
    program_guard,
)
from twinstep.static.executor import Executor

__all__ = [
    "Executor",
    "Program",
    "Variable",
    "append_backward",
    "data",
    "default_main_program",
    "default_startup_program",
    "gradients",
    "program_guard",
]

"""Static mode: building, tracing, running, saving and exporting Programs."""

from twinstep.framework.ir import Program
from twinstep.framework.tensor import Tensor as Variable
from twinstep.optimizer.gradients import append_backward
from twinstep.static.backward import gradients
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

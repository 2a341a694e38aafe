"""The compiler's way in: from one contraction op to the calls that compute it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from twinstep.compiler.contraction import window
from twinstep.compiler.contraction.dot import lower_dot
from twinstep.compiler.contraction.interface import Call, Epilogue, Operand
from twinstep.compiler.contraction.planner import Panels, Planner
from twinstep.compiler.native.target import Target

CONTRACTIONS: dict[str, Callable[..., None]] = {
    "dot": lower_dot,
    "conv": window.lower_conv,
    "conv_input_grad": window.lower_conv_input_grad,
    "conv_weight_grad": window.lower_conv_weight_grad,
    "window_max": window.lower_window_max,
    "window_argmax": window.lower_window_argmax,
    "window_scatter": window.lower_window_scatter,
}


def lower_contraction(
    name: str,
    inputs: Sequence[Operand],
    attrs: Mapping[str, Any],
    result_shape: Sequence[int],
    epilogue: Epilogue,
    target: Target,
    stressed: bool = False,
    panels: Panels | None = None,
) -> list[Call]:
    """The calls, in order, that compute the op `name` and pass its result through `epilogue`.

    Products that are given the same `panels` must run in the order in which they were lowered.
    """
    planner = Planner(target, stressed, panels)
    if 0 not in result_shape:
        element = "i32" if name == "window_argmax" else inputs[0].element
        # A product can trade its rows for its columns, and a window's channels cannot.
        staging = (
            nullcontext(epilogue) if name == "dot" else planner.channels_last(epilogue, element)
        )
        with staging as inner:
            CONTRACTIONS[name](planner, *inputs, inner, **attrs)
    return planner.calls

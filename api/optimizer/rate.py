"""A learning rate that Programs read as state, so that changing it compiles nothing."""

from __future__ import annotations

import numpy as np

from twinstep.framework.context import context
from twinstep.framework.tensor import wrap
from twinstep.framework.types import type_of
from twinstep.framework.views import assign


class Rate:
    """One number, held both for Python (`number`) and for Programs (`tensor`)."""

    def __init__(self, number: float) -> None:
        self.number = float(number)
        # Not `create_state`: a startup Program must not put the tensor out of step with `number`.
        array = np.array(self.number)
        self.tensor = wrap(array, type_of(array))
        self.tensor.name = "learning_rate"

    def set(self, number: float) -> None:
        """Change the rate for every later step."""
        number = float(number)
        with context.mode.immediately():
            assign(self.tensor, context.mode.constant(np.array(number)))
        self.number = number

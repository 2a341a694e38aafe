"""Eager mode: run an op now and record it on the tape."""

import twinstep.framework.operators  # noqa: F401 (binds Tensor's operators)
from twinstep.eager.engine import EagerMode
from twinstep.eager.quick import QuickEagerMode
from twinstep.framework.context import Context

Context.mode = QuickEagerMode()

__all__ = ["EagerMode"]

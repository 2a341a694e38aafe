"""Eager mode: run an op now and record it on the tape."""

from twinstep.eager.engine import EagerMode
from twinstep.framework import operators as _operators
from twinstep.framework.context import Context

Context.mode = EagerMode()

__all__ = ["EagerMode"]

"""Compiling eager code, and saving it as a Program."""

from twinstep.static.tracing.cache import TracingWarning
from twinstep.static.tracing.function import (
    StaticFunction,
    enable_to_static,
    not_to_static,
    to_static,
)

__all__ = ["StaticFunction", "TracingWarning", "enable_to_static", "not_to_static", "to_static"]

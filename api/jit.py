"""Compiling eager code, and saving it as a Program."""

from twinstep.static.saved.layer import TranslatedLayer, load, save
from twinstep.static.tracing.cache import TracingWarning
from twinstep.static.tracing.function import (
    StaticFunction,
    enable_to_static,
    not_to_static,
    to_static,
)

__all__ = [
    "StaticFunction",
    "TracingWarning",
    "TranslatedLayer",
    "enable_to_static",
    "load",
    "not_to_static",
    "save",
    "to_static",
]

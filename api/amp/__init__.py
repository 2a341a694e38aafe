"""Mixed precision."""

from twinstep.amp.casting import (
    auto_cast,
    decorate,
    emulate_on_cpu,
    is_autocast_enabled,
    is_bfloat16_supported,
    is_float16_supported,
)
from twinstep.amp.scaler import GradScaler

__all__ = [
    "GradScaler",
    "auto_cast",
    "decorate",
    "emulate_on_cpu",
    "is_autocast_enabled",
    "is_bfloat16_supported",
    "is_float16_supported",
]

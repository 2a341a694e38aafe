"""Building blocks of detection and image models."""

from twinstep.vision import ops

__all__ = ["ops"]

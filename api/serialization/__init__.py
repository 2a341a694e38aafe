"""Saving and loading."""

from twinstep.serialization.files import load, save

__all__ = ["load", "save"]

"""Tools for working beside other libraries."""

from twinstep.utils import dlpack

__all__ = ["dlpack"]

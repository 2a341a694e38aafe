"""Tools for working beside other libraries."""

from twinstep.utils import dlpack, unique_name

__all__ = ["dlpack", "unique_name"]

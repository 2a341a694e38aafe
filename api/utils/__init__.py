"""Tools for working beside other libraries."""

import importlib
from types import ModuleType

from twinstep.base.nesting import flatten, map_structure, pack_sequence_as
from twinstep.utils import dlpack, download, unique_name

__all__ = [
    "dlpack", "download", "flatten", "map_structure", "pack_sequence_as", "try_import",
    "unique_name",
]  # fmt: skip


def try_import(module_name: str, err_msg: str | None = None) -> ModuleType:
    """Import a module, or raise ImportError with `err_msg`."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        raise ImportError(err_msg or f"install {module_name} to use this") from error

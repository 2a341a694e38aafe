"""Imports the libraries that only some features need."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import `module`, or say which of twinstep's extras brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        advice = f'run `pip install ".[{extra}]"` in twinstep\'s source folder'
        raise ModuleNotFoundError(f"{error.name} is not installed; {advice}") from error

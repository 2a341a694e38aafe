"""Lets a name be found by the other paths that it has in Paddle."""

from __future__ import annotations

import importlib
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any


def lazy_names(module: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """Return a `__getattr__` for `module`. `homes` lists, by module, the names to take from it."""
    home_of = {name: home for home, names in homes.items() for name in names.split()}

    def find(name: str) -> Any:
        if name not in home_of:
            raise AttributeError(f"{module} does not provide {name!r}")
        value = getattr(importlib.import_module(home_of[name]), name)
        setattr(sys.modules[module], name, value)
        return value

    return find


def share_names(package: str) -> None:
    """Let each module of `package` give all its functions and classes.

    Paddle divides them among files in another way, and programs import them from those files.
    """
    members = vars(sys.modules[package])
    names = " ".join(name for name, value in members.items() if callable(value))
    find = lazy_names(package, {package: names})
    for module in filter(inspect.ismodule, members.values()):
        if module.__name__.startswith(f"{package}."):
            vars(module)["__getattr__"] = find

"""Writes `framework/methods.pyi`, which shows editors and mypy the methods that are bound late.

Run `python -m twinstep.method_stub` after changing a tensor function's signature.
"""

from __future__ import annotations

import inspect
import re
from pathlib import Path
from typing import Any

from twinstep.framework import methods

PATH = Path(methods.__file__).with_suffix(".pyi")

_HEADER = """\
# Written by `python -m twinstep.method_stub`; do not edit.
# ruff: noqa: E501
# fmt: off
import builtins
from collections.abc import Callable
from typing import Any

from twinstep.framework.autograd import HookHandle
from twinstep.framework.dtypes import Array, DTypeLike
from twinstep.framework.tensor import Tensor

class TensorMethods:
"""
_IMPORTED = {"Any", "Array", "Callable", "DTypeLike", "HookHandle", "None", "Tensor"}
_BUILTIN = {"bool", "complex", "dict", "float", "int", "list", "object", "str", "tuple"}


def _annotation(text: object) -> str:
    """Return an annotation in the stub's names. Methods such as `int` hide the built-in ones."""

    def translate(match: re.Match[str]) -> str:
        word = match.group().rpartition(".")[2]
        return f"builtins.{word}" if word in _BUILTIN else word if word in _IMPORTED else "Any"

    return re.sub(r"[A-Za-z_][\w.]*", translate, text) if isinstance(text, str) else "Any"


def _declaration(name: str, function: Any) -> str:
    signature = inspect.signature(function)
    parts = ["self"]
    for parameter in list(signature.parameters.values())[1:]:
        if parameter.kind is parameter.KEYWORD_ONLY and not any("*" in part for part in parts):
            parts.append("*")
        stars = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**"}.get(parameter.kind.name, "")
        default = "" if parameter.default is parameter.empty else " = ..."
        parts.append(f"{stars}{parameter.name}: {_annotation(parameter.annotation)}{default}")
    line = f"    def {name}({', '.join(parts)}) -> {_annotation(signature.return_annotation)}: ..."
    return line + "  # type: ignore[override]" * (name in ("__eq__", "__ne__"))


def stub() -> str:
    """Return the stub's text."""
    lines = []
    for name, member in sorted(vars(methods.TensorMethods).items()):
        if isinstance(member, property):
            lines.append(f"    {name}: {_annotation(member.fget.__annotations__.get('return'))}")
        elif inspect.isfunction(member):
            lines.append(_declaration(name, member))
    return _HEADER + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PATH.write_text(stub(), encoding="utf-8")

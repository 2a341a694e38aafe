"""`save` and `load`."""

from __future__ import annotations

import os
from typing import Any, BinaryIO, TypeAlias

from twinstep.framework.context import context
from twinstep.framework.errors import op_error
from twinstep.serialization import checksum, paddle_format, safetensors_format
from twinstep.serialization.atomic import atomic_write

Place: TypeAlias = str | os.PathLike[str] | BinaryIO


def _options(configs: dict[str, Any], op: str, *known: str) -> list[bool]:
    if unknown := [key for key, value in configs.items() if key not in known and value]:
        raise op_error(ValueError, op, f"{unknown} is not supported; the options are {list(known)}")
    return [bool(configs.get(key)) for key in known]


def save(obj: Any, path: Place, protocol: int = 4, **configs: Any) -> None:
    """Save a state dict, a tensor, or dicts, lists and tuples of those and of plain values.

    Paddle reads the file. With `safetensors=True`, or a path that ends in `.safetensors`, a flat
    dict is saved in that format. An old file at `path` stays whole until the new one is complete.
    """
    (flat,) = _options(configs, "save", "safetensors")
    if protocol not in (2, 3, 4):
        raise op_error(ValueError, "save", f"protocol must be 2, 3 or 4, not {protocol!r}")
    with context.mode.immediately():
        if not isinstance(path, str | os.PathLike):
            if not hasattr(path, "write"):
                raise op_error(TypeError, "save", f"expected a path or a binary file: {path!r}")
            if flat:
                return safetensors_format.write(obj, path)
            return paddle_format.write(obj, path, protocol)
        if not os.path.basename(path):
            raise op_error(ValueError, "save", f"the path {os.fspath(path)!r} names no file")
        with atomic_write(path) as file:
            if flat or os.fspath(path).endswith(".safetensors"):
                return safetensors_format.write(obj, file)
            summing = checksum.SummingWriter(file)
            paddle_format.write(obj, summing, protocol)
            summing.seal()


def load(path: Place, **configs: Any) -> Any:
    """Load what `save` or Paddle saved, or a safetensors file. No code from the file runs.

    `return_numpy=True` gives arrays in place of tensors, and `keep_name_table=True` keeps the
    table of parameter names. A file that cannot be read raises a ValueError that names it.
    """
    options = _options(configs, "load", "safetensors", "return_numpy", "keep_name_table")
    if isinstance(path, str | os.PathLike):
        with open(path, "rb") as file:
            return _read(file, os.fspath(path), *options)
    if not hasattr(path, "read"):
        raise op_error(TypeError, "load", f"expected a path or a binary file: {path!r}")
    return _read(path, None, *options)


def _read(
    file: BinaryIO, name: str | None, flat: bool, return_numpy: bool, keep_name_table: bool
) -> Any:
    try:
        if name is not None:  # a stream may hold more than this one value
            checksum.verify(file)
        start, head = file.tell(), file.read(9)
        file.seek(start)
        if flat or safetensors_format.begins_like(head):
            return safetensors_format.read(file, return_numpy)
        return paddle_format.read(file, return_numpy, keep_name_table)
    except Exception as error:  # a damaged pickle can raise nearly anything
        problem = f"cannot read {name or file!r}: {str(error) or type(error).__name__}"
        raise op_error(ValueError, "load", problem) from error

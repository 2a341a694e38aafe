"""Where CPython and NumPy keep the fields that native checks read. C extensions inline the same."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from types import MemberDescriptorType
from typing import Any

from twinstep.compiler.native.function import Function, Operand, Value
from twinstep.compiler.native.loader import load

HEADER = object.__basicsize__
TYPE = HEADER - 8
LENGTH = CELL_CONTENTS = HEADER  # of a tuple, list or dict
TUPLE_ITEMS = tuple.__basicsize__
LIST_ITEMS = DICT_VERSION = HEADER + 8
ARRAY_BASE, ARRAY_FLAGS = HEADER + 32, HEADER + 48
C_CONTIGUOUS, OWNS_DATA, ALIGNED, WRITEABLE = 0x1, 0x4, 0x100, 0x400


def slot_offset(slot: MemberDescriptorType) -> int:
    """Return where instances keep one of their `__slots__`."""
    definition = ctypes.c_ssize_t.from_address(id(slot) + HEADER + 24).value
    return ctypes.c_ssize_t.from_address(definition + 16).value


_dict_address = ctypes.PYFUNCTYPE(ctypes.c_ssize_t, ctypes.py_object)(
    ("_PyObject_GetDictPtr", ctypes.pythonapi)
)


def dict_offset(instance: object) -> int | None:
    """Return where an instance keeps its `__dict__`, unless its class has another way to it."""
    address = _dict_address(instance)
    holds_it = address and ctypes.c_ssize_t.from_address(address).value == id(vars(instance))
    return address - id(instance) if holds_it else None


def field(f: Function, address: Value, offset: Operand = 0, type: str = "i64") -> Value:
    """Emit a load from `offset` bytes past an address that is held as an integer."""
    return f.load(type, f.convert("inttoptr", f.add(address, offset), "ptr"))


def holding_the_gil(f: Function, result: Any, *parameters: Any) -> Callable[..., Any]:
    """Compile a function that reads Python objects and may call Python's C API."""
    kernel = load(f.text())
    function = ctypes.PYFUNCTYPE(result, *parameters)(kernel.address)
    vars(function)["kernel"] = kernel  # keeps the code loaded
    return function

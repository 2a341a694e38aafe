"""Native code that reads Python objects, and where CPython and NumPy keep the fields it reads."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from types import MemberDescriptorType
from typing import Any

import numpy as np

from twinstep.compiler.native.function import Function, Operand, Value, as_value
from twinstep.compiler.native.loader import load

HEADER = object.__basicsize__
TYPE = HEADER - 8
LENGTH = CELL_CONTENTS = HEADER  # of a tuple, list or dict
TUPLE_ITEMS = tuple.__basicsize__
LIST_ITEMS = DICT_VERSION = HEADER + 8
ARRAY_DATA, ARRAY_RANK, ARRAY_SHAPE, ARRAY_STRIDES, ARRAY_BASE = range(HEADER, HEADER + 40, 8)
ARRAY_FLAGS = HEADER + 48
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


class _Definition(ctypes.Structure):
    """CPython's `PyMethodDef`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))
_NO_ARGUMENTS, _ONE_ARGUMENT = 0x4, 0x8


class NativeMethod(Function):
    """Native code that Python calls as it does a built-in method, in a tenth of ctypes' time.

    It holds the GIL, is given the address of a `table` and of its `argument`, and returns a new
    reference.
    """

    def __init__(self, takes_argument: bool) -> None:
        super().__init__(("i64", "i64"), "i64")
        owner, self.argument_address = self.parameters
        self.table = field(self, field(self, owner, TUPLE_ITEMS), ARRAY_DATA)
        self._flags = _ONE_ARGUMENT if takes_argument else _NO_ARGUMENTS

    def words(self, address: Value, count: int) -> list[Value]:
        """Emit loads of the `count` words from an address on."""
        return [field(self, address, 8 * position) for position in range(count)]

    def set_item(self, items: Value, position: Value, reference: Value) -> None:
        """Emit the store of a reference into the items of a new tuple or list."""
        self.store(
            reference, self.convert("inttoptr", self.add(items, self.mul(position, 8)), "ptr")
        )

    def call_at(self, address: Value, *arguments: Operand) -> Value:
        """Emit a call of the function at an address, which returns a word."""
        listed = ", ".join(str(as_value(argument)) for argument in arguments)
        return self.emit(
            "i64", f"call i64 {self.convert('inttoptr', address, 'ptr').ref}({listed})"
        )

    def give(self, reference: Value) -> None:
        """Emit the return of a new reference."""
        self.do(f"ret {reference}")
        self.start(self.fresh("unreached"))

    def give_integer(self, number: Operand) -> None:
        """Emit the return of an int."""
        self.give(self.call("i64", "PyLong_FromSsize_t", as_value(number)))

    @functools.cached_property
    def _loaded(self) -> tuple[_Definition, object]:
        kernel = load(self.text())
        return _Definition(b"native", kernel.address, self._flags, None), kernel

    def bind(self, table: Sequence[int], held: object) -> Callable[..., Any]:
        """Return the function for one table of words. It keeps `held` alive."""
        owner = np.array(table, np.int64), held, self._loaded
        return _new_function(ctypes.addressof(owner[2][0]), owner, None)  # type: ignore[no-any-return]

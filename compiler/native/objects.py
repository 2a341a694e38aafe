"""Native code that reads Python objects, and where CPython and NumPy keep the fields it reads."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from types import MemberDescriptorType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twinstep.compiler.native.function import Function, Operand, Value, as_value
from twinstep.compiler.native.loader import Kernel, load

HEADER = object.__basicsize__
TYPE = HEADER - 8
LENGTH = CELL_CONTENTS = HEADER  # of a tuple, list or dict
TUPLE_ITEMS = tuple.__basicsize__
LIST_ITEMS = DICT_VERSION = HEADER + 8
ARRAY_DATA, ARRAY_RANK, ARRAY_SHAPE, ARRAY_STRIDES, ARRAY_BASE = range(HEADER, HEADER + 40, 8)
ARRAY_FLAGS = HEADER + 48
NONE, FALSE, TRUE = "_Py_NoneStruct", "_Py_FalseStruct", "_Py_TrueStruct"  # as symbols
C_CONTIGUOUS, OWNS_DATA, ALIGNED, WRITEABLE = 0x1, 0x4, 0x100, 0x400


def slot_offset(slot: MemberDescriptorType) -> int:
    """Return where instances keep one of their `__slots__`."""
    definition = ctypes.c_ssize_t.from_address(id(slot) + HEADER + 24).value
    return ctypes.c_ssize_t.from_address(definition + 16).value


def data_address(array: NDArray[Any]) -> int:
    """Return `array.ctypes.data`, in a fifth of the time."""
    return ctypes.c_ssize_t.from_address(id(array) + ARRAY_DATA).value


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
_FAST_CALL = 0x80
LEAVE = "leave"  # The label that returns; without a `give`, it raises the exception that is set.


class NativeMethod(Function):
    """Native code that Python calls as it does a built-in function, in a tenth of ctypes' time.

    It holds the GIL. Objects are integers, their addresses. It has `argument_count` arguments, by
    position only, and the address of a `table` of words.
    """

    def __init__(self) -> None:
        super().__init__(("i64", "i64", "i64"), "i64")
        owner, self.arguments, self.argument_count = self.parameters
        self.table = field(self, field(self, owner, TUPLE_ITEMS), ARRAY_DATA)
        self._owned: list[Value] = []
        self._answer = self.variable()

    def variable(self) -> Value:
        """Return the place of a word that starts as 0."""
        place = Value("ptr", self.fresh())
        self._entry += f"{place.ref} = alloca i64", f"store i64 0, {place}"
        return place

    def symbol(self, name: str) -> Value:
        """Return the address of one of Python's own objects, such as "PyList_Type"."""
        self.declare(f"@{name} = external global i8")
        return self.convert("ptrtoint", Value("ptr", f"@{name}"), "i64")

    def words(self, address: Value, count: int) -> list[Value]:
        """Emit loads of the `count` words from an address on."""
        return [field(self, address, 8 * position) for position in range(count)]

    def item(self, items: Value, position: Operand) -> Value:
        """Emit the load of one word of several."""
        return field(self, items, self.mul(position, 8))

    def items(self, sequence: Value) -> Value:
        """Emit the address of the items of a plain tuple or list."""
        is_list = self.compare("==", field(self, sequence, TYPE), self.symbol("PyList_Type"))
        with self.when(is_list, [self.add(sequence, TUPLE_ITEMS)]) as found:
            found[0] = field(self, sequence, LIST_ITEMS)
        return found[0]

    def put(self, address: Value, offset: Operand, reference: Value) -> None:
        """Emit the handing of a reference to an empty slot or item, `offset` bytes on."""
        self.store(reference, self.convert("inttoptr", self.add(address, offset), "ptr"))

    def slot(self, instance: Value, kind: type, name: str) -> Value:
        """Emit the load of one of the `__slots__` of an instance of `kind`; it is 0 if unset."""
        return field(self, instance, slot_offset(vars(kind)[name]))

    def api(self, name: str, *arguments: Operand, returns: str = "i64") -> Value:
        """Emit a call of a function of Python's C API."""
        return self.call(returns, name, *map(as_value, arguments))

    def call_at(self, address: Value, *arguments: Operand) -> Value:
        """Emit a call of the function at an address, which returns a word."""
        function = self.convert("inttoptr", address, "ptr")
        listed = ", ".join(str(as_value(argument)) for argument in arguments)
        return self.emit("i64", f"call i64 {function.ref}({listed})")

    def call_object(self, function: Value, *arguments: Value) -> Value:
        """Emit a call of a Python object, which gives a new reference or else 0."""
        listed = self.convert("ptrtoint", self.alloca("i64", len(arguments) + 1), "i64")
        for position, argument in enumerate(arguments):
            self.put(listed, 8 * position, argument)
        return self.api("PyObject_Vectorcall", function, listed, len(arguments), 0)

    def shared(self, reference: Value) -> Value:
        """Emit the making of another reference to an object."""
        self.api("Py_IncRef", reference, returns="void")
        return reference

    def drop(self, reference: Value) -> None:
        """Emit the giving up of a reference."""
        self.api("Py_DecRef", reference, returns="void")

    def own(self, reference: Value, failed: str = LEAVE) -> Value:
        """Have a new reference dropped when the function returns. Not for use in a loop.

        If it is 0, go to the label `failed`.
        """
        self._owned.append(self.variable())
        self.store(reference, self._owned[-1])
        self.leave_if(self.compare("==", reference, 0), failed)
        return reference

    def give(self, reference: Value) -> None:
        """Emit the return of a new reference, or of 0 with an exception set."""
        self.store(reference, self._answer)
        self.jump(LEAVE)
        self.start(self.fresh("unreached"))

    def give_integer(self, number: Operand) -> None:
        """Emit the return of an int."""
        self.give(self.api("PyLong_FromSsize_t", number))

    def load_as_builtin(self) -> Builtin:
        """Finish the function and load it."""
        self.jump(LEAVE)
        self.start(LEAVE)
        for place in self._owned:
            self.drop(self.load("i64", place))
        self.do(f"ret {self.load('i64', self._answer)}")
        self.start(self.fresh("unreached"))
        return Builtin(load(self.text()))


class Builtin:
    """A `NativeMethod`'s machine code."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._definition = _Definition(b"native", kernel.address, _FAST_CALL, None)

    def bind(self, table: Sequence[int], held: object) -> Callable[..., Any]:
        """Return the function for one table of words. It keeps `held` alive."""
        owner = np.array(table, np.int64), held, self
        return _new_function(ctypes.addressof(self._definition), owner, None)  # type: ignore[no-any-return]

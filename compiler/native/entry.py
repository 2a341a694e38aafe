"""The way into a plan: one built-in call checks the operands, makes the results and runs the table.

In Python this would take longer than a small model's whole training step.
"""

import ctypes
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from twinstep.compiler.native import driver, objects
from twinstep.compiler.native.driver import CallTable
from twinstep.compiler.native.function import Operand, Value, as_value, constant
from twinstep.compiler.native.memory import aligned_empty
from twinstep.compiler.native.objects import NativeMethod, field
from twinstep.compiler.native.pool import pool_address
from twinstep.framework.dtypes import Array
from twinstep.framework.tensor import Tensor
from twinstep.framework.types import TensorType

# Takes a list or tuple of operands. Gives the results, or the position of the first unfit operand.
Entry: TypeAlias = Callable[[Sequence[Any]], list[Array] | int]
# Takes a run's arrays, and the position from 1 of the call that failed, or 0 if none has been made.
Finish: TypeAlias = Callable[[tuple[Array, ...], int], list[Array]]

# Arenas that no call is using. A call takes one for itself, so plans share them and threads do not.
_spare_arenas: list[Array] = []
_SMALL_ARENA = 4 << 20  # A larger one is not kept once its plan is gone.
_NEW_FROM_DESCR = 94  # The place of `PyArray_NewFromDescr` in NumPy's table of C functions.

# glibc returns freed memory to the system, to be faulted in again by the next result, until it has
# seen a block this large freed (see M_MMAP_THRESHOLD in mallopt(3)). The pages are never touched.
np.empty(31 << 20, np.uint8)


class Buffer(NamedTuple):
    """An operand or a result. It is row-major unless it has `strides`, which count bytes."""

    type: TensorType
    strides: Sequence[int] | None = None
    is_written: bool = False


class _Header(NamedTuple):
    """The first words of an entry's table. A record for each operand and each result follows."""

    operands: Any
    results: Any
    arena_bytes: Any  # An int object, or 0.
    calls: Any  # The address of the driver's table, or 0.
    is_threaded: Any
    finish: Any
    shared: Any


class _Shared(NamedTuple):
    """The addresses that every entry needs."""

    array_type: Any
    tensor_type: Any
    observers: Any
    spare_arenas: Any
    take_arena: Any
    pool_address: Any
    new_array: Any
    drive: Any


def entry(
    operands: Sequence[Buffer],
    results: Sequence[Buffer],
    arena_bytes: int,
    table: CallTable | None,
    finish: Finish,
) -> Entry:
    """Return the function that runs `table` on a run's arrays: operands, results, then an arena.

    `finish` takes over if a check fails, and does the whole run if there is no `table` or a
    profiler is open. An operand is an array, whose dtype the caller vouches for, or a tensor that
    is no view. Either must have its shape and layout; a written tensor's array must be its alone.
    """
    shared = _shared()
    header = _Header(
        len(operands),
        len(results),
        id(arena_bytes) if arena_bytes else 0,
        table.address if table else 0,
        table is not None and table.is_threaded,
        id(finish),
        shared[0],
    )
    words = list(header)
    for type_, strides, is_written in operands:
        flags = objects.C_CONTIGUOUS | objects.ALIGNED if strides is None else 0
        words += _record(id(type_), flags | objects.WRITEABLE * is_written, type_, strides)
    for type_, strides, _ in results:
        words += _record(id(type_.dtype.numpy), 0, type_, strides)
    function = _native().bind(words, (operands, results, arena_bytes, table, finish, shared))
    if arena_bytes > _SMALL_ARENA:
        weakref.finalize(function, _spare_arenas.clear)
    return function


def _record(kind: int, flags: int, type_: TensorType, strides: Sequence[int] | None) -> list[Any]:
    return [kind, flags, type_.ndim, len(strides or ()), *type_.shape, *(strides or ())]


class _Record:
    """Emits the reading of a record. `kind` is an operand's TensorType, or a result's dtype."""

    def __init__(self, f: NativeMethod, address: Value) -> None:
        self.kind, self.flags, self.rank, self.stride_count = f.words(address, 4)
        self.shape = f.add(address, 32)
        self.strides = f.add(self.shape, f.mul(self.rank, 8))
        self.end = f.add(self.strides, f.mul(self.stride_count, 8))


def _take_arena(nbytes: int) -> Array:
    try:
        arena = _spare_arenas.pop()
    except IndexError:
        return aligned_empty(nbytes)
    return arena if len(arena) >= nbytes else aligned_empty(nbytes)


@functools.cache
def _shared() -> tuple[int, object]:
    """The address of the `_Shared` words, and what holds them."""
    opened = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    numpy_functions = opened(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    held = np.ndarray, Tensor, driver.observers, _spare_arenas, _take_arena, pool_address
    drive = driver.loaded()
    words = np.array([*map(id, held), numpy_functions[_NEW_FROM_DESCR], drive.address])
    return words.ctypes.data, (words, held, drive)


@functools.cache
def _native() -> objects.Builtin:
    return _Emitter().f.load_as_builtin()


class _Emitter:
    """Writes the native function. The tuple `_arrays` keeps a run's arrays alive during it."""

    def __init__(self) -> None:
        self.f = f = NativeMethod()
        self._header = header = _Header(*f.words(f.table, len(_Header._fields)))
        self._shared = shared = _Shared(*f.words(header.shared, len(_Shared._fields)))
        given = f.item(f.arguments, 0)
        with f.when(f.compare("!=", field(f, given, objects.LENGTH), header.operands)):
            f.give_integer(-1)
        has_arena = f.compare("!=", header.arena_bytes, 0)
        count = f.add(header.operands, header.results)
        self._arrays = f.own(
            f.api("PyTuple_New", f.add(count, f.convert("zext", has_arena, "i64")))
        )
        operands = f.items(given)
        with f.loop(0, header.operands, carried=[f.add(f.table, 8 * len(header))]) as loop:
            record = _Record(f, loop.carried[0])
            self._hold(
                loop.index, self._fit_array(f.item(operands, loop.index), record, loop.index)
            )
            loop.carried = [record.end]
        results = self._new_results(loop.carried[0])
        with f.when(has_arena, [as_value(0)]) as arena:
            arena[0] = f.own(f.call_object(shared.take_arena, header.arena_bytes))
            self._hold(count, arena[0])
        answer = self._run(results)
        with f.when(has_arena):
            f.api("PyList_Append", shared.spare_arenas, arena[0], returns="i32")
        f.give(f.shared(answer))

    def _hold(self, position: Value, array: Value) -> None:
        f = self.f
        f.put(f.add(self._arrays, objects.TUPLE_ITEMS), f.mul(position, 8), f.shared(array))

    def _fit_array(self, operand: Value, record: _Record, position: Value) -> Value:
        """The operand's array. The function returns `position` unless that fits the record."""
        f, array_type = self.f, self._shared.array_type
        unfit, fit = f.fresh("unfit"), f.fresh("fit")

        def require(left: Value, right: Operand) -> None:
            f.leave_if(f.compare("!=", left, right), unfit)

        def require_flags(array: Value, wanted: Operand) -> None:
            require(field(f, array, objects.TYPE), array_type)
            flags = f.convert("zext", field(f, array, objects.ARRAY_FLAGS, "i32"), "i64")
            require(f.binary("and", flags, wanted), wanted)

        kind = field(f, operand, objects.TYPE)
        is_tensor = f.compare("!=", kind, array_type)
        with f.when(is_tensor, [operand]) as found:
            require(f.api("PyType_IsSubtype", kind, self._shared.tensor_type, returns="i32"), 1)
            require(f.slot(operand, Tensor, "_type"), record.kind)
            require(f.slot(operand, Tensor, "_view"), f.symbol(objects.NONE))
            found[0] = f.slot(operand, Tensor, "_data")
        array = found[0]
        require_flags(array, record.flags)
        is_written = f.compare("!=", f.binary("and", record.flags, objects.WRITEABLE), 0)
        with f.when(f.binary("and", is_tensor, is_written)):
            require(field(f, array, type="i32"), 1)  # its reference count
            base = field(f, array, objects.ARRAY_BASE)
            owner = f.select(f.compare("==", base, 0), array, base)
            require_flags(owner, objects.OWNS_DATA)
            require(field(f, owner, type="i32"), 1)
        with f.when(f.binary("xor", is_tensor, 1)):
            rank = field(f, array, objects.ARRAY_RANK, "i32")
            require(f.convert("zext", rank, "i64"), record.rank)
            with f.loop(0, record.rank) as axis:
                size = f.item(field(f, array, objects.ARRAY_SHAPE), axis.index)
                require(size, f.item(record.shape, axis.index))
        with f.loop(0, record.stride_count) as axis:
            stride = f.item(field(f, array, objects.ARRAY_STRIDES), axis.index)
            with f.when(f.compare(">", f.item(record.shape, axis.index), 1)):
                require(stride, f.item(record.strides, axis.index))
        f.jump(fit)
        f.start(unfit)
        f.give_integer(position)
        f.jump(fit)
        f.start(fit)
        return array

    def _new_results(self, records: Value) -> Value:
        f, header, shared = self.f, self._header, self._shared
        results = f.own(f.api("PyList_New", header.results))
        with f.loop(0, header.results, carried=[records]) as loop:
            record = _Record(f, loop.carried[0])
            rank = f.convert("trunc", record.rank, "i32")
            strides = f.select(f.compare("==", record.stride_count, 0), 0, record.strides)
            # NumPy takes over a reference to the dtype.
            layout = shared.array_type, f.shared(record.kind), rank, record.shape, strides
            array = f.call_at(shared.new_array, *layout, 0, constant("i32", 0), 0)
            with f.when(f.compare("==", array, 0)):
                f.give(array)
            f.put(field(f, results, objects.LIST_ITEMS), f.mul(loop.index, 8), array)
            self._hold(f.add(header.operands, loop.index), array)
            loop.carried = [record.end]
        return results

    def _run(self, results: Value) -> Value:
        """What the call returns."""
        f, header, shared = self.f, self._header, self._shared
        is_watched = f.compare("!=", field(f, shared.observers, objects.LENGTH), 0)
        in_python = f.binary("or", is_watched, f.compare("==", header.calls, 0))
        with f.when(f.binary("xor", in_python, 1), [as_value(0)]) as status:
            with f.when(f.compare("!=", header.is_threaded, 0), [as_value(0)]) as pool:
                pool[0] = f.api("PyLong_AsSsize_t", f.own(f.call_object(shared.pool_address)))
            thread = f.api("PyEval_SaveThread")
            status[0] = f.call_at(shared.drive, header.calls, self._arrays, pool[0], 0)
            f.api("PyEval_RestoreThread", thread, returns="void")
        with f.when(f.binary("or", in_python, f.compare("!=", status[0], 0)), [results]) as answer:
            failed = f.own(f.api("PyLong_FromSsize_t", status[0]))
            answer[0] = f.own(f.call_object(header.finish, self._arrays, failed))
        return answer[0]

"""`Mode.apply` in native code, for pure calls that have run before.

Python's own overhead is most of what a small op costs. Anything unusual, an error too, is left to
the general path, which may therefore run a kernel a second time.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from twinstep.compiler.native import objects
from twinstep.compiler.native.function import Operand, Value, constant
from twinstep.compiler.native.objects import FALSE, LENGTH, NONE, TRUE, TYPE, field
from twinstep.compiler.options import open_changes
from twinstep.framework import tape
from twinstep.framework.context import context
from twinstep.framework.mode import record, wrap_all
from twinstep.framework.signature import Signature, quiet
from twinstep.framework.tape import Node
from twinstep.framework.tensor import Tensor

_GENERAL = "general"  # the label of the way out


def _refresh(tensor: Tensor) -> None:
    tensor._view.refresh(tensor)  # type: ignore[union-attr]


def _wrap_several(
    signature: Signature,
    parents: Sequence[Node | None],
    values: list[Any],
    result: Any,
    records: bool,
) -> tuple[Tensor, ...]:
    results = list(map(np.asarray, result))
    hub = record(signature, parents, values, results) if records else None
    return wrap_all(results, signature.outputs, hub)


class _Objects(NamedTuple):
    """What the code uses. Its table holds their addresses."""

    general: Any
    tensor_type: Any = Tensor
    node_type: Any = Node
    array_type: Any = np.ndarray
    exception_type: Any = Exception
    context: Any = context
    open_changes: Any = open_changes
    quiet: Any = quiet
    orders: Any = tape.orders
    as_array: Any = np.asarray
    refresh: Any = _refresh
    wrap_several: Any = _wrap_several
    nothing: Any = ()
    autocast: Any = "autocast"
    recording: Any = "recording"
    signatures: Any = "signatures"


def short_cut(general: Callable[..., Any]) -> Callable[..., Any]:
    """Return a built-in function that does as `general`, an eager Mode's `apply`, does.

    It takes its arguments by position only.
    """
    used = _Objects(general)
    return _Emitter().f.load_as_builtin().bind(list(map(id, used)), used)


class _Emitter:
    """Writes the function. `_values`, `_parents` and `_needs` have an item for each input."""

    def __init__(self) -> None:
        self.f = f = objects.NativeMethod()
        self._the = the = _Objects(*f.words(f.table, len(_Objects._fields)))
        self._none, self._false, self._true = map(f.symbol, (NONE, FALSE, TRUE))
        with f.when(f.compare("!=", f.argument_count, 3)):
            self._require(f.argument_count, "==", 4)
            self._require(f.item(f.arguments, 3), "==", self._false)  # `overwrite`
        op, tensors, attrs = f.words(f.arguments, 3)
        self._require(field(f, the.open_changes, LENGTH), "==", 0)
        self._require(self._attribute(the.context, the.autocast), "==", self._none)
        self._require(field(f, attrs, TYPE), "==", f.symbol("PyDict_Type"))

        tensors = self._new("PySequence_Tuple", tensors)
        self._count = field(f, tensors, LENGTH)
        key = self._new("PyTuple_New", f.add(self._count, field(f, attrs, LENGTH)))
        is_tracked = self._read_inputs(tensors, key)
        self._add_attributes(attrs, key)
        self._signature = self._lookup(self._attribute(op, the.signatures), key)
        self._require(self._of_signature("quick_kernel"), "!=", self._none)
        is_differentiable = f.compare("==", self._of_signature("differentiable"), self._true)
        with f.when(f.binary("and", is_tracked, is_differentiable), [self._false]) as records:
            records[0] = self._attribute(the.context, the.recording)
            with f.when(f.compare("!=", records[0], self._false)):
                self._require(records[0], "==", self._true)
        self._give_results(self._compute(), records[0])

        f.jump(_GENERAL)
        f.start(_GENERAL)
        with f.when(f.compare("!=", f.api("PyErr_Occurred"), 0)):
            matches = f.api("PyErr_ExceptionMatches", the.exception_type, returns="i32")
            f.leave_if(f.compare("==", matches, 0), objects.LEAVE)  # such as Ctrl-C
            f.api("PyErr_Clear", returns="void")
        f.give(f.api("PyObject_Vectorcall", the.general, f.arguments, f.argument_count, 0))

    def _require(self, left: Value, predicate: str, right: Operand) -> None:
        self.f.leave_if(self.f.binary("xor", self.f.compare(predicate, left, right), 1), _GENERAL)

    def _own(self, reference: Value) -> Value:
        return self.f.own(reference, _GENERAL)

    def _new(self, function: str, *arguments: Operand) -> Value:
        return self._own(self.f.api(function, *arguments))

    def _attribute(self, owner: Value, name: Value) -> Value:
        return self._new("PyObject_GetAttr", owner, name)

    def _lookup(self, dictionary: Value, key: Value) -> Value:
        return self._own(self.f.shared(self.f.api("PyDict_GetItemWithError", dictionary, key)))

    def _of_signature(self, name: str) -> Value:
        return self.f.slot(self._signature, Signature, name)

    def _set_item(self, sequence: Value, position: Operand, reference: Value) -> None:
        self.f.put(self.f.items(sequence), self.f.mul(position, 8), reference)

    def _read_inputs(self, tensors: Value, key: Value) -> Value:
        """Put their types at the front of `key`, and tell whether any of them is tracked."""
        f, the = self.f, self._the
        with f.loop(0, self._count) as loop:
            tensor = f.item(f.items(tensors), loop.index)
            kind = field(f, tensor, TYPE)
            self._require(f.api("PyType_IsSubtype", kind, the.tensor_type, returns="i32"), "!=", 0)
            with f.when(f.compare("!=", f.slot(tensor, Tensor, "_view"), self._none)):
                self._require(done := f.call_object(the.refresh, tensor), "!=", 0)
                f.drop(done)
        self._values = self._new("PyList_New", self._count)
        self._parents, self._needs = (self._new("PyTuple_New", self._count) for _ in range(2))
        with f.loop(0, self._count, carried=[constant("i1", 0)]) as loop:
            tensor = f.item(f.items(tensors), loop.index)
            for sequence, name in (key, "_type"), (self._values, "_data"), (self._parents, "_node"):
                self._require(held := f.slot(tensor, Tensor, name), "!=", 0)
                self._set_item(sequence, loop.index, f.shared(held))
            is_tracked = f.compare("!=", held, self._none)
            need = f.select(is_tracked, self._true, self._false)
            self._set_item(self._needs, loop.index, f.shared(need))
            loop.carried = [f.binary("or", loop.carried[0], is_tracked)]
        return loop.carried[0]

    def _add_attributes(self, attrs: Value, key: Value) -> None:
        """Finish the key as `Op.signature` does."""
        f = self.f
        position, name, value = f.variable(), f.variable(), f.variable()
        with f.loop(self._count, field(f, key, LENGTH)) as loop:
            found = f.api("PyDict_Next", attrs, position, name, value, returns="i32")
            self._require(found, "!=", 0)
            self._require(pair := f.api("PyTuple_New", 2), "!=", 0)
            for at, place in enumerate((name, value)):
                self._set_item(pair, at, f.shared(f.load("i64", place)))
            self._set_item(key, loop.index, pair)

    def _compute(self) -> Value:
        """The result of the latest plan if the layouts suit it, and else of the kernel."""
        f, plan = self.f, self._of_signature("quick_plan")
        with f.when(f.compare("!=", plan, self._none), [self._none]) as result:
            # Another thread may replace the plan while it runs.
            results = self._own(f.call_object(self._own(f.shared(plan)), self._values))
            is_list = f.compare("==", field(f, results, TYPE), f.symbol("PyList_Type"))
            with f.when(f.binary("and", is_list, self._is_single()), [results]) as given:
                given[0] = f.item(f.items(results), 0)
            result[0] = f.select(is_list, given[0], self._none)
        with f.when(f.compare("==", result[0], self._none), result) as result:
            kernel = self._own(f.shared(self._of_signature("quick_kernel")))
            quietly = self._new("PyContext_Copy", self._the.quiet)
            self._require(f.api("PyContext_Enter", quietly, returns="i32"), "==", 0)
            arguments = f.items(self._values), self._count
            computed = f.api("PyObject_Vectorcall", kernel, *arguments, 0)
            f.api("PyContext_Exit", quietly, returns="i32")
            result[0] = self._own(computed)
        return result[0]

    def _is_single(self) -> Value:
        return self.f.compare("==", self._of_signature("single"), self._true)

    def _give_results(self, result: Value, records: Value) -> None:
        f, the = self.f, self._the
        with f.when(f.binary("xor", self._is_single(), 1)):
            call = self._signature, self._parents, self._values
            f.give(f.call_object(the.wrap_several, *call, result, records))
        with f.when(f.compare("!=", field(f, result, TYPE), the.array_type), [result]) as array:
            array[0] = self._own(f.call_object(the.as_array, result))
        with f.when(f.compare("==", records, self._true), [self._none]) as node:
            node[0] = self._record(array[0])
        type_ = f.item(f.items(self._of_signature("outputs")), 0)
        slots = {"_data": array[0], "_type": type_, "_node": node[0], "_view": self._none}
        f.give(f.shared(self._instance(the.tensor_type, Tensor, slots)))

    def _record(self, result: Value) -> Value:
        """The tape's node, as `mode.record` makes it."""
        f, the = self.f, self._the
        saves = self._lookup(self._of_signature("saves"), self._needs)
        unread, reads_output = f.words(f.items(saves), 2)
        with f.loop(0, field(f, unread, LENGTH)) as loop:
            position = f.api("PyLong_AsSsize_t", f.item(f.items(unread), loop.index))
            f.api("PyList_SetItem", self._values, position, f.shared(self._none), returns="i32")
        with f.when(f.compare("==", reads_output, self._true), [the.nothing]) as outputs:
            outputs[0] = self._new("PyTuple_New", 1)
            self._set_item(outputs[0], 0, f.shared(result))
        slots = {
            "signature": self._signature,
            "parents": self._parents,
            "inputs": self._values,
            "outputs": outputs[0],
            "order": self._new("PyIter_Next", the.orders),
            "hooks": self._none,
            "sink": self._none,
        }
        return self._instance(the.node_type, Node, slots)

    def _instance(self, address: Value, kind: type, slots: dict[str, Value]) -> Value:
        """A new instance of the class `kind`, which is at `address`, with all its slots filled."""
        declared = {name for name in vars(kind)["__slots__"] if not name.startswith("__")}
        assert slots.keys() == declared, f"the slots of {kind.__name__} have changed"
        instance = self._new("PyType_GenericAlloc", address, 0)
        for name, value in slots.items():
            self.f.put(instance, objects.slot_offset(vars(kind)[name]), self.f.shared(value))
        return instance

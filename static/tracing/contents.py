"""What each kind of Python object holds, as far as a traced function could tell."""

from __future__ import annotations

import collections
import contextlib
import contextvars
import functools
import gc
import operator
import threading
import types
import weakref
from typing import Any

import numpy as np

from twinstep.compiler.native import objects
from twinstep.framework.registry import Op
from twinstep.framework.tensor import Tensor
from twinstep.static.tracing import purity
from twinstep.static.tracing.facts import (
    CELL,
    Elements,
    Field,
    Items,
    bits_of,
    items_of,
    read,
    slots_of,
)
from twinstep.static.tracing.purity import Trust, trust_in
from twinstep.static.tracing.reach import (
    CONTAINERS,
    EVERY_NAME,
    WHOLE_VALUE,
    Place,
    Reach,
    Transparent,
    enclosed,
    is_known_to_api,
)
from twinstep.static.tracing.tensor_guards import guard_type

MOST_ITEMS = 100_000  # in all containers together
MOST_ARRAY_BYTES = 8 << 20  # in all arrays together

_MEMOIZED = type(functools.cache(len))
_NO_INSTANCE = (types.ModuleType, types.NoneType)
_BASES = operator.attrgetter("__bases__")
_UNSET = object()
_METHODS = (types.FunctionType, staticmethod, classmethod, Transparent)
# What wrappers hold, none of which can be replaced.
_WRAPPED: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    types.MethodWrapperType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
    Transparent: ("function",),
}


def visit(reach: Reach, place: Place) -> None:
    """Reach what an object holds, or refuse it if no guard can see its state."""
    try:
        _visit(reach, place)
    except Exception as error:  # a proxy's own `__getattribute__` may raise anything
        reach.refuse(f"{place.where} cannot be inspected ({error!r})")


def _visit(reach: Reach, place: Place) -> None:
    value, where, variable = place
    kind = type(value)
    if wrapper := next((base for base in kind.__mro__ if base in _WRAPPED), None):
        for name in _WRAPPED[wrapper]:
            named = "self" if name == "__self__" else where
            if variable:
                reach.field(place, operator.attrgetter(name), named)
            else:
                reach.lasts(getattr(value, name), named)
    elif kind is types.FunctionType:
        _visit_function(reach, place)
    elif issubclass(kind, type):
        _visit_class(reach, place)
    elif issubclass(kind, types.ModuleType):
        reach.attributes(vars(value), f"{value.__name__}.", by_user=True)
    elif kind is Op:  # a user's. Its kernel runs on every call, but its rules only while tracing.
        for rule in (value.shape, value.composite, *(value.grad.rules if value.grad else ())):
            reach.lasts(rule, value.name)
    elif kind is _MEMOIZED and not purity.is_pure(value):
        reach.field(place, _remembered, where)
    elif kind is np.ndarray:
        _visit_array(reach, place)
    elif kind is contextvars.ContextVar:
        reach.field(place, operator.methodcaller("get", _UNSET), where)
        with contextlib.suppress(LookupError):
            reach.lasts(contextvars.Context().run(value.get), where)  # its default
    elif kind is weakref.ref:
        reach.field(place, operator.call, where)
    elif kind is types.MappingProxyType:
        reach.field(place, _proxied, where)
    elif kind is types.BuiltinFunctionType and not isinstance(value.__self__, _NO_INSTANCE):
        reach.field(place, operator.attrgetter("__self__"), where)
    elif not purity.hides_state(kind):
        _visit_instance(reach, place)
    elif callable(value):
        _require_pure(reach, place)
    else:
        reach.refuse(f"{where} keeps its state where no guard can see it")


def _remembered(memoized: Any) -> tuple[Any, ...]:
    """Return what an `lru_cache` holds: its function, its keys and its results."""
    held = [x for x in gc.get_referents(memoized) if x is not vars(memoized)]
    if memoized.cache_info().maxsize is not None:  # its dict has only links to what is listed
        held = [x for x in held if type(x) is not dict or not _is_links(x)]
    return tuple(sorted((x for x in held if x is not _MEMOIZED), key=id))


def _is_links(cache: dict[Any, Any]) -> bool:
    return any(type(link).__name__ == "_lru_list_elem" for link in cache.values())


def _require_pure(reach: Reach, place: Place) -> None:
    if not purity.is_pure(place.value):
        reach.refuse(f"{place.where} is not known to be pure")


def _proxied(proxy: Any) -> Any:
    """Return the mapping behind a read-only view of it."""
    return gc.get_referents(proxy)[0]


def _visit_function(reach: Reach, place: Place) -> None:
    function, where, variable = place
    trust = trust_in(function.__globals__.get("__name__"))
    if variable or trust is Trust.USER:
        reach.field(place, operator.attrgetter("__code__"), f"the code of {where}")
    if variable:
        reach.routes.require_same(f"{variable}.__globals__", function.__globals__, where)
    if trust is Trust.OPAQUE:
        _require_pure(reach, place)
        return
    if trust is trust_in(function.__module__) is Trust.API and "<" not in function.__qualname__:
        return  # its closure only wraps one of twinstep's own functions
    code = function.__code__
    reach.functions.add(id(code))
    for at, name in enumerate(code.co_freevars):
        shown = name if trust is Trust.USER else f"{where}._{name}"
        reach.when(enclosed(name), functools.partial(_visit_cell, reach, place, at, shown))
    if trust is Trust.USER:
        for name in ("__defaults__", "__kwdefaults__"):
            default = functools.partial(
                reach.field, place, operator.attrgetter(name), f"{where}.{name}"
            )
            reach.when(id(code), default)
            reach.when(name, default)
        _visit_attributes(reach, place)


def _visit_cell(reach: Reach, function: Place, at: int, name: str) -> None:
    if function.variable:
        reach.field(function, lambda value: CELL(value.__closure__[at]), name)
    else:
        cell = function.value.__closure__[at]
        variable = reach.routes.constant(cell) if id(cell) in reach.stored_in else None
        reach.field(Place(cell, name, variable), CELL, name, objects.CELL_CONTENTS)


def _visit_class(reach: Reach, place: Place) -> None:
    kind = place.value
    trust = trust_in(kind.__module__)
    if purity.is_native(kind) or (trust is Trust.OPAQUE and kind not in Tensor.__mro__):
        _require_pure(reach, place)
        return
    fact = reach.attributes(_proxied(vars(kind)), f"{kind.__name__}.")
    if trust is Trust.USER:
        reach.facts.append(Field(kind, f"the bases of {kind.__name__}", _BASES, kind.__bases__))
        reach.when(EVERY_NAME, functools.partial(reach.follow_all, fact), by_user=True)
        for name, member in vars(kind).items():  # operators call these without naming them
            if name.startswith("__") and issubclass(type(member), _METHODS):
                reach.follow(fact, name)
    for base in (*kind.__bases__, type(kind)):
        if purity.hides_state(base) or not purity.is_native(base):
            reach.lasts(base, base.__qualname__)


def _visit_array(reach: Reach, place: Place) -> None:
    array, where, variable = place
    reach.array_bytes += array.nbytes
    if array.dtype.hasobject or reach.array_bytes > MOST_ARRAY_BYTES:
        reach.refuse(f"{where} is an array that is too costly to compare; make it a Tensor")
    elif variable:
        bits = reach.routes.constant(bits_of(array))
        reach.routes.require(f"bits_of({variable}) == {bits}", f"{where} changed")
    else:
        reach.facts.append(Elements(array, where, bits_of(array)))


def _visit_instance(reach: Reach, place: Place) -> None:
    value, where, variable = place
    kind = type(value)
    if issubclass(kind, CONTAINERS):
        _visit_items(reach, place)
    if issubclass(kind, collections.defaultdict):
        reach.field(place, operator.attrgetter("default_factory"), where)
    if not purity.is_native(kind):
        reach.lasts(kind, kind.__name__)
    if issubclass(kind, Tensor):
        guard_type(reach, place)
    elif not purity.is_native(kind):
        if not variable:
            reach.facts.append(Field(value, f"the class of {where}", type, kind, objects.TYPE))
        for name, slot in slots_of(kind):
            offset = objects.slot_offset(slot)
            field = functools.partial(reach.field, place, slot.__get__, f"{where}.{name}", offset)
            reach.when_read(name, read(slot.__get__, value), field)
            reach.when(EVERY_NAME, field, by_user=True)
    if kind.__dictoffset__ or issubclass(kind, threading.local):
        _visit_attributes(reach, place)


def _visit_items(reach: Reach, place: Place) -> None:
    container, where, variable = place
    if reach.items + len(items := items_of(container)) > MOST_ITEMS:
        reach.refuse(f"{where} brings the items to compare to more than {MOST_ITEMS:,}")
        return
    reach.items += len(items)
    if not variable and id(container) in reach.stored_in:
        variable = reach.routes.constant(container)
    if variable:
        if purity.is_constant(items):
            same = f"same(items_of({variable}), {reach.routes.constant(items)})"
            reach.routes.require(same, f"{where} changed")
            return
        variable = reach.routes.let(f"items_of({variable})")
        reach.routes.require(f"len({variable}) == {len(items)}", f"{where} changed its length")
    elif not isinstance(container, tuple | frozenset):
        reach.facts.append(Items(container, where, items))
    keys = len(items) // 2 if isinstance(container, dict) else 0
    for at, item in enumerate(items):
        if variable or not purity.is_constant(item):
            key = items[at - keys] if keys and purity.is_constant(items[at - keys]) else at - keys
            if variable:
                reach.passes(f"{variable}[{at}]", item, f"{where}[{key!r}]")
            else:
                reach.lasts(item, f"{where}[{key!r}]")


def _visit_attributes(reach: Reach, place: Place) -> None:
    value, where, variable = place
    kind = type(value)
    if kind.__module__.startswith("numpy"):  # its methods are not watched, and may read anything
        reach.mention(vars(value), by_user=True)
    if variable:
        reach.passing_attributes(place)
        return
    by_user = not (issubclass(kind, Tensor) or is_known_to_api(kind))
    fact = reach.attributes(vars(value), f"{where}.", by_user)
    if issubclass(kind, Tensor):
        return
    offset = objects.dict_offset(value)
    reach.facts.append(Field(value, f"{where}.__dict__", vars, fact.owner, offset))
    if kind is types.SimpleNamespace:  # its native `==` and `repr` read every attribute
        reach.when(WHOLE_VALUE, functools.partial(reach.follow_all, fact))
    reach.when(EVERY_NAME, functools.partial(reach.follow_all, fact), by_user=True)

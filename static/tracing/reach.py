"""Walks the Python state that a function's lines can reach, and notes it before they run."""

from __future__ import annotations

import collections
import enum
import functools
import gc
import operator
import threading
import types
import weakref
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from twinstep.framework.tape import Node
from twinstep.framework.tensor import Tensor
from twinstep.framework.views import root_of
from twinstep.static import layouts
from twinstep.static.tracing import purity
from twinstep.static.tracing.facts import (
    ABSENT,
    Elements,
    Fact,
    Field,
    Items,
    Names,
    items_of,
    read,
    slots_of,
)
from twinstep.static.tracing.guard import Guard, Routes, tracking
from twinstep.static.tracing.purity import Trust, trust_in

MOST_ITEMS = 100_000  # in all containers together
MOST_ARRAY_BYTES = 1 << 20

_CONTAINERS = (tuple, frozenset, list, set, dict, collections.deque)
_ENGINE_STATE = frozenset({"_grad", "_leaf"})  # of a tensor; the tracer sees these being used
_CELL = operator.attrgetter("cell_contents")
# What the native wrappers of functions hold, none of which can be replaced.
_WRAPPED: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    types.MethodWrapperType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
}


class Transparent:
    """Base of the callables that stand for `function` while something is being traced."""

    function: Callable[..., Any]


class _Place(NamedTuple):
    """An object, the user's name for it, and its variable in the routes unless it is lasting."""

    value: Any
    where: str
    variable: str | None = None


class Reach:
    """The objects reached so far, and the attributes of theirs that no line has named yet.

    Which object an attribute is read from is not worked out: a name that any line mentions is
    followed on every object. Each value is noted before the first line that could change it, so
    the guard describes the state before the call.
    """

    def __init__(self, refuse: Callable[[str], None]) -> None:
        self.routes = Routes()
        self.functions: set[int] = set()  # the ids of their code
        self._refuse = refuse
        self._facts: list[Fact] = []
        self._lasting: dict[int, _Place] = {}
        self._wheres: dict[int, str] = {}
        self._names: set[object] = set()
        self._user_names: set[object] = set()
        self._waiting: dict[object, list[Callable[[], None]]] = collections.defaultdict(list)
        self._namespaces: dict[int, tuple[Names, dict[str, Any]]] = {}
        self._open: list[tuple[Any, Names]] = []  # instances and classes, with their namespaces
        self._passing: list[tuple[str, str, dict[str, Any]]] = []
        self._queue: collections.deque[Callable[[], None]] = collections.deque()
        self._items = 0

    def start(self, function: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Reach a call's function and arguments."""
        self._lasts(function, getattr(function, "__name__", "self"))
        self._flush()
        shape = self.routes.constant((len(args), *kwargs))
        self.routes.require(f"(len(args), *kwargs) == {shape}", "the arguments changed")
        for at, value in enumerate(args):
            self._passes(f"args[{at}]", value, f"argument {at}")
        for name, value in kwargs.items():
            self._passes(f"kwargs[{self.routes.constant(name)}]", value, f"argument {name}")
        self._flush()

    def mention(self, names: Iterable[object], by_user: bool = False) -> None:
        """Follow attributes or closure variables, or the defaults of the code with that id."""
        for name in names:
            if name not in self._names:
                self._names.add(name)
                self._queue += self._waiting.pop(name, ())
            if by_user and name not in self._user_names:
                self._user_names.add(name)
                self._queue += self._waiting.pop((name,), ())
        self._flush()

    def mention_global(self, frame: types.FrameType, name: str) -> None:
        """Follow a global or built-in name."""
        for namespace in (frame.f_globals, frame.f_builtins):
            fact, before = self._namespace(namespace, "")
            self._follow(fact, name, before.get(name, ABSENT))
            if name in before:
                break
        self._flush()

    def add(self, value: object, where: str) -> None:
        """Reach an object by some other way, such as an import."""
        self._lasts(value, where)
        self._flush()

    def has(self, value: object) -> bool:
        """Tell whether `value` has been reached."""
        return id(value) in self._wheres

    def _flush(self) -> None:
        while self._queue:
            self._queue.popleft()()

    def _when(self, name: object, action: Callable[[], None], by_user: bool = False) -> None:
        if name in (self._user_names if by_user else self._names):
            self._queue.append(action)
        else:
            self._waiting[(name,) if by_user else name].append(action)

    # The two ways to hold an object.

    def _lasts(self, value: object, where: str) -> None:
        """Reach an object that a fact identifies."""
        if value is ABSENT or id(value) in self._lasting or purity.is_constant(value):
            return
        self._lasting[id(value)] = place = _Place(value, where)
        if variable := self.routes.name_of(value):
            self.routes.require_same(variable, value, self._wheres[id(value)])
        else:
            self._wheres[id(value)] = where
            self._queue.append(functools.partial(self._visit, place))

    def _passes(self, expression: str, value: object, where: str) -> None:
        """Reach an object that another one like it may replace on the next call."""
        if variable := self.routes.name_of(value):
            self.routes.require(f"{expression} is {variable}", f"{where} is no longer passed twice")
        elif id(value) in self._lasting or value is ABSENT or _has_identity(value):
            self.routes.require_same(expression, value, where)
            self._lasts(value, where)
        else:
            variable = self.routes.bind(expression, value, where)
            self.routes.positions[id(value)] = len(self.routes.objects) - 1
            self._wheres[id(value)] = where
            self._queue.append(functools.partial(self._visit, _Place(value, where, variable)))

    def _field(
        self,
        owner: _Place,
        getter: Callable[[Any], Any],
        where: str,
        offset: int | None = None,
        fixed: bool = False,
    ) -> None:
        """Reach `getter(owner)`."""
        value = read(getter, owner.value)
        if owner.variable:
            self._passes(f"read({self.routes.constant(getter)}, {owner.variable})", value, where)
            return
        if not fixed:
            self._facts.append(Field(owner.value, where, getter, value, offset))
        self._lasts(value, where)

    # What each kind of object holds.

    def _visit(self, place: _Place) -> None:
        value, where, _ = place
        kind = type(value)
        if wrapped := next((_WRAPPED[base] for base in kind.__mro__ if base in _WRAPPED), ()):
            for name in wrapped:
                named = "self" if name == "__self__" else where
                self._field(place, operator.attrgetter(name), named, fixed=True)
        elif issubclass(kind, Transparent):
            self._lasts(value.function, where)
        elif kind is types.FunctionType:
            self._visit_function(place)
        elif issubclass(kind, type):
            self._visit_class(place)
        elif issubclass(kind, types.ModuleType):
            fact = self._attributes(vars(value), f"{value.__name__}.", by_user=True)
            fact.mentioned = self._user_names  # type: ignore[assignment]
        elif kind is np.ndarray:
            self._visit_array(place)
        elif kind is weakref.ref:
            self._field(place, operator.call, where)
        elif kind is types.MappingProxyType:
            self._field(place, _proxied, where, fixed=True)
        elif kind is types.BuiltinFunctionType and not isinstance(
            value.__self__, types.ModuleType | None
        ):
            self._lasts(value.__self__, where)
        elif not purity.hides_state(kind):
            self._visit_instance(place)
        elif not (callable(value) and purity.is_pure(value)):
            what = "is not known to be pure" if callable(value) else "has state that is hidden"
            self._refuse(f"{where} {what}")

    def _visit_function(self, place: _Place) -> None:
        function, where, variable = place
        trust = trust_in(function.__globals__.get("__name__"))
        if variable or trust is Trust.USER:
            self._field(place, operator.attrgetter("__code__"), f"the code of {where}")
        if variable:
            home = self.routes.constant(function.__globals__)
            self.routes.require(f"{variable}.__globals__ is {home}", f"{where} changed")
        if trust is Trust.OPAQUE:
            if not purity.is_pure(function):
                self._refuse(f"{where} is not known to be pure")
            return
        code = function.__code__
        self.functions.add(id(code))
        for at, name in enumerate(code.co_freevars):
            self._when(name, functools.partial(self._visit_cell, place, at, name))
        if trust is Trust.USER:
            for name in ("__defaults__", "__kwdefaults__"):
                getter = operator.attrgetter(name)
                self._when(
                    id(code), functools.partial(self._field, place, getter, f"{where}.{name}")
                )
            self._own_attributes(place)

    def _visit_cell(self, function: _Place, at: int, name: str) -> None:
        if function.variable:
            self._field(function, lambda value: _CELL(value.__closure__[at]), name)
        else:
            cell = _Place(function.value.__closure__[at], name)
            self._field(cell, _CELL, name, layouts.CELL_CONTENTS)

    def _visit_class(self, place: _Place) -> None:
        kind = place.value
        if purity.is_native(kind):
            if not purity.is_pure(kind):
                self._refuse(f"{place.where} is not known to be pure")
            return
        trust = trust_in(kind.__module__)
        if trust is Trust.OPAQUE and not issubclass(kind, (Tensor, *Tensor.__bases__)):
            if not purity.is_pure(kind):
                self._refuse(f"{place.where} is not known to be pure")
            return
        fact = self._attributes(_proxied(vars(kind)), f"{kind.__name__}.")
        if trust is Trust.USER:
            self._open.append((kind, fact))
            self._when("__dict__", functools.partial(self._follow_all, fact), by_user=True)
            for name, member in vars(kind).items():  # operators call these without naming them
                if name[:2] == "__" and isinstance(member, _METHODS):
                    self._follow(fact, name, member)
        for base in (*kind.__bases__, type(kind)):
            if not purity.is_native(base):
                self._lasts(base, base.__name__)

    def _visit_array(self, place: _Place) -> None:
        array, where, variable = place
        if array.dtype.hasobject or array.nbytes > MOST_ARRAY_BYTES:
            self._refuse(f"{where} is an array that is too costly to compare; make it a Tensor")
        elif variable:
            copy = self.routes.constant(array.copy())
            self.routes.require(f"same_array({variable}, {copy})", f"{where} changed")
        else:
            self._facts.append(Elements(array, where, array.copy()))

    def _visit_instance(self, place: _Place) -> None:
        value, where, variable = place
        kind = type(value)
        if isinstance(value, _CONTAINERS):
            self._visit_items(place)
        if isinstance(value, collections.defaultdict):
            self._field(place, operator.attrgetter("default_factory"), where)
        if not purity.is_native(kind):
            self._lasts(kind, kind.__name__)
        if isinstance(value, Tensor):
            if variable:
                declared = self.routes.constant(value._type)
                self.routes.require(f"{variable}._type is {declared}", f"{where} changed its shape")
            else:
                self._slot(value, "_type", f"the shape or dtype of {where}")
        elif not purity.is_native(kind):
            if not variable and trust_in(kind.__module__) is not Trust.HELPER:
                self._facts.append(Field(value, f"the class of {where}", type, kind, layouts.TYPE))
            for name, slot in slots_of(kind):
                offset = layouts.slot_offset(slot)
                field = functools.partial(
                    self._field, place, slot.__get__, f"{where}.{name}", offset
                )
                self._when(name, field)
                self._when("__dict__", field, by_user=True)
        if kind.__dictoffset__ or isinstance(value, threading.local):
            self._own_attributes(place)

    def _visit_items(self, place: _Place) -> None:
        container, where, variable = place
        items = items_of(container)
        self._items += len(items)
        if self._items > MOST_ITEMS:
            self._refuse(f"{where} brings the items to compare to more than {MOST_ITEMS:,}")
            return
        if variable:
            variable = self.routes.bind(f"items_of({variable})", items, where)
            self.routes.require(f"len({variable}) == {len(items)}", f"{where} changed its length")
            if purity.is_constant(items):
                self.routes.require_same(variable, items, where)
                return
        elif not isinstance(container, tuple | frozenset):
            self._facts.append(Items(container, where, items))
        keys = len(items) // 2 if isinstance(container, dict) else 0
        for at, item in enumerate(items):
            key = items[at - keys] if keys and purity.is_constant(items[at - keys]) else at - keys
            if variable:
                self._passes(f"{variable}[{at}]", item, f"{where}[{key!r}]")
            elif not purity.is_constant(item):
                self._lasts(item, f"{where}[{key!r}]")

    # Namespaces.

    def _own_attributes(self, place: _Place) -> None:
        value, where, variable = place
        attributes = vars(value)
        if variable:
            before = dict(attributes)
            self._passing.append((variable, where, before))
            names = self.routes.constant
            for name in before.keys() - _ENGINE_STATE:
                found = f"{variable}.__dict__.get({names(name)}, ABSENT)"
                follow = functools.partial(self._passes, found, before[name], f"{where}.{name}")
                self._when(name, follow)
                self._when("__dict__", follow, by_user=True)
            if isinstance(value, types.SimpleNamespace):
                self.mention(before)
            return
        fact = self._attributes(attributes, f"{where}.")
        if isinstance(value, Tensor):
            return
        # One thread's attributes are not another's, so Python must look those up.
        getter = operator.attrgetter("__dict__") if isinstance(value, threading.local) else vars
        self._facts.append(Field(value, f"{where}.__dict__", getter, attributes))
        self._open.append((value, fact))
        self._when("__dict__", functools.partial(self._follow_all, fact), by_user=True)

    def _namespace(self, namespace: dict[str, Any], prefix: str) -> tuple[Names, dict[str, Any]]:
        if id(namespace) not in self._namespaces:
            before = dict(namespace)
            fact = Names(namespace, prefix, dict.fromkeys(before), {}, ())
            self._facts.append(fact)
            self._namespaces[id(namespace)] = fact, before
        return self._namespaces[id(namespace)]

    def _attributes(self, namespace: dict[str, Any], prefix: str, by_user: bool = False) -> Names:
        fact, before = self._namespace(namespace, prefix)
        fact.mentioned = self._names  # type: ignore[assignment]
        for name, value in before.items():
            if name not in _ENGINE_STATE:
                self._when(name, functools.partial(self._follow, fact, name, value), by_user)
        return fact

    def _follow(self, fact: Names, name: str, value: object) -> None:
        if name not in fact.expected:
            original = getattr(value, "stands_for", None) if name.endswith("attr") else None
            if original is None or type(value) is not types.FunctionType:
                fact.expected[name] = value
                self._lasts(value, f"{fact.where}{name}")

    def _follow_all(self, fact: Names) -> None:
        for name, value in self._namespaces[id(fact.owner)][1].items():
            if name[:2] != "__" and name != "_abc_impl":
                self._follow(fact, name, value)

    # Tensors that the Program uses.

    def _slot(self, owner: object, name: str, where: str) -> None:
        slot = getattr(type(owner), name)
        fact = Field(owner, where, slot.__get__, getattr(owner, name), layouts.slot_offset(slot))
        self._facts.append(fact)

    def use(self, tensor: Tensor) -> None:
        """Guard how a tensor takes part in gradients, and what it shares its memory with."""
        where = self._wheres.get(id(tensor), "a tensor")
        variable = self.routes.name_of(tensor)
        node: Node | None = tensor._node
        if variable:
            changed = f"{where}.stop_gradient or .is_leaf changed"
            self.routes.require(f"tracking({variable}) == {tracking(tensor)}", changed)
        else:
            self._slot(tensor, "_node", f"{where}.stop_gradient")
            self._slot(tensor, "_view", f"the memory that {where} shares")
        if node is not None:
            holder = _Place(node, where, variable and f"{variable}._node")
            offset = layouts.slot_offset(Node.hooks)  # type: ignore[arg-type]
            self._field(holder, operator.attrgetter("hooks"), f"a hook of {where}", offset)
        self._flush()

    def use_grad(self, tensor: Tensor) -> None:
        """Guard what kind of gradient a tensor has."""
        where = f"{self._wheres.get(id(tensor), 'a tensor')}.grad"
        variable = self.routes.name_of(tensor)
        if variable or isinstance(tensor._grad, Tensor) or not self.has(tensor):
            self._passes(f"{variable or self.routes.constant(tensor)}._grad", tensor._grad, where)
            self._flush()
        else:
            fact, _ = self._namespace(vars(tensor), where)
            fact.expected["_grad"] = vars(tensor).get("_grad", ABSENT)

    def guard(self, used: Collection[Tensor], written: Collection[Tensor]) -> Guard:
        """Return the guard of a trace that reads the tensors `used` and changes those `written`."""
        self._names -= _ENGINE_STATE
        names = None if "__dict__" in self._user_names else frozenset(self._names)
        routes = self.routes
        for owner, fact in self._open:
            fact.mentioned = None if isinstance(owner, types.SimpleNamespace) else names  # type: ignore[assignment]
        for variable, where, before in self._passing:
            keys = f"{variable}.__dict__.keys()"
            if names is None:
                keys, had = (
                    f"{keys} - {routes.constant(_ENGINE_STATE)}",
                    before.keys() - _ENGINE_STATE,
                )
            else:
                keys, had = (
                    f"{routes.constant(names)}.intersection({variable}.__dict__)",
                    names & before.keys(),
                )
            routes.require(f"{keys} == {routes.constant(had)}", f"{where} changed its attributes")
        self._require_apart(used, written)
        return Guard(self._facts, routes)

    def _require_apart(self, used: Collection[Tensor], written: Collection[Tensor]) -> None:
        """Require that objects, and the memory that is written to, stay as separate as they were."""
        routes = self.routes
        loose = [f"id(v{at})" for key, at in routes.positions.items() if key not in self._lasting]
        if loose:
            known = routes.constant(frozenset(self._lasting))
            apart = f"len({{{', '.join(loose)}}} - {known}) == {len(loose)}"
            routes.require(apart, "an argument is passed twice, or is also reached another way")
        passed = [name for tensor in used if (name := routes.name_of(tensor))]
        if written and passed:
            lasting = [tensor for tensor in used if not routes.name_of(tensor)]
            sharing = _Sharing(
                frozenset(id(root_of(x)) for x in lasting),
                frozenset(id(root_of(x)) for x in written if not routes.name_of(x)),
                [
                    at
                    for at, x in enumerate(filter(routes.name_of, used))
                    if id(x) in set(map(id, written))
                ],
            )
            apart = f"{routes.constant(sharing.is_absent)}({', '.join(passed)})"
            routes.require(apart, "an argument shares memory that is written to")


class _Sharing(NamedTuple):
    """The ids of the roots of lasting tensors, and the positions of written passing ones."""

    used: frozenset[int]
    written: frozenset[int]
    written_positions: list[int]

    def is_absent(self, *passed: Tensor) -> bool:
        roots = [id(x if x._view is None else root_of(x)) for x in passed]
        for at in self.written_positions:
            if roots[at] in self.used or roots.count(roots[at]) > 1:
                return False
        return self.written.isdisjoint(roots)


_METHODS = (types.FunctionType, staticmethod, classmethod, Transparent)


def _proxied(proxy: Any) -> Any:
    """Return the mapping behind a read-only view of it."""
    return gc.get_referents(proxy)[0]


def _has_identity(value: object) -> bool:
    """Tell whether an argument is guarded as this very object, not by what it holds."""
    kind = type(value)
    if purity.is_constant(value) or kind is object or isinstance(value, _UNIQUE):
        return True
    if isinstance(value, (Tensor, *_CONTAINERS)):
        return False
    return any(trust_in(base.__module__) is Trust.API for base in kind.__mro__)


_UNIQUE = (
    type,
    types.ModuleType,
    enum.Enum,
    Transparent,
    types.BuiltinFunctionType,
    np.ufunc,
    int,
    float,
    str,
)

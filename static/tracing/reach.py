"""The Python state that a function's lines can reach, noted before those lines run."""

from __future__ import annotations

import collections
import enum
import functools
import itertools
import types
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from twinstep.framework.registry import Op
from twinstep.framework.tensor import Tensor
from twinstep.static.tracing import purity
from twinstep.static.tracing.facts import ABSENT, Fact, Field, Names, read
from twinstep.static.tracing.guard import Facts, Guard
from twinstep.static.tracing.purity import Trust, trust_in
from twinstep.static.tracing.routes import Routes

CONTAINERS = (tuple, frozenset, list, set, dict, collections.deque)
EVERY_NAME = "__dict__"
WHOLE_VALUE = "__eq__"  # mentioned by a line that compares or formats
ENGINE_STATE = frozenset(
    {"_era", "_grad", "_leaf"}
)  # of a tensor; the tracer sees these being used
_COMPARED_IN_PAIRS = 4  # So few objects are told apart sooner without a set.


def called(name: str) -> str:
    """Return how `owner.name(...)` is mentioned: it cannot mean a value that is not callable."""
    return f"{name}()"


def enclosed(name: str) -> str:
    """Return how a closure's variable is mentioned."""
    return f"<{name}>"


class Transparent:
    """Base of the callables that stand for `function` while something is being traced."""

    function: Callable[..., Any]


class Place(NamedTuple):
    """An object, the user's name for it, and its variable in the routes unless it is lasting."""

    value: Any
    where: str
    variable: str | None = None


class Reach:
    """The objects reached so far, and the attributes of theirs that no line has named yet.

    Which object an attribute is read from is not worked out: a name that any line mentions is
    followed on every object. Each value is noted before the first line that could change it, so
    the guard describes the state before the call.

    A lasting object must be the very same on a later call, and has `facts`. A passing one, such as
    an argument, may be another like it, and has `routes`. `visit` finds what an object holds.
    """

    def __init__(
        self,
        visit: Callable[[Reach, Place], None],
        refuse: Callable[[str], None],
        stores: Collection[tuple[int, object]],
    ) -> None:
        self.facts: list[Fact] = []
        self.routes = Routes()
        self.functions: set[int] = set()  # the ids of their code
        self.wheres: dict[int, str] = {}  # by id, for every object reached
        self.items = self.array_bytes = 0
        self.stored_in = {owner for owner, _ in stores}  # the ids of what holds passing objects
        self.refuse, self._visit, self._stores = refuse, visit, set(stores)
        self._lasting: dict[int, object] = {}
        self._names: set[object] = set()
        self._user_names: set[object] = set()
        self._waiting: dict[object, list[Callable[[], None]]] = collections.defaultdict(list)
        self._queue: collections.deque[Callable[[], None]] = collections.deque()
        self._namespaces: dict[int, tuple[Names, dict[str, Any]]] = {}
        self._passing_namespaces: list[tuple[Place, set[str]]] = []

    def start(self, function: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Reach a call's function and arguments."""
        self.lasts(function, getattr(function, "__name__", "self"))
        self.settle()
        shape = self.routes.constant((len(args), *kwargs))
        alike = (
            f"(len(args), *kwargs) == {shape}"
            if kwargs
            else f"len(args) == {len(args)} and not kwargs"
        )
        self.routes.require(alike, "the arguments changed")
        for at, value in enumerate(args):
            self.passes(f"args[{at}]", value, f"argument {at}")
        for name, value in kwargs.items():
            self.passes(f"kwargs[{self.routes.constant(name)}]", value, f"argument {name}")
        self.settle()

    def mention(self, names: Iterable[object], by_user: bool = False) -> None:
        """Follow attributes or closure variables, or the defaults of the code with that id."""
        for name in names:
            if name not in self._names:
                self._names.add(name)
                self._queue += self._waiting.pop(name, ())
            if by_user and name not in self._user_names:
                self._user_names.add(name)
                self._queue += self._waiting.pop((name,), ())
        self.settle()

    def mention_global(self, frame: types.FrameType, name: str) -> None:
        """Follow a global or built-in name."""
        for namespace in (frame.f_globals, frame.f_builtins):
            fact, before = self.namespace(namespace, "")
            # While it is watched, `getattr` is a stand-in that is gone afterwards.
            if namespace is frame.f_globals or name not in purity.BY_NAME:
                self.follow(fact, name)
            if name in before:
                break
        self.settle()

    def has(self, value: object) -> bool:
        """Tell whether `value` has been reached."""
        return id(value) in self.wheres

    def settle(self) -> None:
        """Visit everything that has become reachable."""
        while self._queue:
            self._queue.popleft()()

    def when(self, name: object, action: Callable[[], None], by_user: bool = False) -> None:
        """Do `action` once `name` has been mentioned, by any code or else by the user's."""
        if name in (self._user_names if by_user else self._names):
            self._queue.append(action)
        else:
            self._waiting[(name,) if by_user else name].append(action)

    def when_read(
        self, name: str, value: object, action: Callable[[], None], by_user: bool = False
    ) -> None:
        """Do `action` once a line may read the attribute `name`, which holds `value`."""
        self.when(name, action, by_user)
        if callable(value) or hasattr(type(value), "__get__"):
            self.when(called(name), action, by_user)

    def lasts(self, value: object, where: str) -> None:
        """Reach an object that a fact identifies."""
        if value is ABSENT or id(value) in self._lasting or purity.is_constant(value):
            return
        self._lasting[id(value)] = value
        if variable := self.routes.name_of(value):
            self.routes.require_same(variable, value, self.wheres[id(value)])
        else:
            self._reached(Place(value, where))

    def passes(self, expression: str, value: object, where: str) -> None:
        """Reach an object that another one like it may replace on the next call."""
        if variable := self.routes.name_of(value):
            self.routes.require(f"{expression} is {variable}", f"{where} is no longer passed twice")
        elif id(value) in self._lasting or value is ABSENT or _has_identity(value):
            self.routes.require_same(expression, value, where)
            self.lasts(value, where)
        else:
            self._reached(Place(value, where, self.routes.bind(expression, value, where)))

    def _reached(self, place: Place) -> None:
        self.wheres[id(place.value)] = place.where
        self._queue.append(functools.partial(self._visit, self, place))

    def field(
        self, owner: Place, getter: Callable[[Any], Any], where: str, offset: int | None = None
    ) -> None:
        """Reach `getter(owner)`, which the owner keeps `offset` bytes in if that is known."""
        value = read(getter, owner.value)
        if owner.variable:
            self.passes(f"read({self.routes.constant(getter)}, {owner.variable})", value, where)
        else:
            self.facts.append(Field(owner.value, where, getter, value, offset))
            self.lasts(value, where)

    def namespace(self, namespace: dict[str, Any], prefix: str) -> tuple[Names, dict[str, Any]]:
        """Return the fact about a lasting namespace, and a copy of it as it was first seen."""
        if id(namespace) not in self._namespaces:
            before = dict(namespace)
            fact = Names(namespace, prefix, dict.fromkeys(before), {}, ())
            self.facts.append(fact)
            self._namespaces[id(namespace)] = fact, before
        return self._namespaces[id(namespace)]

    def attributes(self, namespace: dict[str, Any], prefix: str, by_user: bool = False) -> Names:
        """Follow each name of a lasting namespace once it is mentioned. Absent names count.

        With `by_user`, what only twinstep's API mentions does not count: it never sees the object.
        """
        fact, before = self.namespace(namespace, prefix)
        fact.mentioned = self._user_names if by_user else self._names
        for name, value in before.items():
            if name not in ENGINE_STATE:
                self.when_read(name, value, functools.partial(self.follow, fact, name), by_user)
        return fact

    def passing_attributes(self, place: Place) -> None:
        """Follow each attribute of a passing object once it is mentioned."""
        before = {name: x for name, x in vars(place.value).items() if name not in ENGINE_STATE}
        self._passing_namespaces.append((place, set(before)))
        for name, value in before.items():
            found = f"{place.variable}.__dict__.get({self.routes.constant(name)}, ABSENT)"
            follow = functools.partial(self.passes, found, value, f"{place.where}.{name}")
            self.when_read(name, value, follow)
            self.when(EVERY_NAME, follow, by_user=True)

    def follow(self, fact: Names, name: str) -> None:
        """Guard one name of a lasting namespace."""
        value, where = self._namespaces[id(fact.owner)][1].get(name, ABSENT), f"{fact.where}{name}"
        if (id(fact.owner), name) in self._stores:
            owner, key = self.routes.constant(fact.owner), self.routes.constant(name)
            self.passes(f"{owner}.get({key}, ABSENT)", value, where)
        elif name not in fact.expected:
            fact.expected[name] = value
            self.lasts(value, where)

    def follow_all(self, fact: Names) -> None:
        """Guard every name of a lasting namespace, other than Python's own."""
        fact.mentioned = None
        for name in fact.had:
            if not name.startswith(("__", "_abc_")):
                self.follow(fact, name)

    def guard(self) -> Guard:
        """Return the guard of all that has been reached."""
        routes = self.routes
        for names in (self._names, self._user_names):  # from here on they tell what may be added
            names |= {name[:-2] for name in names if isinstance(name, str) and name.endswith("()")}
            names -= ENGINE_STATE
        for (_, where, variable), had in self._passing_namespaces:
            own, mentioned = f"{variable}.__dict__", routes.constant(self._names)
            if EVERY_NAME in self._user_names:
                same = f"{own}.keys() - {routes.constant(ENGINE_STATE)} == {routes.constant(had)}"
            elif had := had & self._names:
                same = f"{mentioned}.intersection({own}) == {routes.constant(had)}"
            else:
                same = f"not {own} or {mentioned}.isdisjoint({own})"
            routes.require(same, f"{where} changed its attributes")
        # `x is y` can tell what no other check does.
        loose = [f"v{at}" for key, at in routes.positions.items() if key not in self._lasting]
        if loose:
            lasting = routes.constant(frozenset(self._lasting))
            ids = ", ".join(f"id({name})" for name in loose)
            apart = f"len({{{ids}}} - {lasting}) == {len(loose)}"
            if len(loose) <= _COMPARED_IN_PAIRS:
                pairs = (f"{a} is not {b}" for a, b in itertools.combinations(loose, 2))
                apart = " and ".join([*pairs, *(f"id({name}) not in {lasting}" for name in loose)])
            routes.require(apart, "an argument is passed twice, or is also reached another way")
        return Guard(Facts(self.facts, (self._names, self._user_names)), routes)


_UNIQUE = (
    *(type, types.ModuleType, enum.Enum, int, float, str),
    *(types.BuiltinFunctionType, np.ufunc, Op, Transparent),
)


def is_known_to_api(kind: type) -> bool:
    """Tell whether a class derives from one of twinstep's, such as Layer or Optimizer."""
    return any(trust_in(base.__module__) is Trust.API for base in kind.__mro__)


def _has_identity(value: object) -> bool:
    """Tell whether an argument is guarded as this very object, not by what it holds."""
    kind = type(value)
    if purity.is_constant(value) or kind is object or issubclass(kind, _UNIQUE):
        return True
    return not issubclass(kind, (Tensor, *CONTAINERS)) and is_known_to_api(kind)

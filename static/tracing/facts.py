"""Facts about particular Python objects, which must still hold for a trace to be reused."""

from __future__ import annotations

import functools
import operator
import reprlib
from abc import ABC, abstractmethod
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from types import CellType, MemberDescriptorType
from typing import Any, TypeAlias

import numpy as np

from twinstep.framework.dtypes import Array
from twinstep.framework.tensor import Tensor
from twinstep.static.tracing.fingerprint import Fingerprint
from twinstep.static.tracing.purity import is_constant, same

Bits: TypeAlias = tuple[object, tuple[int, ...], bytes]

ABSENT: Any = object()
CELL = operator.attrgetter("cell_contents")
_BASES = (tuple, list, OrderedDict, dict, set, frozenset, deque)
_PLAIN = (int, float, str, tuple, np.generic)
_SCANNED = 48  # a larger namespace is looked up name by name


def _changed(where: str, old: object, new: object) -> str:
    if old is ABSENT or new is ABSENT:
        return f"{where} was {'added' if old is ABSENT else 'deleted'}"
    if is_constant(old) and is_constant(new):
        return f"{where} changed from {reprlib.repr(old)} to {reprlib.repr(new)}"
    return f"{where} changed"


def _address(value: object) -> int:
    return 0 if value is ABSENT else id(value)


def _base_of(container: Any) -> Any:
    return next(base for base in _BASES if issubclass(type(container), base))


def items_of(container: Any) -> tuple[Any, ...]:
    """Return a container's items, or a dict's keys and then its values. Its own code is not run."""
    kind = type(container)
    base = kind if kind in _BASES else _base_of(container)
    if base is dict or base is OrderedDict:
        return (*base.keys(container), *base.values(container))
    return tuple(base.__iter__(container))


def fill(container: Any, items: Sequence[Any]) -> None:
    """Put into an empty container what `items_of` has listed."""
    base = _base_of(container)
    if issubclass(base, dict):
        for key, value in zip(items, items[len(items) // 2 :], strict=False):
            base.__setitem__(container, key, value)
    else:
        (set.update if base is set else base.extend)(container, items)


def slots_of(kind: type) -> list[tuple[str, MemberDescriptorType]]:
    """Return the `__slots__` of a class and its bases."""
    return [
        (name, member)
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if type(member) is MemberDescriptorType
    ]


def bits_of(array: Array) -> Bits:
    """Return what is equal for two arrays only if nothing can tell them apart."""
    return array.dtype, array.shape, array.tobytes()


def read(getter: Callable[[Any], Any], owner: object) -> Any:
    """Return a slot or a cell's contents, which may be unset."""
    try:
        return getter(owner)
    except (AttributeError, ValueError):
        return ABSENT


@dataclass(eq=False, slots=True)
class Fact(ABC):
    """Something about `owner`, which the user's code calls `where`."""

    owner: Any
    where: str

    @abstractmethod
    def change(self) -> str | None:
        """Say what is different now, if anything is."""

    def subject(self) -> object:
        """Return what is equal for two facts that say the same whenever both hold."""
        return type(self), id(self.owner), self.where

    def undo(self, as_noted: bool) -> Callable[[], object] | None:
        """Return what puts the owner back as it was noted, or else as it is now."""
        return None

    def names(self) -> list[str]:
        """Return the user's names for the plain values that this guards."""
        return [self.where]

    def imprint(self, fingerprint: Fingerprint) -> bool:
        """Add native checks that imply this fact, if that is possible."""
        return False


@dataclass(eq=False, slots=True)
class Field(Fact):
    """`getter(owner)` is `expected`. The owner keeps it `offset` bytes in, if that is known."""

    getter: Callable[[Any], Any]
    expected: Any
    offset: int | None = None

    def change(self) -> str | None:
        """Compare the field."""
        now = read(self.getter, self.owner)
        return None if same(now, self.expected) else _changed(self.where, self.expected, now)

    def undo(self, as_noted: bool) -> Callable[[], object] | None:
        """Set a closure's variable."""
        old = self.expected if as_noted else read(self.getter, self.owner)
        if type(self.owner) is not CellType or old is ABSENT:
            return None
        return functools.partial(setattr, self.owner, "cell_contents", old)

    def names(self) -> list[str]:
        """Name a number or a text."""
        return [self.where] * (isinstance(self.expected, _PLAIN) and "._" not in self.where)

    def imprint(self, fingerprint: Fingerprint) -> bool:
        """Compare the pointer."""
        if self.offset is None:
            fingerprint.call(self.getter, self.owner, self.expected)
        else:
            fingerprint.word(self.owner, self.offset, _address(self.expected))
        return True


@dataclass(eq=False, slots=True)
class Names(Fact):
    """A namespace has the `expected` values, and no key in `mentioned` beyond those it had.

    `mentioned` is None if every name counts.
    """

    had: Collection[str]
    expected: dict[str, Any]
    mentioned: Collection[object] | None

    def change(self) -> str | None:
        """Compare the names."""
        for name, old in self.expected.items():
            if not same(now := self.owner.get(name, ABSENT), old):
                return _changed(f"{self.where}{name}", old, now)
        for name in self.owner.keys() - self.had:
            is_special = self.mentioned != () and str(name).startswith("__")  # as `__bool__` is
            if self.mentioned is None or name in self.mentioned or is_special:
                return _changed(f"{self.where}{name}", ABSENT, None)
        return None

    def subject(self) -> object:
        """Include the names."""
        return id(self.owner), *self.expected, self.mentioned is None, len(self.mentioned or ())

    def undo(self, as_noted: bool) -> Callable[[], object]:
        """Set the names that are guarded, and delete new ones that hold tensors."""
        owner, had = self.owner, self.had if as_noted else set(self.owner)
        old = (
            self.expected if as_noted else {name: owner.get(name, ABSENT) for name in self.expected}
        )

        def restore() -> None:
            owner.update({name: value for name, value in old.items() if value is not ABSENT})
            for name in owner.keys() - had:
                if isinstance(owner[name], Tensor):
                    del owner[name]

        return restore

    def names(self) -> list[str]:
        """Name the public numbers and texts."""
        plain = (name for name, value in self.expected.items() if isinstance(value, _PLAIN))
        return [f"{self.where}{name}" for name in plain if not name.startswith("_")]

    def imprint(self, fingerprint: Fingerprint) -> bool:
        """Compare every key, and the values that matter."""
        ids = {name: _address(old) for name, old in self.expected.items()}
        names = list(self.owner)
        if self.mentioned != () and len(names) <= _SCANNED:
            fingerprint.entries(self.owner, [(name, ids.get(name, 0)) for name in names])
            return True
        if self.mentioned != ():
            fingerprint.length(self.owner, len(names))
        for name, address in ids.items():
            fingerprint.lookup(self.owner, name, address)
        return True


@dataclass(eq=False, slots=True)
class Items(Fact):
    """A container has the `expected` items, as `items_of` lists them."""

    expected: tuple[Any, ...]

    def change(self) -> str | None:
        """Compare the items."""
        return None if same(items_of(self.owner), self.expected) else f"{self.where} changed"

    def undo(self, as_noted: bool) -> Callable[[], object]:
        """Refill the container. A long list is taken only to grow, which saves copying it."""
        owner, base = self.owner, _base_of(self.owner)
        if not as_noted and base is list and len(owner) > _SCANNED:
            return functools.partial(list.__delitem__, owner, slice(len(owner), None))
        items = self.expected if as_noted else items_of(owner)

        def restore() -> None:
            base.clear(owner)
            fill(owner, items)

        return restore

    def names(self) -> list[str]:
        """Name a container that is public."""
        return [self.where] * ("._" not in self.where and "optimize_attr" not in self.where)

    def imprint(self, fingerprint: Fingerprint) -> bool:
        """Compare the pointers of a list or a dict."""
        count = len(self.expected) // 2
        if not self.expected and isinstance(self.owner, list | dict):
            fingerprint.length(self.owner, 0)
        elif isinstance(self.owner, list):
            fingerprint.items(self.owner, self.expected)
        elif isinstance(self.owner, dict) and not isinstance(self.owner, OrderedDict):
            values = map(id, self.expected[count:])
            fingerprint.entries(self.owner, list(zip(self.expected, values, strict=False)))
        else:
            return False
        return True


@dataclass(eq=False, slots=True)
class Elements(Fact):
    """A NumPy array has the `expected` bits."""

    expected: Bits

    def change(self) -> str | None:
        """Compare the bits."""
        return None if bits_of(self.owner) == self.expected else f"{self.where} changed"

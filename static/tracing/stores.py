"""Places where a function leaves new tensors on every call, as `self.hidden = h` does.

One trace finds them. The next takes what it finds there as an input, and records the store.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from types import CellType
from typing import Any, NamedTuple

from twinstep.framework.tensor import Tensor
from twinstep.static.tracing.facts import ABSENT, CELL, Fact, Items, Names, items_of, read


class Store(NamedTuple):
    """An entry of a lasting dict or list, or the contents of a closure's cell."""

    owner: Any
    key: Any = None

    @property
    def identity(self) -> tuple[int, object]:
        """What tells it from other stores."""
        return id(self.owner), self.key

    def get(self) -> Any:
        """Return what it holds."""
        if isinstance(self.owner, dict):
            return dict.get(self.owner, self.key, ABSENT)
        if isinstance(self.owner, list):
            return self.owner[self.key] if self.key < len(self.owner) else ABSENT
        return read(CELL, self.owner)

    def set(self, value: Any) -> None:
        """Replace what it holds, without running any code of the owner's."""
        if isinstance(self.owner, CellType):
            self.owner.cell_contents = value
        else:
            base: Any = dict if isinstance(self.owner, dict) else list
            base.__setitem__(self.owner, self.key, value)


def _holds_tensors(value: object, depth: int = 3) -> bool:
    if depth and isinstance(value, tuple | list | dict):
        return any(_holds_tensors(item, depth - 1) for item in items_of(value))
    return isinstance(value, Tensor)


def _entries(fact: Fact) -> Iterator[tuple[Store, Any]]:
    """Yield the stores that a fact is about, each with what it held."""
    owner = fact.owner
    if isinstance(fact, Names):
        for name in owner.keys() - fact.had:
            yield Store(owner, name), ABSENT
        yield from ((Store(owner, name), old) for name, old in fact.expected.items())
    elif isinstance(owner, CellType):
        yield Store(owner), fact.expected  # type: ignore[attr-defined]
    elif isinstance(fact, Items) and isinstance(owner, dict):
        old = dict(zip(fact.expected, fact.expected[len(fact.expected) // 2 :], strict=False))
        keys = (key for key in owner if isinstance(key, str | int))
        yield from ((Store(owner, key), old.get(key, ABSENT)) for key in keys if key in old)
    elif isinstance(fact, Items) and type(owner) is list and len(owner) == len(fact.expected):
        yield from ((Store(owner, at), old) for at, old in enumerate(fact.expected))


def stores_in(changed: Iterable[Fact]) -> dict[tuple[int, object], Store]:
    """Return the stores, among facts that a call has made untrue, that now hold new tensors."""
    return {
        store.identity: store
        for fact in changed
        for store, old in _entries(fact)
        if (new := store.get()) is not old and _holds_tensors(new)
    }

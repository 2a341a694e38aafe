"""A value of a Program."""

from __future__ import annotations

import itertools
from typing import Any, NoReturn

from twinstep.framework.dtypes import Array
from twinstep.framework.types import TensorType

_serial = itertools.count()


class Handles(list[Any]):
    """A Program key that gathers a weak reference to each handle on the Program's variables."""


class Var:
    """An SSA value: an input, the result of one instruction, or a constant.

    `owner` is the `key` of its Program, and `constant` its array if it is a constant.
    """

    __slots__ = ("constant", "given_name", "owner", "type")

    def __init__(self, type: TensorType, owner: object, constant: Array | None = None) -> None:
        self.type, self.owner, self.constant = type, owner, constant
        self.given_name: str | None = None

    @property
    def name(self) -> str:
        """The name by which it is fetched; made on first use unless one was given."""
        if self.given_name is None:
            self.given_name = f"tmp_{next(_serial)}"
        return self.given_name

    @name.setter
    def name(self, name: str) -> None:
        self.given_name = name

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("a variable of a Program has no value")

    def __repr__(self) -> str:
        return f"Var({self.given_name or hex(id(self))}: {self.type})"

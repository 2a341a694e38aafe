"""Sizes that note on a tape all that is done with them, so that it can be done again for others.

A `Followed` behaves as its int does. Its arithmetic gives more of them, and each comparison is
noted with its outcome. Whatever else needs the number, such as `range` or NumPy, gets it through
`__index__`, which notes that it must be this very number. So code that runs on followed sizes would
take the same path for any others that give the same outcomes. `compiler.families` makes use of it.

One thing differs from ints: a set or a dict tells a followed size above 1 from the equal plain int.
"""

from __future__ import annotations

import collections
import functools
import itertools
import operator
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from twinstep.framework.context import context

F = TypeVar("F", bound=Callable[..., Any])
Slot: TypeAlias = int | str  # where a value is kept: a count, or the text of a constant
Values: TypeAlias = dict[Slot, Any]

ALL_VALUES = "all"  # the slot that holds the `Values` themselves
_MARK = "\x1f"  # surrounds a slot in a text
_LARGER = 2  # stands for every size other than 0 and 1
_new_tuple: Any = tuple.__new__  # It makes named ones too.


class Step(NamedTuple):
    """`slot` gets `function` of two other slots. A test must give `expected`, which is not None."""

    slot: Slot
    function: Callable[[Any, Any], Any]
    left: Slot
    right: Slot
    expected: Any


class Tape:
    """The `steps` that have been taken with the `inputs`, which are in slots 0, 1, ..."""

    def __init__(self, inputs: list[Any]) -> None:
        self.inputs = [Followed(self, slot, value) for slot, value in enumerate(inputs)]
        self.steps: list[Step] = []
        self.constants: Values = {}
        # What would otherwise outlive the tape in a global cache, by that cache's owner.
        self.caches: dict[Hashable, dict[Any, Any]] = collections.defaultdict(dict)
        self.is_open = True
        self._slots = itertools.count(len(inputs))
        self._known: dict[Hashable, Any] = {}

    def close(self) -> None:
        """Refuse any more use of the followed sizes, and let go of them."""
        self.is_open = False
        self.inputs, self._known = [], {}
        self.caches.clear()

    def take(self, function: Callable[[Any, Any], Any], left: Any, right: Any, tests: bool) -> Any:
        """Return a followed result, or a test's plain outcome. A step is noted only once."""
        first, left = (left.slot, left.value) if type(left) is Followed else self._constant(left)
        second, right = (
            (right.slot, right.value) if type(right) is Followed else self._constant(right)
        )
        key = function, first, second
        if (known := self._known.get(key)) is None:
            known = self._known[key] = self._note(*key, function(left, right), tests)
        return known

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """Return the followed result of a pure function, which is given plain numbers."""
        result = function(*_mapped(lambda size: size.value, arguments))
        call = _Call(function, repr(arguments), filler(arguments))
        whole = self._note(call, ALL_VALUES, ALL_VALUES, result, False)
        if not isinstance(result, tuple):
            return whole
        parts = (self.take(operator.getitem, whole, at, False) for at in range(len(result)))
        return _new_tuple(type(result), parts)

    def _constant(self, number: int) -> tuple[str, int]:
        self.constants[slot := str(number)] = number
        return slot, number

    def _note(self, function: Any, left: Slot, right: Slot, result: Any, tests: bool) -> Any:
        if not self.is_open:
            raise RuntimeError("a followed size has outlived its tape")
        slot = next(self._slots)
        self.steps.append(Step(slot, function, left, right, result if tests else None))
        return result if tests else Followed(self, slot, result)


class _Call:
    """A step's function that calls `function`. `text` tells its arguments from any others."""

    def __init__(self, function: Callable[..., Any], text: str, arguments: Any) -> None:
        self._function, self._text, self._arguments = function, text, arguments

    def __call__(self, values: Values, _: object) -> Any:
        return self._function(*self._arguments(values))

    def __eq__(self, other: Any) -> bool:
        return type(other) is _Call and (self._function, self._text) == (
            other._function,
            other._text,
        )

    __hash__ = None  # type: ignore[assignment]


def _kind_of(size: int, _: int) -> int:
    return size if size in (0, 1) else _LARGER


def _itself(size: int, _: int) -> int:
    return size


def _bit_length(size: int, _: int) -> int:
    return size.bit_length()


def _magnitude(size: int, _: int) -> int:
    return abs(size)


def _arithmetic(function: Callable[[Any, Any], Any], neutral: int | None, swapped: bool) -> Any:
    def method(self: Followed, other: Any) -> Any:
        if type(other) is int and other == neutral:
            return self
        if not isinstance(other, int):
            return function(other, int(self)) if swapped else function(int(self), other)
        left, right = (other, self) if swapped else (self, other)
        return self.tape.take(function, left, right, False)

    return method


def _comparison(function: Callable[[Any, Any], bool]) -> Any:
    def method(self: Followed, other: Any) -> bool:
        if isinstance(other, int):
            return self.tape.take(function, self, other, True)  # type: ignore[no-any-return]
        return function(int(self), other)

    return method


class Followed:
    """An int in a `slot` of a `tape`. It is no subclass, or C code would read it unseen."""

    __slots__ = ("_kind", "slot", "tape", "value")
    __class__ = property(lambda _: int)  # for `isinstance`

    def __init__(self, tape: Tape, slot: Slot, value: Any) -> None:
        self.tape, self.slot, self.value = tape, slot, value
        self._kind: int | None = None

    def __hash__(self) -> int:
        """Return 0, 1 or 2, so that a set compares any two larger sizes, which is noted."""
        if self._kind is None:
            self._kind = self.tape.take(_kind_of, self, 0, True)
        return self._kind

    def __eq__(self, other: Any) -> bool:
        if type(other) is Followed:
            if other.tape is not self.tape or other.slot == self.slot:
                return other.tape is self.tape
            if is_equal := self.tape.take(operator.eq, self, other, True):
                self.slot = other.slot = min(self.slot, other.slot)  # They now share their steps.
            return bool(is_equal)
        if type(other) is int and other in (0, 1) and self._kind is not None:
            return self._kind == other
        if isinstance(other, int):
            return bool(self.tape.take(operator.eq, self, other, True))
        return isinstance(other, float | np.number) and bool(int(self) == other)

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        return self.tape.take(_itself, self, 0, True)  # type: ignore[no-any-return]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        array = np.empty((), dtype or int)
        array[()] = self if array.dtype.hasobject else int(self)
        return array

    def __format__(self, spec: str) -> str:
        return format(int(self), spec)

    def __str__(self) -> str:
        return str(int(self))

    def __repr__(self) -> str:
        """Return a blank, which `filler` fills in."""
        return f"{_MARK}{self.slot}{_MARK}"

    def __neg__(self) -> Any:
        return self.tape.take(operator.sub, 0, self, False)

    def __abs__(self) -> Any:
        return self.tape.take(_magnitude, self, 0, False)

    def bit_length(self) -> Any:
        """As an int's."""
        return self.tape.take(_bit_length, self, 0, False)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    __add__, __radd__ = _arithmetic(operator.add, 0, False), _arithmetic(operator.add, 0, True)
    __sub__, __rsub__ = _arithmetic(operator.sub, 0, False), _arithmetic(operator.sub, None, True)
    __mul__, __rmul__ = _arithmetic(operator.mul, 1, False), _arithmetic(operator.mul, 1, True)
    __floordiv__ = _arithmetic(operator.floordiv, 1, False)
    __rfloordiv__ = _arithmetic(operator.floordiv, None, True)
    __mod__, __rmod__ = (_arithmetic(operator.mod, None, swapped) for swapped in (False, True))
    __rlshift__ = _arithmetic(operator.lshift, None, True)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __truediv__(self, other: Any) -> Any:
        return int(self) / other

    def __rtruediv__(self, other: Any) -> Any:
        return other / int(self)


def _mapped(function: Callable[[Followed], Any], value: Any) -> Any:
    """Return nested tuples with `function` of each followed size in its place."""
    if type(value) is Followed:
        return function(value)
    if isinstance(value, tuple):
        return _new_tuple(type(value), [_mapped(function, item) for item in value])
    return value


def simplest(size: Any) -> Any:
    """Return a plain 0 or 1 for a followed size that is one, and any other size as it is."""
    return kind if type(size) is Followed and (kind := hash(size)) != _LARGER else size


def pinned(value: Any) -> Any:
    """Return nested tuples with plain ints for followed sizes, as a lasting cache needs them."""
    return value if context.tape is None else _mapped(int, value)


def as_one_step(function: F) -> F:
    """Have a pure function of numbers run again for other sizes, so that its branches are its own.

    Its arguments may be nested tuples, and its result a flat one.
    """

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        if context.tape is None or _part_filler(arguments) is None:
            return function(*arguments)
        return context.tape.call(function, arguments)

    return cast(F, call)


def filler(template: Any) -> Callable[[Values], Any]:
    """Return the function that copies nested tuples, lists and texts with other values in them."""
    return _part_filler(template) or (lambda _: template)


def _part_filler(template: Any) -> Callable[[Values], Any] | None:
    kind: Any = type(template)
    if kind is Followed:
        return operator.itemgetter(template.slot)
    if issubclass(kind, str) and _MARK in template:
        pieces = template.split(_MARK)
        text = "%s".join(piece.replace("%", "%%") for piece in pieces[::2])
        slots = list(map(int, pieces[1::2]))
        return lambda values: text % tuple([values[slot] for slot in slots])
    if not (issubclass(kind, tuple) or kind is list):
        return None
    parts = [(at, part) for at, item in enumerate(template) if (part := _part_filler(item))]
    if not parts:
        return None
    fixed = list(template)
    for at, _ in parts:
        fixed[at] = None

    def fill(values: Values) -> Any:
        items = fixed.copy()
        for at, part in parts:
            items[at] = part(values)
        return items if kind is list else _new_tuple(kind, items)

    return fill

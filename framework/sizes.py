"""Sizes that are unknown until a Program is fed, and arithmetic on them.

A `Dim` is a polynomial over symbols and a few opaque functions, so `(n * 784) // 784` is `n`
again. There is no solver: what cannot be decided is checked when the real sizes are bound.
"""

from __future__ import annotations

import itertools
import math
import operator
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeAlias

from twinstep.framework.context import context
from twinstep.framework.errors import op_error

Extent: TypeAlias = "int | Dim"
Shape: TypeAlias = "tuple[Extent, ...]"
Bindings: TypeAlias = "dict[Dim, Extent]"


class Atom(NamedTuple):
    """A symbol (`function` is "symbol") or a call of one of `FUNCTIONS`."""

    function: str
    arguments: tuple[Any, ...]


Terms: TypeAlias = Mapping[tuple[Atom, ...], int]


def _broadcast(*sizes: int) -> int:
    others = set(sizes) - {1}
    if len(others) > 1:
        raise ValueError(f"sizes {' and '.join(map(str, sizes))} do not broadcast")
    return others.pop() if others else 1


FUNCTIONS: dict[str, Callable[..., int]] = {
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "max": max,
    "min": min,
    "broadcast": _broadcast,
    "slice_start": lambda size, *bounds: max(slice(*bounds).indices(size)[0], 0),
    "slice_size": lambda size, *bounds: len(range(size)[slice(*bounds)]),
}

_interned: weakref.WeakValueDictionary[object, Dim] = weakref.WeakValueDictionary()
_serial = itertools.count()


class Dim:
    """An unknown size. It prints as -1 and equals -1; equal expressions are one object."""

    __slots__ = ("__weakref__", "terms")
    __array_ufunc__ = None
    terms: Terms

    def _with_float(self, operation: Callable[[Any, Any], Any], other: object) -> Any:
        """Combine the size's value, which must be known by now, with a float."""
        return operation(int(self), other) if isinstance(other, Real) else NotImplemented

    def __add__(self, other: Extent) -> Extent:
        if (terms := _terms(other)) is None:
            return self._with_float(operator.add, other)  # type: ignore[no-any-return]
        return _polynomial([*self.terms.items(), *terms.items()])

    def __mul__(self, other: Extent) -> Extent:
        if (terms := _terms(other)) is None:
            return self._with_float(operator.mul, other)  # type: ignore[no-any-return]
        pairs = itertools.product(self.terms.items(), terms.items())
        return _polynomial((tuple(sorted(a + b, key=hash)), m * n) for (a, m), (b, n) in pairs)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Extent:
        return self * -1

    def __sub__(self, other: Extent) -> Extent:
        return self + other * -1

    def __rsub__(self, other: Extent) -> Extent:
        return -self + other

    def __floordiv__(self, other: Extent) -> Extent:
        if _terms(other) is None:
            return NotImplemented
        exact = self._exact_quotient(other)
        return derive("floordiv", self, other) if exact is None else exact

    def __rfloordiv__(self, other: Extent) -> Extent:
        return derive("floordiv", other, self)

    def __mod__(self, other: Extent) -> Extent:
        return derive("mod", self, other) if self._exact_quotient(other) is None else 0

    def __rmod__(self, other: Extent) -> Extent:
        return derive("mod", other, self)

    def _exact_quotient(self, other: Extent) -> Extent | None:
        terms = _terms(other) or {}
        if other is self:
            return 1
        if len(terms) != 1:
            return None
        ((divisor, scale),) = terms.items()
        if any(n % scale or Counter(divisor) - Counter(atoms) for atoms, n in self.terms.items()):
            return None
        return _polynomial(
            (tuple((Counter(atoms) - Counter(divisor)).elements()), n // scale)
            for atoms, n in self.terms.items()
        )

    @property
    def atom(self) -> Atom | None:
        """The one symbol or function call that this is, if it is no more than that."""
        (atoms, scale), *others = self.terms.items()
        return atoms[0] if len(atoms) == 1 and scale == 1 and not others else None

    def __index__(self) -> int:
        value = context.mode.resolve(self)
        if isinstance(value, Dim):
            problem = "this size is unknown until the Program is fed, so Python cannot use it"
            advice = "twinstep.shape(x) gives it as a tensor"
            raise op_error(ValueError, "shape", f"{problem}; {advice}")
        return value

    def __truediv__(self, other: Any) -> Any:
        return int(self) / other if isinstance(other, Real | Dim) else NotImplemented

    def __rtruediv__(self, other: Any) -> Any:
        return other / int(self)

    def __bool__(self) -> bool:
        return int(self) != 0

    def __lt__(self, other: Any) -> Any:
        return int(self) < other

    def __le__(self, other: Any) -> Any:
        return int(self) <= other

    def __gt__(self, other: Any) -> Any:
        return int(self) > other

    def __ge__(self, other: Any) -> Any:
        return int(self) >= other

    def __eq__(self, other: object) -> bool:
        return other is self or (type(other) is int and other == -1)

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return "-1"

    def __deepcopy__(self, memo: object) -> Dim:
        return self


def _terms(size: object) -> Terms | None:
    if isinstance(size, Dim):
        return size.terms
    if isinstance(size, Integral):
        return {(): int(size)} if size else {}
    return None


def _polynomial(terms: Iterable[tuple[tuple[Atom, ...], int]]) -> Extent:
    total: Counter[tuple[Atom, ...]] = Counter()
    for atoms, scale in terms:
        total[atoms] += scale
    kept = {atoms: scale for atoms, scale in total.items() if scale}
    if not any(kept):
        return kept.get((), 0)
    dim = Dim()
    dim.terms = kept
    return _interned.setdefault(frozenset(kept.items()), dim)


def _of_atom(atom: Atom) -> Extent:
    return _polynomial([((atom,), 1)])


def new_symbol() -> Extent:
    """Return an unknown size that is unrelated to any other."""
    return _of_atom(Atom("symbol", (next(_serial),)))


def is_symbol(size: Extent) -> bool:
    """Tell whether `size` is a bare symbol, not a number or an expression."""
    return isinstance(size, Dim) and size.atom is not None and size.atom.function == "symbol"


def derive(function: str, *arguments: Extent | None) -> Extent:
    """Apply one of `FUNCTIONS` now, or once its unknown arguments are bound."""
    if known(arguments):
        if abs(value := FUNCTIONS[function](*arguments)) >= 2**63:
            raise ValueError("a size does not fit in 64 bits")
        return value
    return _of_atom(Atom(function, arguments))


def known(sizes: Iterable[object]) -> bool:
    """Tell whether none of `sizes` is unknown."""
    return Dim not in map(type, sizes)


def product(sizes: Iterable[Extent]) -> Extent:
    """Multiply sizes, known or not."""
    return math.prod(sizes)


def differ(first: Extent, second: Extent) -> bool:
    """Tell whether two sizes are certainly unequal."""
    return known((first, second)) and first != second


def shapes_differ(first: Shape, second: Shape) -> bool:
    """Tell whether two shapes are certainly unequal."""
    return len(first) != len(second) or any(map(differ, first, second))


def broadcast_sizes(sizes: Iterable[Extent]) -> Extent:
    """Return the size that `sizes` broadcast to, or raise ValueError."""
    parts: dict[Any, None] = {}
    for size in sizes:
        atom = size.atom if isinstance(size, Dim) else None
        nested = atom is not None and atom.function == "broadcast"
        parts.update(dict.fromkeys(atom.arguments if atom and nested else (size,)))
    fixed = _broadcast(*(size for size in parts if not isinstance(size, Dim)))
    unknown: list[Dim] = sorted((size for size in parts if isinstance(size, Dim)), key=id)
    if fixed != 1 or not unknown:
        return fixed
    return unknown[0] if len(unknown) == 1 else derive("broadcast", *unknown)


def substitute(value: Any, bindings: Bindings) -> Any:
    """Replace the bound symbols in a size, or in nested tuples of sizes and other values."""
    if type(value) is tuple:
        return tuple(substitute(item, bindings) for item in value)
    if not isinstance(value, Dim):
        return value
    if value not in bindings:
        if is_symbol(value):
            return value
        if (atom := value.atom) is None:
            result = sum(
                scale * product(substitute(_of_atom(factor), bindings) for factor in atoms)
                for atoms, scale in value.terms.items()
            )
        else:
            result = derive(atom.function, *substitute(atom.arguments, bindings))
        bindings[value] = result  # remembered, so that long chains do not recurse deeply
    return bindings[value]


def bind_shape(declared: Shape, real: Shape, bindings: Bindings) -> bool:
    """Bind the new symbols of `declared` to `real`'s sizes, and tell whether the two can agree."""
    for size, value in zip(declared, real, strict=False):
        if isinstance(size, Dim) and is_symbol(size):
            bindings.setdefault(size, value)
    return not shapes_differ(substitute(declared, bindings), real)


def symbols_in(values: Iterable[Any]) -> set[Dim]:
    """Return the symbols that occur in sizes, or in nested tuples of them."""
    seen: set[Dim] = set()
    stack = list(values)
    while stack:
        value = stack.pop()
        if type(value) is tuple:
            stack += value
        elif isinstance(value, Dim) and value not in seen:
            seen.add(value)
            if value.atom is None:
                stack += map(_of_atom, itertools.chain(*value.terms))
            else:
                stack += value.atom.arguments
    return set(filter(is_symbol, seen))

"""An op's entry in the table, and the cases that it generates.

An entry lists forms: shapes and attributes. Every form is run in float64 to the second
derivative, and each flavour (another dtype, awkward values, strides, unknown sizes) is run on
some of the forms.
"""

from __future__ import annotations

import functools
import math
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple, TypedDict, Unpack

import numpy as np

from twinstep.check.cases import values
from twinstep.check.cases.forms import Form, Indices, T
from twinstep.check.subject import Results, Subject, is_inexact, map_leaves
from twinstep.check.widened import widen
from twinstep.framework.dtypes import Array, as_dtype


class Flavour(NamedTuple):
    """How a form is filled in. `twist` is "", "strided" or "unknown sizes"."""

    dtype: str
    style: str = "plain"
    twist: str = ""


_FLAVOURS = [
    Flavour("float32"),
    Flavour("float32", twist="strided"),
    Flavour("float32", twist="unknown sizes"),
    *(Flavour("float32", style) for style in ("ties", "large", "offset", "special")),
    *(Flavour("float64", style) for style in ("ties", "special")),
    *map(Flavour, ("float16", "bfloat16", "complex64", "complex128", "bool")),
    *map(Flavour, ("int64", "int16", "uint8")),
    Flavour("uint8", "ties"),
    Flavour("int32", twist="strided"),
    *(Flavour(dtype, "large") for dtype in ("uint8", "int8", "int32", "int64")),
]
_PRECISE = (Flavour("float64"), Flavour("float64", "ties"), Flavour("complex128"))
_PLAINEST = {"f": "float64", "c": "complex128", "i": "int64", "b": "bool"}
_LEAST_PER_FLAVOUR = 3
_ROOMY = 32  # elements


class Options(TypedDict, total=False):
    """What an entry may say besides its forms; see `Entry`."""

    kinds: str
    reference: Callable[..., Any] | None
    function: Callable[..., Any]
    order: int
    unknown: str
    without: Sequence[str]


@dataclass(frozen=True)
class Entry:
    """How to call one function of the API.

    Attributes:
        name: Its path below the module, such as "linalg.norm", unless `function` is given.
        kinds: Its dtypes: "b" bool, "i" integers, "f" floats, "c" complex.
        reference: Computes the same from NumPy arrays, independently of twinstep.
        function: Takes the module and then the arguments, for what is not a single call.
        order: The highest derivative to take.
        unknown: Which sizes a Program may leave at -1: "all", "batch" (the first one) or "none".
        without: The dtypes and value styles that are outside its domain.
        builtin: It is twinstep's own, so its shape rules must refuse all that its kernels do.
    """

    name: str
    forms: Sequence[Form]
    kinds: str = "f"
    reference: Callable[..., Any] | None = None
    function: Callable[..., Any] | None = None
    order: int = 2
    unknown: str = "batch"
    without: Sequence[str] = ()
    builtin: bool = False

    @property
    def plainest_kind(self) -> str:
        """The kind of dtype in which every form runs."""
        return next(kind for kind in _PLAINEST if kind in self.kinds)

    def cases(self, seed: int = 0) -> list[Case]:
        """Return every case. The seed chooses the values, and the forms of each flavour."""
        rng = np.random.default_rng([seed, zlib.crc32(self.name.encode())])
        flavours = [
            flavour
            for flavour in _FLAVOURS
            if as_dtype(flavour.dtype).kind in self.kinds
            and set(flavour).isdisjoint(self.without)
            and (flavour.twist != "unknown sizes" or self.unknown != "none")
        ]
        plainest = _PLAINEST[self.plainest_kind]
        if plainest in self.without:
            plainest = flavours.pop(0).dtype
        pairs = [(form, Flavour(plainest)) for form in self.forms]
        valid = [form for form in self.forms if form.raises is None]
        filled = [form for form in valid if trait(form) != "0-size"] or valid
        for flavour in flavours:
            pool = valid if flavour.style == "plain" and flavour.twist != "strided" else filled
            count = max(_LEAST_PER_FLAVOUR, len(valid) // len(flavours))
            shuffled = [pool[at] for at in rng.permutation(len(pool))]
            # A few elements rarely hold a tie or an extreme, and never fill a vector.
            roomy = next((at for at, form in enumerate(shuffled) if _is_roomy(form)), 0)
            chosen = [shuffled.pop(roomy), *shuffled[: count - 1]]
            pairs += [(form, flavour) for form in chosen]
        return [Case(self, *pair, int(rng.integers(2**31))) for pair in pairs]

    def sample(self, seed: int, count: int) -> list[Case]:
        """Return `count` cases, spread over the traits of shape and the flavours."""
        groups: dict[object, list[Case]] = {}
        for case in sorted(self.cases(seed), key=lambda case: case.seed):
            plain = case.flavour[1:] == ("plain", "") and case.flavour.dtype in _PLAINEST.values()
            groups.setdefault(trait(case.form) if plain else case.flavour, []).append(case)
        first = ["other", Flavour("float32", "ties"), "0-size", "0-D", "1-D"]
        keys = [key for key in first if key in groups] + [key for key in groups if key not in first]
        rounds = range(max(map(len, groups.values())))
        return [groups[key][at] for at in rounds for key in keys if at < len(groups[key])][:count]


TABLE: dict[str, Entry] = {}


def define(names: str, forms: Iterable[Form], **options: Unpack[Options]) -> None:
    """Add an entry for each of the space-separated `names`."""
    forms = list(forms)
    for name in names.split():
        assert name not in TABLE, name
        TABLE[name] = Entry(name, forms, builtin=True, **options)


def operands(form: Form) -> list[Any]:
    """Return the arguments that become tensors, in order."""
    leaves: list[Any] = []
    map_leaves(leaves.append, [form.args, form.kwargs])
    return [leaf for leaf in leaves if isinstance(leaf, T | np.ndarray)]


def _is_roomy(form: Form) -> bool:
    return sum(math.prod(operand.shape) for operand in operands(form)) >= _ROOMY


def trait(form: Form) -> str:
    """Return what is awkward about a form's shapes: "0-size", "0-D", "1-D" or "other"."""
    shapes = [operand.shape for operand in operands(form)]
    if any(math.prod(shape) == 0 for shape in shapes):
        return "0-size"
    ranks = set(map(len, shapes))
    return "0-D" if 0 in ranks else "1-D" if ranks == {1} else "other"


@dataclass(frozen=True)
class Case:
    """One form of an entry in one flavour."""

    entry: Entry
    form: Form
    flavour: Flavour
    seed: int

    @functools.cached_property
    def arrays(self) -> dict[str, Array]:
        """The value of each tensor operand."""
        rng = np.random.default_rng(self.seed)
        arrays = [self._array(operand, rng) for operand in operands(self.form)]
        if self.flavour.twist == "strided":
            arrays = list(map(values.strided, arrays))
        return {f"x{at}": array for at, array in enumerate(arrays)}

    def _array(self, operand: T | Array, rng: np.random.Generator) -> Array:
        if isinstance(operand, np.ndarray):
            return operand
        dtype = as_dtype(operand.dtype or self.flavour.dtype)
        if isinstance(operand.domain, Indices):
            return operand.domain(rng, operand.shape).astype(dtype.numpy)
        style = "plain" if operand.fixed else self.flavour.style
        return values.draw(operand.domain, operand.shape, dtype, style, rng)

    @property
    def tracked(self) -> list[str]:
        """The operands to differentiate by."""
        pairs = zip(self.arrays.items(), operands(self.form), strict=True)
        free = [pair for pair, operand in pairs if isinstance(operand, T) and not operand.fixed]
        return [name for name, array in free if is_inexact(array) and self.order]

    @property
    def order(self) -> int:
        """How often to differentiate: to the entry's order in double precision, and else once."""
        if self.form.raises:
            return 0
        return self.entry.order if self.flavour in _PRECISE else min(self.entry.order, 1)

    def arguments(self, tensors: Iterable[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the call's arguments, with `tensors` in the places of the operands."""
        supply = iter(tensors)
        args, kwargs = map_leaves(
            lambda leaf: next(supply) if isinstance(leaf, T | np.ndarray) else leaf,
            [self.form.args, self.form.kwargs],
        )
        return args, kwargs

    def call(self, module: ModuleType, *tensors: Any) -> Any:
        """Make the call through `module`, which is twinstep or Paddle."""
        args, kwargs = self.arguments(tensors)
        if self.entry.function is not None:
            return self.entry.function(module, *args, **kwargs)
        function: Any = functools.reduce(getattr, self.entry.name.split("."), module)
        return function(*args, **kwargs)

    def expected(self) -> Results:
        """Return the outputs by the entry's reference. It speaks for its plainest kind only."""
        kind = as_dtype(self.flavour.dtype).kind
        if self.entry.reference is None or self.form.raises or kind != self.entry.plainest_kind:
            return {}
        args, kwargs = self.arguments(map(widen, self.arrays.values()))
        with np.errstate(all="ignore"):
            result = self.entry.reference(*args, **kwargs)
        outputs = result if isinstance(result, list | tuple) else [result]
        return {f"output {at}": np.asarray(output) for at, output in enumerate(outputs)}

    def subject(self, module: ModuleType, device: str | None = None) -> Subject:
        """Return what the lanes run."""
        unknown = {}
        if self.flavour.twist == "unknown sizes":
            unknown = {name: range(array.ndim) for name, array in self.arrays.items()}
            unknown = unknown if self.entry.unknown == "all" else {"x0": range(1)}
        return Subject(
            str(self),
            functools.partial(self.call, module),
            self.arrays,
            tracked=self.tracked,
            order=self.order,
            unknown=unknown,
            expected=self.expected(),
            raises=self.form.raises,
            seed=self.seed,
            strict=True,
            reads=False,
            near_misses=self.entry.builtin and self.flavour in map(Flavour, _PLAINEST.values()),
            device=device,
        )

    def __str__(self) -> str:
        shown = [
            _Shown(f"{x.dtype or self.flavour.dtype}{list(x.shape)}") for x in operands(self.form)
        ]
        args, kwargs = self.arguments(shown)
        arguments = [*map(repr, args), *(f"{name}={value!r}" for name, value in kwargs.items())]
        notes = [note for note in self.flavour[1:] if note not in ("plain", "")]
        return " ".join([f"{self.entry.name}({', '.join(arguments)})", *notes])


class _Shown(str):
    __repr__ = str.__str__

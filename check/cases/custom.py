"""Cases for a user's op, generated from what its shape rule accepts."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from twinstep.check.cases import values
from twinstep.check.cases.case import Entry
from twinstep.check.cases.forms import BROADCAST_PAIRS, SHAPES, Form, T, axes_of
from twinstep.framework.registry import Op
from twinstep.framework.types import tensor_type

_DOMAINS = {"real": values.real, "positive": values.positive, "unit": values.unit}
_OPERAND_SHAPES = [(), (3,), (0,), (2, 3), (3, 3), (3, 4), (0, 3), (3, 0), (2, 3, 3)]
_FORMS_KEPT = 60


@dataclass(frozen=True)
class CustomCases:
    """The cases of one custom op. In a test module, the pytest plugin runs them."""

    entry: Entry


def _accepts(
    op: Op[Any], shapes: Sequence[values.Shape], dtype: str, attrs: Mapping[str, Any]
) -> bool:
    try:
        op.signature([tensor_type(shape, dtype) for shape in shapes], dict(attrs))
    except (TypeError, ValueError, IndexError, AssertionError):
        return False
    return True


def _shape_lists(op: Op[Any], count: int, dtype: str, attrs: Mapping[str, Any]) -> list[Any]:
    """Return operand shapes to try. They differ only if the rule checks how they fit together."""
    equal = [(shape,) * count for shape in SHAPES]
    clashing = [(5 + at, 7 + 2 * at) for at in range(count)]
    if count < 2 or _accepts(op, clashing, dtype, attrs):
        return equal
    paired = [(x, *[y] * (count - 1)) for x, y in BROADCAST_PAIRS]
    crossed = itertools.product(_OPERAND_SHAPES, repeat=min(count, 3))
    return list(dict.fromkeys([*equal, *paired, *(x + x[-1:] * (count - 3) for x in crossed)]))


def cases_for(
    op: Op[Any],
    *,
    attrs: Mapping[str, Any] | Sequence[Mapping[str, Any]] = (),
    shapes: Sequence[Sequence[Sequence[int]]] | None = None,
    domain: str = "real",
    kinds: str = "f",
    order: int | None = None,
    reference: Any = None,
) -> CustomCases:
    """Generate cases for an op from `register_op`.

    Args:
        op: The op.
        attrs: Its attributes, or several sets of them. A missing `axis` takes each value in turn.
        shapes: For each call, the shape of each input; by default, awkward shapes that it accepts.
        domain: Where its inputs lie: "real", "positive" or "unit".
        kinds: Its dtypes: "b" bool, "i" integers, "f" floats, "c" complex.
        order: How often to differentiate; by default twice, if it has a gradient or composite rule.
        reference: Computes the outputs from NumPy arrays and the attributes.
    """
    if domain not in _DOMAINS or not kinds or set(kinds) - set("bifc"):
        raise ValueError(f"domain must be one of {list(_DOMAINS)}, and kinds letters of 'bifc'")
    rule: Any = op.shape or op.composite
    parameters = inspect.signature(rule).parameters.values()
    required = [item for item in parameters if item.default is item.empty]
    variants = [attrs] if isinstance(attrs, Mapping) else list(attrs) or [{}]
    dtype = "float32" if "f" in kinds else {"c": "complex64", "i": "int64", "b": "bool"}[kinds[0]]
    forms = []
    for given in variants:
        unset = [item for item in required if item.name not in given]
        missing = [item.name for item in unset if item.kind is item.KEYWORD_ONLY]
        if set(missing) - {"axis"}:
            raise ValueError(f"{op.name} needs {missing}: give cases_for(op, attrs=...)")
        count = sum(item.kind <= item.POSITIONAL_OR_KEYWORD for item in unset)
        count += 2 * any(item.kind is item.VAR_POSITIONAL for item in unset)
        accepted = []
        for listed in shapes or _shape_lists(
            op, count, dtype, {**dict.fromkeys(missing, 0), **given}
        ):
            each = [tuple(shape) for shape in listed]
            axes = (
                sorted({axis % len(each[0]) for axis in axes_of(each[0])})
                if missing and each[0]
                else []
            )
            for kwargs in [{**given, "axis": axis} for axis in axes] if missing else [dict(given)]:
                if shapes or _accepts(op, each, dtype, kwargs):
                    accepted.append(Form(tuple(T(x, _DOMAINS[domain]) for x in each), kwargs))
        forms += accepted[:: 1 + len(accepted) // _FORMS_KEPT]
    if not forms:
        raise ValueError(
            f"{op.name} accepts none of the shapes tried: give cases_for(op, shapes=...)"
        )
    refused = [
        name
        for name in ("float16", "bfloat16", "float32", "float64")
        if not _accepts(op, [x.shape for x in forms[0].args], name, forms[0].kwargs)
    ]
    return CustomCases(
        Entry(
            op.name,
            forms,
            kinds,
            reference,
            lambda _, *tensors, **kwargs: op(*tensors, **kwargs),
            2 * bool(op.grad or op.composite) if order is None else order,
            without=[*refused, "special"],
        )
    )

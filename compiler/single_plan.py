"""The plan of one eager call. Only the first of a family of sizes goes through the compiler."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from twinstep.compiler import options
from twinstep.compiler.blueprint import Blueprint, HostStep, draft
from twinstep.compiler.families import Families
from twinstep.compiler.native.entry import Buffer
from twinstep.compiler.plan import Plan
from twinstep.framework.builder import trace
from twinstep.framework.context import user_line, using
from twinstep.framework.dtypes import Array, DType
from twinstep.framework.followed import Followed, simplest
from twinstep.framework.registry import Op
from twinstep.framework.signature import Signature
from twinstep.framework.types import tensor_type
from twinstep.prim.decomposition import Expander

# The attributes that are sizes, or tuples of them, in every built-in op that has them.
_SIZES = frozenset({"shape", "mask_shape", "size", "starts"})

families = Families(most=2048)


class _Call(NamedTuple):
    """A call without its sizes. An attribute of sizes has only their count, or None for one."""

    op: Op[Any]
    inputs: tuple[tuple[DType, int], ...]  # each with its rank
    attrs: tuple[tuple[str, Any], ...]
    options: options.Options


def plan_call(signature: Signature, arrays: Sequence[Array]) -> Plan | None:
    """The plan for inputs that are laid out as `arrays`; None if it would not be all native."""
    numbers: list[Any] = [user_line()]
    operands, inputs, attrs = [], [], []
    for type_, array in zip(signature.inputs, arrays, strict=True):
        shape, strides, itemsize = array.shape, array.strides, array.itemsize
        numbers += shape
        numbers += [
            0 if n == 1 else step // itemsize for n, step in zip(shape, strides, strict=True)
        ]
        operands.append(Buffer(type_, strides))
        inputs.append((type_.dtype, type_.ndim))
    for name, value in signature.attrs.items():
        if name in _SIZES:
            numbers += value if type(value) is tuple else (value,)
            value = len(value) if type(value) is tuple else None
        attrs.append((name, value))
    call = _Call(signature.op, tuple(inputs), tuple(attrs), options.current())
    blueprint = families.answer(call, numbers, functools.partial(_draft, call))
    return blueprint and Plan(blueprint, operands, signature.outputs, {})


def _draft(call: _Call, numbers: list[Any]) -> Blueprint | None:
    """`numbers` are the user's line, each input's shape and strides, then the attributes' sizes."""
    line = repr(numbers[0]) if type(numbers[0]) is Followed else numbers[0]
    sizes = map(simplest, numbers[1:])
    types, strides, attrs = [], [], dict(call.attrs)
    for dtype, rank in call.inputs:
        types.append(tensor_type(_next(sizes, rank), dtype))
        strides.append(_next(sizes, rank))
    for name, count in call.attrs:
        if name in _SIZES:
            attrs[name] = next(sizes) if count is None else _next(sizes, count)
    with using(autocast=None, line=line):
        program = trace(functools.partial(call.op, **attrs), types, Expander())
    if any(each.op.kind == "library" or each.op.dynamic for each in program.instructions):
        return None
    blueprint = draft(program, {}, strides)
    return None if any(isinstance(step, HostStep) for step in blueprint.steps) else blueprint


def _next(sizes: Iterator[int], count: int) -> tuple[int, ...]:
    return tuple(itertools.islice(sizes, count))

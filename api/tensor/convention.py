"""Paddle's calling convention, which `@public` gives to every tensor function.

The decorator exports the function, makes tensors of the arguments that are annotated `Tensor`,
accepts PyTorch's keyword names as Paddle does, and carries out `out`, `device`, `requires_grad`
and `pin_memory` where the signature declares them. `name` has no effect, as in Paddle's eager mode.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

from twinstep.framework import views
from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_tensor
from twinstep.framework.tensor import Tensor, snapshot

F = TypeVar("F", bound=Callable[..., Any])

Name: TypeAlias = "str | None"
Out: TypeAlias = Any
"""A tensor that receives the result, or one for each result."""
Int: TypeAlias = Any
"""An int, a NumPy integer, an unknown size or an integer tensor of one element."""
Ints: TypeAlias = Any
"""One `Int`, a sequence of them or an integer tensor."""

# Each alias stands for the first of these parameters that the function has.
_ALIASES = {
    "dim": ("axis", "axes"),
    "dims": ("axis", "axes", "perm", "repeat_times"),
    "dim1": ("axis1",),
    "dim2": ("axis2",),
    "start_dim": ("start_axis",),
    "end_dim": ("stop_axis",),
    "dimension": ("axis",),
    "other": ("y",),
    "exponent": ("y",),
    "mat2": ("y",),
    "tensor": ("y", "x"),
    "size": ("shape", "shape_or_dtype"),
    "sizes": ("shape",),
    "source": ("value",),
    "steps": ("num",),
    "end": ("stop", "y"),
    "n": ("num_rows",),
    "m": ("num_columns",),
    "ord": ("p",),
    "vec2": ("y",),
    "from": ("min",),
    "to": ("max",),
    "test_elements": ("test_x",),
    "indices_or_sections": ("num_or_indices",),
    "boundaries": ("sorted_sequence",),
    "B": ("y",),
    "eps": ("epsilon",),
    "target": ("label",),
    "lambd": ("threshold", "lam"),
    "return_indices": ("return_mask",),
    "recurse": ("include_sublayers",),
    "persistent": ("persistable",),
    "modules": ("sublayers",),
}
_FOR_THE_FIRST = ("input", "tensors", "A", "obj", "elements")
# PyTorch's functions of these names return something else, so its keywords are refused.
_WITHOUT_ALIASES = ("max", "min", "sort", "split")
_PLACEMENT = ("device", "requires_grad", "pin_memory")


def public(function: F) -> F:
    """Give `function` Paddle's calling convention, and add it to its module's `__all__`."""
    return export(function.__name__, conventional(function), function.__module__)


def export(name: str, function: F, module: str | None = None) -> F:
    """Add `function`, under `name`, to the `__all__` of `module`, or else of its own module."""
    vars(sys.modules[module or function.__module__]).setdefault("__all__", []).append(name)
    return function


def named(name: str, doc: str, function: F) -> F:
    """Make a function that a factory has built public, under this name and docstring."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return public(function)


def conventional(function: F) -> F:
    """Give `function` Paddle's calling convention."""
    code = getattr(function, "__wrapped__", function).__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    annotations = function.__annotations__
    tensors = {name for name in names if annotations.get(name) in ("Tensor", "Tensor | None")}
    positions = [at for at, name in enumerate(names[: code.co_argcount]) if name in tensors]
    plain_count = min(names.index("out"), code.co_argcount) if "out" in names else sys.maxsize
    plain_names = frozenset(names) - {*tensors, *_PLACEMENT, "out"}

    def converted(name: str, value: Any) -> Tensor | None:
        if value is None and annotations[name] == "Tensor":
            raise op_error(TypeError, function.__name__, f"{name} must be a Tensor, not None")
        return None if value is None else as_tensor(value)

    def in_general(args: list[Any], kwargs: dict[str, Any]) -> Any:
        kwargs = _without_aliases(kwargs, names, function.__name__)
        for at in positions:
            if at < len(args):
                args[at] = converted(names[at], args[at])
        for name in tensors & kwargs.keys():
            kwargs[name] = converted(name, kwargs[name])
        result = function(*args, **kwargs)
        if placement := {key: kwargs[key] for key in _PLACEMENT if key in kwargs}:
            result = placed(result, **placement)
        out = args[plain_count] if len(args) > plain_count else kwargs.get("out")
        return result if out is None else _stored(out, result, function.__name__)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) > plain_count or (kwargs and not plain_names.issuperset(kwargs)):
            return in_general(list(args), kwargs)
        for at in positions:
            if at < len(args) and not isinstance(args[at], Tensor):
                return in_general(list(args), kwargs)
        return function(*args, **kwargs) if kwargs else function(*args)

    return cast(F, call)


def _without_aliases(kwargs: dict[str, Any], names: tuple[str, ...], op: str) -> dict[str, Any]:
    for alias in kwargs.keys() - names:
        first = ("values",) if op == "searchsorted" else names[:1]
        meanings = first if alias in _FOR_THE_FIRST else _ALIASES.get(alias, ())
        meant = next((name for name in meanings if name in names), alias)
        if meant != alias and op in _WITHOUT_ALIASES:
            problem = f"write {meant!r}: PyTorch's {op}, which takes {alias!r}, has other results"
            raise op_error(TypeError, op, problem)
        if meant != alias and meant in kwargs:
            raise op_error(TypeError, op, f"give {meant!r} or its alias {alias!r}, not both")
        kwargs[meant] = kwargs.pop(alias)
    return kwargs


def spreads(position: int) -> Callable[[F], F]:
    """Let the list at `position` be written as separate arguments, as in `x.reshape(2, 3)`."""

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if len(args) > position + 1 and _is_size(args[position + 1]):
                return function(*args[:position], args[position:], **kwargs)
            return function(*args, **kwargs)

        return cast(F, call)

    return decorate


def _is_size(value: object) -> bool:
    return hasattr(type(value), "__index__") and not isinstance(value, type)


def placed(
    x: Tensor, device: Any = None, requires_grad: bool = False, pin_memory: bool = False
) -> Tensor:
    """Return the new tensor `x` on `device`, and tracked if `requires_grad`."""
    if pin_memory:
        raise op_error(NotImplementedError, "pin_memory", "pinned memory is not supported")
    if device is not None:
        from twinstep.device import to_device

        x = to_device(x, device)
    if requires_grad:
        x = snapshot(x, tracked=False)
        x.stop_gradient = False
    return x


def overwrite(target: Tensor, value: Tensor, op: str) -> Tensor:
    """Make `target` hold `value`, whatever its shape and dtype were; return `target`."""
    if value._type is target._type:
        return views.assign(target, value, op)
    return views.rebind(target, lambda former: snapshot(value), op)


def _stored(out: Any, result: Any, op: str) -> Any:
    if isinstance(result, Tensor):
        return overwrite(out, result, op)
    return tuple(overwrite(one, value, op) for one, value in zip(out, result, strict=True))


def one_of(value: Any, choices: tuple[Any, ...], what: str, op: str) -> None:
    """Raise unless the argument `what` is one of `choices`."""
    if value not in choices:
        raise op_error(ValueError, op, f"{what} must be one of {choices}, not {value!r}")

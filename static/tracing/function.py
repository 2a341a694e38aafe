"""`to_static` and the function that it returns."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Sequence
from typing import Any

from twinstep.framework.context import Context, context
from twinstep.framework.errors import op_error
from twinstep.framework.ir import Program
from twinstep.nn.layer.layers import Layer
from twinstep.static import nest
from twinstep.static.tracing.cache import Cache, Counts
from twinstep.static.tracing.explanation import explain
from twinstep.static.tracing.input_spec import as_spec, fitted
from twinstep.static.tracing.reach import Transparent
from twinstep.static.tracing.tracer import BY_REQUEST, Tracer

_enabled = True


class StaticFunction(Transparent):
    """Gives what `function` gives, by compiled code."""

    def __init__(
        self,
        function: Callable[..., Any],
        input_spec: Sequence[Any] | None = None,
        full_graph: bool = False,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function, self.input_spec, self.full_graph = function, input_spec, full_graph
        self._cache = Cache(getattr(function, "__qualname__", type(function).__name__), full_graph)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call the function. Inside another trace or a Program, its ops become part of that."""
        if self.input_spec is not None:
            args, kwargs = self._fitted(self.input_spec, args, kwargs)
        if context.mode is not Context.mode or not _enabled:
            return self.function(*args, **kwargs)
        return self._cache.call(self.function, args, kwargs)

    def _fitted(
        self, specs: Sequence[Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if kwargs:
            kwargs = fitted(dict(zip(self._parameter_names, specs, strict=False)), kwargs)
        return fitted(specs, args), kwargs

    @functools.cached_property
    def _parameter_names(self) -> list[str]:
        return list(inspect.signature(self.function).parameters)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """Return the method of `instance`. Its traces live in the instance, and die with it."""
        if instance is None or not hasattr(self.function, "__get__"):
            return self
        method = self.function.__get__(instance, owner)
        if context.mode is not Context.mode and self.input_spec is None:
            return method
        if not hasattr(instance, "__dict__"):
            return self if method is self.function else functools.partial(self, instance)
        key = f"_traced {self._cache.name}"
        bound = vars(instance).get(key)
        if bound is None or bound.function != method:
            bound = vars(instance)[key] = StaticFunction(method, self.input_spec, self.full_graph)
        return bound

    def __reduce__(self) -> str | tuple[Any, ...]:
        if inspect.isfunction(self.function) and _by_name(self.function) is self:
            return self.function.__qualname__
        return StaticFunction, (self.function, self.input_spec, self.full_graph)

    @property
    def dygraph_function(self) -> Callable[..., Any]:
        """The function as it was written."""
        return self.function

    @property
    def counts(self) -> Counts:
        """How many calls `reused` a trace, were `traced`, or ran `eager`."""
        return self._cache.counts

    @property
    def programs(self) -> list[Program]:
        """The Programs that have been compiled and are still kept, latest last."""
        return self._cache.routines.programs()

    @property
    def last_spec(self) -> list[Any] | None:
        """The arguments of the last trace that was kept, with a spec for each tensor."""
        return self._cache.last_spec

    def explain(self) -> str:
        """Say what was compiled, what is guarded, and why each retrace or fallback happened."""
        with self._cache.lock:
            return explain(self._cache)


def _by_name(function: Any) -> object:
    first, *others = function.__qualname__.split(".")
    found = function.__globals__.get(first)
    return functools.reduce(lambda owner, name: getattr(owner, name, None), others, found)


class _Forward(Transparent):
    """Calls the `forward` that a layer's class has now."""

    def __init__(self, layer: Layer) -> None:
        self.function = layer
        self.__qualname__ = f"{type(layer).__name__}.forward"

    @property
    def __wrapped__(self) -> Any:
        return inspect.getattr_static(type(self.function), "forward").__get__(self.function)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(context.mode, Tracer) and context.mode.watch is not None:
            context.mode.unwatched(context.mode.watch.reach.mention, ["forward"])
        return self.__wrapped__(*args, **kwargs)


def to_static(
    function: Any = None,
    input_spec: Sequence[Any] | None = None,
    build_strategy: None = None,
    backend: str | None = "CINN",
    *,
    full_graph: bool | None = False,
) -> Any:
    """Compile a function, a method or a Layer; use it as a decorator or call it.

    The result gives what the eager code gives, gradients and changes to tensors included. Where a
    trace cannot be reused safely the Python runs again, and a `TracingWarning` says why.

    Args:
        function: A Layer is changed in place and returned: its `forward` is compiled.
        input_spec: An `InputSpec` for each leading argument, in lists or dicts like its own. The
            arguments are checked against them, and `jit.save` uses them.
        build_strategy: Not supported.
        backend: Paddle's choice of compiler, None or "CINN". Both mean twinstep's.
        full_graph: Raise RuntimeError where the function would otherwise run eagerly.
    """
    if build_strategy is not None or backend not in (None, "CINN"):
        raise op_error(NotImplementedError, "to_static", "there is one compiler, with no options")
    if not isinstance(input_spec, list | tuple | None):
        raise op_error(TypeError, "to_static", f"input_spec must be a list, not {input_spec!r}")
    if function is None:
        return functools.partial(to_static, input_spec=input_spec, full_graph=full_graph)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(to_static(function.__func__, input_spec, full_graph=full_graph))
    if isinstance(function, Layer):
        forward = vars(function).get("forward") or _Forward(function)
        if input_spec is None:
            input_spec = getattr(function.forward, "input_spec", None)
        vars(function)["forward"] = to_static(forward, input_spec, full_graph=full_graph)
        return function
    if not callable(function):
        raise op_error(TypeError, "to_static", f"expected a function or a Layer, not {function!r}")
    if isinstance(function, StaticFunction):
        function, input_spec = function.function, input_spec or function.input_spec
    specs = None if input_spec is None else nest.map_leaves(as_spec, list(input_spec))
    return StaticFunction(function, specs, bool(full_graph))


class _NotToStatic(Transparent):
    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(context.mode, Tracer):
            context.mode.refuse(BY_REQUEST)
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)


def not_to_static(func: Callable[..., Any] | None = None) -> Any:
    """Mark a function whose Python must run on every call, even inside a traced function."""
    return not_to_static if func is None else _NotToStatic(func)


def enable_to_static(enable_to_static_bool: bool) -> None:
    """Switch tracing on or off everywhere. While it is off, traced functions run eagerly."""
    global _enabled
    _enabled = bool(enable_to_static_bool)

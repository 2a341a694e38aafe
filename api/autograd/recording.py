"""Switches for the recording of gradients, which is per thread."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any

from twinstep.framework.context import context, using


class _Recording:
    """Sets recording in a `with` block, or in each call of a function that it decorates."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._before: list[bool] = []

    def __enter__(self) -> None:
        self._before.append(context.recording)
        context.recording = self._enabled

    def __exit__(self, *_: object) -> None:
        context.recording = self._before.pop()

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        enabled = self._enabled

        def call(*args: Any, **kwargs: Any) -> Any:
            with _Recording(enabled):
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            generator, sent = function(*args, **kwargs), None
            while True:
                try:
                    with using(recording=enabled):  # not while the caller has control
                        item = generator.send(sent)
                except StopIteration as stop:
                    return stop.value
                sent = yield item

        return functools.wraps(function)(
            generate if inspect.isgeneratorfunction(function) else call
        )


def no_grad(func: Callable[..., Any] | None = None) -> Any:
    """Record no gradients in a `with` block or a decorated function."""
    return _Recording(False) if func is None else _Recording(False)(func)


def enable_grad(func: Callable[..., Any] | None = None) -> Any:
    """Record gradients again inside `no_grad`."""
    return _Recording(True) if func is None else _Recording(True)(func)


class set_grad_enabled(_Recording):
    """Switch recording now; as a context manager or decorator, only for its extent."""

    def __init__(self, mode: bool) -> None:
        super().__init__(bool(mode))
        super().__enter__()

    def __enter__(self) -> None:
        if not self._before:
            super().__enter__()

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Decorate `function`, and undo the switch that making this object made."""
        self.__exit__()
        return super().__call__(function)


def is_grad_enabled() -> bool:
    """Tell whether ops on tracked tensors are being recorded."""
    return context.recording

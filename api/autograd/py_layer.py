"""Functions whose gradient the user writes.

`forward` and `backward` call ordinary ops, so in a Program both are decomposed and compiled.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from twinstep.framework.backward import fit_gradient
from twinstep.framework.context import context, using
from twinstep.framework.errors import op_error
from twinstep.framework.tape import Region
from twinstep.framework.tensor import Tensor, snapshot, wrap
from twinstep.framework.types import TensorType

# The checker sets this to see each call as a whole: `stand_in(layer, args, kwargs)` replaces it.
stand_in: ContextVar[Callable[..., Any] | None] = ContextVar("stand_in", default=None)


class PyLayerContext:
    """Carries tensors, and any attribute that is set on it, from `forward` to `backward`."""

    def __init__(self) -> None:
        self.container: Sequence[Any] = ()
        self.non_differentiable: Sequence[Tensor] = ()
        self.materialize_grads = True

    def save_for_backward(self, *tensors: Any) -> None:
        """Keep tensors, with the values that they have when `forward` returns."""
        self.container = tensors

    def saved_tensor(self) -> tuple[Any, ...]:
        """Return what `save_for_backward` kept."""
        return tuple(self.container)

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """What `save_for_backward` kept."""
        return self.saved_tensor()

    def mark_non_differentiable(self, *args: Tensor) -> None:
        """Name outputs that have no gradient."""
        self.non_differentiable = args

    def mark_not_inplace(self, *args: Tensor) -> None:
        """Do nothing: an output is never taken for its input."""

    def set_materialize_grads(self, value: bool) -> None:
        """Choose whether `backward` gets zeros, or None, for an output that was not used."""
        self.materialize_grads = value


def _tensors_in(values: Sequence[Any]) -> list[Tensor]:
    """Return the tensors among `values`, and those in lists among them."""
    groups = (value if isinstance(value, list | tuple) else [value] for value in values)
    return [item for group in groups for item in group if isinstance(item, Tensor)]


class _Call(Region):
    """One call of a PyLayer on the tape."""

    def __init__(
        self, layer: type[PyLayer], ctx: PyLayerContext, inputs: list[Tensor], outputs: list[Tensor]
    ) -> None:
        super().__init__(None, [context.mode.own(x)._node for x in inputs])
        self.ports = {}
        self.layer, self.ctx = layer, ctx
        self.input_types = [x._type for x in inputs]
        self.output_types = [out._type for out in outputs]
        # A saved output takes its place on the tape later, so that no cycle keeps it alive.
        positions = {id(out): at for at, out in enumerate(outputs)} | dict.fromkeys(map(id, inputs))
        self.saved: list[tuple[Any, int | None]] | None = [
            (snapshot(item) if isinstance(item, Tensor) else item, positions.get(id(item)))
            for item in ctx.container
        ]
        ctx.container = ()

    def output(self, value: Tensor, position: int) -> Tensor:
        """Return `value` as the output at `position`."""
        own = context.mode.own(value)
        return wrap(own._data, own._type, self.port(position) if own.dtype.differentiable else None)

    def pull(
        self, upstream: dict[int, Tensor], needs: Sequence[bool], retain: bool
    ) -> list[Tensor | None]:
        name = self.layer.__name__
        if self.saved is None:
            problem = (
                "its saved values were freed by an earlier backward pass; pass retain_graph=True"
            )
            raise op_error(RuntimeError, name, problem)
        self.ctx.container = [
            item if at is None else self.output(item, at) for item, at in self.saved
        ]
        given = [
            snapshot(upstream[at]) if at in upstream else self._unused(type)
            for at, type in enumerate(self.output_types)
        ]
        result = self.layer.backward(self.ctx, *given)
        self.ctx.container, self.saved = (), self.saved if retain else None
        groups = result if isinstance(result, list | tuple) else [result]
        grads = [
            g for group in groups for g in (group if isinstance(group, list | tuple) else [group])
        ]
        if len(grads) != len(needs):
            problem = f"backward gave {len(grads)} gradients for {len(needs)} tensor inputs"
            raise op_error(ValueError, name, problem)
        return [
            fit_gradient(grad, type, name) if need and grad is not None else None
            for grad, type, need in zip(grads, self.input_types, needs, strict=True)
        ]

    def _unused(self, type: TensorType) -> Tensor | None:
        return context.mode.zeros(type) if self.ctx.materialize_grads else None


class PyLayer:
    """Subclass it with static methods `forward` and `backward`, and call `apply`."""

    @staticmethod
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        """Return the outputs. No gradients are recorded here."""
        raise NotImplementedError("a PyLayer must define forward")

    @staticmethod
    def backward(ctx: Any, *args: Any) -> Any:
        """Return a gradient, or None, for each tensor input, given one for each tensor output."""
        raise NotImplementedError("a PyLayer must define backward")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`, and record `backward` as its gradient."""
        if (replacement := stand_in.get()) is not None:
            return replacement(cls, args, kwargs)
        ctx, inputs = PyLayerContext(), _tensors_in([*args, *kwargs.values()])
        with using(recording=False):
            result = cls.forward(ctx, *args, **kwargs)
        if not context.recording or all(x.stop_gradient for x in inputs):
            return result
        values = list(result) if isinstance(result, list | tuple) else [result]
        places = [at for at, value in enumerate(values) if isinstance(value, Tensor)]
        if len(places) != len(_tensors_in(values)):
            raise op_error(TypeError, cls.__name__, "forward must not return nested tensors")
        call = _Call(cls, ctx, inputs, [values[at] for at in places])
        for position, at in enumerate(places):
            constant = any(values[at] is other for other in ctx.non_differentiable)
            values[at] = (
                snapshot(values[at], False) if constant else call.output(values[at], position)
            )
        if not isinstance(result, list | tuple):
            return values[0]
        return values if isinstance(result, list) else tuple(values)

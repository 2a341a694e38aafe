"""Gradient clipping. It reads no values, so it is part of a compiled step like any other op."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence

from twinstep.framework import dtypes
from twinstep.framework.arithmetic import add, maximum, minimum
from twinstep.framework.context import using
from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_tensor, astype
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops.reduce import reduce_max, reduce_sum
from twinstep.framework.registry import register_op
from twinstep.framework.tensor import Tensor


def _widened(x: Tensor) -> Tensor:
    return astype(x, dtypes.float32) if x.dtype.is_half else x


def _total(x: Tensor) -> Tensor:
    return reduce_sum(x, axes=tuple(range(x.ndim)), keepdim=False)


_squared_norm = register_op("squared_l2_norm", composite=lambda x: _total(x * x))


def _length(grads: Iterable[Tensor]) -> Tensor:
    """Return the Euclidean length of all `grads` together."""
    return ew.sqrt(functools.reduce(add, (_squared_norm(_widened(grad)) for grad in grads)))


def _scaled(grad: Tensor, factor: Tensor) -> Tensor:
    return astype(_widened(grad) * factor, grad.dtype)


def _shortened(grads: Sequence[Tensor], limit: float) -> list[Tensor]:
    length = _length(grads)
    factor = ew.where(length <= limit, ew.number_like(length, 1), limit / length)
    return [_scaled(grad, factor) for grad in grads]


def _limit(value: float, op: str) -> float:
    if not float(value) >= 0:
        raise op_error(ValueError, op, f"the limit must be at least 0, not {value}")
    return float(value)


class ClipGradBase:
    """Base class of what an optimizer takes as `grad_clip`."""

    def __call__(
        self, params_grads: Iterable[tuple[Tensor, Tensor | None]]
    ) -> list[tuple[Tensor, Tensor]]:
        """Return the pairs that have a gradient, clipped unless `need_clip` is False."""
        pairs = [(param, grad) for param, grad in params_grads if grad is not None]
        chosen = [at for at, (param, _) in enumerate(pairs) if getattr(param, "need_clip", True)]
        with using(recording=False):
            clipped = self._clip([pairs[at][1] for at in chosen]) if chosen else []
        for at, grad in zip(chosen, clipped, strict=True):
            pairs[at] = (pairs[at][0], grad)
        return pairs

    def _clip(self, grads: list[Tensor]) -> list[Tensor]:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")


class ClipGradByValue(ClipGradBase):
    """Limits each element to [min, max]; `min` is `-max` by default."""

    def __init__(self, max: float, min: float | None = None) -> None:
        self.max, self.min = float(max), float(-max if min is None else min)
        if not self.min <= self.max:
            raise op_error(ValueError, "ClipGradByValue", f"min {self.min} exceeds max {self.max}")

    def _clip(self, grads: list[Tensor]) -> list[Tensor]:
        return [minimum(maximum(grad, self.min), self.max) for grad in grads]


class ClipGradByNorm(ClipGradBase):
    """Scales each gradient down to a length of at most `clip_norm`."""

    def __init__(self, clip_norm: float) -> None:
        self.clip_norm = _limit(clip_norm, "ClipGradByNorm")

    def _clip(self, grads: list[Tensor]) -> list[Tensor]:
        return [_shortened([grad], self.clip_norm)[0] for grad in grads]


class ClipGradByGlobalNorm(ClipGradBase):
    """Scales all gradients by one factor, so that together their length is at most `clip_norm`.

    `group_name` is a label, and `auto_skip_clip` a hint about speed; neither changes the result.
    """

    def __init__(
        self, clip_norm: float, group_name: str = "default_group", auto_skip_clip: bool = False
    ) -> None:
        self.clip_norm = _limit(clip_norm, "ClipGradByGlobalNorm")
        self.group_name, self.auto_skip_clip = group_name, auto_skip_clip

    def _clip(self, grads: list[Tensor]) -> list[Tensor]:
        return _shortened(grads, self.clip_norm)


def _with_gradients(parameters: Iterable[Tensor] | Tensor) -> dict[Tensor, Tensor]:
    listed = [parameters] if isinstance(parameters, Tensor) else parameters
    return {param: grad for param in listed if (grad := param.grad) is not None}


def _norm(grads: Sequence[Tensor], order: float) -> Tensor:
    if order == 2:
        return _length(grads)
    sizes = [ew.abs(_widened(grad)) for grad in grads]
    if order == math.inf:
        peaks = (reduce_max(x, axes=tuple(range(x.ndim)), keepdim=False) for x in sizes)
        return functools.reduce(maximum, peaks)
    return functools.reduce(add, (_total(x**order) for x in sizes)) ** (1 / order)


def clip_grad_norm_(
    parameters: Iterable[Tensor] | Tensor,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Scale each `.grad` so that their joint norm is at most `max_norm`; return the old norm."""
    if not float(norm_type) > 0:
        raise op_error(ValueError, "clip_grad_norm_", f"norm_type {norm_type} is not positive")
    grads = {param: grad for param, grad in _with_gradients(parameters).items() if grad.size}
    if not grads:
        return as_tensor(0.0)
    with using(recording=False):
        norm = _norm(list(grads.values()), float(norm_type))
        if error_if_nonfinite and not norm < math.inf:
            raise op_error(RuntimeError, "clip_grad_norm_", "the gradients' norm is not finite")
        factor = minimum(_limit(max_norm, "clip_grad_norm_") / (norm + 1e-6), 1.0)
        for param, grad in grads.items():
            param.grad = _scaled(grad, factor)
    return norm


def clip_grad_value_(parameters: Iterable[Tensor] | Tensor, clip_value: float) -> None:
    """Limit each element of each `.grad` to [-clip_value, clip_value]."""
    grads = _with_gradients(parameters)
    with using(recording=False):
        clipped = ClipGradByValue(clip_value)._clip(list(grads.values()))
    for param, grad in zip(grads, clipped, strict=True):
        param.grad = grad

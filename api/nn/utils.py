"""Reparametrising weights, clipping gradients, and parameters as one vector."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from twinstep.framework.context import context, using
from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_axis, as_tensor, astype
from twinstep.framework.ops.batch_norm import along, other_axes
from twinstep.framework.ops.shape import concat, reshape, split
from twinstep.framework.tensor import Tensor, snapshot
from twinstep.framework.views import assign
from twinstep.nn.clip import clip_grad_norm_, clip_grad_value_
from twinstep.nn.functional.common import at_least, normalize
from twinstep.nn.functional.norm import as_matrix, power_iteration
from twinstep.nn.initializer import Assign, Normal
from twinstep.nn.layer.common import Linear
from twinstep.nn.layer.layers import Layer
from twinstep.tensor.norms import vector_norm

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "parameters_to_vector",
    "remove_weight_norm",
    "spectral_norm",
    "vector_to_parameters",
    "weight_norm",
]

L = TypeVar("L", bound=Layer)


def _take_out(layer: Layer, name: str, op: str) -> Any:
    if layer._parameters.get(name) is None:
        problem = f"{type(layer).__name__} has no parameter {name!r}, or it is reparametrised"
        raise op_error(ValueError, op, problem)
    return layer._parameters.pop(name)


def _copy_into(layer: Layer, name: str, value: Tensor) -> None:
    with context.mode.immediately():
        initializer = Assign(value)
    layer.add_parameter(name, layer.create_parameter(value.shape, initializer, value.dtype))


@dataclasses.dataclass(frozen=True)
class _WeightNorm:
    """Computes the weight `name` of a layer from its direction and length."""

    name: str
    dim: int | None

    def length(self, direction: Tensor) -> Tensor:
        if self.dim is None:
            return vector_norm(direction, 2, None, False)
        columns = reshape(direction, shape=(*direction._type.shape, 1))  # for a vector's sake
        return vector_norm(columns, 2, other_axes(columns.ndim, self.dim), False)

    def __call__(self, layer: Layer) -> Tensor:
        direction: Tensor = getattr(layer, f"{self.name}_v")
        scale = getattr(layer, f"{self.name}_g") / at_least(self.length(direction), 1e-12)
        return direction * along(scale, self.dim or 0, direction.ndim)


def weight_norm(layer: L, name: str = "weight", dim: int | None = 0) -> L:
    """Split a weight into a direction `name_v` and a length `name_g` for each index of `dim`.

    With None or -1 there is one length for the whole weight.
    """
    weight = layer.get_parameter(name) if name in layer._parameters else None
    axis = None if dim in (None, -1) or weight is None else as_axis(dim, weight, "weight_norm")
    rule, weight = _WeightNorm(name, axis), _take_out(layer, name, "weight_norm")
    with context.mode.immediately():
        length = rule.length(weight)
    _copy_into(layer, f"{name}_v", weight)
    _copy_into(layer, f"{name}_g", length)
    layer._derived = {**layer._derived, name: rule}
    return layer


def remove_weight_norm(layer: L, name: str = "weight") -> L:
    """Undo `weight_norm`, and keep the weight's present value."""
    if not isinstance(layer._derived.get(name), _WeightNorm):
        raise op_error(ValueError, "remove_weight_norm", f"{name!r} has no weight norm")
    with context.mode.immediately():
        weight = getattr(layer, name)
    layer._derived = {key: rule for key, rule in layer._derived.items() if key != name}
    for suffix in ("_v", "_g"):
        delattr(layer, name + suffix)
    _copy_into(layer, name, weight)
    return layer


@dataclasses.dataclass(frozen=True)
class _SpectralNorm:
    """Computes the weight `name` of a layer from the original and two singular vectors."""

    name: str
    dim: int
    steps: int
    eps: float

    def parts(self, layer: Layer) -> Iterator[Tensor]:
        return (getattr(layer, f"{self.name}_{part}") for part in ("orig", "u", "v"))

    def improve(self, layer: Layer, inputs: object) -> None:
        if layer.training:
            weight, u, v = self.parts(layer)
            with using(recording=False):
                matrix = as_matrix(weight, self.dim)
                left, right = power_iteration(matrix, u, v, self.steps, self.eps)
                assign(u, left)
                assign(v, right)

    def __call__(self, layer: Layer) -> Tensor:
        weight, u, v = self.parts(layer)
        return weight / (u @ (as_matrix(weight, self.dim) @ v))


def spectral_norm(
    layer: L,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> L:
    """Divide a weight, kept as `name_orig`, by its largest singular value.

    Each call in training improves the estimate. `dim` is the weight's output axis.
    """
    if n_power_iterations < 1:
        raise op_error(ValueError, "spectral_norm", "n_power_iterations must be at least 1")
    if dim is None:
        dim = int(isinstance(layer, Linear) or getattr(layer, "_transposed", False))
    weight = layer.add_parameter(f"{name}_orig", _take_out(layer, name, "spectral_norm"))
    dim = as_axis(dim, weight, "spectral_norm")

    def unit_vector(size: int) -> Tensor:
        vector = as_tensor([0.0] * size, weight.dtype)
        Normal()(vector)
        return normalize(vector, axis=0, epsilon=eps)

    sizes = {"u": weight.shape[dim], "v": weight.size // weight.shape[dim]}
    for part, size in sizes.items():
        vector = context.mode.create_state(functools.partial(unit_vector, size))
        layer.register_buffer(f"{name}_{part}", vector)
    rule = _SpectralNorm(name, dim, n_power_iterations, eps)
    layer._derived = {**layer._derived, name: rule}
    layer.register_forward_pre_hook(rule.improve)
    return layer


def parameters_to_vector(parameters: Iterable[Tensor], name: str | None = None) -> Tensor:
    """Return the parameters' values joined into a new leaf."""
    flat = [reshape(snapshot(x, tracked=False), shape=(x._type.size,)) for x in parameters]
    vector = concat(*flat, axis=0)
    vector.stop_gradient = False
    return vector


def vector_to_parameters(
    vec: Tensor, parameters: Iterable[Tensor], name: str | None = None
) -> None:
    """Write the parts of a vector into the parameters."""
    targets = list(parameters)
    with using(recording=False):
        parts = split(as_tensor(vec), sizes=tuple(x._type.size for x in targets), axis=0)
        for target, part in zip(targets, parts, strict=True):
            assign(target, reshape(astype(part, target.dtype), shape=target._type.shape))

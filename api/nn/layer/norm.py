"""Normalisation layers."""

from __future__ import annotations

import math
from typing import Any

from twinstep.framework.dtypes import DTypeLike
from twinstep.framework.operands import as_shape
from twinstep.framework.tensor import Tensor
from twinstep.nn import functional as F
from twinstep.nn.functional.options import Ints
from twinstep.nn.initializer import Constant
from twinstep.nn.layer.layers import Layer
from twinstep.nn.parameter import AttrLike

__all__ = ["LayerNorm"]


class _Affine(Layer):
    """A layer with a weight that starts at 1 and a bias that starts at 0."""

    def __init__(
        self,
        size: Any,
        epsilon: float,
        weight_attr: AttrLike,
        bias_attr: AttrLike,
        dtype: DTypeLike | None = None,
        device: Any = None,
    ) -> None:
        super().__init__()
        self._epsilon, self._weight_attr, self._bias_attr = epsilon, weight_attr, bias_attr
        self.weight = self.create_parameter([size], weight_attr, dtype, False, Constant(1), device)
        self.bias = self.create_parameter([size], bias_attr, dtype, True, None, device)


class LayerNorm(_Affine):
    """Standardises over the last axes. The weight and bias are flat."""

    def __init__(
        self,
        normalized_shape: Ints,
        epsilon: float = 1e-5,
        *,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: DTypeLike | None = None,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        shape: list[Any] = list(as_shape(normalized_shape, "LayerNorm"))
        weight_attr = weight_attr if elementwise_affine else False
        bias_attr = bias_attr if elementwise_affine and bias else False
        super().__init__(math.prod(shape), epsilon, weight_attr, bias_attr, dtype, device)
        self._normalized_shape = shape

    def forward(self, input: Tensor) -> Tensor:
        """Normalise `input`."""
        return F.layer_norm(input, self._normalized_shape, self.weight, self.bias, self._epsilon)

    def extra_repr(self) -> str:
        """Show the shape and epsilon."""
        return f"normalized_shape={self._normalized_shape}, epsilon={self._epsilon}"

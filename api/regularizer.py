"""Penalties on the size of parameters, which an optimizer adds to their gradients."""

from __future__ import annotations

from twinstep.framework.ops.elementwise import sign
from twinstep.framework.tensor import Tensor

__all__ = ["L1Decay", "L2Decay", "WeightDecayRegularizer"]


class WeightDecayRegularizer:
    """Base class: calling a regularizer gives the term to add to a parameter's gradient."""

    def __init__(self, coeff: float = 0.0) -> None:
        self._coeff = float(coeff)

    def __call__(self, param: Tensor, grad: Tensor, block: object = None) -> Tensor:
        """Return the gradient of the penalty on `param`."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__")

    def __str__(self) -> str:
        return f"{type(self).__name__}, coeff={self._coeff:f}"


class L1Decay(WeightDecayRegularizer):
    """The penalty `coeff * sum(abs(param))`."""

    def __call__(self, param: Tensor, grad: Tensor, block: object = None) -> Tensor:
        """Return `coeff * sign(param)`."""
        return sign(param) * self._coeff


class L2Decay(WeightDecayRegularizer):
    """The penalty `coeff * sum(param ** 2) / 2`."""

    def __call__(self, param: Tensor, grad: Tensor, block: object = None) -> Tensor:
        """Return `coeff * param`."""
        return param * self._coeff

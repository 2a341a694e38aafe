"""The initializers as functions that fill a tensor in place."""

from __future__ import annotations

import numpy as np

from twinstep.framework.tensor import Tensor
from twinstep.nn import initializer
from twinstep.nn.functional.options import require_rank


def constant_(tensor: Tensor, val: float) -> None:
    """Fill with `val`."""
    initializer.Constant(val)(tensor)


def zeros_(tensor: Tensor) -> None:
    """Fill with zeros."""
    constant_(tensor, 0)


def ones_(tensor: Tensor) -> None:
    """Fill with ones."""
    constant_(tensor, 1)


def eye_(tensor: Tensor) -> None:
    """Fill a matrix with the identity."""
    require_rank(tensor, [2], "eye_")
    initializer.Assign(np.eye(*tensor.shape))(tensor)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> None:
    """Draw evenly between `a` and `b`."""
    initializer.Uniform(a, b)(tensor)


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> None:
    """Draw from a normal distribution."""
    initializer.Normal(mean, std)(tensor)


def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> None:
    """Apply `TruncatedNormal`."""
    initializer.TruncatedNormal(mean, std, a, b)(tensor)


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, fan_in: float | None = None, fan_out: float | None = None
) -> None:
    """Apply `XavierUniform`."""
    initializer.XavierUniform(fan_in, fan_out, gain)(tensor)


def xavier_normal_(
    tensor: Tensor, gain: float = 1.0, fan_in: float | None = None, fan_out: float | None = None
) -> None:
    """Apply `XavierNormal`."""
    initializer.XavierNormal(fan_in, fan_out, gain)(tensor)


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> None:
    """Apply `KaimingUniform`, with the negative slope `a`."""
    initializer.KaimingUniform(None, a, nonlinearity, mode)(tensor)


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> None:
    """Apply `KaimingNormal`, with the negative slope `a`."""
    initializer.KaimingNormal(None, a, nonlinearity, mode)(tensor)


def orthogonal_(tensor: Tensor, gain: float = 1) -> None:
    """Apply `Orthogonal`."""
    initializer.Orthogonal(gain)(tensor)


def dirac_(tensor: Tensor, groups: int = 1) -> None:
    """Apply `Dirac`."""
    initializer.Dirac(groups)(tensor)

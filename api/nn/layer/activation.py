"""Activation functions as layers."""

from __future__ import annotations

from twinstep.framework.tensor import Tensor
from twinstep.nn import functional as F
from twinstep.nn.initializer import Constant
from twinstep.nn.layer.common import TrainingFunctionLayer
from twinstep.nn.layer.layers import FunctionLayer, Layer
from twinstep.nn.parameter import AttrLike

__all__ = [
    "CELU",
    "ELU",
    "GELU",
    "GLU",
    "SELU",
    "Hardshrink",
    "Hardsigmoid",
    "Hardswish",
    "Hardtanh",
    "LeakyReLU",
    "LogSigmoid",
    "LogSoftmax",
    "Maxout",
    "Mish",
    "PReLU",
    "RReLU",
    "ReLU",
    "ReLU6",
    "SiLU",
    "Sigmoid",
    "Silu",
    "Softmax",
    "Softmax2D",
    "Softplus",
    "Softshrink",
    "Softsign",
    "Swish",
    "Tanh",
    "Tanhshrink",
    "ThresholdedReLU",
]  # fmt: skip


class _Activation(FunctionLayer):
    _prefix = "_"


class ReLU(_Activation):
    """Applies `functional.relu`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.relu)


class ReLU6(_Activation):
    """Applies `functional.relu6`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.relu6)


class LeakyReLU(_Activation):
    """Applies `functional.leaky_relu`."""

    def __init__(self, negative_slope: float = 0.01, name: str | None = None) -> None:
        super().__init__(F.leaky_relu, negative_slope=negative_slope)


class ELU(_Activation):
    """Applies `functional.elu`."""

    def __init__(self, alpha: float = 1.0, name: str | None = None) -> None:
        super().__init__(F.elu, alpha=alpha)


class SELU(_Activation):
    """Applies `functional.selu`."""

    def __init__(
        self,
        scale: float = 1.0507009873554805,
        alpha: float = 1.6732632423543772,
        name: str | None = None,
    ) -> None:
        super().__init__(F.selu, scale=scale, alpha=alpha)


class CELU(_Activation):
    """Applies `functional.celu`."""

    def __init__(self, alpha: float = 1.0, name: str | None = None) -> None:
        super().__init__(F.celu, alpha=alpha)


class GELU(_Activation):
    """Applies `functional.gelu`."""

    def __init__(self, approximate: bool | str = False, name: str | None = None) -> None:
        super().__init__(F.gelu, approximate=approximate)


class Sigmoid(_Activation):
    """Applies `functional.sigmoid`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.sigmoid)


class LogSigmoid(_Activation):
    """Applies `functional.log_sigmoid`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.log_sigmoid)


class Hardsigmoid(_Activation):
    """Applies `functional.hardsigmoid`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.hardsigmoid)


class Tanh(_Activation):
    """Applies `functional.tanh`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.tanh)


class Hardtanh(_Activation):
    """Applies `functional.hardtanh`."""

    def __init__(self, min: float = -1.0, max: float = 1.0, name: str | None = None) -> None:
        super().__init__(F.hardtanh, min=min, max=max)


class Silu(_Activation):
    """Applies `functional.silu`."""

    def __init__(self, inplace: bool = False, name: str | None = None) -> None:
        super().__init__(F.silu, inplace=inplace)


class Swish(_Activation):
    """Applies `functional.swish`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.swish)


class Hardswish(_Activation):
    """Applies `functional.hardswish`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.hardswish)


class Mish(_Activation):
    """Applies `functional.mish`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.mish)


class Softplus(_Activation):
    """Applies `functional.softplus`."""

    def __init__(self, beta: float = 1, threshold: float = 20, name: str | None = None) -> None:
        super().__init__(F.softplus, beta=beta, threshold=threshold)


class Softsign(_Activation):
    """Applies `functional.softsign`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.softsign)


class Softshrink(_Activation):
    """Applies `functional.softshrink`."""

    def __init__(self, threshold: float = 0.5, name: str | None = None) -> None:
        super().__init__(F.softshrink, threshold=threshold)


class Hardshrink(_Activation):
    """Applies `functional.hardshrink`."""

    def __init__(self, threshold: float = 0.5, name: str | None = None) -> None:
        super().__init__(F.hardshrink, threshold=threshold)


class Tanhshrink(_Activation):
    """Applies `functional.tanhshrink`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.tanhshrink)


class ThresholdedReLU(_Activation):
    """Applies `functional.thresholded_relu`."""

    def __init__(self, threshold: float = 1.0, value: float = 0.0, name: str | None = None) -> None:
        super().__init__(F.thresholded_relu, threshold=threshold, value=value)


class Softmax(_Activation):
    """Applies `functional.softmax`."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(F.softmax, axis=axis)


class LogSoftmax(_Activation):
    """Applies `functional.log_softmax`."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(F.log_softmax, axis=axis)


class GLU(_Activation):
    """Applies `functional.glu`."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(F.glu, axis=axis)


class Maxout(_Activation):
    """Applies `functional.maxout`."""

    def __init__(self, groups: int, axis: int = 1, name: str | None = None) -> None:
        super().__init__(F.maxout, groups=groups, axis=axis)


class Softmax2D(_Activation):
    """Applies softmax over the channels of images."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.softmax, axis=-3)


class RReLU(TrainingFunctionLayer):
    """Applies `functional.rrelu`."""

    def __init__(self, lower: float = 0.125, upper: float = 1 / 3, name: str | None = None) -> None:
        super().__init__(F.rrelu, lower=lower, upper=upper)


class PReLU(Layer):
    """A leaky ReLU that learns its slope: one, or one for each channel."""

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        weight_attr: AttrLike = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._data_format = data_format
        self._weight = self.create_parameter(
            [num_parameters], weight_attr, default_initializer=Constant(init)
        )

    def forward(self, x: Tensor) -> Tensor:
        """Apply `functional.prelu`."""
        return F.prelu(x, self._weight, self._data_format)


SiLU = Silu

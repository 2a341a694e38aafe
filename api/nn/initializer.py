"""Initializers: calling one on a tensor fills the tensor in place."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from twinstep.framework import dtypes
from twinstep.framework.context import context, using
from twinstep.framework.devices.placement import on_device
from twinstep.framework.dtypes import Array
from twinstep.framework.errors import op_error
from twinstep.framework.operands import TensorLike, as_array, as_tensor
from twinstep.framework.random import next_key
from twinstep.framework.tensor import Tensor
from twinstep.framework.views import assign

_LINEAR_GAIN = {"linear", "sigmoid"} | {
    form.format(rank)
    for form in ("conv{}d", "conv{}d_transpose", "conv_transpose{}d")
    for rank in (1, 2, 3)
}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """Return the factor that keeps variance through `nonlinearity`; `param` is a leaky slope."""
    slope = 0.01 if param is None else param
    gains = dict.fromkeys(_LINEAR_GAIN, 1.0) | {
        "tanh": 5 / 3,
        "relu": math.sqrt(2),
        "leaky_relu": math.sqrt(2 / (1 + slope**2)),
        "selu": 3 / 4,
    }
    if nonlinearity not in gains:
        raise op_error(ValueError, "calculate_gain", f"{nonlinearity!r} is not in {sorted(gains)}")
    return gains[nonlinearity]


class Initializer:
    """The base class. A subclass overrides `forward(param, block)`."""

    def __call__(self, param: Tensor, block: object = None) -> None:
        """Fill `param`, which in static mode the startup Program then also does."""
        with context.mode.immediately(), using(recording=False):
            self.forward(param, block)
        context.mode.create_state(lambda: param)

    def forward(self, param: Tensor, block: object = None) -> None:
        """Write the first values into `param`."""
        values = as_tensor(self._values(param), param.dtype)
        assign(param, on_device(values, param._type.device), type(self).__name__)

    def _values(self, param: Tensor) -> Array:
        raise NotImplementedError(f"{type(self).__name__} does not define forward")

    def _compute_fans(self, var: Tensor) -> tuple[int, int]:
        shape = var.shape or [1]
        if len(shape) <= 2:
            return shape[0], shape[-1]
        field = math.prod(shape[2:])
        return shape[1] * field, shape[0] * field


def _generator() -> np.random.Generator:
    """Return a generator for one draw of the seeded sequence."""
    return np.random.default_rng(next_key().numpy().view(np.uint64))


def _precision(param: Tensor) -> Any:
    return np.float64 if param.dtype is dtypes.float64 else np.float32


def _uniform(param: Tensor, low: float, high: float) -> Array:
    return _generator().random(param.shape, _precision(param)) * (high - low) + low


def _normal(param: Tensor, mean: float, std: float) -> Array:
    return _generator().standard_normal(param.shape, _precision(param)) * std + mean


def _centred(param: Tensor, gain: float, fan: float, uniform: bool) -> Array:
    std = gain / math.sqrt(fan or 1)
    bound = std * math.sqrt(3)
    return _uniform(param, -bound, bound) if uniform else _normal(param, 0, std)


class Constant(Initializer):
    """Fills with one value."""

    def __init__(self, value: float = 0.0) -> None:
        self._value = value

    def _values(self, param: Tensor) -> Array:
        return np.broadcast_to(as_array(self._value, param.dtype).reshape(()), param.shape)


class Assign(Initializer):
    """Copies an array, a list or a tensor with as many elements as the parameter."""

    def __init__(self, value: TensorLike, name: str | None = None) -> None:
        self._value = np.array(value)

    def _values(self, param: Tensor) -> Array:
        if self._value.size != param.size:
            problem = f"values of shape {list(self._value.shape)} do not fill the parameter"
            raise op_error(ValueError, "Assign", problem, param)
        return self._value.reshape(param.shape)


class Uniform(Initializer):
    """Draws evenly between `low` and `high`."""

    def __init__(self, low: float = -1.0, high: float = 1.0, name: str | None = None) -> None:
        if high < low:
            raise op_error(ValueError, "Uniform", f"low ({low}) is above high ({high})")
        self._low, self._high = float(low), float(high)

    def _values(self, param: Tensor) -> Array:
        return _uniform(param, self._low, self._high)


class Normal(Initializer):
    """Draws from a normal distribution."""

    def __init__(self, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> None:
        self._mean, self._std = float(mean), float(std)

    def _values(self, param: Tensor) -> Array:
        return _normal(param, self._mean, self._std)


class TruncatedNormal(Normal):
    """Draws from the part of a normal distribution between the values `a` and `b`."""

    def __init__(
        self,
        mean: float = 0.0,
        std: float = 1.0,
        a: float = -2.0,
        b: float = 2.0,
        name: str | None = None,
    ) -> None:
        if b < a:
            raise op_error(ValueError, "TruncatedNormal", f"a ({a}) is above b ({b})")
        super().__init__(mean, std)
        self._bounds = (float(a), float(b))

    def _values(self, param: Tensor) -> Array:
        from scipy import special

        ends = [(bound - self._mean) / (self._std or 1) for bound in self._bounds]
        side = -1 if sum(ends) > 0 else 1  # the lower tail keeps its precision
        low, high = sorted(special.ndtr(side * end) for end in ends)
        unit = special.ndtri(_generator().uniform(low, high, param.shape))
        return np.asarray(np.clip(unit * (side * self._std) + self._mean, *self._bounds))


class XavierNormal(Initializer):
    """Draws normally, with variance `gain**2 * 2 / (fan_in + fan_out)`."""

    _uniform = False

    def __init__(
        self,
        fan_in: float | None = None,
        fan_out: float | None = None,
        gain: float = 1.0,
        name: str | None = None,
    ) -> None:
        self._fan_in, self._fan_out, self._gain = fan_in, fan_out, gain

    def _values(self, param: Tensor) -> Array:
        fan_in, fan_out = self._compute_fans(param)
        fan = ((self._fan_in or fan_in) + (self._fan_out or fan_out)) / 2
        return _centred(param, self._gain, fan, self._uniform)


class XavierUniform(XavierNormal):
    """Draws evenly, with variance `gain**2 * 2 / (fan_in + fan_out)`."""

    _uniform = True


class KaimingNormal(Initializer):
    """Draws normally, with variance `gain**2 / fan` for the gain of `nonlinearity`."""

    _uniform = False

    def __init__(
        self,
        fan_in: float | None = None,
        negative_slope: float = 0.0,
        nonlinearity: str = "relu",
        mode: str = "fan_in",
    ) -> None:
        if mode != "fan_in" and (mode != "fan_out" or fan_in is not None):
            problem = "mode must be 'fan_in', or 'fan_out' with no fan_in given"
            raise op_error(ValueError, type(self).__name__, problem)
        self._fan_in, self._mode = fan_in, mode
        self._gain = calculate_gain(nonlinearity, negative_slope)

    def _values(self, param: Tensor) -> Array:
        fan = self._fan_in or self._compute_fans(param)[self._mode == "fan_out"]
        return _centred(param, self._gain, fan, self._uniform)


class KaimingUniform(KaimingNormal):
    """Draws evenly, with variance `gain**2 / fan` for the gain of `nonlinearity`."""

    _uniform = True


def _shape_of_rank(param: Tensor, ranks: Sequence[int], op: str) -> list[int]:
    if param.ndim not in ranks:
        raise op_error(ValueError, op, f"the parameter cannot have {param.ndim} axes", param)
    return param.shape


class Orthogonal(Initializer):
    """Draws a matrix, first axis by the rest, with orthonormal rows or columns, times `gain`."""

    def __init__(self, gain: float = 1.0, name: str | None = None) -> None:
        self._gain = gain

    def _values(self, param: Tensor) -> Array:
        rows, *rest = _shape_of_rank(param, range(2, param.ndim + 1), "Orthogonal")
        draw = _generator().standard_normal(sorted((rows, math.prod(rest)), reverse=True))
        basis, triangle = np.linalg.qr(draw)
        basis *= np.sign(np.diag(triangle)) * self._gain
        return (basis if len(basis) == rows else basis.T).reshape(param.shape)


class Dirac(Initializer):
    """Makes a convolution pass its input channels through, in each of `groups`."""

    def __init__(self, groups: int = 1, name: str | None = None) -> None:
        self._groups = groups

    def _values(self, param: Tensor) -> Array:
        outputs, inputs, *kernel = _shape_of_rank(param, (3, 4, 5), "Dirac")
        if outputs % self._groups:
            raise op_error(ValueError, "Dirac", "groups must divide the output channels", param)
        values = np.zeros(param.shape)
        passing = np.tile(np.eye(outputs // self._groups, inputs), (self._groups, 1))
        centre: tuple[Any, ...] = (..., *(size // 2 for size in kernel))
        values[centre] = passing
        return values


class Bilinear(Initializer):
    """Makes a transposed convolution upsample bilinearly."""

    def _values(self, param: Tensor) -> Array:
        ramps = []
        for size in _shape_of_rank(param, (4,), "Bilinear")[2:]:
            factor = math.ceil(size / 2)
            centre = (2 * factor - 1 - factor % 2) / (2 * factor)
            ramps.append(1 - np.abs(np.arange(size) / factor - centre))
        return np.broadcast_to(functools.reduce(np.outer, ramps), param.shape)


class global_initializers:
    """Holds the initializers that take the place of the layers' own."""

    weight: Initializer | None = None
    bias: Initializer | None = None


def set_global_initializer(
    weight_init: Initializer | None, bias_init: Initializer | None = None
) -> None:
    """Choose the initializers of later parameters whose ParamAttr names none; None undoes it."""
    global_initializers.weight, global_initializers.bias = weight_init, bias_init

"""The optimizers that need no bias correction."""

from __future__ import annotations

from typing import Any

from twinstep.framework.registry import Op
from twinstep.framework.tensor import Tensor
from twinstep.optimizer import updates
from twinstep.optimizer.optimizer import Clip, Decay, Group, LearningRate, Optimizer, Parameters
from twinstep.optimizer.updates import Tensors


def chosen(group: Group, *names: str) -> dict[str, Any]:
    """Return the named settings of a group."""
    return {name: group[name] for name in names}


class SGD(Optimizer):
    """Gradient descent: `param -= rate * grad`."""

    _dtype_kinds = "fc"

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._multi_precision = multi_precision

    def _rule(self, group: Group, param: Tensor) -> tuple[Op[Tensors], dict[str, Any]]:
        return updates.sgd, {}


class Momentum(Optimizer):
    """Descent with momentum: `v = momentum * v + grad`, then `param -= rate * v`.

    `use_multi_tensor` is a hint about speed, which a traced step does not need.
    """

    _moment_names = ("velocity",)
    _dtype_kinds = "fc"

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        momentum: float = 0.9,
        parameters: Parameters = None,
        use_nesterov: bool = False,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        multi_precision: bool = False,
        rescale_grad: float = 1.0,
        use_multi_tensor: bool = False,
        name: str | None = None,
    ) -> None:
        own = {"momentum": momentum, "use_nesterov": use_nesterov, "rescale_grad": rescale_grad}
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name, **own)
        self._multi_precision = multi_precision

    def _rule(self, group: Group, param: Tensor) -> tuple[Op[Tensors], dict[str, Any]]:
        return updates.momentum, chosen(group, "momentum", "use_nesterov", "rescale_grad")


class Adagrad(Optimizer):
    """Descent that divides each gradient by the root of its summed squares."""

    _moment_names = ("moment",)

    def __init__(
        self,
        learning_rate: LearningRate,
        epsilon: float = 1e-6,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
        initial_accumulator_value: float = 0.0,
    ) -> None:
        own = {"epsilon": epsilon, "initial_accumulator_value": initial_accumulator_value}
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name, **own)

    def _first_moment(self, group: Group) -> float:
        return float(group["initial_accumulator_value"])

    def _rule(self, group: Group, param: Tensor) -> tuple[Op[Tensors], dict[str, Any]]:
        return updates.adagrad, chosen(group, "epsilon")


class Adadelta(Optimizer):
    """Descent that scales each gradient by the ratio of recent steps to recent gradients."""

    _moment_names = ("_avg_squared_grad", "_avg_squared_update")

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        epsilon: float = 1e-6,
        rho: float = 0.95,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        own = {"epsilon": epsilon, "rho": rho}
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name, **own)

    def _rule(self, group: Group, param: Tensor) -> tuple[Op[Tensors], dict[str, Any]]:
        return updates.adadelta, chosen(group, "epsilon", "rho")


class RMSProp(Optimizer):
    """Descent that divides each gradient by its recent root mean square."""

    _moment_names = ("momentum", "mean_square", "mean_grad")

    def __init__(
        self,
        learning_rate: LearningRate,
        rho: float = 0.95,
        epsilon: float = 1e-6,
        momentum: float = 0.0,
        centered: bool = False,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        own = {"rho": rho, "epsilon": epsilon, "momentum": momentum, "centered": centered}
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name, **own)

    def _rule(self, group: Group, param: Tensor) -> tuple[Op[Tensors], dict[str, Any]]:
        return updates.rmsprop, chosen(group, "rho", "epsilon", "momentum", "centered")

"""Adam and its relatives, whose bias corrections are folded into a few scalars for each step."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from twinstep.framework.dtypes import DType
from twinstep.framework.errors import op_error
from twinstep.framework.ops.elementwise import sqrt
from twinstep.framework.registry import Op
from twinstep.framework.tensor import Tensor
from twinstep.optimizer import updates
from twinstep.optimizer.first_order import chosen
from twinstep.optimizer.optimizer import (
    Clip,
    Decay,
    Group,
    LearningRate,
    Optimizer,
    Parameters,
    Schedule,
)
from twinstep.optimizer.state import working_dtype
from twinstep.optimizer.updates import Tensors


def _betas(group: Group, param: Tensor) -> dict[str, Any]:
    """Return the betas as rounded in their stored powers, so that the corrections are exact."""
    return _rounded_betas(group["beta1"], group["beta2"], working_dtype(param))


@functools.lru_cache(64)
def _rounded_betas(first: float, second: float, dtype: DType) -> dict[str, Any]:
    rounded = dtype.numpy.type
    return {"beta1": rounded(first).item(), "beta2": rounded(second).item()}


class Adam(Optimizer):
    """Adam: `param -= rate * m / (sqrt(v) + epsilon)`, with both moments corrected for bias.

    With `lazy_mode`, rows of a sparse Embedding that got no gradient sit out the step.
    `use_multi_tensor` is a hint about speed, which a traced step does not need.
    """

    _moment_names: tuple[str, ...] = ("moment1", "moment2")
    _power_names = ("beta1_pow_acc", "beta2_pow_acc")

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        use_multi_tensor: bool = False,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        own = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon, "lazy_mode": lazy_mode}
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name, **own)
        self._multi_precision, self._amsgrad = multi_precision, amsgrad
        if amsgrad:
            self._moment_names += ("moment2_max",)

    def _rule(self, group: Group, param: Tensor) -> tuple[Op[Tensors], dict[str, Any]]:
        return updates.amsgrad if self._amsgrad else updates.adam, _betas(group, param)

    def _coefficients(self, schedule: Schedule) -> Sequence[Tensor]:
        unshrunk = [schedule.each(lambda param: 1.0)] if self._amsgrad else []
        return unshrunk + self._corrected(schedule)

    @staticmethod
    def _corrected(schedule: Schedule) -> list[Tensor]:
        """Return the rate and epsilon to use with moments that are not corrected."""
        first, second = schedule.powers
        root = sqrt(1 - second)
        return [schedule.rates * root / (1 - first), root * schedule.group["epsilon"]]


class AdamW(Adam):
    """Adam with decoupled decay: each step starts with `param *= 1 - rate * weight_decay`.

    `apply_decay_param_fun(name)` chooses the parameters that decay, and `lr_ratio(param)`
    multiplies a parameter's rate.
    """

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Parameters = None,
        weight_decay: float = 0.01,
        use_lowprecision_moment: bool = False,
        lr_ratio: Callable[[Tensor], float] | None = None,
        apply_decay_param_fun: Callable[[str], bool] | None = None,
        grad_clip: Clip = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        if use_lowprecision_moment:
            raise op_error(NotImplementedError, "AdamW", "use_lowprecision_moment is not supported")
        shared = (learning_rate, beta1, beta2, epsilon, parameters, weight_decay, grad_clip)
        super().__init__(*shared, lazy_mode, multi_precision, amsgrad=amsgrad, name=name)
        for group in self._groups:
            self._number(group["weight_decay"], "weight_decay")
        self._lr_ratio, self._apply_decay_param_fun = lr_ratio, apply_decay_param_fun

    def _rule(self, group: Group, param: Tensor) -> tuple[Op[Tensors], dict[str, Any]]:
        return updates.amsgrad if self._amsgrad else updates.adamw, _betas(group, param)

    def _coefficients(self, schedule: Schedule) -> Sequence[Tensor]:
        decays, decay = self._apply_decay_param_fun, schedule.group["weight_decay"]
        each_decay = schedule.each(lambda p: decay if decays is None or decays(p.name) else 0.0)
        return [1 - schedule.rates * each_decay, *self._corrected(schedule)]

    def _rate_factor(self, group: Group, param: Tensor) -> float:
        ratio = 1.0 if self._lr_ratio is None else self._lr_ratio(param)
        return super()._rate_factor(group, param) * ratio

    def _regularizer(self, group: Group, param: Tensor) -> Decay:
        return getattr(param, "regularizer", None)


class Adamax(Optimizer):
    """Adam with a decaying maximum of the gradient's size in place of the second moment."""

    _moment_names = ("moment", "inf_norm")
    _power_names = ("beta1_pow_acc",)

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        own = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon}
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name, **own)

    def _rule(self, group: Group, param: Tensor) -> tuple[Op[Tensors], dict[str, Any]]:
        return updates.adamax, _betas(group, param) | chosen(group, "epsilon")

    def _coefficients(self, schedule: Schedule) -> Sequence[Tensor]:
        return [schedule.rates / (1 - schedule.powers[0])]


class Lamb(Optimizer):
    """Adam for large batches: each parameter's step is scaled to the parameter's length.

    A parameter without decay is scaled only with `always_adapt`.
    """

    _moment_names = Adam._moment_names
    _power_names = Adam._power_names

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        lamb_weight_decay: float = 0.01,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        parameters: Parameters = None,
        grad_clip: Clip = None,
        exclude_from_weight_decay_fn: Callable[[Tensor], bool] | None = None,
        multi_precision: bool = False,
        always_adapt: bool = False,
        name: str | None = None,
    ) -> None:
        own: dict[str, Any] = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon}
        own |= {"lamb_weight_decay": lamb_weight_decay, "always_adapt": always_adapt}
        own |= {"exclude_from_weight_decay_fn": exclude_from_weight_decay_fn}
        super().__init__(learning_rate, parameters, None, grad_clip, name, **own)
        self._multi_precision = multi_precision

    def _rule(self, group: Group, param: Tensor) -> tuple[Op[Tensors], dict[str, Any]]:
        attrs = _betas(group, param) | chosen(group, "epsilon", "lamb_weight_decay", "always_adapt")
        excludes = group["exclude_from_weight_decay_fn"]
        if excludes is not None and excludes(param):
            attrs["lamb_weight_decay"] = 0.0
        return updates.lamb, attrs

    def _coefficients(self, schedule: Schedule) -> Sequence[Tensor]:
        return [schedule.rates, *(1 / (1 - power) for power in schedule.powers)]

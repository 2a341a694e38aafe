"""What all optimizers share: parameter groups, the learning rate, the step and saved state."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from twinstep.framework.context import context, using
from twinstep.framework.devices.placement import on_device
from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_tensor, astype
from twinstep.framework.ops.elementwise import where
from twinstep.framework.ops.reduce import sum_over
from twinstep.framework.registry import Op
from twinstep.framework.tensor import Grad, Tensor, snapshot
from twinstep.framework.types import CPU
from twinstep.framework.views import assign
from twinstep.optimizer import state
from twinstep.optimizer.gradients import append_backward, resolved
from twinstep.optimizer.lr import LRScheduler
from twinstep.optimizer.rate import Rate
from twinstep.optimizer.state import Cohort, Slot
from twinstep.optimizer.updates import Tensors, unpack_scalars
from twinstep.regularizer import L2Decay, WeightDecayRegularizer

Group: TypeAlias = dict[str, Any]
Pairs: TypeAlias = list[tuple[Tensor, Tensor]]
LearningRate: TypeAlias = float | LRScheduler
Parameters: TypeAlias = Iterable[Tensor] | Iterable[Group] | None
Decay: TypeAlias = float | WeightDecayRegularizer | None
Clip: TypeAlias = Callable[[Pairs], Pairs] | None


class Schedule(NamedTuple):
    """What a cohort's coefficients follow from. The tensors have an element per parameter."""

    group: Group
    rates: Tensor
    powers: list[Tensor]
    each: Callable[[Callable[[Tensor], float]], Tensor]  # tabulates a function of the parameter


class Optimizer:
    """Base class of the optimizers.

    `parameters` is a list of tensors, or of groups: dicts with "params" and any settings that
    differ for them. A group's "learning_rate" multiplies the optimizer's.

    A step changes only tensors, and only after it has computed all of them. So a traced step can
    be reused, and one that fails leaves everything as it was.
    """

    _moment_names: tuple[str, ...] = ()
    _power_names: tuple[str, ...] = ()  # the powers of beta1, then of beta2
    _multi_precision = False
    _dtype_kinds = "f"  # a rule that squares gradients is wrong for complex ones

    def __init__(
        self,
        learning_rate: LearningRate,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
        **settings: Any,
    ) -> None:
        self._name, self._grad_clip = name, grad_clip
        self._scheduler: LRScheduler | None = None
        self._rate = Rate(0.0)
        self._learning_rate = learning_rate
        self._defaults = self._checked({"weight_decay": weight_decay, **settings})
        self._checked({"grad_clip": grad_clip})
        if isinstance(parameters, Tensor | Mapping | set):
            problem = f"parameters must be a list, not a {type(parameters).__name__}"
            raise op_error(TypeError, type(self).__name__, problem)
        given: list[Any] = [] if parameters is None else list(parameters)
        self._parameter_list = None if parameters is None else given
        self._param_groups: list[Any] = given
        self._groups: list[Group] = []
        self._slots: dict[Tensor, Slot] = {}
        self._grouped = bool(given) and isinstance(given[0], Mapping)
        if self._grouped:
            self._param_groups = self._groups
            for group in given:
                self._add_param_group(group)
        else:
            self._groups.append({**self._defaults, "params": self._listed(given)})

    def _number(self, value: Any, what: str) -> float:
        if not isinstance(value, numbers.Real | Tensor):
            raise op_error(TypeError, type(self).__name__, f"{what} must be a number: {value!r}")
        if not float(value) >= 0:
            raise op_error(ValueError, type(self).__name__, f"{what} must be at least 0: {value}")
        return float(value)

    def _checked(self, settings: Mapping[str, Any]) -> Group:
        """Return `settings` with each number as a float, and refuse those out of range."""
        checked = dict(settings)
        for key, value in settings.items():
            if key == "grad_clip" and not (value is None or callable(value)):
                problem = f"grad_clip must be a clip such as nn.ClipGradByNorm, not {value!r}"
                raise op_error(TypeError, type(self).__name__, problem)
            if not (value is None or callable(value) or isinstance(value, bool | np.bool_)):
                checked[key] = self._number(value, key)
            if key in ("beta1", "beta2") and checked[key] >= 1:
                raise op_error(ValueError, type(self).__name__, f"{key} must be in [0, 1): {value}")
        return checked

    def _listed(self, params: Any) -> list[Tensor]:
        """Return the parameters of one group; tied weights that are listed twice step once."""
        listed = [params] if isinstance(params, Tensor) else list(params)
        if isinstance(params, set) or not all(isinstance(param, Tensor) for param in listed):
            raise op_error(TypeError, type(self).__name__, "parameters must be a list of Tensors")
        return list(dict.fromkeys(listed))

    def _add_param_group(self, param_group: Mapping[str, Any]) -> None:
        if not isinstance(param_group, Mapping) or "params" not in param_group:
            raise op_error(ValueError, type(self).__name__, "each group must have 'params'")
        params = self._listed(param_group["params"])
        if not set(self._parameters()).isdisjoint(params):
            raise op_error(ValueError, type(self).__name__, "a parameter is in two groups")
        known = {*self._defaults, "learning_rate", "grad_clip"}
        if unknown := sorted(param_group.keys() - known - {"params", "name"}):
            warnings.warn(f"{type(self).__name__} has no group settings {unknown}", stacklevel=4)
        own = self._checked({key: param_group[key] for key in param_group if key in known})
        self._groups.append({**self._defaults, **param_group, **own, "params": params})

    def _parameters(self) -> list[Tensor]:
        return [param for group in self._groups for param in group["params"]]

    # What a subclass defines.

    def _rule(self, group: Group, param: Tensor) -> tuple[Op[Tensors], dict[str, Any]]:
        """Return the update op for a parameter, and its attributes other than `decay`."""
        raise NotImplementedError(f"{type(self).__name__} defines no update; override step()")

    def _coefficients(self, schedule: Schedule) -> Sequence[Tensor]:
        """Return the coefficients that the update op takes, each as a vector over a cohort."""
        return [schedule.rates]

    def _first_moment(self, group: Group) -> float:
        return 0.0

    def _rate_factor(self, group: Group, param: Tensor) -> float:
        own = group if self._grouped else getattr(param, "optimize_attr", None) or {}
        return float(own.get("learning_rate", 1.0))

    def _regularizer(self, group: Group, param: Tensor) -> Decay:
        """Return the penalty that applies: a group's, or else the parameter's, or the default."""
        own = group["weight_decay"] if self._grouped else getattr(param, "regularizer", None)
        decay: Decay = self._defaults["weight_decay"] if own is None else own
        return decay

    # The learning rate.

    @property
    def _learning_rate(self) -> LearningRate:
        return self._rate.number if self._scheduler is None else self._scheduler

    @_learning_rate.setter
    def _learning_rate(self, rate: LearningRate) -> None:
        if isinstance(rate, LRScheduler):
            self.set_lr_scheduler(rate)
        else:
            self.set_lr(rate)

    def get_lr(self) -> float:
        """Return the present learning rate."""
        return self._rate.number

    def set_lr(self, value: float) -> None:
        """Change the learning rate, for compiled steps too."""
        if self._scheduler is not None:
            raise op_error(RuntimeError, "set_lr", "a scheduler sets this optimizer's rate")
        self._rate.set(self._number(value, "learning_rate"))

    def set_lr_scheduler(self, scheduler: LRScheduler) -> None:
        """Take the learning rate from `scheduler`, in steps that are not yet part of a Program."""
        if not isinstance(scheduler, LRScheduler):
            raise op_error(TypeError, "set_lr_scheduler", f"expected a scheduler: {scheduler!r}")
        self._scheduler, self._rate = scheduler, scheduler._rate

    # Stepping.

    def step(self) -> None:
        """Update each trainable parameter that has a gradient."""
        self._apply(self._gradients(self._required_parameters()))

    def _required_parameters(self) -> list[Tensor]:
        if self._parameter_list is None:
            problem = "give `parameters`; only minimize() in a static Program finds them itself"
            raise op_error(ValueError, type(self).__name__, problem)
        return self._parameters()

    @staticmethod
    def _gradients(params: Iterable[Tensor]) -> Pairs:
        trainable = [param for param in params if not param.stop_gradient]
        return [(param, grad) for param in trainable if (grad := param.grad) is not None]

    def clear_grad(self, set_to_zero: bool = True) -> None:
        """Set the gradients to zero, which takes no memory, or else to None."""
        for param in self._parameters():
            own = context.mode.own(param)
            if own._grad is not None and not param.stop_gradient:
                own._grad = Grad.CLEARED if set_to_zero else None

    clear_gradients = clear_grad

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear the gradients, under PyTorch's name and default."""
        self.clear_grad(not set_to_none)

    def backward(
        self,
        loss: Tensor,
        startup_program: object = None,
        parameters: Collection[Tensor | str] | None = None,
        no_grad_set: Collection[Tensor | str] | None = None,
        callbacks: None = None,
    ) -> Pairs:
        """Return each parameter with its gradient.

        In a static Program this appends the backward pass. Elsewhere, as in Paddle, it collects
        what `loss.backward()` has left.
        """
        if callbacks is not None:
            raise op_error(NotImplementedError, "backward", "callbacks are not supported")
        if not isinstance(loss, Tensor):
            raise op_error(TypeError, "minimize", f"the loss must be a Tensor, not {loss!r}")
        if context.mode.can_read(loss):
            frozen = set(resolved(no_grad_set, "minimize"))
            params = resolved(parameters, "minimize") or self._required_parameters()
            return self._gradients(param for param in params if param not in frozen)
        return append_backward(loss, parameters or self._parameters() or None, no_grad_set)

    def minimize(
        self,
        loss: Tensor,
        startup_program: object = None,
        parameters: Collection[Tensor | str] | None = None,
        no_grad_set: Collection[Tensor | str] | None = None,
    ) -> tuple[list[Any], Pairs]:
        """Run `backward` and `apply_gradients`; return an empty list and the gradient pairs."""
        pairs = self.backward(loss, startup_program, parameters, no_grad_set)
        if not pairs:
            advice = "outside a static Program, call loss.backward() first"
            warnings.warn(f"minimize: no parameter has a gradient; {advice}", stacklevel=2)
        return self.apply_gradients(pairs), pairs

    def apply_gradients(self, params_grads: Iterable[tuple[Tensor, Tensor | None]]) -> list[Any]:
        """Update parameters with the gradients given beside them."""
        self._apply([(param, grad) for param, grad in params_grads if grad is not None])
        return []

    def _apply(self, pairs: Pairs, skip: Tensor | None = None) -> None:
        """Take one step, which changes nothing if the 0-D bool `skip` holds."""
        grads = dict(pairs)
        grouped = [
            [(param, grads.pop(param)) for param in group["params"] if param in grads]
            for group in self._groups
        ]
        grouped[0] += grads.items()  # those that `minimize` found or was given
        writes: Pairs = []
        with using(recording=False, autocast=None), context.mode.training():
            for group, members in zip(self._groups, grouped, strict=True):
                writes += self._group_writes(group, members)
            if skip is not None:
                writes = [
                    (target, where(on_device(skip, target._type.device), target, new))
                    for target, new in writes
                ]
            for target, new in writes:
                assign(target, new, type(self).__name__)

    def _group_writes(self, group: Group, pairs: Pairs) -> Pairs:
        """Return each tensor that a step changes, with its new value."""
        clip = group.get("grad_clip", self._grad_clip)
        if clip is not None and pairs:
            pairs = clip(pairs)
        self._make_slots(group, [param for param, _ in pairs])
        cohorts: dict[Cohort, list[tuple[Slot, Tensor]]] = {}
        for param, grad in pairs:
            slot = self._slots[param]
            cohorts.setdefault(slot.cohort, []).append((slot, grad))
        writes: Pairs = []
        for cohort, members in cohorts.items():
            schedule = self._schedule(group, cohort, [slot for slot, _ in members])
            rows = list(zip(*map(unpack_scalars, self._coefficients(schedule)), strict=True))
            for slot, grad in members:
                writes += self._update(group, slot, grad, rows[slot.index])
            active = [slot.index for slot, _ in members]
            for power, beta in zip(schedule.powers, ("beta1", "beta2"), strict=False):
                factors = np.ones(cohort.size, cohort.dtype.numpy)
                factors[active] = group[beta]
                writes.append((power, power * context.mode.constant(factors)))
        return writes

    def _schedule(self, group: Group, cohort: Cohort, active: Sequence[Slot]) -> Schedule:
        def each(value_for: Callable[[Tensor], float]) -> Tensor:
            values = np.zeros(cohort.size, cohort.dtype.numpy)
            for slot in active:
                values[slot.index] = value_for(slot.param)
            return context.mode.constant(values)

        factors = each(lambda param: self._rate_factor(group, param))
        rates = astype(self._rate.tensor, cohort.dtype) * factors
        return Schedule(group, rates, list(cohort.powers.values()), each)

    def _update(self, group: Group, slot: Slot, grad: Tensor, coefficients: Tensors) -> Pairs:
        param, dtype = slot.param, slot.cohort.dtype
        if grad._type.shape != param._type.shape:
            problem = "a gradient must have its parameter's shape"
            raise op_error(ValueError, type(self).__name__, problem, param, grad)
        weight = astype(param if slot.master is None else slot.master, dtype)
        grad = plain_grad = astype(grad, dtype)
        decay = self._regularizer(group, param)
        if type(decay) is L2Decay:  # part of the update op, which saves a pass in eager mode
            decay = decay._coeff
        elif callable(decay):
            grad, decay = grad + decay(weight, grad, None), None
        op, attrs = self._rule(group, param)
        moments = slot.moments.values()
        inputs = (weight, grad, *coefficients, *moments)
        news = context.mode.apply(op, inputs, {"decay": decay or 0.0, **attrs})
        if group.get("lazy_mode") and getattr(param, "sparse_grad", False):
            used = sum_over(abs(plain_grad), 1) != 0
            news = [where(used, *pair) for pair in zip(news, (weight, *moments), strict=True)]
        writes = [(param, astype(news[0], param._type.dtype))]
        for at, moment in enumerate(moments, 1):
            writes.append((moment, news[at]))
        return writes if slot.master is None else [*writes, (slot.master, news[0])]

    def _make_slots(self, group: Group, params: Sequence[Tensor]) -> None:
        """Create state for those of `params` that have none, or whose dtype has changed."""
        slots = self._slots
        new = [p for p in params if p not in slots or slots[p].type is not p._type]
        if not new:
            return
        for param in new:
            if param.dtype.kind not in self._dtype_kinds:
                raise op_error(TypeError, type(self).__name__, "cannot train this dtype", param)
        with context.mode.immediately():
            kept = {p: self._fitted(p, slots[p].saved()) for p in new if p in slots}
        moments = dict.fromkeys(self._moment_names, self._first_moment(group))
        powers = {name: group[f"beta{at}"] for at, name in enumerate(self._power_names, 1)}
        for dtype in dict.fromkeys(map(state.working_dtype, new)):
            members = [param for param in new if state.working_dtype(param) is dtype]
            cohort = Cohort(len(members), dtype, powers)
            for index, param in enumerate(members):
                slots[param] = Slot(param, cohort, index, moments, self._multi_precision)
                if param in kept:
                    slots[param].restore(kept[param])

    # Saved state.

    def _known_parameters(self) -> list[Tensor]:
        return list(dict.fromkeys([*self._parameters(), *self._slots]))

    def _key_prefix(self) -> str:
        return "" if self._name is None else f"{self._name}_"

    def state_dict(self) -> dict[str, Any]:
        """Return the moments and the scheduler's state, under the keys that Paddle uses."""
        slots = [self._slots[param] for param in self._known_parameters() if param in self._slots]
        with context.mode.immediately():
            saved = state.entries(slots, self._key_prefix())
        if self._scheduler is not None:
            saved["LR_Scheduler"] = self._scheduler.state_dict()
        return saved

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restore what `state_dict` returned, here or in Paddle. On an error nothing changes."""
        saved = dict(state_dict)
        schedule = saved.pop("LR_Scheduler", None)
        if self._scheduler is not None and schedule is None:
            raise op_error(ValueError, "set_state_dict", "the state lacks 'LR_Scheduler'")
        names = self._moment_names + self._power_names
        found = state.by_parameter(saved, names, self._key_prefix())
        params = state.owners(found, self._known_parameters())
        loaded = dict(zip(params, found.values(), strict=True))
        with context.mode.immediately():
            loaded = {param: self._fitted(param, values) for param, values in loaded.items()}
        if self._scheduler is not None:
            self._scheduler.set_state_dict(schedule)
        for group in self._groups:
            self._make_slots(group, [param for param in group["params"] if param in loaded])
        for param, slot in self._slots.items():
            slot.restore(loaded.get(param, {}))

    load_state_dict = set_state_dict

    def _fitted(self, param: Tensor, values: Mapping[str, Any]) -> dict[str, Tensor]:
        """Return saved values as tensors that suit `param`."""
        fitted = {}
        for name, value in values.items():
            tensor = snapshot(astype(as_tensor(value), state.working_dtype(param)), tracked=False)
            if tensor.shape != ([1] if name in self._power_names else param.shape):
                problem = f"the saved {name} does not fit parameter {param.name!r}"
                raise op_error(ValueError, "set_state_dict", problem, tensor, param)
            fitted[name] = on_device(
                tensor, CPU if name in self._power_names else param._type.device
            )
        return fitted

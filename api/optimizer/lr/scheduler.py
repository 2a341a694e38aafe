"""The base of the learning-rate schedulers, and those that follow something else."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping
from typing import Any

from twinstep.framework.errors import op_error
from twinstep.optimizer.rate import Rate


class LRScheduler:
    """Base class: a subclass defines `get_lr` from `last_epoch` and `base_lr`.

    `step` writes the rate to a tensor that optimizers read, so no Program is compiled again.
    """

    base_lr: float
    last_epoch: int
    verbose: bool
    _rate: Rate

    def __init__(
        self, learning_rate: float = 0.1, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self._start(learning_rate, last_epoch, verbose)
        self.step()

    def _start(self, learning_rate: float, last_epoch: int, verbose: bool) -> None:
        if not isinstance(learning_rate, numbers.Real):
            problem = f"learning_rate must be a number, not {learning_rate!r}"
            raise op_error(TypeError, type(self).__name__, problem)
        self._require(learning_rate >= 0, "learning_rate must be at least 0")
        self.base_lr = self.last_lr = float(learning_rate)
        self.last_epoch, self.verbose = last_epoch, verbose

    def _require(self, holds: bool, problem: str) -> None:
        if not holds:
            raise op_error(ValueError, type(self).__name__, problem)

    @property
    def last_lr(self) -> float:
        """The present rate."""
        return self._rate.number

    @last_lr.setter
    def last_lr(self, rate: float) -> None:
        if hasattr(self, "_rate"):
            self._rate.set(rate)
        else:  # also for a subclass that never calls `__init__`
            self._rate = Rate(rate)

    def __call__(self) -> float:
        """Return the present rate."""
        return self.last_lr

    def get_lr(self) -> float:
        """Compute the rate for `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr")

    def step(self, epoch: int | None = None) -> None:
        """Move on by one epoch, or to `epoch`."""
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._announce(self.get_lr())

    def _announce(self, rate: float) -> None:
        self.last_lr = rate
        if self.verbose:
            print(f"Epoch {self.last_epoch}: {type(self).__name__} set learning rate to {rate}.")

    def state_keys(self) -> None:
        """Set `keys` to the attributes that `state_dict` saves."""
        self.keys = ["last_epoch", "last_lr"]

    def state_dict(self) -> dict[str, Any]:
        """Return what is needed to carry on from here."""
        self.state_keys()
        return {key: getattr(self, key) for key in self.keys if hasattr(self, key)}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Carry on from what `state_dict` returned."""
        self.state_keys()
        if missing := [key for key in self.keys if key not in state_dict]:
            raise op_error(RuntimeError, type(self).__name__, f"the state lacks {missing}")
        for key in self.keys:
            setattr(self, key, state_dict[key])

    def set_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Call `set_state_dict`."""
        self.set_state_dict(state_dict)


class LambdaDecay(LRScheduler):
    """`learning_rate * lr_lambda(epoch)`."""

    def __init__(
        self,
        learning_rate: float,
        lr_lambda: Callable[[int], float],
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if not callable(lr_lambda):
            raise op_error(TypeError, type(self).__name__, "lr_lambda must be a function")
        self.lr_lambda = lr_lambda
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        """Compute the rate for `last_epoch`."""
        return self.base_lr * self.lr_lambda(self.last_epoch)


class MultiplicativeDecay(LambdaDecay):
    """Each epoch multiplies the rate by `lr_lambda(epoch)`."""

    _reached = (0, 1.0)  # an epoch and the product so far, so that a step takes constant time

    def get_lr(self) -> float:
        """Compute the rate for `last_epoch`."""
        start, product = self._reached if self._reached[0] <= self.last_epoch else (0, 1.0)
        for epoch in range(start + 1, self.last_epoch + 1):
            product *= self.lr_lambda(epoch)
        self._reached = (self.last_epoch, product)
        return self.base_lr * product


class LinearWarmup(LRScheduler):
    """A straight line from `start_lr` to `end_lr`, and then `learning_rate`: a rate or schedule."""

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        warmup_steps: int,
        start_lr: float,
        end_lr: float,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if not isinstance(learning_rate, numbers.Real | LRScheduler):
            raise op_error(TypeError, "LinearWarmup", "learning_rate must be a number or scheduler")
        self._require(warmup_steps >= 0, "warmup_steps must be at least 0")
        self._require(end_lr > start_lr, "end_lr must be greater than start_lr")
        self.learning_rate, self.warmup_steps = learning_rate, warmup_steps
        self.start_lr, self.end_lr = start_lr, end_lr
        super().__init__(start_lr, last_epoch, verbose)

    def get_lr(self) -> float:
        """Compute the rate for `last_epoch`."""
        if self.last_epoch < self.warmup_steps:
            rise = self.end_lr - self.start_lr
            return rise * self.last_epoch / self.warmup_steps + self.start_lr
        if not isinstance(self.learning_rate, LRScheduler):
            return self.learning_rate
        self.learning_rate.step(self.last_epoch - self.warmup_steps)
        return self.learning_rate()

    def state_dict(self) -> dict[str, Any]:
        """Return the state, with that of the schedule that follows the warm-up."""
        state = super().state_dict()
        if isinstance(self.learning_rate, LRScheduler):
            state["LinearWarmup_LR"] = self.learning_rate.state_dict()
        return state

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Carry on from what `state_dict` returned."""
        if isinstance(self.learning_rate, LRScheduler):
            self.learning_rate.set_state_dict(state_dict.get("LinearWarmup_LR", {}))
        super().set_state_dict(state_dict)


class ReduceOnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once a metric has not improved for `patience` epochs."""

    def __init__(
        self,
        learning_rate: float,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float = 0,
        epsilon: float = 1e-8,
        verbose: bool = False,
    ) -> None:
        self.mode, self.threshold_mode = mode.lower(), threshold_mode.lower()
        self._require(self.mode in ("min", "max"), "mode must be 'min' or 'max'")
        self._require(self.threshold_mode in ("rel", "abs"), "threshold_mode is 'rel' or 'abs'")
        self._require(factor < 1, "factor must be less than 1")
        self.factor, self.patience, self.threshold = factor, patience, threshold
        self.cooldown, self.min_lr, self.epsilon = cooldown, min_lr, epsilon
        self.cooldown_counter = self.num_bad_epochs = 0
        self.best: float | None = None
        self._start(learning_rate, 0, verbose)

    def state_keys(self) -> None:
        """Set `keys` to the attributes that `state_dict` saves."""
        self.keys = ["cooldown_counter", "best", "num_bad_epochs", "last_epoch", "last_lr"]

    def get_lr(self) -> float:
        """Return the present rate."""
        return self.last_lr

    def step(self, metrics: Any, epoch: int | None = None) -> None:  # type: ignore[override]
        """Note this epoch's metric: a number, or a tensor or array of one element."""
        metric = float(metrics.item() if hasattr(metrics, "item") else metrics)
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        if self.cooldown_counter > 0:
            self.cooldown_counter -= 1
            return
        if self.best is None or self._improves(metric, self.best):
            self.best, self.num_bad_epochs = metric, 0
        else:
            self.num_bad_epochs += 1
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            lowered = max(self.last_lr * self.factor, self.min_lr)
            if self.last_lr - lowered > self.epsilon:
                self._announce(lowered)

    def _improves(self, metric: float, best: float) -> bool:
        margin = self.threshold * (best if self.threshold_mode == "rel" else 1)
        return metric < best - margin if self.mode == "min" else metric > best + margin

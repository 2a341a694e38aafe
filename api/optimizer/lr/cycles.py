"""Schedules that follow a cosine, or rise and fall."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

from twinstep.optimizer.lr.scheduler import LRScheduler


def _cosine(start: float, end: float, done: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * done)) / 2


def _line(start: float, end: float, done: float) -> float:
    return start + (end - start) * done


class CosineAnnealingDecay(LRScheduler):
    """Follows a cosine down to `eta_min` at epoch `T_max`, and back up after that."""

    def __init__(
        self,
        learning_rate: float,
        T_max: int,
        eta_min: float = 0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._require(T_max > 0, "T_max must be positive")
        self.T_max, self.eta_min = T_max, float(eta_min)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        """Compute the rate for `last_epoch`."""
        return _cosine(self.base_lr, self.eta_min, self.last_epoch / self.T_max)


class CosineAnnealingWarmRestarts(LRScheduler):
    """Cosine descents of `T_0` epochs, each one `T_mult` times as long as the one before."""

    def __init__(
        self,
        learning_rate: float,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._require(T_0 > 0 and T_mult >= 1, "T_0 must be positive and T_mult at least 1")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        """Compute the rate for `last_epoch`, which may be a fraction."""
        self._require(self.last_epoch >= 0, "the epoch must be at least 0")
        since = self.last_epoch % self.T_0 if self.T_mult == 1 else self.last_epoch
        length = self.T_0
        while since >= length:
            since, length = since - length, length * self.T_mult
        return _cosine(self.base_lr, self.eta_min, since / length)


class OneCycleLR(LRScheduler):
    """Rises to `max_learning_rate` over `phase_pct` of the steps, then falls to the end rate."""

    def __init__(
        self,
        max_learning_rate: float,
        total_steps: int,
        divide_factor: float = 25.0,
        end_learning_rate: float = 0.0001,
        phase_pct: float = 0.3,
        anneal_strategy: str = "cos",
        three_phase: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._require(total_steps > 0, "total_steps must be positive")
        self._require(end_learning_rate >= 0, "end_learning_rate must be at least 0")
        self._require(0 <= phase_pct <= 1, "phase_pct must be in [0, 1]")
        self._require(not three_phase or phase_pct < 0.5, "three phases need phase_pct < 0.5")
        self._require(anneal_strategy in ("cos", "linear"), "anneal_strategy is 'cos' or 'linear'")
        self.total_steps = total_steps
        self._anneal = _cosine if anneal_strategy == "cos" else _line
        first, peak = max_learning_rate / divide_factor, phase_pct * total_steps - 1
        back = [(2 * peak, first)] if three_phase else []
        end = (total_steps - 1, end_learning_rate)
        self._corners = [(0, first), (peak, max_learning_rate), *back, end]
        super().__init__(first, last_epoch, verbose)

    def get_lr(self) -> float:
        """Compute the rate for `last_epoch`."""
        step = self.last_epoch
        self._require(step <= self.total_steps, f"step {step} is past total_steps")
        phases = list(itertools.pairwise(self._corners))
        (start, high), (end, low) = next((p for p in phases if step <= p[1][0]), phases[-1])
        return self._anneal(high, low, (step - start) / (end - start) if end > start else 1)


class CyclicLR(LRScheduler):
    """Triangles between two rates, whose height `mode` or `scale_fn` may shrink."""

    def __init__(
        self,
        base_learning_rate: float,
        max_learning_rate: float,
        step_size_up: int,
        step_size_down: int | None = None,
        mode: str = "triangular",
        exp_gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._up = step_size_up
        self._down = step_size_up if step_size_down is None else step_size_down
        self._require(self._up > 0 and self._down > 0, "the step sizes must be positive")
        self._require(max_learning_rate >= 0, "max_learning_rate must be at least 0")
        modes = ("triangular", "triangular2", "exp_range")
        self._require(mode in modes or scale_fn is not None, f"mode must be one of {modes}")
        self._require(scale_mode in ("cycle", "iterations"), "scale_mode: 'cycle' or 'iterations'")
        self.max_lr, self.mode, self.gamma = max_learning_rate, mode, exp_gamma
        self.scale_fn, self.scale_mode = scale_fn, scale_mode
        super().__init__(base_learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        """Compute the rate for `last_epoch`."""
        cycles, since = divmod(self.last_epoch, self._up + self._down)
        height = min(since / self._up, 1 - (since - self._up) / self._down)
        if self.scale_fn is not None:
            height *= self.scale_fn(cycles + 1 if self.scale_mode == "cycle" else self.last_epoch)
        elif self.mode != "triangular":
            height *= 0.5**cycles if self.mode == "triangular2" else self.gamma**self.last_epoch
        return _line(self.base_lr, self.max_lr, height)

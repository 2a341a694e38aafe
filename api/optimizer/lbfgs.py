"""L-BFGS. It branches on values throughout, so trace its closure and not its step."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from twinstep.framework.context import context, using
from twinstep.framework.devices.placement import on_device
from twinstep.framework.dtypes import Array
from twinstep.framework.errors import op_error
from twinstep.framework.operands import full_like
from twinstep.framework.tensor import Tensor
from twinstep.framework.views import assign
from twinstep.optimizer.line_search import Point, strong_wolfe
from twinstep.optimizer.optimizer import Clip, Decay, Optimizer, Pairs, Parameters
from twinstep.regularizer import L2Decay


def _flat(tensors: list[Tensor]) -> Array:
    return np.concatenate([context.mode.read(tensor).ravel() for tensor in tensors])


def _as_arrays(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_arrays, value))
    return np.array(value)[()] if isinstance(value, Tensor | np.ndarray) else value


class LBFGS(Optimizer):
    """A quasi-Newton method for full-batch problems. Each `step` takes up to `max_iter` steps.

    `line_search_fn` is None or "strong_wolfe". `state` has Paddle's keys, where `old_sk` holds the
    recent steps and `old_yk` the changes of the gradient.
    """

    def __init__(
        self,
        learning_rate: float = 1.0,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        if line_search_fn not in (None, "strong_wolfe"):
            raise op_error(ValueError, "LBFGS", "line_search_fn must be None or 'strong_wolfe'")
        if len(self._groups) > 1 or grad_clip is not None:
            raise op_error(NotImplementedError, "LBFGS", "groups and grad_clip are not supported")
        self.max_iter, self.max_eval = max_iter, max_iter * 5 // 4 if max_eval is None else max_eval
        self.tolerance_grad, self.tolerance_change = tolerance_grad, tolerance_change
        self.history_size, self.line_search_fn = history_size, line_search_fn
        decay = self._groups[0]["weight_decay"]
        if type(decay) is not L2Decay and callable(decay):
            raise op_error(NotImplementedError, "LBFGS", "only an L2 weight_decay is supported")
        self._decay = decay._coeff if type(decay) is L2Decay else decay or 0.0
        self.state: dict[str, Any] = {}

    def _apply(self, pairs: Pairs, skip: Tensor | None = None) -> None:
        raise op_error(NotImplementedError, "LBFGS", "call step(closure), in eager mode")

    def step(self, closure: Callable[[], Tensor]) -> Tensor:  # type: ignore[override]
        """Minimise `closure`, which clears the gradients, calls `backward` and returns the loss.

        Returns the first loss. If the closure raises, parameters and state are as they were.
        """
        params = [param for param in self._required_parameters() if not param.stop_gradient]
        origin = _flat(params)
        state = {"func_evals": 0, "n_iter": 0, "old_yk": [], "old_sk": [], "ro": [], "H_diag": 1.0}
        state |= {key: copy.copy(value) for key, value in self.state.items()}
        losses: list[Tensor] = []

        def evaluate(position: Array) -> tuple[float, Array]:
            _move(params, position)
            with using(recording=True):
                losses.append(closure())
            grad = _flat([full_like(p, 0) if p.grad is None else p.grad for p in params])
            penalty = self._decay / 2 * float(position @ position) if self._decay else 0.0
            loss = float(losses[-1]) + penalty
            return loss, grad + self._decay * position if self._decay else grad

        position = origin
        try:
            position = self._descend(origin, state, evaluate)
            self.state = state
        finally:
            _move(params, position)
        return losses[0]

    def _descend(
        self,
        position: Array,
        state: dict[str, Any],
        evaluate: Callable[[Array], tuple[float, Array]],
    ) -> Array:
        """Return the position after one call's iterations, and bring `state` up to date."""
        budget = state["func_evals"] + self.max_eval

        def probe(length: float) -> Point:
            state["func_evals"] += 1
            loss, grad = evaluate(position + length * direction)
            return Point(length, loss, float(grad @ direction), grad)

        direction = np.zeros_like(position)
        here = probe(0.0)
        for remaining in reversed(range(self.max_iter)):
            if np.abs(here.grad).max(initial=0) <= self.tolerance_grad:
                break
            state["n_iter"] += 1
            direction = self._direction(state, here.grad)
            start = Point(0.0, here.loss, float(here.grad @ direction), here.grad)
            length = self.get_lr()
            if state["n_iter"] == 1:
                length *= min(1.0, 1 / float(np.abs(here.grad).sum()))
            state.update(d=direction, alpha=length, prev_flat_grad=here.grad, prev_loss=here.loss)
            if start.slope > -self.tolerance_change:
                break
            reach = float(np.abs(direction).max())
            if self.line_search_fn is not None:
                here = strong_wolfe(probe, start, length, self.tolerance_change / reach)
                state["alpha"] = length = here.length
            elif remaining:
                here = probe(length)
            position = position + length * direction
            change = min(reach * length, abs(here.loss - start.loss))
            if change <= self.tolerance_change or state["func_evals"] >= budget:
                break
        return position

    def _direction(self, state: dict[str, Any], grad: Array) -> Array:
        """Learn from the last step, and apply the inverse Hessian's estimate to `-grad`."""
        steps, changes, weights = state["old_sk"], state["old_yk"], state["ro"]
        if state["n_iter"] > 1:
            step, change = state["d"] * float(state["alpha"]), grad - state["prev_flat_grad"]
            if (curvature := change @ step) > 1e-10:
                for history, new in ((steps, step), (changes, change), (weights, 1 / curvature)):
                    history.append(new)
                    del history[: max(len(history) - self.history_size, 0)]
                state["H_diag"] = curvature / (change @ change)
        pairs = list(zip(steps, changes, weights, strict=True))
        direction, shares = -grad, []
        for step, change, weight in reversed(pairs):
            shares.append(step @ direction * weight)
            direction -= shares[-1] * change
        direction *= state["H_diag"]
        for step, change, weight in pairs:
            direction += (shares.pop() - change @ direction * weight) * step
        return direction

    def state_dict(self) -> dict[str, Any]:
        """Return the history of steps."""
        return {"state": copy.deepcopy(self.state)}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Carry on from what `state_dict` returned."""
        self.state = {key: _as_arrays(value) for key, value in state_dict["state"].items()}

    load_state_dict = set_state_dict


def _move(params: list[Tensor], position: Array) -> None:
    ends = np.cumsum([param._type.size for param in params])
    with using(recording=False):
        for param, part in zip(params, np.split(position, ends[:-1]), strict=True):
            value = context.mode.constant(part.reshape(param.shape).astype(param.dtype.numpy))
            assign(param, on_device(value, param._type.device))

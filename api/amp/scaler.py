"""Loss scaling, which keeps small float16 gradients from rounding to zero."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from twinstep.framework import dtypes
from twinstep.framework.arithmetic import where
from twinstep.framework.context import context, using
from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_tensor, astype
from twinstep.framework.ops.elementwise import bitwise_or
from twinstep.framework.ops.reduce import reduce_sum
from twinstep.framework.tensor import Tensor
from twinstep.framework.views import assign
from twinstep.optimizer.optimizer import Optimizer, Pairs
from twinstep.optimizer.state import lasting, working_dtype

_SETTINGS = (
    "incr_ratio",
    "decr_ratio",
    "incr_every_n_steps",
    "decr_every_n_nan_or_inf",
    "use_dynamic_loss_scaling",
)


class GradScaler:
    """Scales the loss up and the gradients down, and skips steps whose gradients are not finite.

    The scale and its counters are tensors and no value is read, so all of it can be compiled.
    """

    def __init__(
        self,
        enable: bool = True,
        init_loss_scaling: float = 2.0**16,
        incr_ratio: float = 2.0,
        decr_ratio: float = 0.5,
        incr_every_n_steps: int = 2000,
        decr_every_n_nan_or_inf: int = 1,
        use_dynamic_loss_scaling: bool = True,
    ) -> None:
        if enable and not (init_loss_scaling > 0 and 0 < decr_ratio < 1 < incr_ratio):
            problem = "expected a positive scale, and 0 < decr_ratio < 1 < incr_ratio"
            raise op_error(ValueError, "GradScaler", problem)
        self._enable, self._init_loss_scaling = enable, init_loss_scaling
        self._incr_ratio, self._decr_ratio = incr_ratio, decr_ratio
        self._incr_every_n_steps = incr_every_n_steps
        self._decr_every_n_nan_or_inf = decr_every_n_nan_or_inf
        self._use_dynamic_loss_scaling = use_dynamic_loss_scaling
        self._scale = lasting(as_tensor, init_loss_scaling, dtypes.float32)
        self._incr_count, self._decr_count = lasting(as_tensor, 0), lasting(as_tensor, 0)
        self._overflows: dict[Optimizer, Tensor] = {}  # since the last `update`
        self._stepped: list[Optimizer] = []

    def scale(self, var: Tensor) -> Tensor:
        """Return the loss times the scale; in float32 if the loss is in half precision."""
        return astype(var, working_dtype(var)) * self._scale if self._enable else var

    def _unscaled(self, optimizer: Optimizer, pairs: Pairs) -> Pairs:
        if optimizer in self._overflows:
            raise op_error(RuntimeError, "GradScaler", "call update() before unscaling again")
        with using(recording=False, autocast=None), context.mode.training():
            shrink, unscaled, poison = 1 / self._scale, [], as_tensor(0.0)
            for param, grad in pairs:
                grad = astype(astype(grad, working_dtype(grad)) * shrink, grad.dtype)
                # Zero, unless an element is infinite or NaN.
                poison = poison + reduce_sum(grad * 0, axes=tuple(range(grad.ndim)), keepdim=False)
                unscaled.append((param, grad))
            self._overflows[optimizer] = poison != 0
        return unscaled

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide each `.grad` by the scale now, so that it can be clipped or inspected."""
        if self._enable:
            pairs = optimizer._gradients(optimizer._required_parameters())
            for param, grad in self._unscaled(optimizer, pairs):
                param.grad = grad

    def step(self, optimizer: Optimizer) -> None:
        """Unscale the gradients, and take the optimizer's step if they are all finite."""
        if not self._enable:
            return optimizer.step()
        if optimizer in self._stepped:
            raise op_error(RuntimeError, "GradScaler", "call update() before stepping again")
        if optimizer not in self._overflows:
            self.unscale_(optimizer)
        if type(optimizer).step is Optimizer.step:
            pairs = optimizer._gradients(optimizer._required_parameters())
            optimizer._apply(pairs, skip=self._overflows[optimizer])
        elif not self._overflows[optimizer]:
            optimizer.step()
        self._stepped.append(optimizer)
        if not self._use_dynamic_loss_scaling:  # so no `update` need follow
            del self._overflows[optimizer], self._stepped[-1]

    def minimize(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> tuple[list[Any], Pairs]:
        """Call `step` and `update`. In a static Program, append the scaled loss's backward too."""
        if not self._enable:
            return optimizer.minimize(*args, **kwargs)
        if args and not context.mode.can_read(args[0]):
            pairs = self._unscaled(optimizer, optimizer.backward(*args, **kwargs))
            optimizer._apply(pairs, skip=self._overflows[optimizer])
        else:
            self.step(optimizer)
            pairs = optimizer._gradients(optimizer._required_parameters())
        self.update()
        return [], pairs

    def update(self) -> None:
        """Lower the scale after overflows, and raise it after enough steps without one."""
        if self._use_dynamic_loss_scaling and self._overflows:
            with using(recording=False), context.mode.training():
                overflowed = functools.reduce(bitwise_or, self._overflows.values())
                good = where(overflowed, 0, self._incr_count + 1)
                bad = where(overflowed, self._decr_count + 1, 0)
                rises, falls = (
                    good >= self._incr_every_n_steps,
                    bad >= self._decr_every_n_nan_or_inf,
                )
                lowered = where(falls, self._scale * self._decr_ratio, self._scale)
                raised = self._scale * self._incr_ratio
                assign(self._scale, where(rises & (raised < np.inf), raised, lowered))
                assign(self._incr_count, where(rises, 0, good))
                assign(self._decr_count, where(falls, 0, bad))
        self._overflows.clear()
        self._stepped.clear()

    def is_enable(self) -> bool:
        """Tell whether it scales at all."""
        return self._enable

    def is_use_dynamic_loss_scaling(self) -> bool:
        """Tell whether `update` changes the scale."""
        return self._use_dynamic_loss_scaling

    def get_init_loss_scaling(self) -> float:
        """Return the scale that it started from."""
        return self._init_loss_scaling

    def set_init_loss_scaling(self, new_init_loss_scaling: float) -> None:
        """Start again from this scale."""
        self._init_loss_scaling = new_init_loss_scaling
        with context.mode.immediately():
            assign(self._scale, as_tensor(new_init_loss_scaling, dtypes.float32))

    def state_dict(self) -> dict[str, Any]:
        """Return the scale, the counters and the settings; nothing if it is not enabled."""
        if not self._enable:
            return {}
        state = {name: getattr(self, f"_{name}") for name in _SETTINGS}
        with context.mode.immediately():
            counts = {"incr_count": int(self._incr_count), "decr_count": int(self._decr_count)}
            return {"scale": self._scale.numpy().reshape(1), **state, **counts}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Carry on from what `state_dict` returned."""
        if not self._enable:
            return
        if missing := sorted(self.state_dict().keys() - state_dict.keys()):
            raise op_error(RuntimeError, "GradScaler", f"the state lacks {missing}")
        with context.mode.immediately():
            self.set_init_loss_scaling(state_dict["scale"].item())
            assign(self._incr_count, as_tensor(int(state_dict["incr_count"])))
            assign(self._decr_count, as_tensor(int(state_dict["decr_count"])))
        for name in _SETTINGS:
            setattr(self, f"_{name}", state_dict[name])

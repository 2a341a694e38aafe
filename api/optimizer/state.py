"""What an optimizer remembers between steps, and how that maps to Paddle's `state_dict` keys."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from twinstep.framework import dtypes
from twinstep.framework.context import context, using
from twinstep.framework.dtypes import Array, DType
from twinstep.framework.errors import op_error
from twinstep.framework.operands import astype, full
from twinstep.framework.ops.elementwise import cast
from twinstep.framework.tensor import Tensor, snapshot
from twinstep.framework.views import assign

MASTER = "master_weights"


def working_dtype(param: Tensor) -> DType:
    """Return the dtype of a parameter's moments and arithmetic: never half precision."""
    dtype = param._type.dtype
    return dtypes.float32 if dtype.is_half else dtype


def lasting(make: Callable[..., Tensor], *args: Any) -> Tensor:
    """Return untracked state that `make(*args)` computes."""
    with using(recording=False):
        return context.mode.create_state(lambda: make(*args))


def _filled_like(param: Tensor, value: float) -> Tensor:
    """Return `value` in a buffer of its own, shaped like `param` and on its device."""
    dtype = working_dtype(param)
    return cast(full(param._type.shape, value, dtype), dtype=dtype)


def _on_cpu(array: Array) -> Tensor:
    return context.mode.constant(array)


class Cohort:
    """Parameters of one group and dtype that took their first step together.

    Each has its own powers of beta, since some may sit out a step. They share a vector for each
    power, so that one small kernel gives the bias corrections of all of them.
    """

    def __init__(self, size: int, dtype: DType, powers: Mapping[str, float]) -> None:
        self.size, self.dtype, self.first_powers = size, dtype, powers
        self.powers = {
            name: lasting(_on_cpu, np.full(size, first, dtype.numpy))
            for name, first in powers.items()
        }


class Slot:
    """The state of one parameter. `master` is a float32 copy of a half-precision one."""

    def __init__(
        self, param: Tensor, cohort: Cohort, index: int, moments: Mapping[str, float], master: bool
    ) -> None:
        self.param, self.cohort, self.index = param, cohort, index
        self.type, self.first_moments = param._type, moments
        self.moments = {name: lasting(_filled_like, param, fill) for name, fill in moments.items()}
        self.master = None
        if master and param.dtype.is_half:
            self.master = lasting(astype, param, dtypes.float32)

    def saved(self) -> dict[str, Tensor]:
        """Return the present moments and powers, which later steps do not change."""
        here = slice(self.index, self.index + 1)
        powers = {name: vector[here] for name, vector in self.cohort.powers.items()}
        return {name: snapshot(tensor) for name, tensor in (self.moments | powers).items()}

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        """Take on saved state; where there is none, go back to before the first step."""
        with context.mode.immediately(), using(recording=False):
            for name, fill in self.first_moments.items():
                assign(self.moments[name], saved[name] if saved else _filled_like(self.param, fill))
            for name, first in self.cohort.first_powers.items():
                self.cohort.powers[name][self.index : self.index + 1] = saved.get(name, first)
            if self.master is not None:
                assign(self.master, saved.get(MASTER, astype(self.param, dtypes.float32)))


def entries(slots: Sequence[Slot], prefix: str) -> dict[str, Any]:
    """Return the present state under Paddle's keys; later steps do not change the result."""
    state: dict[str, Any] = {}
    for slot in slots:
        stem = slot.param.name
        if slot.master is not None:
            state.setdefault(MASTER, {})[stem] = snapshot(slot.master)
            stem += "_fp32_master_0"
        for name, tensor in slot.saved().items():
            key = f"{stem}_{prefix}{name}_0"
            if key in state:
                problem = f"two parameters are named {slot.param.name!r}"
                raise op_error(ValueError, "state_dict", problem)
            state[key], tensor.name = tensor, key
    return state


def by_parameter(
    state: Mapping[str, Any], names: Collection[str], prefix: str
) -> dict[str, dict[str, Any]]:
    """Sort the entries of a state dict by parameter name, then by the names of the state."""
    pattern = re.compile(rf"(.+?)(?:_fp32_master_\d+)?_{re.escape(prefix)}({'|'.join(names)})_\d+")
    found: dict[str, dict[str, Any]] = {}
    for key, value in state.items():
        if key == MASTER:
            continue
        if (match := pattern.fullmatch(key)) is None:
            problem = f"{key!r} is no state of this optimizer, which keeps {list(names)}"
            raise op_error(ValueError, "set_state_dict", problem)
        found.setdefault(match[1], {})[match[2]] = value
    for owner, master in state.get(MASTER, {}).items():
        found.setdefault(owner, {})[MASTER] = master
    for owner, values in found.items():
        if missing := [name for name in names if name not in values]:
            raise op_error(ValueError, "set_state_dict", f"the state of {owner!r} lacks {missing}")
    return found


def owners(saved_names: Collection[str], params: Sequence[Tensor]) -> list[Tensor]:
    """Return the parameter for each saved name.

    A model that is built twice in one process gets new names, so then the order decides.
    """
    named = {param.name: param for param in params}
    if not (unknown := [name for name in saved_names if name not in named]):
        return [named[name] for name in saved_names]
    trainable = [param for param in params if not param.stop_gradient]
    if len(trainable) != len(saved_names):
        problem = (
            f"no parameter is named {unknown[0]!r}, and the state of {len(saved_names)} parameters"
            f" cannot be matched by order to {len(trainable)}"
        )
        raise op_error(ValueError, "set_state_dict", problem)
    return trainable

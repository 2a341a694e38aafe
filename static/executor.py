"""The Executor: feeds a Program, runs it and fetches results."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from twinstep.framework.builder import Builder
from twinstep.framework.context import Context
from twinstep.framework.devices.backend import moved, open_device, opened, to_host
from twinstep.framework.dtypes import KINDS, Array, as_dtype
from twinstep.framework.errors import op_error
from twinstep.framework.ir import Program
from twinstep.framework.operands import as_array
from twinstep.framework.tensor import Tensor
from twinstep.framework.variable import Var
from twinstep.framework.views import root_of
from twinstep.static.building import default_main_program
from twinstep.static.step import Step

_STEPS_KEPT = 32  # for each Program
_steps: weakref.WeakKeyDictionary[Program, dict[object, Step]] = weakref.WeakKeyDictionary()


class Executor:
    """Runs Programs: compiled to native code, or with `compiled=False` op by op on NumPy."""

    def __init__(self, place: object = None, *, compiled: bool = True) -> None:
        self.place, self.compiled = place, compiled
        self._device = None if place is None else open_device(getattr(place, "device", str(place)))

    def run(
        self,
        program: Program | None = None,
        feed: Mapping[str, Any] | list[Any] | None = None,
        fetch_list: Sequence[Tensor | str] | Tensor | str | None = None,
        *,
        return_numpy: bool = True,
        use_program_cache: bool = True,
    ) -> list[Any]:
        """Run `program` on `feed`, update its state, and return the values in `fetch_list`.

        Fetch a variable by itself or by name. Only the inputs that are needed must be fed. If the
        run fails, the state stays as it was. Compiled code is kept whatever `use_program_cache` is.
        """
        program = default_main_program() if program is None else program
        feed = feed[0] if isinstance(feed, list) and len(feed) == 1 else feed  # from a DataLoader
        feed = {} if feed is None else feed
        if not isinstance(program, Program) or not isinstance(feed, dict | Mapping):
            kinds = type(program).__name__, type(feed).__name__
            raise op_error(TypeError, "Executor.run", "expected a Program and a dict", *kinds)
        if not isinstance(fetch_list, list | tuple):
            fetch_list = () if fetch_list is None else (fetch_list,)  # type: ignore[assignment]
        step = self._step(program, fetch_list)  # type: ignore[arg-type]
        if not feed.keys() <= program.feeds.keys():
            unknown = [name for name in feed if name not in program.feeds]
            problem = f"the feed has {unknown}, but the Program's inputs are {list(program.feeds)}"
            raise op_error(ValueError, "Executor.run", problem)
        arrays = [_fed(var, feed) for var in step.inputs]
        if opened:
            self._require_place(step)
            arrays = [
                moved(x, device=var.type.device) for x, var in zip(arrays, step.inputs, strict=True)
            ]
        return list(map(to_host if return_numpy else Context.mode.constant, step(arrays)))

    def _step(self, program: Program, fetch_list: Sequence[Tensor | str]) -> Step:
        targets = tuple([_fetch_key(program, item) for item in fetch_list])
        key = (targets, len(program.instructions), program.writes, self.compiled)
        steps = _steps.get(program) or _steps.setdefault(program, {})
        step = steps.get(key)
        if step is None:
            if len(steps) >= _STEPS_KEPT:
                steps.clear()
            outputs = [_named(program, item) if isinstance(item, str) else item for item in targets]
            step = steps[key] = Step(program, outputs, self.compiled)
        return step

    def _require_place(self, step: Step) -> None:
        devices = {var.type.device for var in step.inputs}
        if devices and self._device not in (None, *devices):
            problem = f"its place is {self._device}, but the Program was built on {devices.pop()}"
            raise op_error(
                ValueError, "Executor.run", f"{problem}; call set_device before building"
            )

    def close(self) -> None:
        """Do nothing: compiled code lives as long as its Program."""


def _fetch_key(program: Program, item: object) -> Var | str:
    if isinstance(item, str):
        return item
    if not isinstance(item, Tensor):
        raise op_error(
            TypeError, "Executor.run", f"cannot fetch {item!r}; give a variable or a name"
        )
    return variable_of(program, item, "Executor.run")


def variable_of(program: Program, item: Tensor, op: str) -> Var:
    """Return the variable that holds a tensor's value when `program` ends."""
    if (state := program.state.get(id(item))) is not None:
        return state.final
    root = root_of(item)._data
    if isinstance(root, Var) and (root.constant is not None or program.find(root)):
        var: Var = item._data
        current = item._view is None or item._view.is_current()
        if current and (found := var if var.constant is not None else program.find(var)):
            return found
        derived: Var = Builder(program).own(item)._data  # a view of something written since
        return derived
    raise op_error(ValueError, op, "a variable to fetch is not in this Program", item)


def _named(program: Program, name: str) -> Var:
    for state in program.state.values():
        if state.handle._name == name:
            return state.final
    for var in itertools.chain(program.variables(), program.aliases):
        if var.given_name == name and (found := program.find(var)):
            return found
    raise op_error(ValueError, "Executor.run", f"cannot fetch {name!r}: no variable has that name")


def _fed(var: Var, feed: Mapping[str, Any]) -> Array:
    """Return the array for one input. Arrays must have its dtype; Python numbers take it."""
    name, dtype = var.name, var.type.dtype
    if name not in feed:
        raise op_error(ValueError, "Executor.run", f"the feed lacks {name!r}, a {var.type}")
    value = feed[name]
    if type(value) is np.ndarray and value.dtype == dtype.numpy:
        return value
    if isinstance(value, Tensor) and value.dtype is dtype and Context.mode.can_read(value):
        return Context.mode.own(value)._data  # type: ignore[no-any-return]
    array = Context.mode.read(value) if isinstance(value, Tensor) else as_array(value)
    given = as_dtype(array.dtype)
    if given is dtype:
        return array
    if hasattr(value, "dtype") or (
        array.size and KINDS.index(given.kind) > KINDS.index(dtype.kind)
    ):
        problem = f"feed {name!r} must be {dtype.name}"
        raise op_error(ValueError, "Executor.run", problem, f"{given.name}{list(array.shape)}")
    return as_array(value, dtype)

"""Parameters: the tensors that layers own and optimizers update."""

from __future__ import annotations

import collections
import copy
import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from twinstep.framework import dtypes
from twinstep.framework.context import Context, context, using
from twinstep.framework.devices.placement import on_device
from twinstep.framework.dtypes import DTypeLike, as_dtype
from twinstep.framework.errors import op_error
from twinstep.framework.operands import TensorLike, as_array, as_shape
from twinstep.framework.tensor import Tensor, snapshot
from twinstep.framework.types import tensor_type
from twinstep.framework.views import rebind
from twinstep.nn.initializer import Constant, Initializer, XavierUniform, global_initializers

AttrLike: TypeAlias = Any
"""A ParamAttr, or its name, initializer or regularizer alone; None for defaults; False for none."""

name_counters: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)


def unique_name(prefix: str) -> str:
    """Return `prefix` with the next number that it has not had: `linear_0`, `linear_1`."""
    return f"{prefix}_{next(name_counters[prefix])}"


class Parameter(Tensor):
    """A tensor that a Layer registers, which holds a copy of `data`."""

    persistable = True
    regularizer: Any = None
    need_clip = True
    sparse_grad = False
    do_model_average = True
    is_distributed = False
    block = None  # what `initializer(parameter, parameter.block)` passes

    def __init__(self, data: TensorLike = None, requires_grad: bool = True) -> None:
        device = data._type.device if isinstance(data, Tensor) else context.device
        with context.mode.immediately():
            array = as_array([] if data is None else data)
        with using(mode=Context.mode):
            value = on_device(context.mode.constant(array), device)
        self._data, self._type, self._view = value._data, value._type, None
        self._node = self._leaf_node() if requires_grad and self.dtype.differentiable else None
        self._name = unique_name("_eager_param_base")
        self.optimize_attr = {"learning_rate": 1.0}

    @property
    def trainable(self) -> bool:
        """The opposite of `stop_gradient`."""
        return not self.stop_gradient

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self.stop_gradient = not trainable

    def _settings(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if not key.startswith("_")}

    def __reduce__(self) -> tuple[Any, ...]:
        settings = self._settings()
        with context.mode.immediately():
            return Parameter, (self.numpy(), self.trainable), settings | {"_name": self._name}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def __deepcopy__(self, memo: dict[int, Any]) -> Parameter:
        twin = context.mode.create_state(lambda: Parameter(self, self.trainable))
        twin.__setstate__(copy.deepcopy(self._settings(), memo))
        twin._name = unique_name(f"{self._name}_deepcopy")
        return twin

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


def store(tensor: Tensor, value: Tensor) -> None:
    """Make `tensor` hold `value`, whatever its dtype and device, and drop its gradient."""
    with using(recording=False):
        rebind(tensor, lambda _: snapshot(value), "to")
    if isinstance(tensor._data, np.ndarray):  # contiguous, so that a step can update it in place
        tensor._data = np.require(tensor._data, requirements=["C", "W"])


@dataclasses.dataclass
class ParamAttr:
    """How to make and train a parameter. `learning_rate` multiplies the optimizer's."""

    name: str | None = None
    initializer: Initializer | None = None
    learning_rate: float = 1.0
    regularizer: Any = None
    trainable: bool = True
    do_model_average: bool = True
    need_clip: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.name, str | None):
            raise op_error(TypeError, "ParamAttr", f"the name must be a string, not {self.name!r}")
        if not isinstance(self.initializer, Initializer | None):
            raise op_error(TypeError, "ParamAttr", f"{self.initializer!r} is not an Initializer")

    @staticmethod
    def _to_attr(attr: AttrLike) -> Any:
        """Return the ParamAttr that `attr` stands for, or False."""
        if attr is False or isinstance(attr, ParamAttr):
            return attr
        if attr is None or attr is True or isinstance(attr, str):
            return ParamAttr(name=attr if isinstance(attr, str) else None)
        if isinstance(attr, Initializer):
            return ParamAttr(initializer=attr)
        if type(attr).__module__ == "twinstep.regularizer":
            return ParamAttr(regularizer=attr)
        raise op_error(TypeError, "ParamAttr", f"{attr!r} does not describe a parameter")


def make_parameter(
    owner: str,
    shape: Any,
    dtype: DTypeLike | None,
    attr: AttrLike,
    is_bias: bool,
    default_initializer: Initializer | None,
) -> Any:
    """Return a new parameter named after `owner`, or None if `attr` is False.

    In a Program, a name that is already in use gives the parameter that has it.
    """
    if (attr := ParamAttr._to_attr(attr)) is False:
        return None
    declared = tensor_type(
        as_shape(shape, "create_parameter"), as_dtype(dtype or dtypes.default.float)
    )
    for shared in context.mode.parameters() if attr.name else ():
        if shared.name == attr.name:
            if shared._type is not declared:
                problem = f"{attr.name!r} names a parameter that is not {declared}"
                raise op_error(ValueError, "create_parameter", problem, shared)
            return shared
    initializer = (
        attr.initializer
        or (global_initializers.bias if is_bias else global_initializers.weight)
        or default_initializer
        or (Constant() if is_bias else XavierUniform())
    )

    def make() -> Parameter:
        parameter = Parameter(np.zeros(declared.shape, declared.dtype.numpy), attr.trainable)
        parameter.name = attr.name or unique_name(f"{owner}.{'b' if is_bias else 'w'}")
        initializer(parameter)
        store(parameter, snapshot(parameter))
        parameter.optimize_attr["learning_rate"] = attr.learning_rate
        parameter.regularizer, parameter.need_clip = attr.regularizer, attr.need_clip
        parameter.do_model_average = attr.do_model_average
        return parameter

    return context.mode.create_state(make)


def create_parameter(
    shape: Any,
    dtype: DTypeLike,
    name: str | None = None,
    attr: AttrLike = None,
    is_bias: bool = False,
    default_initializer: Initializer | None = None,
) -> Any:
    """Return a new parameter: Xavier uniform by default, or zeros for a bias."""
    attr = ParamAttr(name=name) if attr is None else attr
    owner = unique_name("create_parameter")
    return make_parameter(owner, shape, dtype, attr, is_bias, default_initializer)

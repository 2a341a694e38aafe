"""Recurrent cells, which compute one step of a sequence."""

from __future__ import annotations

import math
from typing import Any

from twinstep.base.nesting import flatten
from twinstep.framework import dtypes
from twinstep.framework.dtypes import DTypeLike, as_dtype
from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_shape, as_tensor, full
from twinstep.framework.ops.matmul import swap_last
from twinstep.framework.tensor import Tensor
from twinstep.nn.functional.common import linear
from twinstep.nn.functional.options import require_shape
from twinstep.nn.functional.recurrence import advance
from twinstep.nn.initializer import Constant, Uniform
from twinstep.nn.layer.layers import Layer
from twinstep.nn.parameter import AttrLike, ParamAttr
from twinstep.tensor.convention import one_of

__all__ = ["GRUCell", "LSTMCell", "RNNCellBase", "SimpleRNNCell"]


class RNNCellBase(Layer):
    """The base of cells: `forward(inputs, states)` returns the outputs and the new states."""

    @property
    def state_shape(self) -> Any:
        """The shape of a state without the batch axis, or nested shapes."""
        raise NotImplementedError(f"{type(self).__name__} does not define state_shape")

    @property
    def state_dtype(self) -> Any:
        """The dtype of the states, or nested dtypes."""
        return dtypes.default.float

    def get_initial_states(
        self,
        batch_ref: Any,
        shape: Any = None,
        dtype: DTypeLike | None = None,
        init_value: float = 0.0,
        batch_dim_idx: int = 0,
    ) -> Any:
        """Return states filled with `init_value`, for the batch size that `batch_ref` has."""
        batch = flatten(batch_ref)[0].shape[batch_dim_idx]

        def filled(shape: Any, dtype: Any) -> Any:
            if isinstance(shape[0], list | tuple):
                each = dtype if isinstance(dtype, list | tuple) else [dtype] * len(shape)
                return type(shape)(map(filled, shape, each))
            sizes = as_shape(shape[1:] if shape[0] == -1 else shape, "get_initial_states")
            return full((batch, *sizes), init_value, as_dtype(dtype))

        return filled(shape or self.state_shape, dtype or self.state_dtype)


class BuiltInCell(RNNCellBase):
    """A cell of `functional.recurrence`. Its weights are [gates * hidden_size, features]."""

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        attrs: tuple[AttrLike, ...],
        proj_size: int = 0,
    ) -> None:
        super().__init__()
        if not 0 <= proj_size < hidden_size:
            problem = f"expected 0 <= {proj_size=} < {hidden_size=}"
            raise op_error(ValueError, type(self).__name__, problem)
        self._mode, self.input_size, self.hidden_size = mode, input_size, hidden_size
        self.proj_size = proj_size
        rows = hidden_size * {"LSTM": 4, "GRU": 3}.get(mode, 1)
        shapes = [rows, input_size], [rows, proj_size or hidden_size], [rows], [rows]
        self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh = map(self._made, shapes, attrs)
        if proj_size:
            self.weight_ho = self._made([hidden_size, proj_size], attrs[1])

    def _made(self, shape: list[int], attr: AttrLike) -> Any:
        bound, is_bias = 1 / math.sqrt(self.hidden_size), len(shape) == 1
        if attr is False:
            attr = ParamAttr(initializer=Constant(0 if is_bias else 1), trainable=False)
        return self.create_parameter(shape, attr, None, is_bias, Uniform(-bound, bound))

    @property
    def state_shape(self) -> Any:
        """The shape of the hidden state, and for an LSTM also that of the cell state."""
        hidden = (self.proj_size or self.hidden_size,)
        return (hidden, (self.hidden_size,)) if self._mode == "LSTM" else hidden

    @property
    def state_dtype(self) -> Any:
        """The dtype of the weights."""
        return self.weight_hh.dtype

    def operands(self, inputs: Tensor, states: Any) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        """Return the gates, states and weights that the recurrence takes for [..., batch, size]."""
        if states is None:
            states = self.get_initial_states(inputs, batch_dim_idx=-2)
        given, sizes = list(map(as_tensor, flatten(states))), flatten(self.state_shape)
        if len(given) != len(sizes):
            raise op_error(ValueError, type(self).__name__, f"expected {len(sizes)} states", *given)
        for state, size in zip(given, sizes, strict=True):
            require_shape(state, (*inputs._type.shape[-2:-1], size), "a state", type(self).__name__)
        weights = [swap_last(self.weight_hh), self.bias_hh]
        if self.proj_size:
            weights.append(self.weight_ho)
        return linear(inputs, swap_last(self.weight_ih), self.bias_ih), given, weights

    def forward(self, inputs: Tensor, states: Any = None) -> tuple[Tensor, Any]:
        """Return the output and the new state, which for an LSTM is a pair."""
        new = advance(self._mode, *self.operands(as_tensor(inputs), states))
        return new[0], new if self._mode == "LSTM" else new[0]

    def extra_repr(self) -> str:
        """Show the sizes."""
        return f"{self.input_size}, {self.hidden_size}"


class SimpleRNNCell(BuiltInCell):
    """An Elman cell, with "tanh" or "relu"."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        activation: str = "tanh",
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        one_of(activation, ("tanh", "relu"), "activation", "SimpleRNNCell")
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        super().__init__(f"RNN_{activation.upper()}", input_size, hidden_size, attrs)
        self.activation = activation


class LSTMCell(BuiltInCell):
    """A long short-term memory cell. Its gates are input, forget, candidate and output."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        proj_size: int = 0,
        name: str | None = None,
    ) -> None:
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        super().__init__("LSTM", input_size, hidden_size, attrs, proj_size)


class GRUCell(BuiltInCell):
    """A gated recurrent unit. Its gates are reset, update and candidate."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        super().__init__("GRU", input_size, hidden_size, attrs)

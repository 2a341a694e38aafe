"""Layers that run a cell over sequences: [batch, time, features], or with `time_major` swapped."""

from __future__ import annotations

import functools
from typing import Any

from twinstep.base.nesting import flatten, map_structure
from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_tensor
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops.shape import concat, reshape
from twinstep.framework.tensor import Tensor
from twinstep.nn.functional.common import sequence_mask
from twinstep.nn.functional.dropouts import dropout
from twinstep.nn.functional.options import move_axis, require_rank, require_shape
from twinstep.nn.functional.recurrence import recurrence, time_steps, while_running
from twinstep.nn.layer.cells import (
    BuiltInCell,
    GRUCell,
    LSTMCell,
    SimpleRNNCell,
)
from twinstep.nn.layer.container import LayerList
from twinstep.nn.layer.layers import Layer
from twinstep.nn.parameter import AttrLike
from twinstep.tensor.convention import one_of

__all__ = ["GRU", "LSTM", "RNN", "BiRNN", "SimpleRNN"]


def _run_built_in(
    cell: BuiltInCell, inputs: Tensor, states: Any, lengths: Tensor | None, reverse: bool
) -> tuple[Any, Any]:
    require_rank(inputs, [3], type(cell).__name__)
    gates, first, weights = cell.operands(inputs, states)
    extras = weights if lengths is None else [*weights, lengths]
    outputs, *last = recurrence(
        gates,
        *first,
        *extras,
        mode=cell._mode,
        count=len(first),
        reverse=bool(reverse),
        ragged=lengths is not None,
    )
    return outputs, tuple(last) if len(last) > 1 else last[0]


def _run_steps(
    cell: Any, inputs: Any, states: Any, lengths: Tensor | None, reverse: bool, **kwargs: Any
) -> tuple[Any, Any]:
    if states is None:
        states = cell.get_initial_states(batch_ref=inputs, batch_dim_idx=1)
    order = -1 if reverse else 1
    slices = map_structure(lambda x: iter(time_steps(x)[::order]), inputs)
    outputs = []
    for time in range(len(flatten(inputs)[0]))[::order]:
        output, new = cell(map_structure(next, slices), states, **kwargs)
        outputs.append(output)
        if lengths is not None:
            new = map_structure(functools.partial(while_running, time, lengths), new, states)
        states = new
    if not outputs:
        raise op_error(ValueError, "RNN", "the sequences have no steps", *flatten(inputs))
    return map_structure(lambda *steps: as_tensor(steps), *outputs[::order]), states


def _run(
    cell: Any,
    inputs: Any,
    states: Any,
    sequence_length: Tensor | None,
    time_major: bool,
    reverse: bool,
    **kwargs: Any,
) -> tuple[Any, Any]:
    time_axis = 0 if time_major else 1
    inputs = map_structure(lambda x: move_axis(as_tensor(x), time_axis, 0), inputs)
    lengths = None if sequence_length is None else as_tensor(sequence_length)
    if lengths is not None:
        require_shape(lengths, flatten(inputs)[0]._type.shape[1:2], "sequence_length", "RNN")
    # A cell that nobody has changed or hooked needs no call for each step.
    plain = getattr(cell.forward, "__func__", None) is BuiltInCell.forward
    hooked = cell._forward_pre_hooks or cell._forward_post_hooks
    run: Any = _run_built_in if plain and not hooked else _run_steps
    outputs, states = run(cell, inputs, states, lengths, reverse, **kwargs)
    return map_structure(lambda x: move_axis(x, 0, time_axis), outputs), states


class RNN(Layer):
    """Runs a cell over sequences. Past a sequence's length its state stays as it is."""

    def __init__(self, cell: Layer, is_reverse: bool = False, time_major: bool = False) -> None:
        super().__init__()
        self.cell, self.is_reverse, self.time_major = cell, is_reverse, time_major

    def forward(
        self,
        inputs: Any,
        initial_states: Any = None,
        sequence_length: Tensor | None = None,
        **kwargs: Any,
    ) -> tuple[Any, Any]:
        """Return every step's outputs, and the last states."""
        settings = sequence_length, self.time_major, self.is_reverse
        return _run(self.cell, inputs, initial_states, *settings, **kwargs)


class BiRNN(Layer):
    """Runs one cell forwards and another backwards, and joins their outputs."""

    def __init__(self, cell_fw: Layer, cell_bw: Layer, time_major: bool = False) -> None:
        super().__init__()
        self.cell_fw, self.cell_bw, self.time_major = cell_fw, cell_bw, time_major

    def forward(
        self,
        inputs: Any,
        initial_states: Any = None,
        sequence_length: Tensor | None = None,
        **kwargs: Any,
    ) -> tuple[Any, Any]:
        """Return every step's outputs, and the pair of last states."""
        first, second = (None, None) if initial_states is None else initial_states
        settings = sequence_length, self.time_major
        forwards, first = _run(self.cell_fw, inputs, first, *settings, False, **kwargs)
        backwards, second = _run(self.cell_bw, inputs, second, *settings, True, **kwargs)
        joined = map_structure(lambda a, b: concat(a, b, axis=a.ndim - 1), forwards, backwards)
        return joined, (first, second)


class RNNBase(LayerList):
    """A stack of recurrent layers. Each cell's parameters also have names like `weight_ih_l0`."""

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        proj_size: int = 0,
    ) -> None:
        super().__init__()
        kinds: dict[str, Any] = {
            "LSTM": functools.partial(LSTMCell, proj_size=proj_size),
            "GRU": GRUCell,
            "RNN_TANH": SimpleRNNCell,
            "RNN_RELU": functools.partial(SimpleRNNCell, activation="relu"),
        }
        one_of(mode, tuple(kinds), "the kind of cell", type(self).__name__)
        one_of(direction, ("forward", "bidirect", "bidirectional"), "direction", mode)
        self.mode, self.input_size, self.hidden_size = mode, input_size, hidden_size
        self.num_layers, self.num_directions = num_layers, 1 if direction == "forward" else 2
        self.time_major, self.dropout, self.proj_size = time_major, dropout, proj_size
        self.state_components = 2 if mode == "LSTM" else 1
        attrs = {
            "weight_ih_attr": weight_ih_attr,
            "weight_hh_attr": weight_hh_attr,
            "bias_ih_attr": bias_ih_attr,
            "bias_hh_attr": bias_hh_attr,
        }
        names = [key.removesuffix("_attr") for key, attr in attrs.items() if attr is not False]
        for depth in range(num_layers):
            size = (proj_size or hidden_size) * self.num_directions if depth else input_size
            cells = [kinds[mode](size, hidden_size, **attrs) for _ in range(self.num_directions)]
            runner: Any = RNN if len(cells) == 1 else BiRNN
            self.append(runner(*cells, time_major=time_major))
            for cell, suffix in zip(cells, ("", "_reverse"), strict=False):
                for name in names:
                    self.add_parameter(f"{name}_l{depth}{suffix}", getattr(cell, name))

    def flatten_parameters(self) -> None:
        """Do nothing: the weights need no special layout."""

    def _first_states(self, initial_states: Any) -> list[Any]:
        """Split states of shape [layers * directions, batch, size] by layer."""
        if initial_states is None:
            return [None] * self.num_layers
        stacked = list(map(as_tensor, flatten(initial_states)))
        count = self.num_layers * self.num_directions
        for at, states in enumerate(stacked):
            require_shape(states, shape := (count, *states.shape[1:]), "the states", self.mode)
            stacked[at] = reshape(states, shape=shape)  # the first size may have been unknown
        cells = list(zip(*map(time_steps, stacked), strict=True))
        return (
            cells if self.num_directions == 1 else list(zip(cells[::2], cells[1::2], strict=True))
        )

    def forward(
        self, inputs: Tensor, initial_states: Any = None, sequence_length: Tensor | None = None
    ) -> tuple[Tensor, Any]:
        """Return the top layer's outputs, zero past each length, and every cell's last states."""
        last = []
        for depth, states in enumerate(self._first_states(initial_states)):
            if depth and self.training:
                inputs = dropout(inputs, self.dropout)
            inputs, states = self[depth](inputs, states, sequence_length)
            last += flatten(states)
        if sequence_length is not None:
            time_axis = 0 if self.time_major else 1
            inside = sequence_mask(sequence_length, inputs.shape[time_axis], "bool")
            inside = move_axis(reshape(inside, shape=(*inside._type.shape, 1)), 1, time_axis)
            inputs = ew.masked(inside, inputs)
        if self.state_components == 1:
            return inputs, as_tensor(last)
        return inputs, (as_tensor(last[::2]), as_tensor(last[1::2]))

    def extra_repr(self) -> str:
        """Show the sizes."""
        return f"{self.input_size}, {self.hidden_size}, num_layers={self.num_layers}"


class SimpleRNN(RNNBase):
    """A stack of Elman layers."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        activation: str = "tanh",
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        layout = input_size, hidden_size, num_layers, direction, time_major, dropout
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        super().__init__(f"RNN_{activation.upper()}", *layout, *attrs)
        self.activation = activation


class LSTM(RNNBase):
    """A stack of LSTM layers. Its states are a pair: hidden and cell."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        proj_size: int = 0,
        name: str | None = None,
    ) -> None:
        layout = input_size, hidden_size, num_layers, direction, time_major, dropout
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        super().__init__("LSTM", *layout, *attrs, proj_size)


class GRU(RNNBase):
    """A stack of GRU layers."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        layout = input_size, hidden_size, num_layers, direction, time_major, dropout
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        super().__init__("GRU", *layout, *attrs)

"""The arithmetic of the built-in recurrent cells, for one step and for a sequence.

`gates` is the input's share of a cell's gates, which one product gives for every step. The
weights are the recurrent one, transposed, its bias, and an LSTM's projection if it has one.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from twinstep.framework.operands import as_tensor, full
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops.activation import relu, sigmoid
from twinstep.framework.ops.batch_norm import along
from twinstep.framework.ops.fused import fused, unrolled
from twinstep.framework.ops.index import check_index, take
from twinstep.framework.ops.shape import broadcast_to, concat, iota, reshape, split
from twinstep.framework.tensor import Tensor
from twinstep.framework.types import TensorType
from twinstep.nn.functional.common import linear

__all__ = ["gather_tree"]


def _parts(gates: Tensor, count: int) -> tuple[Tensor, ...]:
    return split(gates, sizes=(gates._type.shape[-1] // count,) * count, axis=gates.ndim - 1)


@fused
def _lstm_gates(gates: Tensor, recurrent: Tensor, cell: Tensor) -> tuple[Tensor, ...]:
    admit, keep, candidate, show = _parts(gates + recurrent, 4)
    cell = sigmoid(keep) * cell + sigmoid(admit) * ew.tanh(candidate)
    return sigmoid(show) * ew.tanh(cell), cell


@fused
def _gru_gates(gates: Tensor, recurrent: Tensor, hidden: Tensor) -> Tensor:
    new, old = _parts(gates, 3), _parts(recurrent, 3)
    candidate = ew.tanh(new[2] + sigmoid(new[0] + old[0]) * old[2])
    return (hidden - candidate) * sigmoid(new[1] + old[1]) + candidate


def advance(
    mode: str, gates: Tensor, states: Sequence[Tensor], weights: Sequence[Tensor]
) -> tuple[Tensor, ...]:
    """Return the states after one step; the first is also the output."""
    recurrent = linear(states[0], weights[0], weights[1])
    if mode == "LSTM":
        hidden, cell = _lstm_gates(gates, recurrent, states[1])
        return hidden if len(weights) == 2 else hidden @ weights[2], cell
    if mode == "GRU":
        return (_gru_gates(gates, recurrent, states[0]),)
    return ((relu if mode == "RNN_RELU" else ew.tanh)(gates + recurrent),)


def time_steps(sequence: Tensor) -> list[Tensor]:
    """Return the slices of the first axis. Their gradients are joined by one op."""
    slices = split(sequence, sizes=(1,) * len(sequence), axis=0) if len(sequence) else ()
    return [reshape(step, shape=sequence._type.shape[1:]) for step in slices]


def while_running(time: int, lengths: Tensor, new: Tensor, old: Tensor) -> Tensor:
    """Return `new` in the rows whose sequences reach `time`, and `old` in the others."""
    return ew.where(along(lengths > time, 0, new.ndim), new, old)


def _sequence_types(*tensors: TensorType, count: int, **_: Any) -> tuple[TensorType, ...]:
    gates, *states = tensors[: count + 1]
    return gates.like((*gates.shape[:2], states[0].shape[-1])), *states


@unrolled(_sequence_types)
def recurrence(
    gates: Tensor, *others: Tensor, mode: str, count: int, reverse: bool, ragged: bool
) -> tuple[Tensor, ...]:
    """Return the outputs [time, batch, size] and the last states.

    `others` are `count` first states, the weights, and if `ragged` the sequences' lengths.
    """
    states, weights = others[:count], others[count : len(others) - ragged]
    order = -1 if reverse else 1
    outputs = []
    for time, step in list(enumerate(time_steps(gates)))[::order]:
        new = advance(mode, step, states, weights)
        outputs.append(new[0])
        if ragged:
            pairs = zip(new, states, strict=True)
            new = tuple(while_running(time, others[-1], *pair) for pair in pairs)
        states = new
    shape = (*gates._type.shape[:2], states[0]._type.shape[-1])
    joined = concat(*outputs[::order], axis=0) if outputs else full(shape, 0, gates.dtype)
    return reshape(joined, shape=shape), *states


def of_beams(x: Tensor, beams: Tensor) -> Tensor:
    """Return `x[n, beams[n, k]]` for each row n and beam k."""
    rows, width = x._type.shape[:2]
    flat = along(iota(size=rows), 0, 2) * width + check_index(beams, size=width, wrap=False)
    return take(reshape(x, shape=(rows * width, *x._type.shape[2:])), flat, axis=0)


def gather_tree(ids: Tensor, parents: Tensor) -> Tensor:
    """Return the tokens [time, batch, beam] on each last beam's path back through `parents`."""
    ids, parents = as_tensor(ids), as_tensor(parents)
    beams, path = broadcast_to(iota(size=ids.shape[2]), shape=ids._type.shape[1:]), []
    for tokens, sources in zip(time_steps(ids)[::-1], time_steps(parents)[::-1], strict=True):
        path.append(of_beams(tokens, beams))
        beams = of_beams(sources, beams)
    return as_tensor(path[::-1])

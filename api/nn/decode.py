"""Beam search over a recurrent cell. It reads values to stop, so a Program cannot hold it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from twinstep.base.nesting import flatten, map_structure
from twinstep.framework import dtypes
from twinstep.framework.arithmetic import where
from twinstep.framework.operands import as_tensor, astype, full, scalar
from twinstep.framework.ops.index import take
from twinstep.framework.ops.shape import iota, reshape
from twinstep.framework.tensor import Tensor
from twinstep.nn.functional.activation import log_softmax
from twinstep.nn.functional.options import move_axis
from twinstep.nn.functional.recurrence import gather_tree, of_beams

__all__ = ["BeamSearchDecoder", "dynamic_decode"]

_RULED_OUT = -1e9


class BeamSearchDecoder:
    """Keeps the `beam_size` likeliest continuations. Its tensors are [batch, beam, ...]."""

    tracks_own_finished = True

    class OutputWrapper(NamedTuple):
        """What one step chose."""

        scores: Tensor
        predicted_ids: Tensor
        parent_ids: Tensor

    class StateWrapper(NamedTuple):
        """Where each beam stands."""

        cell_states: Any
        log_probs: Tensor
        finished: Tensor
        lengths: Tensor

    def __init__(
        self,
        cell: Any,
        start_token: int,
        end_token: int,
        beam_size: int,
        embedding_fn: Callable[[Tensor], Any] | None = None,
        output_fn: Callable[[Any], Tensor] | None = None,
    ) -> None:
        self.cell, self.start_token, self.end_token = cell, start_token, end_token
        self.beam_size, self.embedding_fn, self.output_fn = beam_size, embedding_fn, output_fn

    @staticmethod
    def tile_beam_merge_with_batch(x: Tensor, beam_size: int) -> Tensor:
        """Repeat each row for every beam, as the cell needs its other inputs."""
        return take(x, iota(size=x.shape[0] * beam_size) // beam_size, axis=0)

    def _split(self, x: Tensor) -> Tensor:
        return reshape(x, shape=(x.shape[0] // self.beam_size, self.beam_size, *x.shape[1:]))

    def _embedded(self, tokens: Tensor) -> Any:
        return tokens if self.embedding_fn is None else self.embedding_fn(tokens)

    def initialize(self, initial_cell_states: Any) -> tuple[Any, StateWrapper, Tensor]:
        """Return the first inputs and states, and which beams have finished."""
        first = flatten(initial_cell_states)[0]
        shape = (first.shape[0], self.beam_size)
        cells = map_structure(
            lambda x: self._split(self.tile_beam_merge_with_batch(x, self.beam_size)),
            initial_cell_states,
        )
        # The beams are all alike, so only one may go on.
        log_probs = where(iota(size=self.beam_size) == 0, full(shape, 0, first.dtype), _RULED_OUT)
        finished = full(shape, False, dtypes.bool_)
        states = self.StateWrapper(cells, log_probs, finished, full(shape, 0, dtypes.int64))
        return self._embedded(full(shape, self.start_token, dtypes.int64)), states, finished

    def step(
        self, time: Tensor, inputs: Any, states: StateWrapper, **kwargs: Any
    ) -> tuple[OutputWrapper, StateWrapper, Any, Tensor]:
        """Return one step's outputs, the next states and inputs, and which beams have finished."""
        merged = map_structure(lambda x: x.flatten(0, 1), (inputs, states.cell_states))
        logits, cells = map_structure(self._split, tuple(self.cell(*merged, **kwargs)))
        chances = log_softmax(logits if self.output_fn is None else self.output_fn(logits))
        words = chances.shape[-1]
        only_end = where(iota(size=words) == self.end_token, scalar(0, chances.dtype), _RULED_OUT)
        chances = where(states.finished.unsqueeze(2), only_end, chances)
        scores, choices = (chances + states.log_probs.unsqueeze(2)).flatten(1).topk(self.beam_size)
        parents, tokens = choices // words, choices % words
        cells, finished, lengths = map_structure(
            lambda x: of_beams(x, parents), (cells, states.finished, states.lengths)
        )
        lengths = lengths + astype(~finished, lengths.dtype)
        finished = finished | (tokens == self.end_token)
        states = self.StateWrapper(cells, scores, finished, lengths)
        return self.OutputWrapper(scores, tokens, parents), states, self._embedded(tokens), finished

    def finalize(
        self, outputs: OutputWrapper, final_states: Any, sequence_lengths: Any
    ) -> tuple[Tensor, Any]:
        """Return the tokens on each surviving beam's path, and the states."""
        return gather_tree(outputs.predicted_ids, outputs.parent_ids), final_states


def dynamic_decode(
    decoder: Any,
    inits: Any = None,
    max_step_num: int | None = None,
    output_time_major: bool = False,
    impute_finished: bool = False,
    is_test: bool = False,
    return_length: bool = False,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Step `decoder` until everything has finished, or for `max_step_num + 1` steps.

    Returns the outputs and last states, and if asked the lengths. `impute_finished` freezes
    finished states. `is_test` is a hint about memory, which changes no result.
    """
    inputs, states, finished = decoder.initialize(inits)
    lengths, steps = full(finished._type.shape, 0, dtypes.int64), []
    for time in itertools.count() if max_step_num is None else range(max_step_num + 1):
        outputs, new, inputs, ended = decoder.step(as_tensor([time]), inputs, states, **kwargs)
        steps.append(outputs)
        if getattr(decoder, "tracks_own_finished", False):
            finished, lengths = ended, getattr(new, "lengths", lengths)
        else:
            if impute_finished:
                new = map_structure(functools.partial(_frozen, finished), states, new)
            finished, lengths = finished | ended, lengths + astype(~finished, dtypes.int64)
        states = new
        if finished.all():
            break
    outputs = map_structure(lambda *each: as_tensor(each), *steps)
    if hasattr(decoder, "finalize"):
        outputs, states = decoder.finalize(outputs, states, lengths)
    if not output_time_major:
        outputs = map_structure(lambda x: move_axis(x, 0, 1), outputs)
    return (outputs, states, lengths) if return_length else (outputs, states)


def _frozen(finished: Tensor, old: Tensor, new: Tensor) -> Tensor:
    shape = finished._type.shape + (1,) * (old.ndim - finished.ndim)
    return where(reshape(finished, shape=shape), old, new)

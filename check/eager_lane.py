"""Runs a subject eagerly, and undoes whatever it does to tensors from outside."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from twinstep.check.subject import Results, Subject, evaluate, random_like
from twinstep.eager.engine import EagerMode
from twinstep.framework import random
from twinstep.framework.context import using
from twinstep.framework.devices.placement import on_device
from twinstep.framework.dtypes import Array
from twinstep.framework.registry import Op
from twinstep.framework.tensor import Tensor
from twinstep.framework.types import CPU
from twinstep.framework.views import root_of


class Journal(EagerMode):
    """Eager mode that notes how it found each leaf, and each tensor that is written to."""

    def __init__(self) -> None:
        super().__init__()
        self.found: dict[int, tuple[Tensor, Any, Any, Any]] = {}
        self.calls: list[tuple[Op[Any], Any]] | None = None  # if set, each op with its result

    def note(self, tensor: Tensor) -> None:
        """Remember how the tensor was found. It starts without a gradient, as in a Program."""
        if id(tensor) not in self.found:
            self.found[id(tensor)] = (tensor, tensor._data, tensor._node, tensor._grad)
            tensor._grad = None

    def own(self, tensor: Tensor) -> Tensor:
        """Note a leaf, since a backward pass may change its gradient."""
        root = root_of(tensor)
        if root._node is not None and root._node.sink is not None and root._node.sink() is root:
            self.note(root)
        return super().own(tensor)

    def begin_write(self, tensor: Tensor) -> bool:
        """Note the tensor; holding its buffer keeps the write out of it."""
        self.note(tensor)
        return super().begin_write(tensor)

    def apply(
        self, op: Op[Any], tensors: Sequence[Tensor], attrs: dict[str, Any], overwrite: bool = False
    ) -> Any:
        """Call `op`, and log the call if asked to."""
        for tensor in tensors:
            if isinstance(tensor, Tensor):
                self.own(tensor)
        result = super().apply(op, tensors, attrs, overwrite)
        if self.calls is not None:
            self.calls.append((op, result))
        return result


@contextmanager
def undone(seed: int) -> Iterator[Journal]:
    """Run a block eagerly from a fixed random seed, and put every tensor back afterwards."""
    journal = Journal()
    try:
        with using(mode=journal, recording=True):
            random.set_seed(seed)
            yield journal
    finally:
        for tensor, *before in journal.found.values():
            tensor._data, tensor._node, tensor._grad = before


class EagerRun(NamedTuple):
    """The results, the upstream gradients used, and the last value of each noted tensor."""

    results: Results
    upstream: Results
    state: dict[Tensor, Array]


def run_eager(
    subject: Subject, calls: list[tuple[Op[Any], Any]] | None = None, device: str = CPU
) -> EagerRun:
    """Run the subject on the tape. Each op and its result is appended to `calls`."""
    rng = np.random.default_rng(subject.seed)
    upstream = dict(subject.upstream)

    def feed(name: str, result: Tensor | None) -> Tensor:
        if result is None:
            return on_device(journal.constant(subject.inputs[name]), device)
        if name not in upstream:
            upstream[name] = random_like(result.shape, result.dtype.numpy, rng)
        return on_device(journal.constant(upstream[name]), device)

    with undone(subject.seed) as journal, using(device=device):
        journal.calls = calls
        results: dict[str, Tensor] = {}
        for _ in range(subject.steps):
            evaluate(subject, feed, results)
        values = {label: journal.read(result) for label, result in results.items()}
        state = {tensor: tensor._data for tensor, *_ in journal.found.values()}
    return EagerRun(values, upstream, state)

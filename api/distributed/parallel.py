"""Data parallelism: every rank holds the model, and gradients are averaged after `backward`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from twinstep.distributed.collectives import ReduceOp, broadcast, reduced
from twinstep.distributed.world import get_world_size
from twinstep.framework import dtypes
from twinstep.framework.autograd import register_hook
from twinstep.framework.backward import AfterBackward
from twinstep.framework.context import context, using
from twinstep.framework.operands import as_tensor, full_like
from twinstep.framework.ops.shape import concat, reshape, split
from twinstep.framework.tensor import Tensor
from twinstep.nn.layer.layers import Layer


def _buckets(grads: Sequence[Tensor], capacity: float) -> list[list[int]]:
    """Group the positions of gradients of one dtype, `capacity` bytes or so to a group."""
    buckets: list[list[int]] = []
    filling: dict[object, tuple[list[int], int]] = {}
    for position, grad in enumerate(grads):
        bucket, used = filling.get(grad.dtype, ([], 0))
        if not bucket or used >= capacity:
            bucket, used = [], 0
            buckets.append(bucket)
        bucket.append(position)
        filling[grad.dtype] = bucket, used + grad.size * grad.dtype.itemsize
    return buckets


class _Averager(AfterBackward):
    """Averages the gradients of a model over the ranks, a bucket to a message."""

    def __init__(self, parameters: Sequence[Tensor], capacity: float) -> None:
        self.parameters, self.capacity = parameters, capacity
        self.enabled = True

    def finish(self) -> None:
        if not self.enabled:
            return
        parameters = [p for p in self.parameters if not p.stop_gradient]
        local = [p.grad for p in parameters]
        # A parameter that only some ranks used counts as zeros on the others. One that no rank
        # used must keep no gradient, so a flag for each travels too.
        grads = [
            full_like(p, 0) if g is None else g for p, g in zip(parameters, local, strict=True)
        ]
        grads.append(as_tensor([g is not None for g in local], dtypes.float32))
        for bucket in _buckets(grads, self.capacity):
            sizes = tuple(grads[at]._type.size for at in bucket)
            joined = concat(
                *(reshape(grads[at], shape=(grads[at]._type.size,)) for at in bucket), axis=0
            )
            parts = split(reduced(joined, ReduceOp.AVG), sizes=sizes, axis=0)
            for at, part in zip(bucket, parts, strict=True):
                grads[at] = reshape(part, shape=grads[at]._type.shape)
        used = grads.pop()
        for at, parameter in enumerate(parameters):
            if local[at] is not None or used[at] > 0:
                parameter.grad = grads[at]


class DataParallel(Layer):
    """Wraps `layers`: all ranks start from rank 0's state, and share the mean gradient.

    Gradients travel in buckets of `comm_buffer_size` megabytes. Unused parameters are always
    handled, whatever `find_unused_parameters` is.
    """

    def __init__(
        self, layers: Layer, *, comm_buffer_size: float = 25, find_unused_parameters: bool = False
    ) -> None:
        super().__init__()
        self._layers = layers
        parameters = [p for p in layers.parameters() if p.dtype.differentiable]
        self._averager = _Averager(parameters, comm_buffer_size * 2**20)
        if get_world_size() > 1:
            with context.mode.immediately(), using(recording=False):
                for tensor in layers.state_dict().values():
                    broadcast(tensor, 0)
                for parameter in parameters:  # frozen ones too, since they may thaw
                    frozen, parameter.stop_gradient = parameter.stop_gradient, False
                    register_hook(parameter, self._averager)
                    parameter.stop_gradient = frozen

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        """Call the wrapped layer."""
        return self._layers(*inputs, **kwargs)

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """Accumulate gradients locally; the first `backward` after the block averages them all."""
        before, self._averager.enabled = self._averager.enabled, False
        try:
            yield
        finally:
            self._averager.enabled = before

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """Return the wrapped layer's state, under its own keys."""
        return self._layers.state_dict(*args, **kwargs)

    def set_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """Load the wrapped layer's state."""
        return self._layers.set_state_dict(*args, **kwargs)

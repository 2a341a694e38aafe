"""Collective ops. They are ordinary ops, so they also run inside Programs and traced steps."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

import numpy as np

from twinstep.distributed.world import get_world_size, world
from twinstep.framework.context import context, using
from twinstep.framework.devices.placement import on_device
from twinstep.framework.dtypes import Array
from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_size
from twinstep.framework.ops.checks import require_dtype
from twinstep.framework.registry import Op, register_op
from twinstep.framework.tensor import Tensor, snapshot
from twinstep.framework.types import CPU, TensorType
from twinstep.framework.views import assign


class ReduceOp(enum.IntEnum):
    """How `all_reduce` combines the ranks' values."""

    SUM = 0
    MAX = 1
    MIN = 2
    PROD = 3
    AVG = 4


def _meet(call: str, x: Array) -> Array:
    """Check that every rank makes this call, and return `x` as MPI needs it."""
    world().meet(f"{call} of {x.dtype}{list(x.shape)}")
    return np.array(x, order="C", copy=None)


def _bytes(x: Array) -> Array:
    return x.reshape(-1).view(np.uint8)


def _all_gather(x: Array, *, ranks: int) -> Array:
    result = np.empty((ranks, *x.shape), x.dtype)
    world().comm.Allgather(_bytes(_meet("all_gather", x)), _bytes(result))
    return result


def _all_reduce_type(x: TensorType, *, how: str) -> TensorType:
    require_dtype({"AVG": "fc", "MAX": "bif", "MIN": "bif"}.get(how, "ifc"), x)
    return x


def _all_reduce(x: Array, *, how: str) -> Any:
    job = world()
    if how in ("MAX", "MIN"):  # MPI's own may drop a NaN
        return (np.max if how == "MAX" else np.min)(_all_gather(x, ranks=job.size), axis=0)
    result = np.empty(x.shape, x.dtype)
    combine = job.mpi.PROD if how == "PROD" else job.mpi.SUM
    job.comm.Allreduce(_meet(f"all_reduce {how}", x), result, combine)
    if how == "AVG":
        result /= job.size
    return result


def _broadcast(x: Array, *, src: int) -> Array:
    result = _meet(f"broadcast from {src}", x).copy()
    world().comm.Bcast(_bytes(result), src)
    return result


def _collective(
    name: str, shape: Callable[..., TensorType], kernel: Any, moves: bool
) -> Op[Tensor]:
    return register_op(name, shape, kernel, effectful=True, moves=moves)


_reduce_op = _collective("all_reduce", _all_reduce_type, _all_reduce, moves=False)
_broadcast_op = _collective("broadcast", lambda x, *, src: x, _broadcast, moves=True)
_gather_op = _collective(
    "all_gather", lambda x, *, ranks: x.like((ranks, *x.shape)), _all_gather, moves=True
)


def _through_host(op: Op[Tensor], x: Tensor, **attrs: Any) -> Tensor:
    """Apply a collective, untracked. MPI is given host memory only."""
    if not isinstance(x, Tensor):
        raise op_error(TypeError, op.name, f"expected a Tensor, not {type(x).__name__}")
    return on_device(op(on_device(snapshot(x, tracked=False), CPU), **attrs), x._type.device)


def _refuse_options(op: str, group: object, sync_op: bool = True) -> None:
    if group is not None or not sync_op:
        raise op_error(NotImplementedError, op, "group and sync_op=False are not supported")


def reduced(x: Tensor, op: ReduceOp) -> Tensor:
    """Return `x` combined over all ranks."""
    return _through_host(_reduce_op, x, how=op.name)


def all_reduce(
    tensor: Tensor, op: int = ReduceOp.SUM, group: None = None, sync_op: bool = True
) -> None:
    """Combine `tensor` over all ranks, in place."""
    _refuse_options("all_reduce", group, sync_op)
    if get_world_size() > 1:
        with using(recording=False):
            assign(tensor, reduced(tensor, ReduceOp(op)))


def broadcast(tensor: Tensor, src: int, group: None = None, sync_op: bool = True) -> None:
    """Give `tensor`, on every rank, the value that it has on rank `src`."""
    _refuse_options("broadcast", group, sync_op)
    if not 0 <= (source := as_size(src, "broadcast")) < get_world_size():
        raise op_error(ValueError, "broadcast", f"there is no rank {src} of {get_world_size()}")
    if get_world_size() > 1:
        with using(recording=False):
            assign(tensor, _through_host(_broadcast_op, tensor, src=source))


def all_gather(
    tensor_list: list[Tensor], tensor: Tensor, group: None = None, sync_op: bool = True
) -> None:
    """Fill `tensor_list` with every rank's `tensor`, in the order of the ranks."""
    _refuse_options("all_gather", group, sync_op)
    ranks = get_world_size()
    parts = _through_host(_gather_op, tensor, ranks=ranks) if ranks > 1 else [tensor]
    tensor_list[:] = [snapshot(part, tracked=False) for part in parts]


def barrier(group: None = None) -> None:
    """Wait until every rank has come here."""
    _refuse_options("barrier", group)
    if get_world_size() > 1:
        _broadcast_op(context.mode.constant(np.array(False)), src=0)

"""Training on several processes and machines, over MPI. Start a job with `mpiexec -n N`."""

from twinstep.distributed.collectives import ReduceOp, all_gather, all_reduce, barrier, broadcast
from twinstep.distributed.parallel import DataParallel
from twinstep.distributed.world import (
    ParallelEnv,
    get_rank,
    get_world_size,
    init_parallel_env,
    is_initialized,
)

__all__ = [
    "DataParallel",
    "ParallelEnv",
    "ReduceOp",
    "all_gather",
    "all_reduce",
    "barrier",
    "broadcast",
    "get_rank",
    "get_world_size",
    "init_parallel_env",
    "is_initialized",
]

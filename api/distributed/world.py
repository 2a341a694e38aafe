"""The job's processes, and the checks that make a job fail rather than hang."""

from __future__ import annotations

import atexit
import functools
import os
import sys
import zlib
from typing import Any

import numpy as np

from twinstep.framework.extras import require

_LAUNCHER_VARIABLES = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")
_EXIT = "the end of the program"


class _World:
    """The communicator of all ranks, for as long as the process lives."""

    def __init__(self) -> None:
        self.mpi = require("mpi4py.MPI", "distributed")
        self.comm = self.mpi.COMM_WORLD.Dup()  # apart from the user's own MPI calls
        self.rank: int = self.comm.Get_rank()
        self.size: int = self.comm.Get_size()
        if self.size > 1:
            self._report = sys.excepthook
            sys.excepthook = self._fail
            atexit.register(self._leave, os.getpid())

    def meet(self, call: str) -> None:
        """Wait for the other ranks, and raise unless each has come to make the same `call`."""
        codes = np.empty(self.size, np.int64)
        self.comm.Allgather(np.array([zlib.crc32(call.encode())], np.int64), codes)
        if len(set(codes.tolist())) > 1:
            ranks = (f"rank {rank} is at {at}" for rank, at in enumerate(self.comm.allgather(call)))
            raise RuntimeError(f"the ranks are out of step: {'; '.join(ranks)}")

    def _fail(self, *error: Any) -> None:
        print(f"rank {self.rank} failed:", file=sys.stderr)
        self._report(*error)
        sys.stdout.flush()
        sys.stderr.flush()
        self.comm.Abort(1)

    def _leave(self, pid: int) -> None:
        if os.getpid() == pid and not self.mpi.Is_finalized():
            try:
                self.meet(_EXIT)
            except RuntimeError:
                self._fail(*sys.exc_info())


world = functools.cache(_World)


def init_parallel_env() -> None:
    """Join the job. From then on an uncaught error in one rank ends all of them."""
    world()


def is_initialized() -> bool:
    """Tell whether this process has joined a job."""
    return world.cache_info().currsize > 0


def _in_job() -> bool:
    return is_initialized() or any(name in os.environ for name in _LAUNCHER_VARIABLES)


class ParallelEnv:
    """This process's place in the job, as older Paddle code asks for it."""

    def __init__(self) -> None:
        self.rank = self.local_rank = get_rank()
        self.world_size = self.nranks = get_world_size()


def get_rank() -> int:
    """Return this process's number, which is 0 outside a job."""
    return world().rank if _in_job() else 0


def get_world_size() -> int:
    """Return the number of processes, which is 1 outside a job."""
    return world().size if _in_job() else 1

"""The DataLoader: batches of tensors from a dataset."""

from __future__ import annotations

import itertools
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from twinstep.framework.context import context
from twinstep.framework.errors import op_error
from twinstep.framework.tensor import Tensor
from twinstep.io.collate import as_tensors, default_collate_fn, own_arrays, values_of
from twinstep.io.datasets import IterableDataset, Subset, TensorDataset
from twinstep.io.samplers import BatchSampler, batch_count, in_batches, positive
from twinstep.io.workers import Exhausted, Fetch, Worker, WorkerInfo, fetch_in_turn


def _gathered(dataset: Any, indices: Sequence[Any]) -> Any:
    """Return the default batch at `indices`, in one gather a field where the dataset allows."""
    getter = getattr(type(dataset), "__getitem__", None)
    if getter is Subset.__getitem__:
        return _gathered(dataset.dataset, [dataset.indices[index] for index in indices])
    if getter is TensorDataset.__getitem__:
        columns, rows = list(map(values_of, dataset.tensors)), np.asarray(indices)
        if all(type(column) is np.ndarray for column in columns):
            # `take` is the faster, but would first copy the whole of a strided array.
            return [x.take(rows, 0) if x.flags.c_contiguous else x[rows] for x in columns]
    return default_collate_fn([dataset[index] for index in indices])


def _refuse(wrong: bool, problem: str) -> None:
    if wrong:
        raise op_error(ValueError, "DataLoader", problem)


def _close(workers: list[Worker]) -> None:
    while workers:
        workers.pop().close()


class DataLoader:
    """Yields batches of `dataset` as tensors, in lists and dicts shaped like a sample.

    `batch_size=None` yields single samples. With `num_workers`, forked processes work ahead, and
    the order stays the same. With `return_list=False` a batch is a feed for `feed_list`.
    `use_buffer_reader`, `reader_buffer_size` and `use_shared_memory` are hints about speed.
    """

    def __init__(
        self,
        dataset: Any,
        feed_list: Sequence[Tensor] | None = None,
        places: object = None,
        return_list: bool = True,
        batch_sampler: Iterable[Sequence[int]] | None = None,
        batch_size: int | None = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        collate_fn: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        use_buffer_reader: bool = True,
        reader_buffer_size: int = 2,
        prefetch_factor: int = 2,
        use_shared_memory: bool = True,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        persistent_workers: bool = False,
    ) -> None:
        self._streams = isinstance(dataset, IterableDataset)
        sampled = batch_sampler is not None
        _refuse(self._streams and (shuffle or sampled), "a stream cannot be shuffled or sampled")
        _refuse(
            sampled and (batch_size != 1 or shuffle or drop_last),
            "batch_sampler already sets batch_size, shuffle and drop_last",
        )
        _refuse(num_workers < 0 or timeout < 0, "num_workers and timeout must be at least 0")
        _refuse(isinstance(places, list | tuple) and len(places) > 1, "only one place is supported")
        if batch_size is not None:
            batch_size = positive(batch_size, "batch_size", "DataLoader")
        if batch_sampler is None and not self._streams:
            batch_sampler = BatchSampler(dataset, None, shuffle, batch_size or 1, drop_last)
        self.dataset, self.collate_fn = dataset, collate_fn
        self.batch_sampler: Any = batch_sampler
        self.batch_size, self.drop_last = batch_size, drop_last
        self.feed_list, self.return_list, self.places = feed_list, return_list, places
        self.num_workers, self.timeout, self.worker_init_fn = num_workers, timeout, worker_init_fn
        self.prefetch_factor = positive(prefetch_factor, "prefetch_factor", "DataLoader")
        self._persistent = persistent_workers
        self._idle: list[Worker] = []
        weakref.finalize(self, _close, self._idle)

    def __len__(self) -> int:
        if self._streams:
            return batch_count(len(self.dataset), self.batch_size or 1, self.drop_last)
        return len(self.batch_sampler)

    def __bool__(self) -> bool:
        return self._streams or len(self) > 0

    def __call__(self) -> Iterator[Any]:
        """Start an epoch, as `iter` does."""
        return iter(self)

    def __iter__(self) -> Iterator[Any]:
        batches = map(as_tensors, self._from_workers() if self.num_workers else self._made_here())
        if self.return_list or self.feed_list is None:
            return batches
        names = [variable.name for variable in self.feed_list]
        listed = (batch if isinstance(batch, list) else [batch] for batch in batches)
        return ([dict(zip(names, batch, strict=True))] for batch in listed)

    def _requests(self) -> Iterable[Any]:
        return itertools.repeat(None) if self._streams else self.batch_sampler

    def _collated(self, samples: list[Any]) -> Any:
        if self.batch_size is None:
            return own_arrays(self.collate_fn(samples[0]) if self.collate_fn else samples[0])
        if self.collate_fn is None:
            return default_collate_fn(samples)
        return own_arrays(self.collate_fn(samples))

    def _begin_epoch(self) -> Fetch:
        if not self._streams:
            return self._indexed
        groups = in_batches(self.dataset, self.batch_size or 1, self.drop_last)

        def fetch(request: None) -> Any:
            if (samples := next(groups, None)) is None:
                raise Exhausted
            return self._collated(samples)

        return fetch

    def _indexed(self, indices: Sequence[int]) -> Any:
        if self.collate_fn is None and self.batch_size is not None:
            return _gathered(self.dataset, indices)
        return self._collated([self.dataset[index] for index in indices])

    def _made_here(self) -> Iterator[Any]:
        fetch = self._begin_epoch()
        for request in self._requests():
            try:
                with context.mode.immediately():
                    batch = fetch(request)
            except Exhausted:
                return
            yield batch

    def _from_workers(self) -> Iterator[Any]:
        workers, self._idle[:] = list(self._idle), []
        try:
            seed = int(np.random.randint(sys.maxsize, dtype=np.int64))
            for number in range(len(workers), self.num_workers):
                info = WorkerInfo(number, self.num_workers, self.dataset, seed + number)
                depth, initialise = self.prefetch_factor, self.worker_init_fn
                workers.append(Worker(info, depth, self._begin_epoch, initialise))
            yield from fetch_in_turn(workers, self._requests(), self.prefetch_factor, self.timeout)
            if self._persistent and not self._idle:
                self._idle[:], workers = workers, []
        finally:
            _close(workers)

"""Samplers give the order of a dataset's indices.

As in Paddle, shuffling draws from `numpy.random`, so one NumPy seed gives one order in both.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

import numpy as np

from twinstep.framework.errors import op_error
from twinstep.io.datasets import IterableDataset, seeded_order

T = TypeVar("T")


def positive(value: int, what: str, op: str) -> int:
    """Return a count that must be at least 1."""
    if not hasattr(value, "__index__") or value < 1:
        raise op_error(ValueError, op, f"{what} must be a positive integer, not {value!r}")
    return operator.index(value)


def in_batches(items: Iterable[T], size: int, drop_last: bool) -> Iterator[list[T]]:
    """Yield lists of `size` items, and unless `drop_last` a shorter one at the end."""
    stream = iter(items)
    while len(batch := list(itertools.islice(stream, size))) >= (size if drop_last else 1):
        yield batch


def batch_count(items: int, size: int, drop_last: bool) -> int:
    """Return how many batches `in_batches` makes of so many items."""
    return (items if drop_last else items + size - 1) // size


class Sampler(Generic[T]):
    """Base class: a subclass defines `__iter__`, and `__len__` if it can."""

    def __init__(self, data_source: Any = None) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[T]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")


class SequenceSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        super().__init__(data_source)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """`num_samples` indices at random, or taken from the iterator `generator`."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Iterator[int] | None = None,
    ) -> None:
        super().__init__(data_source)
        self.replacement, self._num_samples, self.generator = replacement, num_samples, generator
        if num_samples is not None:
            positive(num_samples, "num_samples", "RandomSampler")
            if num_samples > len(data_source) and not replacement:
                problem = f"cannot draw {num_samples} of {len(data_source)} without replacement"
                raise op_error(ValueError, "RandomSampler", problem)

    @property
    def num_samples(self) -> int:
        """How many indices one pass gives."""
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        if self.generator is not None:
            return itertools.islice(self.generator, len(self))
        drawn: list[int] = np.random.choice(
            len(self.data_source), len(self), self.replacement
        ).tolist()
        return iter(drawn)

    def __len__(self) -> int:
        return self.num_samples


class WeightedRandomSampler(Sampler[int]):
    """Draws index `i` in proportion to `weights[i]`: `num_samples` times for each row."""

    def __init__(self, weights: Any, num_samples: int, replacement: bool = True) -> None:
        self.weights, self.replacement = weights, replacement
        self.num_samples = positive(num_samples, "num_samples", "WeightedRandomSampler")

    def _rows(self) -> np.ndarray[Any, Any]:
        return np.atleast_2d(np.asarray(self.weights, np.float64))

    def __iter__(self) -> Iterator[int]:
        for row in self._rows():
            if not (row.min() >= 0 and 0 < row.sum() < np.inf):
                problem = "the weights must be finite, at least 0 and not all 0"
                raise op_error(ValueError, "WeightedRandomSampler", problem)
            chances = row / row.sum()
            drawn = np.random.choice(len(row), self.num_samples, self.replacement, chances)
            yield from drawn.tolist()

    def __len__(self) -> int:
        return self.num_samples * len(self._rows())


class SubsetRandomSampler(Sampler[int]):
    """The given indices, in an order that follows `twinstep.seed`."""

    def __init__(self, indices: Sequence[int]) -> None:
        self.indices = indices

    def __iter__(self) -> Iterator[int]:
        return (self.indices[at] for at in seeded_order(len(self)))

    def __len__(self) -> int:
        return len(self.indices)


class BatchSampler(Sampler[list[int]]):
    """Lists of indices: those of `sampler`, or else all of `dataset`."""

    def __init__(
        self,
        dataset: Sized | None = None,
        sampler: Iterable[int] | None = None,
        shuffle: bool = False,
        batch_size: int = 1,
        drop_last: bool = False,
    ) -> None:
        if (dataset is None) == (sampler is None) or (shuffle and dataset is None):
            problem = "give either a dataset, which may be shuffled, or a sampler"
            raise op_error(ValueError, "BatchSampler", problem)
        if isinstance(dataset, IterableDataset):
            raise op_error(ValueError, "BatchSampler", "an IterableDataset has no indices")
        if dataset is not None:
            sampler = RandomSampler(dataset) if shuffle else SequenceSampler(dataset)
        self.sampler: Any = sampler
        self.batch_size = positive(batch_size, "batch_size", "BatchSampler")
        self.shuffle, self.drop_last = shuffle, drop_last

    def __iter__(self) -> Iterator[list[int]]:
        return in_batches(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return batch_count(len(self.sampler), self.batch_size, self.drop_last)


class DistributedBatchSampler(BatchSampler):
    """One process's share of the batches. The first samples repeat to make the shares equal."""

    def __init__(
        self,
        dataset: Sized,
        batch_size: int,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
    ) -> None:
        from twinstep import distributed  # loaded only by those who use it

        self.dataset, self.shuffle, self.drop_last, self.epoch = dataset, shuffle, drop_last, 0
        self.batch_size = positive(batch_size, "batch_size", "DistributedBatchSampler")
        self.nranks = distributed.get_world_size() if num_replicas is None else num_replicas
        self.local_rank = distributed.get_rank() if rank is None else rank
        if not 0 <= self.local_rank < self.nranks:
            problem = f"rank {self.local_rank} is not in [0, {self.nranks})"
            raise op_error(ValueError, "DistributedBatchSampler", problem)
        self.num_samples = batch_count(len(dataset), self.nranks, drop_last=False)
        self.total_size = self.num_samples * self.nranks

    def set_epoch(self, epoch: int) -> None:
        """Set the seed of the next shuffle, which all processes must share."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[list[int]]:
        indices = np.resize(np.arange(len(self.dataset)), self.total_size)
        if self.shuffle:
            np.random.RandomState(self.epoch).shuffle(indices)
            self.epoch += 1
        joint_size = self.batch_size * self.nranks
        for joint in in_batches(indices.tolist(), joint_size, self.drop_last):
            share = len(joint) // self.nranks
            yield joint[self.local_rank * share : (self.local_rank + 1) * share]

    def __len__(self) -> int:
        return batch_count(self.num_samples, self.batch_size, self.drop_last)

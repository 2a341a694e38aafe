"""Datasets, and ways to combine and divide them."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from twinstep.framework import dtypes
from twinstep.framework.context import context
from twinstep.framework.errors import op_error
from twinstep.framework.random import uniform

T = TypeVar("T")


class Dataset(Generic[T]):
    """Base class of datasets with `__getitem__` and `__len__`."""

    def __getitem__(self, idx: int) -> T:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")


class IterableDataset(Dataset[T]):
    """Base class of streams, which define `__iter__`."""

    def __iter__(self) -> Iterator[T]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")

    def __len__(self) -> int:
        raise TypeError(f"{type(self).__name__} is a stream, which has no length")

    def __bool__(self) -> bool:
        return True


def _require_equal_lengths(parts: Sequence[Any], op: str) -> None:
    if len(set(map(len, parts))) != 1:
        raise op_error(ValueError, op, f"expected parts of one length, not {list(map(len, parts))}")


class TensorDataset(Dataset[tuple[Any, ...]]):
    """Samples are the rows of several tensors or arrays. A DataLoader gathers whole batches."""

    def __init__(self, tensors: Sequence[Any]) -> None:
        _require_equal_lengths(tensors, "TensorDataset")
        self.tensors = tensors

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class ComposeDataset(Dataset[tuple[Any, ...]]):
    """Puts the fields of equally long datasets side by side."""

    def __init__(self, datasets: Iterable[Dataset[Any]]) -> None:
        self.datasets = list(datasets)
        _require_equal_lengths(self.datasets, "ComposeDataset")

    def __getitem__(self, idx: int) -> tuple[Any, ...]:
        samples = (dataset[idx] for dataset in self.datasets)
        fields = (each if isinstance(each, list | tuple) else [each] for each in samples)
        return tuple(itertools.chain.from_iterable(fields))

    def __len__(self) -> int:
        return len(self.datasets[0])


class ChainDataset(IterableDataset[T]):
    """One stream after another."""

    def __init__(self, datasets: Iterable[IterableDataset[T]]) -> None:
        self.datasets = list(datasets)

    def __iter__(self) -> Iterator[T]:
        return itertools.chain.from_iterable(self.datasets)


class ConcatDataset(Dataset[T]):
    """One dataset after another."""

    def __init__(self, datasets: Iterable[Dataset[T]]) -> None:
        self.datasets = list(datasets)
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, idx: int) -> T:
        idx = range(len(self))[idx]
        part = bisect.bisect_right(self.cumulative_sizes, idx)
        return self.datasets[part][idx - (self.cumulative_sizes[part - 1] if part else 0)]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1] if self.datasets else 0


class Subset(Dataset[T]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[T], indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, idx: int) -> T:
        return self.dataset[self.indices[idx]]

    def __len__(self) -> int:
        return len(self.indices)


def seeded_order(count: int) -> list[int]:
    """Return a permutation that follows `twinstep.seed`."""
    with context.mode.immediately():
        order: list[int] = np.argsort(uniform((count,), dtypes.float64).numpy()).tolist()
    return order


def random_split(
    dataset: Dataset[T], lengths: Sequence[float], generator: None = None
) -> list[Subset[T]]:
    """Divide `dataset` at random. `lengths` are counts, or fractions that add up to 1."""
    if generator is not None:
        raise op_error(NotImplementedError, "random_split", "use twinstep.seed, not a generator")
    total = len(dataset)
    counts = list(map(int, lengths))
    if math.isclose(sum(lengths), 1):
        counts = [math.floor(total * fraction) for fraction in lengths]
        for spare in range(total - sum(counts)):
            counts[spare % len(counts)] += 1
    if sum(counts) != total or min(counts, default=0) < 0:
        problem = f"lengths {list(lengths)} do not divide a dataset of {total} samples"
        raise op_error(ValueError, "random_split", problem)
    order = seeded_order(total)
    bounds = itertools.pairwise([0, *itertools.accumulate(counts)])
    return [Subset(dataset, order[start:end]) for start, end in bounds]

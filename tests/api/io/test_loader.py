import multiprocessing
import os
import threading

import numpy as np
import pytest

import twinstep as ts
from twinstep import io


class Samples(io.Dataset):
    def __init__(self, sample=lambda i: i, length=7):
        self.sample, self.length = sample, length

    def __getitem__(self, index):
        return self.sample(index)

    def __len__(self):
        return self.length


class Stream(io.IterableDataset):
    def __iter__(self):
        info = io.get_worker_info()
        return iter(range(7) if info is None else range(info.id, 7, info.num_workers))


def listed(loader):
    return [batch.tolist() for batch in loader]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("drop_last", [False, True])
def test_batches_keep_the_shape_of_a_sample(workers, drop_last):
    data = Samples(lambda i: {"x": ts.full([2], i), "rest": (i, str(i), np.uint8([i]))})
    loader = io.DataLoader(data, batch_size=3, drop_last=drop_last, num_workers=workers)
    batches = list(loader())
    assert len(batches) == len(loader) == (2 if drop_last else 3)
    numbers, names, codes = batches[1]["rest"]
    assert batches[1]["x"].tolist() == [[3, 3], [4, 4], [5, 5]]
    assert (numbers.dtype, codes.dtype, codes.shape) == (ts.int64, ts.uint8, [3, 1])
    assert names == ["3", "4", "5"]


@pytest.mark.parametrize("workers", [0, 2])
def test_shuffling_follows_numpys_seed_and_differs_between_epochs(workers):
    loader = io.DataLoader(Samples(length=40), batch_size=40, shuffle=True, num_workers=workers)
    np.random.seed(0)
    first, second = listed(loader), listed(loader)
    np.random.seed(0)
    assert listed(loader) == first != second
    assert sorted(first[0]) == list(range(40))


def test_whole_batch_gathers_match_single_samples():
    rows = np.arange(24.0).reshape(4, 6).T
    data = io.Subset(io.TensorDataset([ts.to_tensor(rows), rows[::-1]]), [5, 0, 3])
    ((first, second),) = io.DataLoader(data, batch_size=3)
    assert first.tolist() == rows[[5, 0, 3]].tolist() == [data[i][0].tolist() for i in range(3)]
    assert second.tolist() == rows[[0, 5, 2]].tolist()

    class Doubled(io.TensorDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)[0] * 2

    assert listed(io.DataLoader(Doubled([ts.arange(2)]), batch_size=2)) == [[0, 2]]


@pytest.mark.parametrize("options", [{"batch_size": None}, {"collate_fn": lambda batch: batch[0]}])
def test_a_batch_shares_nothing_with_a_reused_buffer(options):
    buffer = np.zeros(1)
    data = Samples(lambda i: np.add(buffer, 1, out=buffer), length=3)
    assert listed(list(io.DataLoader(data, **options))) == [[1], [2], [3]]


def test_streams():
    assert listed(io.DataLoader(Stream(), batch_size=3)) == [[0, 1, 2], [3, 4, 5], [6]]
    loader = io.DataLoader(Stream(), batch_size=3, num_workers=2, persistent_workers=True)
    assert listed(loader) == listed(loader) == [[0, 2, 4], [1, 3, 5], [6]]
    assert list(io.ChainDataset([Stream(), Stream()])) == [*range(7)] * 2


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_last_only_as_long_as_they_should(persistent):
    before = set(multiprocessing.active_children())
    data = Samples(lambda i: os.getpid(), length=4)
    loader = io.DataLoader(data, num_workers=2, persistent_workers=persistent)
    assert (listed(loader) == listed(loader)) is persistent
    next(iter(loader))  # an epoch that is left early
    assert len(listed(loader)) == 4
    del loader
    assert set(multiprocessing.active_children()) <= before


def test_each_worker_has_its_own_random_numbers():
    data = Samples(lambda i: np.float64([np.random.rand(), ts.rand([]).item()]), length=4)
    loader = io.DataLoader(data, num_workers=2)
    assert len(np.unique([listed(loader), listed(loader)])) == 16


@pytest.mark.parametrize(
    ("sample", "timeout", "error", "message"),
    [
        (lambda i: {}["absent"], 0, KeyError, "(?s)absent.*worker 0"),
        (lambda i: os._exit(3), 0, RuntimeError, "died with exit code 3"),
        (lambda i: threading.Event().wait(), 0.05, TimeoutError, "gave no batch"),
    ],
)
def test_a_workers_failure_reaches_the_loop(sample, timeout, error, message):
    with pytest.raises(error, match=message):
        list(io.DataLoader(Samples(sample), num_workers=1, timeout=timeout))


def test_feeding_a_program():
    ts.enable_static()
    with ts.static.program_guard(program := ts.static.Program()):
        x = ts.static.data("x", [-1], "int64")
        total = x.sum()
    loader = io.DataLoader(Samples(), [x], return_list=False, batch_size=4)
    assert [ts.static.Executor().run(program, feed, total)[0] for feed in loader] == [6, 15]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: list(io.DataLoader(Samples(np.ones), batch_size=2)), r"\(0,\), \(1,\).*pads"),
        (lambda: io.DataLoader(Samples(), batch_size=0), "positive integer"),
        (lambda: io.DataLoader(Stream(), shuffle=True), "cannot be shuffled"),
        (lambda: io.DataLoader(Samples(), batch_sampler=[[0]], batch_size=2), "already sets"),
        (lambda: io.TensorDataset([np.ones(2), np.ones(3)]), "one length"),
        (lambda: io.random_split(Samples(), [3, 3]), "do not divide"),
        (lambda: io.RandomSampler(Samples(), num_samples=8), "without replacement"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("lengths", [[4, 3], [0.5, 0.5]])
def test_random_split_partitions_and_follows_the_seed(lengths):
    splits = []
    for _ in range(2):
        ts.seed(1)
        splits.append([list(part.indices) for part in io.random_split(Samples(), lengths)])
    first, second = splits[0]
    assert splits[0] == splits[1]
    assert (len(first), sorted(first + second)) == (4, list(range(7)))


def test_combined_datasets_and_samplers():
    joined = io.ConcatDataset([Samples(length=2), Samples(length=0), Samples(str, 3)])
    assert [joined[i] for i in (1, 2, -1)] == [1, "0", "2"]
    assert io.ComposeDataset([Samples(), Samples(lambda i: (i, -i))])[2] == (2, 2, -2)
    assert set(io.WeightedRandomSampler([0, 5, 0, 1], 200)) == {1, 3}
    assert sorted(io.SubsetRandomSampler([9, 4, 6])) == [4, 6, 9]
    shares = [list(io.DistributedBatchSampler(Samples(), 3, 2, rank)) for rank in (0, 1)]
    assert shares == [[[0, 1, 2], [6]], [[3, 4, 5], [0]]]
    assert list(ts.batch(lambda: range(3), 2)()) == [[0, 1], [2]]

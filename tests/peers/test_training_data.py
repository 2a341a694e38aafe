"""Data loading, metrics, summaries and files against real Paddle."""

import numpy as np
import paddle
import pytest

import twinstep as ts

BOTH_WAYS = pytest.mark.parametrize(
    ("writer", "reader"), [(ts, paddle), (paddle, ts)], ids=["out", "in"]
)


def plain(value):
    """Describe a structure of either framework's tensors, so that two can be compared."""
    if isinstance(value, ts.Tensor | paddle.Tensor):
        dtype = str(value.dtype).split(".")[1]
        wide = value.astype("float32") if dtype == "bfloat16" else value
        return "tensor", dtype, list(value.shape), wide.numpy().tolist()
    if isinstance(value, np.ndarray):
        return "array", value.dtype.name, value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return type(value)(map(plain, value)) if isinstance(value, list | tuple) else value


def assert_alike(make):
    results = []
    for pd in (ts, paddle):
        np.random.seed(3)
        results.append(plain(make(pd)))
    assert results[0] == results[1]


def dataset_of(pd, sample):
    class Samples(pd.io.Dataset):
        def __len__(self):
            return 7

        def __getitem__(self, index):
            return sample(index)

    return Samples()


SAMPLES = {
    "array": lambda i: np.full(2, i, "float32"),
    "pair": lambda i: (np.full((1, 2), i, "uint8"), i),
    "numbers": lambda i: [i / 2, np.float32(i), np.array(i, "int32")],
    "dict": lambda i: {"x": np.ones(1) * i, "text": str(i), "more": (i, i + 1)},
}


@pytest.mark.parametrize("kind", SAMPLES)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": 3, "shuffle": True},
        {"batch_size": 3, "drop_last": True, "num_workers": 2},
    ],
)
def test_loader(kind, options):
    def epoch(pd):
        loader = pd.io.DataLoader(dataset_of(pd, SAMPLES[kind]), **options)
        return len(loader), list(loader)

    assert_alike(epoch)


def test_tensor_dataset_and_collate_fn():
    def epochs(pd):
        data = pd.io.TensorDataset([pd.arange(10.0).reshape([5, 2]), pd.arange(5)])
        samples = dataset_of(pd, SAMPLES["array"])
        return [
            list(pd.io.DataLoader(pd.io.Subset(data, [4, 0, 2]), batch_size=2, shuffle=True)),
            list(pd.io.DataLoader(samples, batch_size=4, collate_fn=lambda b: (sum(b), len(b)))),
            list(pd.io.DataLoader(samples, batch_size=None)),
        ]

    assert_alike(epochs)


def test_samplers():
    def orders(pd):
        data = dataset_of(pd, int)
        samplers = [
            pd.io.RandomSampler(data, num_samples=4),
            pd.io.RandomSampler(data, replacement=True, num_samples=9),
            pd.io.WeightedRandomSampler(np.array([0.1, 0.6, 0.0, 0.3]), 8),
            pd.io.BatchSampler(sampler=pd.io.SequenceSampler(data), batch_size=3),
            pd.io.DistributedBatchSampler(data, 2, 3, 1, shuffle=True),
            pd.io.DistributedBatchSampler(data, 3, 2, 1, drop_last=True),
        ]
        parts = pd.io.random_split(data, [0.5, 0.3, 0.2])
        return [(len(each), list(each), list(each)) for each in samplers], list(map(len, parts))

    assert_alike(orders)


def test_metrics():
    rng = np.random.default_rng(0)
    scores = rng.uniform(size=(3, 40, 5)).astype("float32")
    labels = rng.integers(0, 5, (3, 40, 1))
    results = []
    for pd in (ts, paddle):
        top, values = pd.metric.Accuracy((1, 3)), []
        binary = [pd.metric.Precision(), pd.metric.Recall(), pd.metric.Auc(num_thresholds=31)]
        for x, y in zip(scores, labels, strict=True):
            marks = top.compute(pd.to_tensor(x), pd.to_tensor(y))
            values += [*top.update(marks), *marks.numpy().ravel()]
            values.append(float(pd.metric.accuracy(pd.to_tensor(x), pd.to_tensor(y), k=2)))
            for metric, preds in zip(binary, (x[:, 0], x[:, 0], x[:, :2]), strict=True):
                metric.update(preds, y[:, 0] % 2)
        results.append([*values, *top.accumulate(), *(each.accumulate() for each in binary)])
        assert top.name() == ["acc_top1", "acc_top3"]
    np.testing.assert_allclose(*results, rtol=1e-6)


def test_summary():
    def counts(pd):
        net = pd.nn.Sequential(pd.nn.Conv2D(1, 2, 3), pd.nn.BatchNorm2D(2), pd.nn.Flatten())
        return pd.summary(net, (None, 1, 5, 5))

    assert_alike(counts)


def contents(pd):
    dtypes = ["bool", "uint8", "int64", "float16", "bfloat16", "float64", "complex64"]
    flat = {name: pd.arange(6).reshape([2, 3]).T.astype(name) for name in dtypes}
    flat |= {"scalar": pd.to_tensor(2.5), "empty": pd.zeros([0, 2])}
    return {
        "state": flat,
        "tensor": pd.to_tensor([1.5]),
        "nested": {
            "model": flat,
            "epoch": 3,
            "best": np.float64(0.5),
            "log": [np.ones(2), (1, "a")],
        },
        "arrays": {"w": np.ones((2, 1), "float32"), "note": "plain"},
    }


@BOTH_WAYS
@pytest.mark.parametrize("kind", ["state", "tensor", "nested", "arrays"])
@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("return_numpy", [False, True])
def test_files(writer, reader, kind, protocol, return_numpy, tmp_path):
    path, reference = str(tmp_path / "a.pdparams"), str(tmp_path / "b.pdparams")
    writer.save(contents(writer)[kind], path, protocol)
    paddle.save(contents(paddle)[kind], reference, protocol)
    loaded = reader.load(path, return_numpy=return_numpy)
    assert plain(loaded) == plain(paddle.load(reference, return_numpy=return_numpy))


@BOTH_WAYS
def test_safetensors(writer, reader, tmp_path):
    path = str(tmp_path / "model.safetensors")
    state = writer.nn.Linear(3, 2).state_dict()
    writer.save(state, path, safetensors=True)
    assert plain(reader.load(path, safetensors=True)) == plain(state)

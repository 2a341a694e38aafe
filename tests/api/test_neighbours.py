import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

import twinstep as ts


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float64", "complex64"])
def test_dlpack_with_numpy_copies_both_ways(dtype):
    source = np.arange(6).reshape(2, 3).astype(dtype).T[::-1]
    expected, tensor = source.copy(), ts.from_dlpack(source)
    source[:] = 0
    np.from_dlpack(tensor)[:] = 0
    again = ts.utils.dlpack.from_dlpack(ts.utils.dlpack.to_dlpack(tensor))
    np.testing.assert_array_equal(np.from_dlpack(again), expected, strict=True)
    with pytest.raises(BufferError, match="does not share"):
        np.from_dlpack(tensor, copy=False)


def pickled(x):
    return pickle.loads(pickle.dumps(x))


@pytest.mark.parametrize(
    ("duplicate", "device", "lands_on"),
    [
        (copy.deepcopy, "cpu", "cpu"),
        (copy.deepcopy, "strict", "strict"),
        (pickled, "cpu", "cpu"),
        (pickled, "strict", "cpu"),
    ],
)
def test_layers_and_tensors_are_copied_whole(duplicate, device, lands_on):
    layer = ts.nn.Sequential(ts.nn.Linear(2, 2), ts.nn.BatchNorm1D(2), ts.nn.Linear(2, 2))
    layer[2].weight = layer[0].weight
    layer.to(device)
    x = ts.randn([3, 2]).to(device)
    twin, twin_x = duplicate([layer, x])
    assert twin[2].weight is twin[0].weight and twin_x.place == ts.device.Place(lands_on)
    np.testing.assert_allclose(twin(twin_x), layer(x), atol=1e-5)
    twin(twin_x).sum().backward()
    assert twin[0].weight.grad is not None and layer[0].weight.grad is None


def test_importing_loads_no_heavy_library():
    code = "import sys, twinstep; twinstep.ones([2]).exp(); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"llvmlite", "ml_dtypes", "networkx", "rich", "scipy", "torch", "paddle"}

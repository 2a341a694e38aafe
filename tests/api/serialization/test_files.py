import argparse
import io
import multiprocessing
import os
import pickle
import resource
import signal

import numpy as np
import pytest

import twinstep as ts
from twinstep import nn
from twinstep.framework.dtypes import ALL
from twinstep.serialization.atomic import atomic_write


@pytest.mark.parametrize("name", ["a.pdparams", "new/folder/a.safetensors"])
def test_every_dtype_and_layout_comes_back(name, tmp_path):
    kinds = [dtype for dtype in ALL if dtype is not ts.complex128 or name == "a.pdparams"]
    state = {dtype.name: ts.arange(6).astype(dtype).reshape([2, 3]).T for dtype in kinds}
    state |= {"scalar": ts.to_tensor(2.5), "empty": ts.zeros([0, 2]), "ones": ts.ones([2, 2])}
    ts.save(state, tmp_path / name)
    loaded = ts.load(tmp_path / name)
    assert loaded.keys() == state.keys()
    for key, tensor in state.items():
        np.testing.assert_array_equal(loaded[key].numpy(), tensor.numpy(), strict=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_nested_values_in_a_stream(protocol):
    plain = {"n": [1, (2.5, None)], "set": {b"", "é"}, "z": 1j, "best": np.float32(0.5)}
    plain["shape"] = ts.ones([2, 3]).shape
    stream = io.BytesIO()
    ts.save({"w": [ts.ones([1])], "array": np.eye(2).T, **plain}, stream, protocol)
    ts.save(ts.to_tensor(7), stream, protocol)
    stream.seek(0)
    first, second = ts.load(stream), ts.load(stream)
    assert isinstance(first.pop("w")[0], ts.Tensor)
    assert isinstance(first.pop("array"), np.ndarray)
    assert (first, second.item()) == (plain, 7)


def test_foreign_byte_order_and_fortran_order():
    array = np.asfortranarray(np.arange(6, dtype=">f4").reshape(2, 3))
    for protocol in (4, 5):
        assert ts.load(io.BytesIO(pickle.dumps(array, protocol))).tolist() == array.tolist()


def test_loading_runs_no_code(tmp_path):
    marker, path = tmp_path / "ran", tmp_path / "model.pdparams"

    class Call:
        def __init__(self, *recipe):
            self.recipe = recipe

        def __reduce__(self):
            return self.recipe

    for value in (
        Call(os.mkdir, (str(marker),)),
        Call(eval, (f"open({str(marker)!r}, 'w')", {})),
        np.array([None]),
    ):
        path.write_bytes(pickle.dumps({"w": value}))
        with pytest.raises(ValueError, match=r"model.pdparams.*(runs no code|not of numbers)"):
            ts.load(path)
    assert not marker.exists()


def test_saving_says_what_would_not_load(tmp_path):
    with pytest.warns(UserWarning, match="will refuse Namespace"):
        ts.save({"args": argparse.Namespace(rate=1)}, tmp_path / "a")
    with pytest.raises(ValueError, match="save its state_dict"):
        ts.save({"model": nn.Linear(1, 1)}, tmp_path / "b")
    with pytest.raises(TypeError, match="only tensors"):
        ts.save({"epoch": 1}, tmp_path / "c.safetensors")
    assert os.listdir(tmp_path) == ["a"]


@pytest.mark.parametrize("name", ["a.pdparams", "a.safetensors"])
def test_a_cut_file_is_named(name, tmp_path):
    path = tmp_path / name
    ts.save({"w": ts.ones([40])}, path)
    whole = path.read_bytes()
    for length in range(0, len(whole) - 20, 7):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=f"cannot read .*{name}"):
            ts.load(path)


def test_no_flipped_bit_gives_wrong_numbers(tmp_path):
    path = tmp_path / "a.pdparams"
    ts.save({"w": ts.arange(8.0)}, path)
    whole = path.read_bytes()
    for position in range(whole.index(b"twinstep crc32")):
        damaged = bytearray(whole)
        damaged[position] ^= 4
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"a\.pdparams.*damaged"):
            ts.load(path)


def fill_the_disk(path):
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
    with pytest.raises(OSError, match="too large"):
        ts.save({"w": ts.zeros([10_000])}, path)


def die_while_writing(path):
    with atomic_write(path) as file:
        file.write(bytes(100_000))
        os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize(("mishap", "status"), [(fill_the_disk, 0), (die_while_writing, -9)])
def test_the_old_file_survives(mishap, status, tmp_path):
    path = tmp_path / "a.pdparams"
    ts.save({"w": ts.ones([2])}, path)
    child = multiprocessing.get_context("fork").Process(target=mishap, args=(path,))
    child.start()
    child.join()
    assert child.exitcode == status
    assert ts.load(path)["w"].tolist() == [1, 1]


def test_saving_keeps_links_and_permissions(tmp_path):
    target, link = tmp_path / "target", tmp_path / "latest"
    target.touch(mode=0o600)
    link.symlink_to(target)
    ts.save(3, link)
    assert (link.is_symlink(), ts.load(target), target.stat().st_mode & 0o777) == (True, 3, 0o600)


@pytest.mark.parametrize("traced", [False, True])
def test_training_resumes_bit_for_bit(traced, tmp_path):
    def start():
        net = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1D(8), nn.Dropout(0.3), nn.Linear(8, 1))
        schedule = ts.optimizer.lr.CosineAnnealingDecay(0.05, 8)
        opt = ts.optimizer.AdamW(schedule, parameters=net.parameters())

        def step():
            x = ts.randn([16, 3])
            (net(x) - x[:, :1]).square().mean().backward()
            opt.step()
            opt.clear_grad()

        compiled = ts.jit.to_static(step) if traced else step
        return net, opt, lambda: [(compiled(), schedule.step()) for _ in range(4)]

    net, opt, four_steps = start()
    four_steps()
    state = {"net": net.state_dict(), "opt": opt.state_dict(), "random": ts.get_rng_state()}
    ts.save(state, tmp_path / "checkpoint")
    four_steps()

    resumed, opt, four_steps = start()
    state = ts.load(tmp_path / "checkpoint")
    resumed.set_state_dict(state["net"])
    opt.set_state_dict(state["opt"])
    ts.set_rng_state(state["random"])
    four_steps()
    for ours, expected in zip(resumed.parameters(), net.parameters(), strict=True):
        np.testing.assert_array_equal(ours.numpy(), expected.numpy())

"""The paths and helpers that model zoos use, beyond the documented names."""

import collections
import functools
import hashlib
import http.server
import importlib
import threading
from pathlib import Path

import pytest

import twinstep as ts
from twinstep import nn, utils


@pytest.mark.parametrize(
    ("module", "name", "home"),
    [
        ("framework", "ParamAttr", ts),
        ("framework", "get_default_dtype", ts),
        ("base", "ParamAttr", ts),
        ("base.framework", "in_dygraph_mode", ts),
        ("tensor.manipulation", "concat", ts),
        ("tensor.search", "where", ts),
        ("tensor.linalg", "norm", ts),
        ("tensor.stat", "mean", ts),
        ("nn.layer", "Conv2D", nn),
        ("nn.layer.common", "Upsample", nn),
        ("nn.decode", "dynamic_decode", nn),
        ("nn.functional.common", "interpolate", nn.functional),
    ],
)
def test_a_name_is_found_where_paddle_has_it(module, name, home):
    module = importlib.import_module(f"twinstep.{module}")
    assert getattr(module, name) is getattr(home, name)
    assert not hasattr(module, "no_such_name")


def test_layers_modelled_on_paddles_own():
    layer, default = nn.Layer(), nn.initializer.Constant(2.0)
    dtype = layer._helper.get_default_dtype()
    weight = layer._helper.create_parameter(None, [2], dtype, default_initializer=default)
    assert (dtype, weight.tolist()) == ("float32", [2, 2])
    nn.initializer.Constant(3.0)(weight, weight.block)
    assert weight.tolist() == [3, 3]
    assert nn.loss.MSELoss is nn.MSELoss
    assert ts.assign(weight, layer.create_tensor()).tolist() == [3, 3]


def test_subclasses_can_read_and_change_the_options():
    class Wider(nn.MaxPool2D):
        def forward(self, x):
            self.ksize += 1
            return super().forward(x), self.name

    pooled, name = Wider(2)(ts.ones([1, 1, 6, 6]))
    assert (pooled.shape, name) == ([1, 1, 2, 2], None)
    assert (nn.AdaptiveAvgPool2D(1)._name, nn.PixelShuffle(2)._upscale_factor) == (None, 2)


def test_nests_keep_their_kinds_and_list_leaves_by_sorted_key():
    pair = collections.namedtuple("pair", "left right")
    nest = {"b": pair(1, [2]), "a": (3,)}
    assert utils.flatten(nest) == [3, 1, 2]
    doubled = utils.map_structure(lambda x, y: x + y, nest, nest)
    assert (list(doubled), doubled["b"].right) == (["b", "a"], [4])
    assert utils.pack_sequence_as(nest, [6, 2, 4]) == doubled
    with pytest.raises(ValueError, match="2 values for 3 leaves"):
        utils.pack_sequence_as(nest, [1, 2])


def test_try_import():
    assert utils.try_import("hashlib") is hashlib
    with pytest.raises(ImportError, match="get it"):
        utils.try_import("no_such_module", "get it")


def test_weights_are_fetched_once_and_only_if_their_checksum_holds(tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "home", lambda: tmp_path)
    monkeypatch.setenv("no_proxy", "*")
    (tmp_path / "net.pdparams").write_bytes(b"weights")
    fetch, checksum = utils.download.get_weights_path_from_url, hashlib.md5(b"weights").hexdigest()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/net.pdparams"
        with pytest.raises(OSError, match="another checksum"):
            fetch(url, "0" * 32)
        assert not list((tmp_path / ".cache/twinstep/weights").iterdir())
        path = fetch(url, checksum)
        (tmp_path / "net.pdparams").unlink()
        assert fetch(url, checksum) == path
        server.shutdown()
    assert Path(path).read_bytes() == b"weights"
    with pytest.raises(ValueError, match="no HTTP address"):
        fetch(Path(path).as_uri())

"""Every supported name exists, and takes Paddle's parameters, in order and with their defaults."""

import functools
import inspect
from pathlib import Path

import paddle
import pytest

import twinstep as ts

SUPPORTED = Path(__file__).with_name("supported_names.txt").read_text().split()
FUNCTIONS = [
    f"{prefix}{name}"
    for prefix, module in (("", ts.tensor), ("linalg.", ts.linalg), ("fft.", ts.fft))
    for name in module.__all__
    if hasattr(getattr(paddle, prefix[:-1], paddle), name)
]
# Paddle's own debugging aid, which draws its C++ graph.
LEFT_OUT = {"dump_backward_graph_path"}


def find(root, name):
    return functools.reduce(getattr, name.split("."), root)


def plain(default):
    return list(default) if isinstance(default, tuple) else default


@pytest.mark.parametrize("name", sorted({*SUPPORTED, *FUNCTIONS}))
def test_name_has_paddles_signature(name):
    ours, theirs = find(ts, name), find(paddle, name)
    try:
        expected = inspect.signature(theirs).parameters
    except (TypeError, ValueError):  # a value, a property, or native code without a signature
        return
    assert callable(ours)
    got = list(inspect.signature(ours).parameters.values())
    by_name = {parameter.name: parameter for parameter in got}
    for position, wanted in enumerate(expected.values()):
        is_receiver = name.startswith("Tensor.") and not position
        starred = wanted.kind in (wanted.VAR_POSITIONAL, wanted.VAR_KEYWORD)
        # An in-place form has the signature of its function, where `out` may come before `name`.
        label = name.endswith("_") and wanted.name == "name"
        if is_receiver or starred or label or wanted.name in LEFT_OUT:
            continue
        assert wanted.name in by_name
        if wanted.kind is not wanted.KEYWORD_ONLY:
            assert got[position].name == wanted.name
        if wanted.default is not wanted.empty:
            assert plain(by_name[wanted.name].default) == plain(wanted.default), wanted.name

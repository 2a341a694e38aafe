"""From a failure to its culprit, to the smallest program, to a test of its own."""

import runpy

import numpy as np
import pytest

import twinstep
from twinstep.check import InconsistencyError, compare
from twinstep.check.source import argument_list
from twinstep.compiler import runner
from twinstep.framework.passes import keep, replay
from twinstep.framework.registry import OPS

FAULTS = """
import numpy as np
import twinstep

def same(x):
    return x

wrong_rule = twinstep.register_op(
    "wrong_rule", same, np.abs, lambda g, x: g * x.sign(), lambda x: x.clip(min=0)
)
wrong_gradient = twinstep.register_op("wrong_gradient", same, np.sin, lambda g, x: g * x.sin())
wrong_shape = twinstep.register_op("wrong_shape", same, np.ravel, lambda g: g)

class WrongLayer(twinstep.autograd.PyLayer):
    forward = staticmethod(lambda ctx, x, factor: x * factor)
    backward = staticmethod(lambda ctx, g: g)

def wrong_layer(x):
    return WrongLayer.apply(x, factor=2.0)

def wrong_mode(x):
    return x + twinstep.in_dynamic_mode()
"""
X = np.random.default_rng(0).normal(size=(8, 16)).astype("float32")


@pytest.fixture
def faults(tmp_path):
    (tmp_path / "faults.py").write_text(FAULTS)
    before = dict(OPS)
    yield runpy.run_path(str(tmp_path / "faults.py"))
    OPS.clear()
    OPS.update(before)


def fails_again(report, path):
    report.write_test(path)
    with pytest.raises(InconsistencyError) as raised:
        runpy.run_path(str(path))["test_lanes_agree"]()
    return raised.value.report


@pytest.mark.parametrize(
    ("name", "op", "lane"),
    [
        ("wrong_rule", "wrong_rule", "composite"),
        ("wrong_gradient", "wrong_gradient", "reference"),
        ("wrong_shape", "wrong_shape", "eager"),
        ("wrong_layer", "WrongLayer", "reference"),
    ],
)
def test_one_wrong_op_in_a_long_model(faults, tmp_path, name, op, lane):
    def model(x):
        for layer in range(170):
            x = x + (faults[name](x) if layer == 113 else x).tanh() * 0.01
        return x

    report = compare(model, X)
    assert (report.culprit.op, report.failures[0].lane) == (op, lane)
    small = report.shrink()
    assert small.ops == [op]
    assert [array.size for array in small.examination.subject.inputs.values()] == [1]
    again = fails_again(report, tmp_path / "test_found.py")
    assert (again.culprit.op, again.failures[0].lane) == (op, lane)


def test_a_fault_in_the_python_code_is_reproduced_through_the_function(faults, tmp_path):
    report = compare(faults["wrong_mode"], X[0])
    assert fails_again(report, tmp_path / "test_found.py").failures[0].lane == "static"


def test_a_fault_that_needs_two_ops_keeps_both(monkeypatch, tmp_path):
    def miscompiled(*arguments):
        """Drop a `sin` that directly follows an `exp`."""
        powers = []

        def rewrite(op, inputs, attrs):
            if op.name == "sin" and any(inputs[0] is power for power in powers):
                return inputs[0]
            result = keep(op, inputs, attrs)
            powers.extend([result] * (op.name == "exp"))
            return result

        return replay(twinstep.prim.decompose(*arguments), rewrite)

    monkeypatch.setattr(runner, "decompose", miscompiled)
    report = compare(lambda x: (x.sin().cos().exp().sin() + x).tanh(), X, order=0)
    assert report.culprit.introduced_by == "simplification or fusion of exp + sin"
    assert report.shrink().ops == ["exp", "sin"]
    assert fails_again(report, tmp_path / "test_found.py").failures[0].lane == "compiled"


def test_a_consistent_function_has_nothing_to_shrink():
    with pytest.raises(ValueError, match="nothing to shrink"):
        compare(twinstep.exp, X).shrink()


def test_values_and_names_are_written_as_source_faithfully():
    array = np.array([[0.1, np.nan], [-np.inf, 1e-40]], "float32")
    kwargs = {"x); import os #": "a'\n", "lambda": (1,), "array": array, "z": complex(np.inf, 1)}
    again = eval(f"dict({argument_list([], kwargs, {})})")
    np.testing.assert_equal(again, kwargs)
    assert again["array"].dtype == array.dtype


def scaled_by_mode(x, factors):
    return x * factors[twinstep.in_dynamic_mode()]


def test_a_test_through_the_function_repeats_its_other_arguments_and_options(tmp_path):
    report = compare(scaled_by_mode, X[0], (2, 3), order=0, steps=0, seed=5)
    assert "(2, 3),\n        order=0,\n        seed=5,\n    )" in report.test_source()
    assert fails_again(report, tmp_path / "test_found.py").failures[0].kind == "value"

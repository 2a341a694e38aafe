"""The case tables cover the API, pass, and catch the faults that Paddle has had."""

import functools
import inspect
import math

import numpy as np
import pytest

import twinstep
from twinstep.check import Report
from twinstep.check.cases.case import TABLE, Case, Flavour, operands, trait
from twinstep.check.cases.table import entries
from twinstep.check.fuzz import random_subject
from twinstep.check.lanes import COMPOSITE, DIFFERENCES, EXPECTED, SHAPE_RULES, Examination
from twinstep.framework.ops import elementwise, special
from twinstep.framework.registry import OPS
from twinstep.framework.types import CPU

# These change settings, answer in Python values, or bring data in; none computes on tensors.
NOT_OPS = """
as_tensor asarray broadcast_shape broadcast_shapes finfo from_numpy get_default_dtype get_rng_state
iinfo is_complex is_floating_point is_integer is_tensor manual_seed seed set_default_dtype
set_printoptions set_rng_state to_tensor tolist BoolTensor DoubleTensor FloatTensor IntTensor
LongTensor
"""


def test_every_public_function_has_cases():
    modules = {"": twinstep.tensor, "linalg.": twinstep.linalg, "fft.": twinstep.fft}
    modules["nn.functional."] = twinstep.nn.functional
    public = {
        prefix + name: function
        for prefix, module in modules.items()
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if name in getattr(module, "__all__", [name])
        # An in-place function is the plain one followed by a write, which `in_place` checks.
        if "_" not in (name[0], name[-1]) and prefix + name not in NOT_OPS.split()
    }
    paths = [
        entry.name.split(".")
        for entry in entries()
        if not entry.function or entry.name.startswith("linalg.")
    ]
    covered = {functools.reduce(getattr, path, twinstep) for path in paths}
    assert len(public) > 400
    assert [name for name, function in public.items() if function not in covered] == []


def test_the_full_sweep_is_large_and_the_same_every_time():
    assert sum(len(entry.cases()) for entry in entries()) >= 20_000
    first, again, other = (TABLE["matmul"].cases(seed)[0].arrays["x0"] for seed in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()


def test_a_sample_has_the_awkward_shapes():
    assert {trait(case.form) for case in TABLE["sum"].sample(0, 5)} >= {"0-size", "0-D", "1-D"}


@pytest.mark.parametrize("entry", entries(), ids=lambda entry: entry.name)
def test_one_case_of_each_op_passes(entry):
    subject = entry.sample(1, 1)[0].subject(twinstep)
    assert Examination(subject, [COMPOSITE, EXPECTED, DIFFERENCES]).failures == []


@pytest.mark.parametrize("number", range(24))
def test_random_programs_pass(number):
    report = Report(random_subject(1, number))
    assert report.ok, report


def when(condition, change):
    """Return a fault that changes a rule's result if `condition` holds for its arguments."""

    def plant(rule):
        @functools.wraps(rule)
        def faulty(*operands, **attrs):
            result = rule(*operands, **attrs)
            return change(result, *operands, **attrs) if condition(*operands, **attrs) else result

        return faulty

    return plant


def first_is_0d(x, *_, **attrs):
    return x.ndim == 0


def with_axis(result, *_, **attrs):
    return (result[0][None], *result[1:]) if isinstance(result, tuple) else result[None]


def first_of_batch(rule):
    """Take one matrix of the batch, where the broadcast operand's gradient needs their sum."""

    def faulty(grad, other, *, shape, **attrs):
        if len(shape) == 2 and other.ndim == 3 and other.shape[0]:
            grad, other = grad[0], other[0]
        return rule(grad, other, shape=shape, **attrs)

    return faulty


OLD_FAULTS = {
    "a vector's gradient keeps its row axis": (
        "matmul", "matmul_grad", "composite",
        when(lambda *_, shape, **attrs: len(shape) == 1, with_axis),
    ),
    "vector by vector is declared 1-D": (
        "matmul", "matmul", "shape",
        when(lambda x, y, **_: x.ndim == y.ndim == 1, lambda out, *_, **attrs: out.like([1])),
    ),
    "the rule sums no batch": ("matmul", "matmul_grad", "composite", first_of_batch),
    "the kernel sums no batch": ("matmul", "matmul_grad", "kernel", first_of_batch),
    "a batch of 1 is not broadcast in the declared shape": (
        "matmul", "matmul", "shape",
        when(
            lambda x, y, **_: x.ndim > y.ndim > 2,
            lambda out, x, y, **_: out.like(x.shape[:-2] + out.shape[-2:]),
        ),
    ),
    "cast makes 0-D 1-D": ("cast", "cast", "kernel", when(first_is_0d, with_axis)),
    "dropout makes 0-D 1-D": ("dropout", "dropout", "composite", when(first_is_0d, with_axis)),
    "dropout at p = 1 divides by zero": (
        "dropout", "dropout", "composite",
        when(lambda *_, p, **attrs: p == 1, lambda out, *_, **attrs: (out[0] / 0.0, out[1])),
    ),
    "mean of 0-D is 0": (
        "mean", "mean", "composite", when(first_is_0d, lambda out, *_, **attrs: out * 0),
    ),
    "a 0-D index keeps its axis": (
        "gather", "gather", "composite", when(lambda x, index, **_: not index.ndim, with_axis),
    ),
    "a 0-D index on a middle axis sends the gradient astray": (
        "gather", "gather_grad", "kernel",
        when(
            lambda grad, index, axis, **_: not index.ndim and axis == 1,
            lambda out, *_, **attrs: np.roll(out, 1, 0),
        ),
    ),
    "empty matrices lose their batch": (
        "matrix_rank", "singular_values", "kernel",
        when(lambda x, **_: not x.size, lambda out, *_, **attrs: out.ravel()),
    ),
}  # fmt: skip


@pytest.mark.parametrize("fault", OLD_FAULTS)
def test_an_old_fault_is_caught_and_attributed(fault, monkeypatch):
    function, name, part, plant = OLD_FAULTS[fault]
    [entry], op = entries([function]), OPS[name]
    monkeypatch.setattr(op, "signatures", {})
    if part == "kernel":
        monkeypatch.setitem(op.kernels, CPU, plant(op.kernels[CPU]))
    else:
        monkeypatch.setattr(op, part, plant(getattr(op, part)))
    subjects = (case.subject(twinstep) for case in entry.cases())
    caught = next(x for x in subjects if Examination(x, [COMPOSITE, EXPECTED]).failures)
    assert name in [failure.culprit.op for failure in Report(caught).failures if failure.culprit]


def first_failure(function, runs):
    subjects = (case.subject(twinstep) for case in TABLE[function].cases())
    return Report(next(x for x in subjects if Examination(x, runs).failures)).failures[0]


def test_a_shape_rule_that_lets_bad_input_through_is_named(monkeypatch):
    monkeypatch.setattr(OPS["dot"], "signatures", {})
    monkeypatch.setattr(OPS["dot"], "shape", lambda a, b: a.like((*a.shape[:-1], b.shape[-1])))
    failure = first_failure("mm", [SHAPE_RULES])
    assert (failure.culprit.op, failure.culprit.introduced_by) == ("dot", "its shape rule")


def test_tied_elements_must_share_the_whole_gradient(monkeypatch):
    def too_much(g, low, high):
        return twinstep.where(low == high, g * 0.55, g * (low < high).astype(g.dtype))

    monkeypatch.setattr(elementwise, "_share", too_much)
    failure = first_failure("maximum", [DIFFERENCES])
    assert failure.culprit.op == "maximum"
    assert "with ties kept" in failure.detail


def test_the_gradient_at_a_kink_must_be_finite(monkeypatch):
    monkeypatch.setattr(special, "_leg_grad", lambda g, leg, out: g * leg / out)
    failure = first_failure("hypot", [DIFFERENCES])
    assert failure.culprit.op == "hypot"
    assert "it is not finite" in failure.detail


def test_kinks_at_two_constants_raise_no_alarm():
    entry = TABLE["nn.functional.softshrink"]
    form = max(entry.forms, key=lambda form: math.prod(operands(form)[0].shape))
    for seed in range(150):
        subject = Case(entry, form, Flavour("float32", "ties"), seed).subject(twinstep)
        assert not Examination(subject, [DIFFERENCES]).failures, seed


@pytest.mark.parametrize("name", ["histogram", "histogram_bin_edges"])
def test_a_histogram_of_a_size_that_turns_out_empty(name):
    for form in TABLE[name].forms:
        case = Case(TABLE[name], form, Flavour("float32", twist="unknown sizes"), 0)
        assert not Examination(case.subject(twinstep)).failures, case

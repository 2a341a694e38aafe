"""A family's answer for new sizes is what planning them would have given."""

import math
import random

import numpy as np
import pytest

import twinstep as ts
from twinstep.compiler import options, single_plan
from twinstep.compiler.families import Families
from twinstep.framework.followed import as_one_step
from twinstep.framework.registry import OPS

F = ts.nn.functional

PLANNERS = {
    "arithmetic": lambda a, b: [a * b - 3, -(-a // 4), 7 - a, 100 % b, divmod(a, b), abs(a - b)],
    "branches": lambda a, b: (min(a, b, 9), max(a % 3, 1), sorted([a, b, 5]), bool(a % b)),
    "sets": lambda a, b: (len({1, a, b, a * b, a // b}), {a: "first", b: "second"}[a]),
    "bits": lambda a, b: 1 << (a * b + 1).bit_length() - 1,
    "native code": lambda a, b: [math.gcd(a, b), len(range(a)), int(np.arange(b).sum())],
    "floats": lambda a, b: [a / b, 0.5 * a, a < 4.5, a == 3.0, 2 / b, float(np.array(a) * 0.25)],
    "texts": lambda a, b: [f"100% of {[a, b * 2]}", f"{a:03}", str(b)],
    "one step": lambda a, b: as_one_step(lambda x, pair: divmod(x, max(pair)))(a * 5, (b, 3)),
    "not followed": lambda a, b: [a**2, b] if a % 2 else [a, b],
}


@pytest.mark.parametrize("planner", PLANNERS.values(), ids=PLANNERS)
@pytest.mark.parametrize("most", [5, 1000])
def test_every_answer_is_the_planners(planner, most):
    families = Families(most)
    pairs = [[a, b] for a in range(13) for b in range(1, 13)]
    for pair in random.Random(0).sample(pairs * 2, 2 * len(pairs)):
        assert families.answer("key", pair, lambda sizes: planner(*sizes)) == planner(*pair)
        assert families.count <= most


def test_the_planner_runs_once_for_each_way_through_it():
    families, runs = Families(100), []

    def planner(sizes):
        runs.append(None)
        return [sizes[0] // 8, as_one_step(min)(sizes[0] % 7, 3)] if sizes[0] > 40 else sizes[0]

    answers = [families.answer("key", [size], planner) for size in range(100)]
    assert (answers[7], answers[99], len(runs)) == (7, [12, 1], 2)


def test_a_size_that_is_kept_past_its_planner_cannot_be_used():
    kept = []
    Families(1).answer("key", [5], kept.extend)
    with pytest.raises(RuntimeError, match="outlived"):
        range(kept[0])


def normal(rng, *shape):
    return ts.to_tensor(rng.standard_normal(shape, np.float32), stop_gradient=False)


def attention(rng, length):
    x, weight, bias = normal(rng, 2, length, 48), normal(rng, 48, 144), normal(rng, 144)
    mixed = F.linear(F.layer_norm(x, [48], bias[:48], bias[48:96]), weight / 7, bias)
    heads = [part.reshape([2, -1, 3, 16]) for part in ts.split(mixed, 3, axis=-1)]
    hidden = F.gelu(F.scaled_dot_product_attention(*heads, is_causal=True)).reshape([-1, 48])
    labels = ts.to_tensor(rng.integers(48, size=2 * length))
    return F.cross_entropy(hidden, labels), [x, weight, bias]


def images(rng, batch):
    x, weight, scale = normal(rng, batch, 3, 8, 8), normal(rng, 8, 3, 3, 3), normal(rng, 8)
    y = F.conv2d(x, weight, padding=1)
    y = F.batch_norm(y, ts.zeros([8]), ts.ones([8]), scale, scale, training=True)
    return F.avg_pool2d(ts.tanh(y), 2).square().mean(), [x, weight, scale]


def columns(rng, rows):
    x, table = normal(rng, rows, 70), normal(rng, 50, 70)
    y = x * F.embedding(ts.to_tensor(rng.integers(50, size=rows)), table)
    return (ts.cumsum(y, 0).t().sin().mean(1) + y[::-1].sum(0)).sin().sum(), [x, table]


def results(model, size):
    loss, inputs = model(np.random.default_rng(size), size)
    return [out.numpy() for out in (loss, *ts.grad(loss, inputs))]


@pytest.fixture
def forget(monkeypatch):
    def forget_plans():
        monkeypatch.setattr(single_plan, "families", Families(2048))
        for op in OPS.values():
            op.signatures.clear()
        return single_plan.families

    return forget_plans


@pytest.mark.parametrize("model", [attention, images, columns])
def test_results_are_right_and_do_not_depend_on_earlier_sizes(model, forget):
    sizes = [1, 2, 3, 7, 8, 16, 17, 24, 33, 47, 48, 50, 64, 70, 71]
    forget()
    rising = {size: results(model, size) for size in sizes}
    forget()
    for size in reversed(sizes):
        with options.numpy_only():
            expected = results(model, size)
        for now, before, right in zip(results(model, size), rising[size], expected, strict=True):
            assert now.tobytes() == before.tobytes()
            np.testing.assert_allclose(now, right, atol=2e-4 * np.abs(right).max() + 1e-6)


@pytest.mark.parametrize("model", [attention, images, columns])
def test_most_new_sizes_need_no_planning(model, forget, monkeypatch):
    forget()
    drafts, draft = [], single_plan.draft
    monkeypatch.setattr(single_plan, "draft", lambda *parts: drafts.append(None) or draft(*parts))
    results(model, 101)
    for_one_size = len(drafts)
    for size in range(103, 123, 2):
        results(model, size)
    assert len(drafts) <= 2 * for_one_size

import numpy as np
import pytest
from scipy import stats

import twinstep as ts

COUNT = 20_000


@pytest.mark.parametrize(
    ("draw", "law"),
    [
        (lambda: ts.rand([COUNT]), stats.uniform()),
        (lambda: ts.uniform([COUNT], "float64", -2, 3), stats.uniform(-2, 5)),
        (lambda: ts.randn(COUNT), stats.norm()),
        (lambda: ts.normal(ts.full([COUNT], 2), 3.0), stats.norm(2, 3)),
        (lambda: ts.empty([COUNT]).normal_(1, 2), stats.norm(1, 2)),
        (lambda: ts.empty([COUNT]).exponential_(2), stats.expon(scale=0.5)),
        (lambda: ts.log_normal(0.0, 0.5, [COUNT]), stats.lognorm(0.5)),
        (lambda: ts.standard_gamma(ts.full([COUNT], 3)), stats.gamma(3)),
    ],
)
def test_continuous_draws_follow_their_law(draw, law):
    ts.seed(0)
    assert stats.kstest(draw().numpy(), law.cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("draw", "chances"),
    [
        (lambda: ts.randint(-1, 2, [COUNT]) + 1, [1 / 3] * 3),
        (lambda: ts.bernoulli(ts.full([COUNT], 0.2)), [0.8, 0.2]),
        (lambda: ts.binomial(ts.full([COUNT], 2), ts.full([], 0.5)), [0.25, 0.5, 0.25]),
        (lambda: ts.multinomial(ts.to_tensor([1.0, 0, 3]), COUNT, True), [0.25, 0, 0.75]),
        (
            lambda: ts.multinomial(ts.to_tensor([1.0, 0, 3]).tile([COUNT, 1]), 2)[:, 0],
            [0.25, 0, 0.75],
        ),
        (lambda: ts.randperm(COUNT)[: COUNT // 2] % 2, [0.5, 0.5]),
    ],
)
def test_discrete_draws_follow_their_law(draw, chances):
    ts.seed(0)
    counts = np.bincount(draw().numpy().astype(int))
    np.testing.assert_allclose(counts / counts.sum(), chances, rtol=0.05)


def test_one_seed_gives_the_same_draws_in_every_lane(run):
    def draw(x):
        return [ts.randn_like(x), ts.randint(9, shape=x.shape), ts.randperm(5), ts.multinomial(x)]

    ts.seed(3)
    expected = draw(ts.ones([2, 3], "float64"))
    ts.seed(3)
    for got, wanted in zip(run(draw, np.ones((2, 3))), expected, strict=True):
        np.testing.assert_allclose(got, wanted.numpy(), rtol=1e-12)


def test_state_can_be_restored_and_a_draw_with_its_own_seed_leaves_it_alone():
    state = ts.get_rng_state()
    first = ts.rand([3]).tolist()
    ts.set_rng_state(state)
    assert ts.uniform([3], seed=5).tolist() == ts.uniform([3], seed=5).tolist()
    assert ts.rand([3]).tolist() == first

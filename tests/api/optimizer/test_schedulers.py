import math

import pytest

import twinstep as ts
from twinstep.optimizer import lr

CASES = [
    (lambda: lr.ExponentialDecay(8, 0.5), [8, 4, 2, 1]),
    (lambda: lr.NaturalExpDecay(8, math.log(2)), [8, 4, 2, 1]),
    (lambda: lr.InverseTimeDecay(12, 1), [12, 6, 4, 3]),
    (lambda: lr.StepDecay(8, 2, 0.5), [8, 8, 4, 4, 2]),
    (lambda: lr.MultiStepDecay(8, [1, 3], 0.5), [8, 4, 4, 2, 2]),
    (lambda: lr.PiecewiseDecay([1, 3], [5, 6, 7]), [5, 6, 6, 7]),
    (lambda: lr.PolynomialDecay(5, 2, 1, power=2), [5, 2, 1, 1]),
    (lambda: lr.PolynomialDecay(4, 2, 0, cycle=True), [4, 2, 0, 1, 0]),
    (lambda: lr.LinearLR(4, 2, 0.5, 1), [2, 3, 4, 4]),
    (lambda: lr.NoamDecay(4, 1, 2), [0, 1, 2**-0.5, 3**-0.5]),
    (lambda: lr.LambdaDecay(2, lambda epoch: epoch + 1), [2, 4, 6, 8]),
    (lambda: lr.MultiplicativeDecay(1, lambda epoch: epoch + 1), [1, 2, 6, 24]),
    (lambda: lr.LinearWarmup(lr.ExponentialDecay(8, 0.5), 2, 0, 8), [0, 4, 8, 4, 2]),
    (lambda: lr.CosineAnnealingDecay(5, 2, 1), [5, 3, 1, 3, 5]),
    (lambda: lr.CosineAnnealingWarmRestarts(4, 1, 2), [4, 4, 2, 4, 2 + 2**0.5]),
    (lambda: lr.OneCycleLR(4, 4, 2, 1, 0.5, "linear"), [2, 4, 2.5, 1]),
    (lambda: lr.CyclicLR(1, 5, 1, 2, "triangular2"), [1, 5, 3, 1, 3, 2]),
]


@pytest.mark.parametrize(("make", "expected"), CASES)
@pytest.mark.parametrize("resumed", [False, True])
def test_rates(make, expected, resumed):
    schedule, rates = make(), []
    for _ in expected:
        if resumed:
            state, schedule = schedule.state_dict(), make()
            schedule.set_state_dict(state)
        rates.append(schedule())
        schedule.step()
    assert rates == pytest.approx(expected)


def test_plateau_waits_cools_down_and_stops_at_the_floor():
    schedule = lr.ReduceOnPlateau(8, factor=0.5, patience=1, cooldown=1, min_lr=3)
    rates = []
    for loss in (2, 1, 1, 1, 1, 1, 1, 1, 1, 1):
        schedule.step(ts.to_tensor([float(loss)]))
        rates.append(schedule())
    assert rates == [8, 8, 8, 4, 4, 4, 3, 3, 3, 3]


def test_a_subclass_that_sets_last_lr_itself_reaches_the_optimizer():
    class Doubling(lr.LRScheduler):
        def __init__(self):
            self.last_lr = 1.0

        def step(self):
            self.last_lr *= 2

    param, schedule = ts.zeros([]), Doubling()
    opt = ts.optimizer.SGD(schedule, [param])
    schedule.step()
    opt.apply_gradients([(param, ts.ones([]))])
    assert param.item() == -2


@pytest.mark.parametrize(
    "make",
    [
        lambda: lr.StepDecay(-1, 1),
        lambda: lr.StepDecay(1, 0),
        lambda: lr.MultiStepDecay(1, [3, 2]),
        lambda: lr.PiecewiseDecay([1], [1]),
        lambda: lr.ReduceOnPlateau(1, "best"),
        lambda: lr.OneCycleLR(1, 10).step(11),
    ],
)
def test_bad_arguments(make):
    with pytest.raises(ValueError, match=r"must|past"):
        make()

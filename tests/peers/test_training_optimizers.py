"""Optimizers, schedulers and clipping against real Paddle."""

import inspect

import numpy as np
import paddle
import pytest

import twinstep as ts

SHAPES = [(4, 3), (3,), (), (2, 1, 2)]
STEPS = 20


def make_parameters(pd, dtype="float32", **first_attr):
    rng = np.random.default_rng(0)
    params = []
    for at, shape in enumerate(SHAPES):
        attr = pd.ParamAttr(**first_attr) if at == 0 else None
        params.append(pd.create_parameter(list(shape), dtype, attr=attr))
        params[-1].set_value(np.asarray(rng.normal(size=shape), dtype))
    return params


def descend(pd, optimizer, params, steps):
    """The second parameter sits out every third step."""
    for step in steps:
        used = [p for at, p in enumerate(params) if at != 1 or step % 3]
        sum((pd.sin(p * 2 + 0.3 * step) + p * p).sum() for p in used).backward()
        optimizer.step()
        optimizer.clear_grad(set_to_zero=False)


def groups(params, **second):
    return [{"params": params[2:]}, {"params": params[:2], "learning_rate": 0.3, **second}]


OPTIMIZERS = {
    "SGD": [{}, {"weight_decay": 0.1}],
    "Momentum": [{}, {"use_nesterov": True, "weight_decay": 0.1}],
    "Adam": [
        {},
        {"beta1": 0.7, "beta2": 0.8, "epsilon": 0.01, "weight_decay": 0.1, "amsgrad": True},
    ],
    "AdamW": [
        {},
        {"weight_decay": 0.3, "beta2": 0.8, "amsgrad": True},
        {"weight_decay": 0.3, "apply_decay_param_fun": lambda name: False},
    ],
    "Adagrad": [{}, {"epsilon": 0.01, "initial_accumulator_value": 0.5, "weight_decay": 0.1}],
    "Adadelta": [{}, {"epsilon": 0.01, "rho": 0.7, "weight_decay": 0.1}],
    "RMSProp": [{}, {"rho": 0.8, "epsilon": 0.01, "momentum": 0.5, "centered": True}],
    "Adamax": [{}, {"beta1": 0.7, "beta2": 0.8, "epsilon": 0.01, "weight_decay": 0.1}],
    "Lamb": [
        {},
        {"lamb_weight_decay": 0.0},
        {"lamb_weight_decay": 0.0, "always_adapt": True},
        {"exclude_from_weight_decay_fn": lambda p: p.ndim < 2},
    ],
}
CASES = [(name, options) for name, variants in OPTIMIZERS.items() for options in variants]


def assert_same_training(build, dtype="float32", first_attr=lambda pd: {}):
    finals = []
    for pd in (ts, paddle):
        params = make_parameters(pd, dtype, **first_attr(pd))
        descend(pd, build(pd, params), params, range(STEPS))
        finals.append([p.numpy() for p in params])
    for ours, theirs in zip(*finals, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=2e-6, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("name", "options"), CASES)
def test_steps(name, options, dtype):
    def build(pd, params):
        return getattr(pd.optimizer, name)(0.03, parameters=params, **options)

    assert_same_training(build, dtype)


@pytest.mark.parametrize("name", [name for name in OPTIMIZERS if name != "Lamb"])
def test_groups(name):
    own = {"Adam": {"beta1": 0.5}, "AdamW": {"epsilon": 0.1}, "Momentum": {"momentum": 0.2}}

    def build(pd, params):
        second = {"weight_decay": 0.2, "grad_clip": pd.nn.ClipGradByGlobalNorm(0.5)}
        grouped = groups(params, **second, **own.get(name, {}))
        return getattr(pd.optimizer, name)(0.03, parameters=grouped, weight_decay=0.05)

    assert_same_training(build)


@pytest.mark.parametrize("name", ["SGD", "Momentum", "Adam", "AdamW"])
@pytest.mark.parametrize("regularizer", ["L1Decay", "L2Decay"])
@pytest.mark.parametrize("clip", ["ClipGradByValue", "ClipGradByNorm", "ClipGradByGlobalNorm"])
def test_parameter_attributes_and_clipping(name, regularizer, clip):
    def first_attr(pd):
        penalty = getattr(pd.regularizer, regularizer)(0.4)
        return {"learning_rate": 0.5, "regularizer": penalty, "need_clip": False}

    def build(pd, params):
        options = {"weight_decay": 0.1, "grad_clip": getattr(pd.nn, clip)(0.8)}
        return getattr(pd.optimizer, name)(0.03, parameters=params, **options)

    assert_same_training(build, first_attr=first_attr)


@pytest.mark.parametrize("lazy", [False, True])
def test_moments_of_a_sparse_embedding(lazy):
    """Not the weights: for sparse gradients Paddle takes the next step's bias correction."""
    finals = []
    for pd in (ts, paddle):
        table = pd.nn.Embedding(6, 2, sparse=True)
        optimizer = pd.optimizer.Adam(0.1, parameters=table.parameters(), lazy_mode=lazy)
        for step in range(STEPS):
            (table(pd.to_tensor([step % 5, step % 2])) * (step + 1)).sum().backward()
            optimizer.step()
            optimizer.clear_grad()
        finals.append([x.numpy() for x in optimizer.state_dict().values()][:2])
    np.testing.assert_allclose(*finals, rtol=1e-5)


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize(("first", "second"), [(ts, paddle), (paddle, ts)], ids=["out", "in"])
def test_training_resumes_in_the_other_framework(name, first, second, tmp_path):
    def start(pd):
        with pd.utils.unique_name.guard():
            params = make_parameters(pd)
            schedule = pd.optimizer.lr.StepDecay(0.05, 2, 0.5)
            return params, schedule, getattr(pd.optimizer, name)(schedule, parameters=params)

    params, schedule, optimizer = start(first)
    with first.utils.unique_name.guard():
        descend(first, optimizer, params, range(5))
    schedule.step(3)
    first.save(optimizer.state_dict(), str(tmp_path / "run.pdopt"))
    first.save(dict(zip("abcd", params, strict=True)), str(tmp_path / "run.pdparams"))
    descend(first, optimizer, params, range(5, 10))

    resumed, _, successor = start(second)
    saved = second.load(str(tmp_path / "run.pdparams"))
    for param, value in zip(resumed, saved.values(), strict=True):
        param.set_value(value)
    successor.set_state_dict(second.load(str(tmp_path / "run.pdopt")))
    with second.utils.unique_name.guard():
        descend(second, successor, resumed, range(5, 10))
    assert successor.state_dict().keys() == optimizer.state_dict().keys()
    for ours, theirs in zip(params, resumed, strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), rtol=2e-5, atol=2e-6)


@pytest.mark.parametrize("search", [None, "strong_wolfe"])
@pytest.mark.parametrize("rate", [1.0, 0.3, 5.0])
def test_lbfgs(search, rate):
    if search is None:
        rate /= 5  # whole steps without a search diverge here
    paths = []
    for pd in (ts, paddle):
        point = pd.create_parameter([4], "float64")
        point.set_value(np.array([-1.2, 1.0, 0.3, 0.8]))
        options = {"max_iter": 4, "max_eval": 50, "history_size": 3, "line_search_fn": search}
        optimizer = pd.optimizer.LBFGS(rate, parameters=[point], **options)

        def closure(point=point, optimizer=optimizer):
            optimizer.clear_grad()
            loss = (10 * (point[1:] - point[:-1] ** 2) ** 2 + (1 - point[:-1]) ** 2).sum()
            loss.backward()
            return loss

        paths.append([[float(optimizer.step(closure)), *point.tolist()] for _ in range(5)])
    np.testing.assert_allclose(*paths, rtol=1e-4, atol=1e-6)


SCHEDULES = [
    ("NoamDecay", (64, 6, 2.0), {}),
    ("PiecewiseDecay", ([3, 9], [0.3, 0.2, 0.1]), {}),
    ("NaturalExpDecay", (0.5, 0.1), {}),
    ("InverseTimeDecay", (0.5, 0.1), {"last_epoch": 4}),
    ("PolynomialDecay", (0.5, 7), {"power": 2.0}),
    ("PolynomialDecay", (0.5, 7), {"cycle": True, "end_lr": 0.1}),
    ("LinearWarmup", (0.5, 6, 0.0, 0.4), {}),
    ("ExponentialDecay", (0.5, 0.9), {}),
    ("MultiStepDecay", (0.5, [2, 5, 11], 0.5), {}),
    ("StepDecay", (0.5, 3), {}),
    ("LambdaDecay", (0.5, lambda epoch: 1 / (1 + epoch)), {}),
    ("MultiplicativeDecay", (0.5, lambda epoch: 1 - epoch / 50), {}),
    ("CosineAnnealingDecay", (0.5, 7, 0.01), {}),
    ("CosineAnnealingWarmRestarts", (0.5, 3), {}),
    ("CosineAnnealingWarmRestarts", (0.5, 2, 2, 0.1), {}),
    ("OneCycleLR", (0.5, 20), {}),
    ("OneCycleLR", (0.5, 21), {"three_phase": True, "anneal_strategy": "linear"}),
    ("CyclicLR", (0.1, 0.5, 3, 4), {}),
    ("CyclicLR", (0.1, 0.5, 3), {"mode": "triangular2"}),
    ("CyclicLR", (0.1, 0.5, 3), {"mode": "exp_range", "exp_gamma": 0.9}),
    ("CyclicLR", (0.1, 0.5, 3), {"scale_fn": lambda cycle: 1 / cycle}),
    ("LinearLR", (0.5, 8, 0.2, 0.9), {}),
]


def follow(schedule, *metrics):
    rates = [schedule()]
    for step in range(STEPS):
        schedule.step(*(values[step] for values in metrics))
        rates.append(schedule())
    return rates, schedule.state_dict()


def assert_same_schedule(build, *metrics):
    (ours, state), (theirs, expected) = (
        follow(build(pd.optimizer.lr), *metrics) for pd in (ts, paddle)
    )
    assert ours == pytest.approx(theirs, rel=1e-10)
    assert state.keys() == expected.keys()


@pytest.mark.parametrize(("name", "args", "options"), SCHEDULES)
def test_schedule(name, args, options):
    assert_same_schedule(lambda lr: getattr(lr, name)(*args, **options))


def test_warmup_before_a_schedule():
    assert_same_schedule(lambda lr: lr.LinearWarmup(lr.CosineAnnealingDecay(0.5, 9), 4, 0.0, 0.5))


@pytest.mark.parametrize("mode", ["min", "max"])
@pytest.mark.parametrize("threshold_mode", ["rel", "abs"])
def test_plateau(mode, threshold_mode):
    metrics = np.random.default_rng(1).uniform(1, 2, STEPS).tolist()
    settings = (0.5, mode, 0.5, 1, 0.1, threshold_mode, 2, 0.05)
    assert_same_schedule(lambda lr: lr.ReduceOnPlateau(*settings), metrics)


@pytest.mark.parametrize("norm_type", [1.0, 2.0, float("inf")])
def test_clipping_in_place(norm_type):
    results = []
    for pd in (ts, paddle):
        params = make_parameters(pd)
        sum((p * p).sum() for p in params).backward()
        norm = pd.nn.utils.clip_grad_norm_(params, 1.5, norm_type)
        pd.nn.utils.clip_grad_value_(params, 0.3)
        results.append(
            np.concatenate([x.numpy().ravel() for x in (norm, *(p.grad for p in params))])
        )
    np.testing.assert_allclose(*results, rtol=1e-5)


def public_names():
    for module in ("optimizer", "optimizer.lr", "io", "metric", "amp", "regularizer"):
        ours, theirs = (resolve(pd, module) for pd in (ts, paddle))
        names = [name for name in ours.__all__ if name in theirs.__all__]
        yield from (f"{module}.{name}" for name in names)
    yield from ("save", "load", "summary", "batch")
    yield from (f"nn.ClipGradBy{kind}" for kind in ("Value", "Norm", "GlobalNorm"))


def resolve(pd, path):
    for part in path.split("."):
        pd = getattr(pd, part)
    return pd


@pytest.mark.parametrize("path", list(public_names()))
def test_signature(path):
    def named(pd):
        parameters = inspect.signature(resolve(pd, path)).parameters.values()
        return [(p.name, p.default) for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]

    assert named(ts) == named(paddle)

import numpy as np
import pytest

import twinstep as ts
from twinstep import nn, optimizer

START = np.array([[0.5, -1.0, 2.0], [1.5, -0.25, 0.75]])
RATE, STEPS = 0.05, 4


def parameter(values=START, dtype="float64", **attr):
    param = ts.create_parameter(np.shape(values), dtype, attr=ts.ParamAttr(**attr))
    param.set_value(np.asarray(values, dtype))
    return param


def loss_of(*params):
    return sum((p * p * p * p).sum() for p in params) / 4


def train(opt, *params, steps=STEPS):
    for _ in range(steps):
        loss_of(*params).backward()
        opt.step()
        opt.clear_grad()


# The textbook rules. Each returns the step to subtract, and keeps its memory in `s`.


def mean_into(s, key, value, keep):
    s[key] = keep * s.get(key, 0) + (1 - keep) * value
    return s[key]


def nesterov(p, g, s, t):
    g = 0.5 * g
    s["v"] = 0.9 * s.get("v", 0) + g
    return RATE * (g + 0.9 * s["v"])


def adam(p, g, s, t, epsilon=1e-8):
    m, v = mean_into(s, "m", g, 0.9), mean_into(s, "v", g * g, 0.999)
    return RATE * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + epsilon)


def amsgrad(p, g, s, t):
    m, s["top"] = (
        mean_into(s, "m", g, 0.9),
        np.maximum(s.get("top", 0), mean_into(s, "v", g * g, 0.1)),
    )
    return RATE * m / (1 - 0.9**t) / (np.sqrt(s["top"] / (1 - 0.1**t)) + 1e-8)


def adamax(p, g, s, t):
    s["top"] = np.maximum(np.abs(g), 0.999 * s.get("top", 0) + 1e-8)
    return RATE * mean_into(s, "m", g, 0.9) / (1 - 0.9**t) / s["top"]


def lamb(p, g, s, t):
    direction = adam(p, g, s, t, 1e-6) / RATE + 0.01 * p
    return RATE * direction * np.linalg.norm(p) / np.linalg.norm(direction)


def adagrad(p, g, s, t):
    s["sum"] = s.get("sum", 0.1) + g * g
    return RATE * g / (np.sqrt(s["sum"]) + 1e-6)


def adadelta(p, g, s, t):
    step = g * np.sqrt((s.get("dx", 0) + 1e-6) / (mean_into(s, "g", g * g, 0.95) + 1e-6))
    mean_into(s, "dx", step * step, 0.95)
    return RATE * step


def centered_rmsprop(p, g, s, t):
    variance = mean_into(s, "v", g * g, 0.95) - mean_into(s, "m", g, 0.95) ** 2
    s["step"] = 0.5 * s.get("step", 0) + RATE * g / np.sqrt(variance + 1e-6)
    return s["step"]


RULES = [
    ("SGD", {"weight_decay": 0.1}, lambda p, g, s, t: RATE * (g + 0.1 * p)),
    (
        "SGD",
        {"weight_decay": ts.regularizer.L1Decay(0.1), "grad_clip": nn.ClipGradByGlobalNorm(1)},
        lambda p, g, s, t: RATE * (g / np.linalg.norm(g) + 0.1 * np.sign(p)),
    ),
    ("Momentum", {"use_nesterov": True, "rescale_grad": 0.5}, nesterov),
    ("Adam", {}, adam),
    ("Adam", {"amsgrad": True, "beta2": 0.1}, amsgrad),
    ("AdamW", {"weight_decay": 0.2}, lambda p, g, s, t: RATE * 0.2 * p + adam(p, g, s, t)),
    ("Adamax", {}, adamax),
    ("Lamb", {}, lamb),
    ("Adagrad", {"initial_accumulator_value": 0.1}, adagrad),
    ("Adadelta", {}, adadelta),
    ("RMSProp", {"centered": True, "momentum": 0.5}, centered_rmsprop),
]
NAMES = list(dict.fromkeys(name for name, _, _ in RULES))


def textbook(rule, start=START, steps=STEPS):
    p, memory = start, {}
    for t in range(1, steps + 1):
        p = p - rule(p, p**3, memory, t)
    return p


def minimizing(opt, param):
    program = ts.static.Program()
    with ts.static.program_guard(program, ts.static.Program()):
        opt.minimize(loss_of(param))
    return program


@pytest.mark.parametrize("lane", ["eager", "static", "composite", "compiled", "traced"])
@pytest.mark.parametrize(("name", "options", "rule"), RULES)
def test_each_rule_in_each_lane(name, options, rule, lane):
    param = parameter()
    opt = getattr(optimizer, name)(RATE, parameters=[param], **options)
    if lane == "eager":
        train(opt, param)
    elif lane == "traced":
        step = ts.jit.to_static(lambda: train(opt, param, steps=1), full_graph=True)
        for _ in range(STEPS):
            step()
    else:
        program = minimizing(opt, param)
        program = ts.prim.decompose(program) if lane == "composite" else program
        for _ in range(STEPS):
            ts.static.Executor(compiled=lane == "compiled").run(program)
    np.testing.assert_allclose(param.numpy(), textbook(rule), rtol=1e-11)


@pytest.mark.parametrize("name", NAMES)
def test_scalar_empty_and_mixed_dtype_parameters(name):
    params = [parameter(1.5), parameter(np.ones((0, 2))), parameter([1.5], "float32")]
    train(getattr(optimizer, name)(RATE, parameters=params), *params)
    assert [p.shape for p in params] == [[], [0, 2], [1]]
    assert params[0].item() < 1.5
    assert params[2].item() == pytest.approx(params[0].item(), rel=1e-5)


def test_a_parameter_that_sits_out_keeps_its_own_bias_correction():
    steady, rare, late, frozen = parameter(), parameter(), parameter(), parameter(trainable=False)
    opt = optimizer.Adam(RATE, parameters=[steady, rare, late, frozen, steady])
    for used in ([steady, rare, frozen], [steady], [steady, late], [steady, rare, late]):
        loss_of(*used).backward()
        opt.step()
        opt.clear_grad(set_to_zero=False)
    for param, steps in ((steady, 4), (rare, 2), (late, 2), (frozen, 0)):
        np.testing.assert_allclose(param.numpy(), textbook(adam, steps=steps), rtol=1e-11)


def test_the_state_follows_a_change_of_dtype():
    layer = nn.Layer()
    layer.weight = parameter(dtype="float32")
    opt = optimizer.Adam(RATE, parameters=layer.parameters())
    train(opt, layer.weight, steps=2)
    train(opt, layer.to(dtype="float64").weight, steps=2)
    assert {value.dtype for value in opt.state_dict().values()} == {ts.float64}
    np.testing.assert_allclose(layer.weight.numpy(), textbook(adam), rtol=1e-5)


def test_only_linear_rules_take_complex_parameters():
    param = nn.Parameter(np.complex64([1 + 2j]))
    optimizer.Momentum(0.5, use_nesterov=np.False_).apply_gradients([(param, param.detach())])
    assert param.tolist() == [0.5 + 1j]
    with pytest.raises(TypeError, match="cannot train this dtype"):
        optimizer.Adam().apply_gradients([(param, param.detach())])


def test_eager_minimize_needs_backward_first():
    param = parameter()
    opt, loss = optimizer.SGD(RATE, [param]), loss_of(param)
    with pytest.warns(UserWarning, match=r"call loss.backward"):
        opt.minimize(loss)
    loss.backward()
    opt.minimize(loss)
    np.testing.assert_allclose(param.numpy(), START - RATE * START**3)


def test_a_traced_step_is_compiled_once_while_the_rate_changes():
    param, schedule = parameter([1.0]), optimizer.lr.ExponentialDecay(1.0, 0.5)
    opt, runs = optimizer.SGD(schedule, [param]), 6
    step = ts.jit.to_static(lambda: opt.apply_gradients([(param, ts.ones_like(param))]))
    for _ in range(runs):
        step()
        schedule.step()
    assert param.item() == 1 - (2 - 0.5 ** (runs - 1))
    assert f"{runs - 2} calls reused a trace" in str(step.explain())


def test_groups_and_parameter_attributes_set_the_rate_and_the_decay():
    own = parameter(learning_rate=0.5, regularizer=ts.regularizer.L2Decay(2))
    train(optimizer.SGD(RATE, [own], weight_decay=9), own, steps=1)
    np.testing.assert_allclose(own.numpy(), START - RATE / 2 * (START**3 + 2 * START))

    first, second = parameter(), parameter()
    groups = [{"params": first}, {"params": [second], "learning_rate": 2, "weight_decay": 0}]
    train(optimizer.SGD(RATE, groups, weight_decay=1), first, second, steps=1)
    np.testing.assert_allclose(first.numpy(), START - RATE * (START**3 + START))
    np.testing.assert_allclose(second.numpy(), START - 2 * RATE * START**3)


def test_adamw_decays_and_scales_only_the_chosen():
    decayed, spared = parameter(), parameter()
    opt = optimizer.AdamW(
        RATE * 2,
        parameters=[decayed, spared],
        lr_ratio=lambda param: 0.5,
        apply_decay_param_fun=lambda name: name == decayed.name,
    )
    train(opt, decayed, spared, steps=1)
    np.testing.assert_allclose(spared.numpy(), textbook(adam, steps=1))
    np.testing.assert_allclose(spared.numpy() - decayed.numpy(), RATE * 0.01 * START)


def test_lazy_adam_leaves_unused_rows_alone():
    table = nn.Embedding(3, 2, sparse=True)
    opt = optimizer.Adam(RATE, parameters=table.parameters(), lazy_mode=True)
    for row in (0, 1):
        before = table.weight.numpy()
        table(ts.to_tensor([row])).sum().backward()
        opt.step()
        opt.clear_grad()
        assert np.flatnonzero((table.weight.numpy() != before).any(1)).tolist() == [row]


@pytest.mark.parametrize(("master", "expected"), [(False, 1.0), (True, 0.99)])
def test_master_weights_keep_steps_too_small_for_half_precision(master, expected):
    param = parameter([1.0], "float16")
    opt = optimizer.SGD(1e-4, [param], multi_precision=master)
    for _ in range(100):
        opt.apply_gradients([(param, ts.ones([1], "float16"))])
    assert param.numpy()[0] == np.float16(expected)


@pytest.mark.parametrize("scheduled", [False, True])
def test_a_program_sees_the_changing_rate(scheduled):
    param, schedule = parameter([1.0]), optimizer.lr.ExponentialDecay(1.0, 0.5)
    opt = optimizer.SGD(schedule if scheduled else 1.0)
    program = ts.static.Program()
    with ts.static.program_guard(program, ts.static.Program()):
        opt.minimize((param * 3).sum())
        length = len(program.ops)
        for step in range(1, 4):
            (grad,) = ts.static.Executor().run(program, fetch_list=f"{param.name}@GRAD")
            schedule.step() if scheduled else opt.set_lr(0.5**step)
    assert (param.item(), grad.item(), opt.get_lr()) == (1 - 3 * 1.75, 3, 0.125)
    assert len(program.ops) == length
    assert "sgd" not in program.clone(for_test=True).ops


def test_a_failing_step_changes_nothing():
    class Broken(ts.regularizer.WeightDecayRegularizer):
        def __call__(self, param, grad, block):
            raise KeyError("broken")

    first, second = parameter(), parameter()
    opt = optimizer.Adam(RATE, parameters=[first, second])
    train(opt, first, second, steps=1)
    second.regularizer = Broken()
    with pytest.raises(KeyError, match="broken"):
        train(opt, first, second, steps=1)
    second.regularizer = None
    opt.clear_grad()
    train(opt, first, second, steps=STEPS - 1)
    np.testing.assert_allclose(first.numpy(), textbook(adam), rtol=1e-11)


def test_state_has_paddles_keys_and_is_a_snapshot():
    param = parameter(name="w")
    opt = optimizer.Adam(optimizer.lr.StepDecay(RATE, 9), parameters=[param])
    train(opt, param, steps=2)
    state = opt.state_dict()
    train(opt, param)
    names = ["moment1", "moment2", "beta1_pow_acc", "beta2_pow_acc"]
    assert list(state) == [*(f"w_{name}_0" for name in names), "LR_Scheduler"]
    assert state["w_beta1_pow_acc_0"].tolist() == pytest.approx([0.9**3])


def test_an_earlier_state_rewinds_an_optimizer():
    param = parameter()
    opt = optimizer.Adam(RATE, parameters=[param])
    untouched = opt.state_dict()
    train(opt, param)
    opt.set_state_dict(untouched)
    param.set_value(START)
    train(opt, param)
    np.testing.assert_allclose(param.numpy(), textbook(adam), rtol=1e-11)


def test_state_that_does_not_fit_is_refused():
    param = parameter(name="w")
    opt = optimizer.Momentum(RATE, parameters=[param])
    train(opt, param)
    before = opt.state_dict()["w_velocity_0"].numpy()
    for state, message in [
        ({"w_velocity_0": np.ones(2)}, "does not fit"),
        ({"w_moment1_0": START}, "no state of this optimizer"),
        ({"a_velocity_0": START, "b_velocity_0": START}, "no parameter is named 'a'"),
    ]:
        with pytest.raises(ValueError, match=message):
            opt.set_state_dict(state)
    np.testing.assert_array_equal(opt.state_dict()["w_velocity_0"].numpy(), before)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda p: optimizer.SGD([p]), TypeError, "learning_rate must be a number"),
        (lambda p: optimizer.SGD(-1, [p]), ValueError, "at least 0"),
        (lambda p: optimizer.SGD(1, p), TypeError, "must be a list"),
        (lambda p: optimizer.SGD(1, [("w", p)]), TypeError, "list of Tensors"),
        (lambda p: optimizer.SGD(1, [p], grad_clip=1.0), TypeError, "grad_clip"),
        (lambda p: optimizer.SGD(1, [{"params": p}] * 2), ValueError, "two groups"),
        (lambda p: optimizer.SGD(1).step(), ValueError, "give `parameters`"),
        (lambda p: ts.static.append_backward(p, checkpoints=[p]), NotImplementedError, "checkp"),
        (lambda p: optimizer.Adam(beta2=1), ValueError, "beta2"),
        (lambda p: optimizer.SGD(optimizer.lr.StepDecay(1, 1)).set_lr(1), RuntimeError, "schedul"),
    ],
)
def test_bad_arguments(make, error, message):
    with pytest.raises(error, match=message):
        make(parameter())


def rosenbrock(opt, point):
    opt.clear_grad()
    loss = 100 * (point[1] - point[0] ** 2) ** 2 + (1 - point[0]) ** 2
    loss.backward()
    return loss


def test_lbfgs_finds_the_minimum_and_resumes_exactly(tmp_path):
    ends = []
    for interrupted in (False, True):
        point = parameter([-1.2, 1.0])
        options = {"line_search_fn": "strong_wolfe", "parameters": [point], "max_iter": 10}
        options["tolerance_change"] = 1e-14
        opt = optimizer.LBFGS(**options)
        for _ in range(6):
            opt.step(lambda opt=opt, point=point: rosenbrock(opt, point))
            if interrupted:
                ts.save(opt.state_dict(), tmp_path / "state")
                opt = optimizer.LBFGS(**options)
                opt.set_state_dict(ts.load(tmp_path / "state"))
        ends.append(point.tolist())
    assert ends[0] == ends[1] == pytest.approx([1, 1], abs=1e-5)


def test_lbfgs_goes_back_if_the_closure_fails():
    point, calls = parameter([-1.2, 1.0]), iter(range(3))
    opt = optimizer.LBFGS(parameters=[point])
    with pytest.raises(StopIteration):
        opt.step(lambda: rosenbrock(opt, point) + next(calls))
    assert (point.tolist(), opt.state) == ([-1.2, 1.0], {})

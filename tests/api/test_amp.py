import numpy as np
import pytest

import twinstep as ts
import twinstep.nn.functional as F
from twinstep import amp, nn


@pytest.fixture
def emulated():
    amp.emulate_on_cpu()
    yield
    amp.emulate_on_cpu(False)


def test_the_cpu_keeps_float32_and_says_so():
    with pytest.warns(UserWarning, match="keeps float32"), amp.auto_cast():
        assert (ts.eye(2) @ ts.eye(2)).dtype is ts.float32


def test_products_round_to_half_and_gradients_keep_their_dtype(run, emulated):
    def forward_and_back(x):
        x.stop_gradient = False
        with amp.auto_cast():
            product = x @ x
            total = product.sum()
        return [product, total, ts.grad(total, x)[0]]

    x = np.float32([[1 + 2**-12, 2], [3, 4]])
    product, total, grad = run(forward_and_back, x)
    np.testing.assert_array_equal(product, np.float16([[7, 10], [15, 22]]), strict=True)
    assert total == 54
    np.testing.assert_array_equal(grad, np.float32([[7, 11], [9, 13]]), strict=True)


def test_lists_and_nesting(emulated):
    x = ts.eye(2)
    with amp.auto_cast(dtype="bfloat16", custom_white_list={"elementwise_add"}):
        assert (x + x).dtype is ts.bfloat16
        assert F.softmax(x @ x).dtype is ts.float32
        with amp.auto_cast(False):
            assert (x @ x).dtype is ts.float32
    with amp.auto_cast(custom_black_list={"matmul_v2"}):
        assert (x @ x).dtype is ts.float32


@pytest.mark.parametrize("level", ["O1", "O2"])
def test_mixed_precision_training_follows_float32(level, emulated):
    losses = []
    for enable in (False, True):
        ts.seed(0)
        x, y = ts.randn([16, 1, 4, 4]), ts.randint(0, 3, [16])
        front = [nn.Conv2D(1, 2, 3), nn.BatchNorm2D(2), nn.ReLU(), nn.Flatten(), nn.Linear(8, 8)]
        net = nn.Sequential(*front, nn.LayerNorm(8), nn.Linear(8, 3))
        opt, scaler = (
            ts.optimizer.Momentum(0.05, parameters=net.parameters()),
            amp.GradScaler(enable, 64),
        )
        amp.decorate(net, opt, level if enable else "O0")
        for _ in range(8):
            with amp.auto_cast(enable, level=level):
                loss = F.cross_entropy(net(x), y)
            scaler.scale(loss).backward()
            scaler.minimize(opt, loss)
            opt.clear_grad()
        losses.append(loss.item())
    assert net[0].weight.dtype is (ts.float16 if level == "O2" else ts.float32)
    assert net[1].weight.dtype is ts.float32
    assert losses[1] == pytest.approx(losses[0], rel=0.02)


@pytest.mark.parametrize("lane", ["eager", "traced", "static"])
def test_the_scaler_skips_overflows_and_adapts(lane):
    param = nn.Parameter([0.0])
    opt = ts.optimizer.Momentum(1.0, 0.5, [param])
    scaler = amp.GradScaler(init_loss_scaling=8, incr_every_n_steps=2)

    def step(slope):
        scaler.scale((param * slope).sum()).backward()
        scaler.step(opt)
        scaler.update()
        opt.clear_grad()

    if lane == "static":
        with ts.static.program_guard(program := ts.static.Program(), ts.static.Program()):
            scaler.minimize(opt, scaler.scale((param * ts.static.data("slope", [])).sum()))

        def step(slope):
            ts.static.Executor().run(program, {"slope": slope})

    step = ts.jit.to_static(step, full_graph=True) if lane == "traced" else step
    history = []
    for slope in (1.0, np.inf, 1.0, 1.0):
        step(ts.to_tensor(slope))
        history.append((param.item(), scaler.state_dict()["scale"].item()))
    assert history == [(-1, 8), (-1, 4), (-2.5, 4), (-4.25, 8)]


def test_scaler_state_and_misuse():
    first, second = amp.GradScaler(init_loss_scaling=4, incr_ratio=3), amp.GradScaler()
    second.load_state_dict(first.state_dict())
    assert second.state_dict() == first.state_dict()
    opt = ts.optimizer.SGD(1.0, [nn.Parameter([0.0])])
    first.step(opt)
    with pytest.raises(RuntimeError, match="call update"):
        first.step(opt)

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest

import twinstep as ts
from twinstep import nn
from twinstep.utils import unique_name


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(2, 3)
        self.norm = nn.BatchNorm1D(3)
        self.scale = self.create_parameter([1], default_initializer=nn.initializer.Constant(2))
        self.register_buffer("steps", ts.zeros([1]))
        self.scratch = ts.ones([1])

    def forward(self, x):
        return self.norm(self.fc(x)) * self.scale


def test_members_are_registered_by_kind_with_paddles_keys_and_names():
    with unique_name.guard():
        net = Net()
    norm = ["norm.weight", "norm.bias", "norm._mean", "norm._variance"]
    assert list(net.state_dict()) == ["scale", "steps", "fc.weight", "fc.bias", *norm]
    assert [name for name, _ in net.named_buffers()] == ["steps", "scratch"]
    names = [p.name for p in net.parameters()]
    assert names[:4] == ["net_0.w_0", "linear_0.w_0", "linear_0.b_0", "batch_norm1d_0.w_0"]
    assert [p.trainable for p in net.norm.parameters()] == [True, True, False, False]


def test_attributes_follow_writes_to_the_tables():
    net, other = Net(), nn.Linear(2, 3)
    net._sub_layers["fc"] = other
    assert net.fc is other
    net._parameters.pop("scale")
    del net.norm
    assert not hasattr(net, "scale") and not hasattr(net, "norm")
    net._sub_layers = {"head": other}
    assert net.head is other and not hasattr(net, "fc")


def test_a_member_does_not_hide_a_method():
    layers = nn.LayerDict({"keys": nn.ReLU(), "train": nn.Tanh()})
    assert list(layers.train().keys()) == ["keys", "train"]


def test_a_parameter_is_not_replaced_by_a_plain_value():
    net = Net()
    for value in (ts.ones([1]), 2.0):
        with pytest.raises(TypeError, match="scale"):
            net.scale = value
    net.scale = None
    assert "scale" not in net.state_dict()


def test_shared_members_are_listed_once_but_saved_under_each_key():
    shared = nn.Linear(2, 2)
    pair = nn.Sequential(shared, shared)
    assert len(pair.parameters()) == 2 and len(pair.sublayers()) == 1
    assert len(pair.state_dict()) == 4


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_independent_and_keeps_ties(duplicate):
    net = Net()
    net.tied = net.fc.weight
    twin = duplicate(net)
    assert twin.tied is twin.fc.weight is twin.fc._parameters["weight"]
    twin.scale.set_value(np.float32([5]))
    twin.extra = nn.ReLU()
    assert net.scale.item() == 2 and not hasattr(net, "extra")
    twin(ts.rand([4, 2])).sum().backward()
    assert twin.fc.weight.grad is not None and net.fc.weight.grad is None


def test_a_layer_is_freed_without_the_cycle_collector():
    gc.disable()
    try:
        weight = weakref.ref(Net().fc.weight)
        assert weight() is None
    finally:
        gc.enable()


def test_loading_reports_mismatches_and_copies_values():
    layer, bias = nn.Linear(2, 3), np.ones(3)
    with pytest.warns(UserWarning, match="weight"):
        keys = layer.set_state_dict({"weight": np.ones((3, 2)), "bias": bias, "other": 1})
    assert keys == (["weight"], ["weight", "other"])
    bias[:] = 7
    assert layer.bias.tolist() == [1, 1, 1] and layer.bias.dtype is ts.float32
    with pytest.raises(RuntimeError, match="missing_keys"):
        layer.load_state_dict({})


def test_a_bad_entry_leaves_every_parameter_as_it_was():
    layer = nn.Linear(1, 1, nn.initializer.Constant(3))
    with pytest.raises(TypeError):
        layer.set_state_dict({"weight": [[1.0]], "bias": np.array(["x"])})
    assert layer.weight.item() == 3


def test_hooks_change_inputs_and_outputs_in_order():
    layer = nn.Identity()
    first = layer.register_forward_pre_hook(lambda _, inputs: inputs[0] + 1)
    layer.register_forward_pre_hook(lambda _, inputs: inputs[0] * 10, prepend=True)
    layer.register_forward_post_hook(lambda _, inputs, kwargs, out: -out, with_kwargs=True)
    assert layer(2) == -21
    first.remove()
    assert layer(2) == -20


def test_an_always_called_hook_runs_after_an_error():
    layer, calls = nn.Layer(), []
    layer.register_forward_post_hook(lambda *args: calls.append(args[-1]), always_call=True)
    with pytest.raises(NotImplementedError):
        layer(1)
    assert calls == [None]


def test_to_converts_floats_in_place_with_their_gradients():
    net = Net()
    net.register_buffer("count", ts.to_tensor(1))
    weight = net.fc.weight
    net(ts.rand([4, 2])).sum().backward()
    net.to(dtype="float64")
    assert net.fc.weight is weight and weight.dtype is weight.grad.dtype is ts.float64
    assert net.count.dtype is ts.int64
    net(ts.rand([4, 2], "float64")).sum().backward()
    assert weight.grad.dtype is ts.float64


def test_containers_behave_as_lists():
    a, b, c = nn.ReLU(), nn.Tanh(), nn.GELU()
    layers = nn.LayerList([a, b])
    layers.insert(1, c)
    assert list(layers) == [a, c, b] and layers[-1] is b and list(layers[1:]) == [c, b]
    del layers[0]
    assert [name for name, _ in layers.named_children()] == ["0", "1"]
    with pytest.raises(IndexError):
        layers[2]
    named = nn.Sequential(("first", a), ("second", b))
    named[1] = c
    assert named.second is named["second"] is c and len(named) == 2


def test_param_attr_sets_how_a_parameter_trains():
    decay = ts.regularizer.L2Decay(0.1)
    attr = ts.ParamAttr("w", nn.initializer.Constant(4), 0.5, decay, False, need_clip=False)
    layer = nn.Linear(1, 1, attr, bias_attr=False)
    weight = layer.weight
    assert (weight.name, weight.item(), weight.optimize_attr) == ("w", 4, {"learning_rate": 0.5})
    assert weight.regularizer is decay and weight.stop_gradient and not weight.need_clip
    assert layer.bias is None


def test_pytorch_keyword_names_are_accepted():
    norm = nn.LayerNorm(2, eps=3.0)
    np.testing.assert_allclose(norm(ts.to_tensor([[1.0, 3.0]])).numpy(), [[-0.5, 0.5]])
    assert nn.Sequential(norm).parameters(recurse=False) == []
    assert nn.functional.softmax(input=ts.ones([2, 1]), dim=0).tolist() == [[0.5], [0.5]]


def test_parameters_are_made_loaded_and_copied_on_their_device():
    state = Net().state_dict()
    ts.device.set_device("strict")
    try:
        net = Net()
    finally:
        ts.device.set_device("cpu")
    net.set_state_dict(state)
    assert not any(p.place.is_cpu_place() for p in copy.deepcopy(net).parameters())
    assert net.cpu().fc.weight.tolist() == state["fc.weight"].tolist()
    assert net.fc.weight.place.is_cpu_place() and net.fc.weight.trainable


def test_bfloat16_bits_load_as_their_values():
    layer = nn.Linear(1, 1, bias_attr=False)
    layer.set_state_dict({"weight": np.array([[0x3FC0]], np.uint16)})
    assert layer.weight.item() == 1.5


def test_an_option_of_the_layer_is_refused_in_a_call():
    with pytest.raises(TypeError, match="reduction"):
        nn.MSELoss()(ts.ones([2]), ts.ones([2]), reduction="sum")


def test_a_traced_function_that_makes_a_loss_layer_is_reused():
    step = ts.jit.to_static(lambda x: nn.MSELoss()(nn.ReLU()(x), x * 0))
    assert [step(ts.to_tensor([value, -1.0])).item() for value in (2.0, 4.0)] == [2, 8]
    assert "each call" not in str(step.explain())

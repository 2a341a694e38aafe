"""Each way to reach a Python value: a change is noticed, and without one the trace is reused."""

import argparse
import collections
import contextlib
import contextvars
import copy
import dataclasses
import enum
import functools
import itertools
import logging
import math
import operator
import os
import random
import sys
import threading
import time
import types
import typing
import weakref

import numpy as np
import pytest

import twinstep as paddle
from twinstep import nn
from twinstep.nn import functional as F

SCALE = 1.0
CASES = []


def case(build):
    """`build()` returns a function of a tensor, and one that sets the number which it uses."""
    CASES.append(build)
    return build


class Plain:
    def __init__(self, **attributes):
        vars(self).update(attributes)


def setter(owner, name):
    return lambda value: setattr(owner, name, value)


def item_setter(owner, key):
    return lambda value: operator.setitem(owner, key, value)


def scaled(x):
    return x * SCALE


@case
def global_in_a_helper():
    return (lambda x: scaled(x) + 1), item_setter(globals(), "SCALE")


@case
def closure_cell():
    scale = 1.0

    def change(value):
        nonlocal scale
        scale = value

    return (lambda x: sum([x * scale for _ in range(2)])), change


@case
def attribute_of_another_module():
    module = types.ModuleType("settings")
    exec("k = 1.0\ndef apply(x):\n    return x * k", vars(module))
    return (lambda x: module.apply(x)), setter(module, "k")


@case
def import_inside():
    def function(x):
        from twinstep_test_settings import k

        return x * k

    module = sys.modules["twinstep_test_settings"] = types.ModuleType("twinstep_test_settings")
    return function, setter(module, "k")


@case
def default_argument():
    def function(x, k=1.0):
        return x * k

    return function, lambda value: setattr(function, "__defaults__", (value,))


@case
def mutable_keyword_default():
    box = [1.0]

    def function(x, *, k=box):
        return x * k[0]

    return function, item_setter(box, 0)


@case
def function_attribute():
    def function(x):
        return x * function.k

    return function, setter(function, "k")


@case
def replaced_code():
    def function(x):
        return x

    def change(value):
        function.__code__ = eval(f"lambda x: x * {value}").__code__

    return function, change


@case
def nested_containers():
    config = {"a": [({"k": 1.0},)]}
    return (lambda x: x * config["a"][0][0]["k"]), item_setter(config["a"][0][0], "k")


@case
def growing_list():
    terms = []
    return (lambda x: x * sum(terms)), terms.append


@case
def absent_key():
    options = {}
    return (lambda x: x * max(options, default=0.0)), lambda value: options.update({value: 0})


@case
def set_members():
    members = set()
    return (lambda x: x * max(members)), members.add


@case
def deque_items():
    recent = collections.deque(maxlen=1)
    return (lambda x: x * recent[0]), recent.append


@case
def order_of_an_ordered_dict():
    order = collections.OrderedDict.fromkeys([2.0, 3.0, 4.0])
    return (lambda x: x * list(order)[-1]), order.move_to_end


@case
def user_dict():
    config = collections.UserDict()
    return (lambda x: x * config["k"]), item_setter(config, "k")


@case
def dict_with_attributes():
    class Config(dict):
        __getattr__ = dict.__getitem__

    config = Config()
    return (lambda x: x * config.k), item_setter(config, "k")


@case
def read_only_view_of_a_dict():
    config = {}
    view = types.MappingProxyType(config)
    return (lambda x: x * view["k"]), item_setter(config, "k")


@case
def bound_method_of_a_dict():
    config = {}
    get = config.get
    return (lambda x: x * get("k")), item_setter(config, "k")


@case
def write_through_the_instance_dict():
    config = Plain(k=0.0)
    return (lambda x: x * config.k), item_setter(vars(config), "k")


@case
def replaced_instance_dict():
    config = Plain(k=0.0)
    return (lambda x: x * config.k), lambda value: setattr(config, "__dict__", {"k": value})


@case
def class_attribute():
    class Base:
        k = 0.0

    config = type("Derived", (Base,), {})()
    return (lambda x: x * config.k), setter(Base, "k")


@case
def instance_attribute_that_hides_the_class_one():
    config = type("Config", (), {"k": 2.0})()
    return (lambda x: x * config.k), lambda value: value > 2 and setattr(config, "k", value)


@case
def replaced_class():
    config = Plain()

    def change(value):
        config.__class__ = type("Other", (Plain,), {"k": value})

    return (lambda x: x * config.k), change


@case
def replaced_bases():
    kind = type("Config", (Plain,), {})
    config = kind()
    return (lambda x: x * config.k), lambda k: setattr(
        kind, "__bases__", (type("Base", (Plain,), {"k": k}),)
    )


@case
def absent_attribute():
    config = Plain()
    function = lambda x: x * getattr(config, "k", 2.0)  # noqa: E731
    return function, lambda value: value > 2 and setattr(config, "k", value)


@case
def computed_attribute():
    config, number = Plain(), 7
    return (lambda x: x * getattr(config, f"k{number}")), setter(config, "k7")


@case
def all_attributes():
    config = argparse.Namespace()
    return (lambda x: x * sum(vars(config).values())), lambda v: setattr(config, f"k{v}", v)


@case
def copied_object():
    config = Plain(k=0.0)
    return (lambda x: x * copy.deepcopy(config).k), setter(config, "k")


@case
def slots():
    config = type("Config", (), {"__slots__": ("k",)})()
    return (lambda x: x * config.k), setter(config, "k")


@case
def dataclass_as_dict():
    config = dataclasses.make_dataclass("Config", ["k"])(0.0)
    return (lambda x: x * sum(dataclasses.asdict(config).values())), setter(config, "k")


@case
def pattern_match():
    kind = dataclasses.make_dataclass("Config", ["k"])
    config = kind(0.0)

    def function(x):
        match config:
            case kind(value):
                return x * value

    return function, setter(config, "k")


@case
def property_and_operator():
    class Config:
        @property
        def twice(self):
            return self._k * 2

        def __rmul__(self, other):
            return other * self.twice

    config = Config()
    return (lambda x: x * (1.0 * config)), setter(config, "_k")


@case
def proxy():
    class Proxy:
        def __getattribute__(self, name):
            values = object.__getattribute__(self, "values")
            return values[name] if name in values else super().__getattribute__(name)

    config, values = Proxy(), {}
    config.values = values
    return (lambda x: x * config.k), item_setter(values, "k")


@case
def simple_namespace():
    config = types.SimpleNamespace()
    return (lambda x: x * config.k), setter(config, "k")


@case
def named_tuple():
    class Config(typing.NamedTuple):
        k: float

    holder = Plain()
    return (lambda x: x * holder.config.k), lambda value: setattr(holder, "config", Config(value))


@case
def enum_member():
    kind = enum.Enum("Kind", {"A": 2.0, "B": 3.0, "C": 4.0})
    holder = Plain()
    return (lambda x: x * holder.kind.value), lambda value: setattr(holder, "kind", kind(value))


@case
def array_element():
    weights = np.ones(3, "float32")
    return (lambda x: x * paddle.to_tensor(weights)), item_setter(weights, 1)


@case
def numpy_scalar():
    config = Plain()
    return (lambda x: x * config.k), lambda value: setattr(config, "k", np.float32(value))


@case
def partial_keywords():
    function = functools.partial(lambda x, k: x * k)
    return (lambda x: function(x)), item_setter(function.keywords, "k")


@case
def weak_reference():
    config = Plain()
    reference = weakref.ref(config)
    return (lambda x: x * reference().k), setter(config, "k")


@case
def thread_local():
    config = threading.local()
    return (lambda x: x * config.k), setter(config, "k")


@case
def context_variable():
    scale = contextvars.ContextVar("scale")
    return (lambda x: x * scale.get()), scale.set


@case
def environment_variable():
    name = "TWINSTEP_TEST_SCALE"
    return (lambda x: x * float(os.environ[name])), lambda v: os.environ.update({name: str(v)})


@case
def context_manager_and_generator():
    config = Plain()

    @contextlib.contextmanager
    def scale():
        yield config.k

    def function(x):
        with scale() as k:
            return sum(x * k for _ in range(2))

    return function, setter(config, "k")


@case
def decorated_by_no_grad():
    config = Plain()
    return paddle.no_grad()(lambda x: x * config.k), setter(config, "k")


@case
def replaced_tensor():
    holder = Plain()
    return (lambda x: x * holder.k), lambda value: setattr(holder, "k", paddle.to_tensor(value))


@case
def shape_of_a_tensor():
    holder = Plain()
    return (lambda x: x * len(holder.k)), lambda v: setattr(holder, "k", paddle.ones([int(v)]))


@case
def attribute_of_a_tensor():
    tensor = paddle.ones([1])
    return (lambda x: x * tensor.k), setter(tensor, "k")


@case
def setting_of_a_built_in_layer():
    layer = nn.Sequential(nn.LeakyReLU())
    return (lambda x: layer(-x)), setter(layer[0], "_negative_slope")


@case
def appended_sublayer():
    layers = nn.LayerList()

    def function(x):
        for layer in layers:
            x = layer(x)
        return x

    return function, lambda value: layers.append(nn.Linear(3, 3))


@case
def forward_hook():
    layer = nn.Tanh()
    return (lambda x: layer(x)), lambda k: layer.register_forward_post_hook(lambda _, x, y: y * k)


@case
def patched_method():
    kind = type("Model", (nn.Layer,), {})
    layer = kind()
    return (lambda x: layer(x)), lambda k: setattr(kind, "forward", lambda self, x: x * k)


@case
def callable_from_a_property():
    kind = type("Model", (), {"apply": property(lambda self: self.function)})
    model = kind()
    return (lambda x: model.apply(x)), lambda k: setattr(model, "function", lambda x: x * k)


@case
def method_hidden_by_an_attribute():
    model = type("Model", (), {"apply": lambda self, x: x})()
    return (lambda x: model.apply(x)), lambda k: k > 2 and setattr(model, "apply", lambda x: x * k)


@case
def patched_operator():
    kind = type("Model", (), {})
    model = kind()
    return (lambda x: model(x)), lambda k: setattr(kind, "__call__", lambda self, x: x * k)


@case
def learning_rate_as_a_number():
    optimizer = paddle.optimizer.SGD(1.0, parameters=nn.Linear(1, 1).parameters())
    return (lambda x: x * optimizer.get_lr()), optimizer.set_lr


@case
def rule_of_a_custom_op():
    config = Plain()
    op = paddle.register_op("test_scaled", composite=lambda x: x * config.k)
    return (lambda x: op(x)), setter(config, "k")


@case
def gradient_rule_of_a_custom_op():
    config = Plain()
    op = paddle.register_op("test_same", lambda x: x, lambda x: x, lambda g: g * config.k)

    def function(x):
        x.stop_gradient = False
        return paddle.grad(op(x), x)

    return function, setter(config, "k")


@case
def whole_namespace():
    config, other = types.SimpleNamespace(), types.SimpleNamespace(k=3.0)
    return (lambda x: x * float(config == other)), setter(config, "k")


@case
def numpy_object():
    polynomial = np.polynomial.Polynomial([0.0, 1.0])
    return (lambda x: x * float(polynomial(1.0))), item_setter(polynomial.coef, 0)


@case
def attribute_in_a_format_string():
    config = Plain()
    return (lambda x: x * float("{0.k}".format(config))), setter(config, "k")  # noqa: UP030, UP032


@case
def operator_defined_later():
    kind = type("Flag", (), {})
    flag = kind()
    return (
        lambda x: x * (2 if flag else 3)
    ), lambda k: k > 2 and setattr(kind, "__len__", lambda _: int(k) - 3)


@case
def object_from_a_cache():
    settings = functools.lru_cache(lambda name: {})
    return (lambda x: x * settings("a")["k"]), lambda value: settings("a").update(k=value)


@case
def refilled_cache():
    config = Plain()
    table = functools.cache(lambda: paddle.full([3], config.k))

    def change(value):
        config.k = value
        table.cache_clear()
        table()

    return (lambda x: x * table()), change


@case
def nested_traced_function():
    config = Plain()
    inner = paddle.jit.to_static(lambda x: x * config.k)
    return (lambda x: inner(x) + inner(x + 1)), setter(config, "k")


@pytest.fixture(autouse=True)
def restored_settings(monkeypatch):
    monkeypatch.setenv("TWINSTEP_TEST_SCALE", "1")
    monkeypatch.setitem(sys.modules, "twinstep_test_settings", None)


@pytest.mark.parametrize("build", CASES, ids=lambda build: build.__name__)
def test_a_change_is_noticed(as_in_eager, build):
    def scenario(compiled):
        function, change = build()
        change(2.0)
        function = compiled(function)
        for value in (3.0, 4.0, None):
            for _ in range(3):
                yield function(paddle.rand([3]))
            if value:
                change(value)

    outcome = as_in_eager(scenario, full_graph=True)
    assert outcome.counts[0] >= 5, outcome
    assert not outcome.warnings


def counter():
    count = itertools.count()
    return lambda x: x * next(count)


def generator():
    numbers = (n * n for n in range(100))
    return lambda x: x * next(numbers)


def python_random():
    random.seed(0)
    return lambda x: x * random.random()


def new_python_generator():
    return lambda x: x + 0 * random.Random().random()


def numpy_random():
    np.random.seed(0)
    return lambda x: x * np.random.rand()


def numpy_generator():
    rng = np.random.default_rng(0)
    return lambda x: x + paddle.to_tensor(rng.random(3, "float32"))


def incremented_attribute():
    state = Plain(calls=0)

    def function(x):
        state.calls += 1
        return x * state.calls

    return function


def kept_activations():
    kept = []

    def function(x):
        kept.append(x * 2)
        return x + kept[0] if len(kept) > 1 else x + x * 2

    return function


def toggled_flag():
    state = Plain(on=True)

    def function(x):
        state.on = not state.on
        return x * float(state.on)

    return function


def array_changed_in_place():
    total = np.zeros(3, "float32")

    def function(x):
        np.add(total, 1, out=total)
        return x + paddle.to_tensor(total)

    return function


def cached_mutable_object():
    settings = functools.cache(lambda: Plain(k=0))

    def function(x):
        settings().k += 1
        return x * settings().k

    return function


def attribute_getter():
    config, getter = Plain(k=2.0), operator.attrgetter("k")
    return lambda x: x * getter(config)


def new_layer_on_each_call():
    return lambda x: nn.Linear(3, 3)(x)


def proxy_that_hides_everything():
    config = type("Proxy", (), {"__getattribute__": lambda self, name: {"k": 2.0}[name]})()
    return lambda x: x * config.k


def logger():
    return lambda x: logging.getLogger("twinstep.test").debug("called") or x + 1


@pytest.mark.parametrize(
    "build",
    [
        counter,
        generator,
        python_random,
        new_python_generator,
        numpy_random,
        numpy_generator,
        incremented_attribute,
        kept_activations,
        toggled_flag,
        array_changed_in_place,
        cached_mutable_object,
        attribute_getter,
        new_layer_on_each_call,
        proxy_that_hides_everything,
        logger,
    ],
)
def test_impure_python_runs_on_every_call_and_compiles_once_or_twice(as_in_eager, build):
    def scenario(compiled):
        function = compiled(build())
        for _ in range(12):
            yield function(paddle.rand([3]))

    outcome = as_in_eager(scenario, full_graph=True)
    assert outcome.counts == (0, 12, 0), outcome
    assert len(outcome.functions[0].programs) <= 2
    assert len(outcome.warnings) == 1


def test_print_and_the_clock_are_not_frozen(capsys):
    @paddle.jit.to_static
    def function(x):
        print("called")
        return x * time.perf_counter_ns()

    with pytest.warns(paddle.jit.TracingWarning, match=r"print .*test_python_state.py:\d+"):
        first, second = (function(paddle.ones([], "int64")).item() for _ in range(2))
    assert first < second
    assert capsys.readouterr().out == "called\ncalled\n"


def test_ordinary_pure_code_is_traced_once(as_in_eager):
    @dataclasses.dataclass
    class Config:
        heads: int = 2
        activation: str = "gelu"
        verbose: bool = False

    class Model(nn.Layer):
        def __init__(self, config):
            super().__init__()
            self.config, self.norm = config, nn.LayerNorm(4)
            self.blocks = nn.LayerList(nn.Linear(4, 4) for _ in range(2))

        def forward(self, x):
            assert isinstance(x, paddle.Tensor), f"got {type(x).__name__}"
            if self.config.verbose:
                print(x)
            n, d = x.shape
            x = x + paddle.to_tensor(np.sin(np.arange(d) * np.pi / 7).astype("float32"))
            for at, block in enumerate(self.blocks):
                x = getattr(F, self.config.activation)(block(x)) / math.sqrt(d + at)
            parts = {i: 2 * part for i, part in zip(range(2), x.split(2, axis=1), strict=True)}
            x = functools.reduce(operator.add, sorted(parts.items())[0][1:] * 2)
            with paddle.no_grad():
                peak = x.abs().max()
            return self.norm(paddle.concat([x, x], 1)).reshape([n, self.config.heads, -1]) / peak

    def scenario(compiled):
        model = compiled(Model(Config()))
        for _ in range(4):
            yield model(paddle.rand([3, 4]))

    outcome = as_in_eager(scenario)
    assert outcome.counts == (3, 1, 0), outcome


@pytest.mark.parametrize(
    "values",
    [(-1, -2), (1, 1.0, True), (0.0, -0.0), ("a", "b"), ((1, 2), (1, 2.0)), (None, 0), ([1], (1,))],
)
def test_arguments_that_hash_or_compare_alike_are_told_apart(values):
    function = paddle.jit.to_static(lambda x, value: (x + 1, repr(value)))
    for value in values * 2:
        assert function(paddle.ones([1]), value)[1] == repr(value)
    assert function.counts.reused == len(values)


def test_data_that_shares_its_name_with_a_method_is_not_guarded():
    class Trainer:
        def __init__(self):
            self.model, self.step, self.parameters = nn.Linear(1, 1), 0, []
            self.optimizer = paddle.optimizer.SGD(0.1, parameters=self.model.parameters())

        @paddle.jit.to_static
        def update(self):
            sum(parameter.sum() for parameter in self.model.parameters()).backward()
            self.optimizer.step()
            self.optimizer.clear_grad()

    trainer = Trainer()
    for trainer.step in range(6):
        trainer.update()
        trainer.parameters.append(trainer.model.bias.item())
    assert trainer.parameters == pytest.approx([-0.1 * n for n in range(1, 7)])
    assert trainer.update.counts.reused == 4


def test_writes_by_specialised_bytecode_are_noticed():
    """A hot `a.b = c` takes CPython's short cuts, which the native guard must see through."""
    config, table, x = Plain(), {}, paddle.ones([])
    fresh = type("Fresh", (), {})()

    def change(which, value):
        global SCALE
        if which == 0:
            config.k = value
        elif which == 1:
            fresh.k = value
        elif which == 2:
            table["k"] = value
        else:
            SCALE = value

    for step in range(4000):
        change(step % 4, 1.0)
    function = paddle.jit.to_static(lambda x: x * (config.k + fresh.k + table["k"] + SCALE))
    for which in list(range(4)) * 20:
        for value in (2.0, 1.0):
            change(which, value)
            assert [function(x).item() for _ in range(2)] == [3 + value] * 2
    assert function.counts.traced == 5


def test_an_equal_value_in_a_new_object_needs_no_new_trace():
    config = Plain()
    function = paddle.jit.to_static(lambda x: x * config.k + config.nan)
    for _ in range(3):
        config.k, config.nan, config.unused = float("2.5"), float("nan"), object()
        assert math.isnan(function(paddle.ones([])))
    assert function.counts.traced == 1


def test_a_changing_float_becomes_an_input():
    function = paddle.jit.to_static(lambda x, k: x * k)
    with pytest.warns(paddle.jit.TracingWarning, match="argument 1 changed"):
        for step in range(40):
            assert function(paddle.ones([]), step + 0.5).item() == step + 0.5
    assert "2 Programs were compiled" in function.explain()


def test_ambient_settings_are_part_of_the_signature(as_in_eager):
    def scenario(compiled):
        layer = nn.Linear(3, 3)
        function = compiled(lambda x: (layer(x), paddle.ones([1])))
        for _ in range(2):
            yield function(paddle.ones([3]))
            with paddle.no_grad():
                yield function(paddle.ones([3]))
            paddle.set_default_dtype("float64")
            try:
                yield function(paddle.ones([3], "float32"))
            finally:
                paddle.set_default_dtype("float32")

    assert as_in_eager(scenario).counts == (3, 3, 0)


def test_another_trace_function_is_put_back():
    def tracer(*_):
        return None

    before, function = sys.gettrace(), paddle.jit.to_static(lambda x: x + 1)
    sys.settrace(tracer)
    try:
        function(paddle.ones([1]))
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(before)
    assert isinstance(getattr, types.BuiltinFunctionType)

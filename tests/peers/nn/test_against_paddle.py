"""Each line of cases.txt gives Paddle's outputs, gradients and state, in every mode."""

import inspect
import pathlib
import re
import warnings

import numpy as np
import paddle
import pytest

import twinstep as ts

LINES = pathlib.Path(__file__).with_name("cases.txt").read_text().splitlines()
CASES = [line for line in LINES if line and not line.startswith("#")]
# `f2x3` is a float32 input of that shape, `p...` has probabilities, and `i5_2x3` integers below 5.
INPUT = re.compile(r"\b(?:([fp])|i(\d+)_)(\d+(?:x\d+)*)[a-w]?\b")


def make_inputs(case):
    rng, inputs = np.random.default_rng(0), {}
    for match in INPUT.finditer(case):
        kind, limit, sizes = match.groups()
        shape = [int(size) for size in sizes.split("x")]
        if kind == "f":
            inputs[match[0]] = rng.normal(size=shape).astype("float32")
        elif kind == "p":
            inputs[match[0]] = rng.uniform(0.05, 0.95, shape).astype("float32")
        else:
            inputs[match[0]] = rng.integers(int(limit), size=shape)
    return inputs


def flatten(nested):
    if isinstance(nested, list | tuple):
        return [leaf for item in nested for leaf in flatten(item)]
    return [nested]


class Case:
    """A case in one framework. `LAYER => CALL` builds the layer once, and calls it `m`."""

    def __init__(self, module, text):
        self.names = {"P": module, "nn": module.nn, "F": module.nn.functional}
        self.names |= {"V": module.vision.ops, "T": module.to_tensor, "inf": np.inf, "np": np}
        layer, _, self.call = text.rpartition(" => ")
        self.layer = self.names["m"] = eval(layer, self.names) if layer else module.nn.Layer()

    def forward(self, tensors):
        return flatten(eval(self.call, self.names | tensors))

    def __call__(self, tensors):
        """Return the outputs, then the gradients of a random projection of them."""
        module, rng = self.names["P"], np.random.default_rng(1)
        tracked = [x for x in tensors.values() if "float" in str(x.dtype)]
        for x in tracked:
            x.stop_gradient = False
        outputs = self.forward(tensors)
        tracked += [x for x in self.layer.parameters() if x.trainable]
        self.shapes = getattr(self, "shapes", None) or [list(out.shape) for out in outputs]
        loss = sum(
            (out * module.to_tensor(rng.normal(size=shape), out.dtype)).sum()
            for out, shape in zip(outputs, self.shapes, strict=True)
            if "float" in str(out.dtype)
        )
        if getattr(loss, "stop_gradient", True):
            return outputs
        grads = module.grad([loss], tracked, allow_unused=True)
        return outputs + [
            x * 0 if grad is None else grad for x, grad in zip(tracked, grads, strict=True)
        ]


def in_program(case, inputs, lane):
    program = ts.static.Program()
    with ts.static.program_guard(program, ts.static.Program()):
        tensors = {}
        for name, array in inputs.items():
            # Images and sequences have unknown lengths too.
            unknown = [0, *range(2, array.ndim)] if lane == "unbound" and array.ndim > 1 else []
            if len(inputs) > 1 or array.ndim == 3 or re.search("N[DHWL]+C|Norm|norm", case.call):
                unknown = unknown[:1] if name == next(iter(inputs)) else []
            shape = [-1 if at in unknown else size for at, size in enumerate(array.shape)]
            tensors[name] = ts.static.data(name, shape, array.dtype)
        fetches = case(tensors)
    if lane == "unbound":
        program = ts.prim.decompose(program)
    return ts.static.Executor(compiled=lane == "compiled").run(program, inputs, fetches)


@pytest.mark.parametrize("lane", ["eager", "traced", "unbound", "compiled"])
@pytest.mark.parametrize("text", CASES)
def test_case(text, lane):
    warnings.filterwarnings("ignore", "When training")
    inputs, theirs, ours = make_inputs(text), Case(paddle, text), Case(ts, text)
    rng = np.random.default_rng(2)
    for parameter in theirs.layer.parameters():
        low = -0.7 if parameter.trainable else 0.5
        parameter.set_value(rng.uniform(low, 0.7, parameter.shape).astype("float32"))
    state = {key: value.numpy() for key, value in theirs.layer.state_dict().items()}
    assert list(ours.layer.state_dict()) == list(state)
    ours.layer.load_state_dict(state)

    expected = [x.numpy() for x in theirs({k: paddle.to_tensor(v) for k, v in inputs.items()})]
    ours.shapes = theirs.shapes
    if lane == "traced":
        names = ", ".join(inputs)
        function = eval(f"lambda {names}: ({ours.call})", ours.names)
        traced = ts.jit.to_static(function, full_graph=True)
        ours.forward = lambda tensors: flatten(traced(*tensors.values()))
    if lane in ("eager", "traced"):
        results = [x.numpy() for x in ours({k: ts.to_tensor(v) for k, v in inputs.items()})]
    else:
        results = in_program(ours, inputs, lane)
    for key in state:
        expected.append(theirs.layer.state_dict()[key].numpy())
        results.append(ours.layer.state_dict()[key].numpy())
    for position, (result, value) in enumerate(zip(results, expected, strict=True)):
        message = f"result {position}"
        np.testing.assert_allclose(result, value, 1e-4, 2e-5, strict=True, err_msg=message)


def beam_search(module):
    nn = module.nn
    parts = nn.LayerList([nn.Embedding(6, 4), nn.LSTMCell(4, 4), nn.Linear(4, 6)])
    rng = np.random.default_rng(0)
    for parameter in parts.parameters():
        parameter.set_value(rng.normal(size=parameter.shape).astype("float32"))
    first = [module.to_tensor(rng.normal(size=(3, 4)), "float32") for _ in range(2)]
    decoder = nn.BeamSearchDecoder(parts[1], 0, 1, 3, parts[0], parts[2])
    return flatten(nn.dynamic_decode(decoder, tuple(first), 5, return_length=True))


def test_beam_search():
    for result, value in zip(beam_search(ts), beam_search(paddle), strict=True):
        np.testing.assert_allclose(result.numpy(), value.numpy(), 1e-4, 1e-5, strict=True)


def shared_names():
    for path in ("nn", "nn.functional", "nn.initializer", "nn.utils", "static.nn", "vision.ops"):
        theirs, ours = eval(f"paddle.{path}"), eval(f"ts.{path}")
        for name in sorted(set(theirs.__all__) & set(dir(ours)) - {"Parameter"}):
            yield pytest.param(getattr(theirs, name), getattr(ours, name), id=f"{path}.{name}")


def parameters(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize(("theirs", "ours"), list(shared_names()))
def test_signature(theirs, ours):
    assert parameters(ours) == parameters(theirs)

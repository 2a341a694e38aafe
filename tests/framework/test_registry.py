import numpy as np
import pytest

import twinstep as ts
from twinstep.framework.registry import OPS

FORMS = {
    "kernel": {"shape": lambda x, *, k: x, "kernel": lambda x, *, k: k * x**3},
    "grad": {"grad": lambda g, x, k: g * 3 * k * x * x},
    "composite": {"composite": lambda x, *, k: x * x * x * k},
}


@pytest.fixture(autouse=True)
def forget_ops():
    yield
    OPS.pop("custom", None)


@pytest.mark.parametrize(
    "parts", ["kernel grad", "kernel composite", "composite", "composite grad"]
)
def test_a_users_op_runs_and_differentiates_twice(run, parts):
    cube = ts.register_op(
        "custom", **{k: v for part in parts.split() for k, v in FORMS[part].items()}
    )

    def derivatives(x):
        x.stop_gradient = False
        y = cube(x, k=2.0)
        (slope,) = ts.grad(y, x, create_graph=True)
        return [y, slope, *ts.grad(slope, x)]

    assert [out.tolist() for out in run(derivatives, [1.0, 2.0])] == [[2, 16], [6, 24], [12, 24]]


@pytest.mark.parametrize(
    "kernel", [lambda x: x[:1], lambda x: x.astype("int8"), lambda x: x.sort()]
)
def test_a_kernel_is_held_to_its_shape_rule_and_cannot_write_its_input(run, kernel):
    op = ts.register_op("custom", lambda x: x, kernel)
    with pytest.raises(ValueError, match="custom"):
        run(op, np.ones(3))


def test_a_gradient_of_the_wrong_shape_is_refused():
    op = ts.register_op("custom", lambda x: x, np.copy, lambda g: g[None])
    with pytest.raises(ValueError, match=r"custom: the gradient is float32\[1, 1\]"):
        op(ts.to_tensor([1.0], stop_gradient=False)).backward()


def test_attributes_that_python_calls_equal_stay_apart():
    op = ts.register_op("custom", lambda x, *, sign: x, lambda x, *, sign: np.copysign(x, sign))
    x = ts.to_tensor([1.0], "float64")
    assert [op(x, sign=sign).item() for sign in (0.0, -0.0, [1.0], [-1.0])] == [1, -1, 1, -1]


def test_built_in_names_are_taken():
    with pytest.raises(ValueError, match="built-in"):
        ts.register_op("add", lambda x: x, np.copy)

"""OpTest itself: it passes what is right, and says what is wrong with the rest."""

import numpy as np
import pytest

import twinstep
from twinstep.check import OpTest, convert_float_to_uint16, convert_uint16_to_float
from twinstep.framework.registry import Op

X = np.linspace(-1, 2, 12).reshape(3, 4)


class TestListsOfInputs(OpTest):
    def setUp(self):
        self.op_type, self.python_api = "concat", twinstep.concat
        self.inputs = {"X": [("x0", X), ("x1", X[:, :0]), ("x2", 2 * X)]}
        self.attrs = {"axis": -1}
        self.outputs = {"Out": np.concatenate([X, 2 * X], -1)}

    def test_output_and_gradient(self):
        self.check_output(check_pir=True)
        self.check_grad(["x0", "x1"], "Out", no_grad_set={"x2"})


class TestListsOfOutputs(OpTest):
    op_type, python_api = "split", twinstep.split

    def setUp(self):
        self.inputs = {"X": X}
        self.attrs = {"num_or_sections": [1, 3], "axis": 1}
        self.outputs = {"Out": [("out0", X[:, :1]), ("out1", X[:, 1:])]}

    def test_output_and_gradient(self):
        self.check_output(check_prim_pir=True)
        self.check_grad(["X"], ["out1"], user_defined_grads=[np.tile([0, 1, 1, 1], (3, 1)) / 9])


def case_of(python_api, out, op_type="", **attrs):
    case = OpTest()
    case.op_type, case.python_api, case.inputs, case.attrs = op_type, python_api, {"X": X}, attrs
    case.outputs = out if isinstance(out, dict) else {"Out": out}
    return case


@pytest.mark.parametrize(
    ("out", "complaint"),
    [
        (X.sum()[None], r"shape \[\], expected \[1\]"),
        (X.sum().astype("float32"), "dtype float64, expected float32"),
        (X.sum() + 0.001, r"expected 6\.00"),
    ],
)
def test_a_wrong_output_fails(out, complaint):
    with pytest.raises(AssertionError, match=complaint):
        case_of(twinstep.sum, out).check_output()


def test_an_auxiliary_output_is_checked_unless_left_out():
    outputs = {"Out": 0 * X, "Mask": np.ones(X.shape, "uint8")}
    case = case_of(twinstep.nn.functional.dropout, outputs, "dropout", dropout_prob=1.0)
    case.check_output(no_check_set=["Mask"])
    with pytest.raises(AssertionError, match="Mask: 0"):
        case.check_output()


def test_a_wrong_gradient_fails():
    doubled = Op("doubled", lambda x: x, lambda x: 2 * x, lambda g: g * 2.001)
    case = case_of(lambda x: doubled(x), 2 * X)
    case.check_output()
    with pytest.raises(AssertionError, match="finite differences"):
        case.check_grad(["X"], "Out")
    with pytest.raises(AssertionError, match="gradient of X"):
        case_of(twinstep.exp, np.exp(X)).check_grad(["X"], "Out", user_defined_grads=[np.exp(X)])


def test_a_composite_check_needs_a_composite_rule():
    opaque = Op("opaque", lambda x: x, np.copy)
    case = case_of(lambda x: opaque(x), X)
    case.prim_op_type = "comp"
    with pytest.raises(AssertionError, match="no composite rule"):
        case.check_output(check_prim=True)


def test_nothing_is_silently_ignored():
    with pytest.raises(TypeError, match="check_prmi"):
        case_of(twinstep.sum, X.sum()).check_output(check_prmi=True)
    with pytest.raises(AssertionError, match="axsi"):
        case_of(twinstep.sum, X.sum(), axsi=0).check_output()
    with pytest.raises(ValueError, match="'Y'"):
        case_of(twinstep.sum, X.sum()).check_grad(["Y"], "Out")


def test_bfloat16_bits():
    assert convert_float_to_uint16([1.0, -2.0]).tolist() == [0x3F80, 0xC000]
    assert convert_uint16_to_float(np.array([0x3FC0], "uint16")).tolist() == [1.5]

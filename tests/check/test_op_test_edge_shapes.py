"""0-D and 0-size inputs that Paddle has got wrong."""

import numpy as np
import pytest

import twinstep
from twinstep.check import OpTest, convert_float_to_uint16

FLOATS = ["float64", "float32", "float16", "bfloat16"]


def stored(values, dtype):
    return convert_float_to_uint16(values) if dtype == "bfloat16" else np.array(values, dtype)


def op_test(op_type, python_api, inputs, attrs, outputs):
    case = OpTest()
    case.op_type, case.python_api, case.prim_op_type = op_type, python_api, "comp"
    case.inputs, case.attrs, case.outputs = inputs, attrs, outputs
    return case


def check_both(case):
    case.check_output(check_prim_pir=True)
    case.check_grad(["X"], "Out", check_prim_pir=True)


@pytest.mark.parametrize("dtype", FLOATS[1:])
def test_cast_of_0d(dtype):
    attrs = {"in_dtype": dtype, "out_dtype": twinstep.float64}
    check_both(
        op_test("cast", twinstep.cast, {"X": stored(1.5, dtype)}, attrs, {"Out": np.array(1.5)})
    )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("p", [0.0, 1.0])
def test_dropout_of_0d(p, dtype):
    attrs = {"dropout_prob": p, "fix_seed": True, "is_test": False}
    outputs = {"Out": stored(1.5 * (1 - p), dtype), "Mask": np.array(1 - p, "uint8")}
    case = op_test(
        "dropout", twinstep.nn.functional.dropout, {"X": stored(1.5, dtype)}, attrs, outputs
    )
    check_both(case)
    case.check_grad(["X"], "Out", user_defined_grads=[np.array(1 - p)])


@pytest.mark.parametrize("dtype", FLOATS)
def test_mean_of_0d_over_no_axes(dtype):
    x = stored(1.5, dtype)
    check_both(op_test("mean", twinstep.mean, {"X": x}, {"dim": []}, {"Out": x}))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("shape", "axis"), [((5,), 0), *(((2, 3, 4), axis) for axis in (0, 1, -1))]
)
def test_gather_with_a_0d_index(shape, axis, dtype):
    x = stored(np.arange(np.prod(shape)).reshape(shape), dtype)
    inputs = {"X": x, "Index": np.array(1)}
    check_both(op_test("gather", twinstep.gather, inputs, {"axis": axis}, {"Out": x.take(1, axis)}))


@pytest.mark.parametrize(
    "shape", [(0, 0), (2, 3, 0, 0), (2, 3, 8, 0), (2, 3, 0, 7), (2, 0, 6, 6), (2, 1, 6, 0)]
)
@pytest.mark.parametrize("attrs", [{}, {"tol": 0.1}, {"atol": 0.1, "rtol": 0.01}, {"rtol": 0.01}])
def test_rank_of_empty_matrices(shape, attrs):
    inputs, outputs = {"X": np.zeros(shape, "float32")}, {"Out": np.zeros(shape[:-2], "int64")}
    for hermitian in {False, shape[-1] == shape[-2]}:
        options = attrs | {"hermitian": hermitian}
        op_test("matrix_rank", twinstep.linalg.matrix_rank, inputs, options, outputs).check_output()

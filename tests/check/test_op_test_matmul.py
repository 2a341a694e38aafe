"""Products that Paddle has got wrong: 1-D operands, and batch broadcasting with transposes."""

import numpy as np

import twinstep
from twinstep.check import OpTest, convert_float_to_uint16, convert_uint16_to_float


def reference(x, y, trans_x, trans_y):
    return np.matmul(x.mT if trans_x and x.ndim > 1 else x, y.mT if trans_y and y.ndim > 1 else y)


class TestVectorByVector(OpTest):
    x_shape, y_shape, trans_x, trans_y = (100,), (100,), False, False
    dtype = np.float64
    rev_comp_rtol = rev_comp_atol = 1e-15

    def setUp(self):
        self.op_type = "matmul"
        self.prim_op_type = "prim"
        self.python_api = self.public_python_api = twinstep.matmul
        rng = np.random.default_rng(0)
        x, y = (rng.uniform(-0.1, 0.1, shape) for shape in (self.x_shape, self.y_shape))
        if self.is_bfloat16_op():
            self.inputs = {"X": convert_float_to_uint16(x), "Y": convert_float_to_uint16(y)}
            x, y = map(convert_uint16_to_float, self.inputs.values())
        else:
            x, y = x.astype(self.dtype), y.astype(self.dtype)
            self.inputs = {"X": x, "Y": y}
        self.attrs = {"trans_x": self.trans_x, "trans_y": self.trans_y}
        self.outputs = {"Out": reference(x, y, self.trans_x, self.trans_y)}

    def test_check_output(self):
        self.check_output(check_pir=True, check_prim_pir=True)

    def test_check_grad(self):
        self.check_grad(["X", "Y"], "Out", check_pir=True, check_prim_pir=True)


class TestVectorByTransposedBatch(TestVectorByVector):
    y_shape, trans_y = (1, 3, 2, 100), True


class TestShortVectors(TestVectorByVector):
    x_shape = y_shape = (10,)

    def test_the_declared_shape_is_0d(self):
        with twinstep.static.program_guard(twinstep.static.Program()):
            x = twinstep.static.data("x", [10], "float32")
            assert twinstep.matmul(x, x).shape == []


class TestTransposedBatchByMatrix(TestVectorByVector):
    x_shape, y_shape, trans_x = (10, 100, 4), (100, 10), True
    rev_comp_rtol = rev_comp_atol = None


class TestMatrixByBatch(TestTransposedBatchByMatrix):
    x_shape, y_shape, trans_x = (10, 100), (5, 100, 4), False


class TestMatrixByTransposedBatch(TestMatrixByBatch):
    y_shape, trans_y = (5, 4, 100), True


class TestBothBatchesBroadcast(TestMatrixByBatch):
    x_shape, y_shape = (2, 1, 2, 3), (5, 3, 4)

    def test_the_gradient_is_summed_over_the_batch(self):
        x, y = self.inputs.values()
        upstream = np.random.default_rng(1).normal(size=(2, 5, 2, 4)).astype(self.dtype)
        grads = [(upstream @ y.mT).sum(1, keepdims=True), (x.mT @ upstream).sum(0)]
        self.check_grad(
            ["X", "Y"], "Out", user_defined_grads=grads, user_defined_grad_outputs=[upstream]
        )


class TestTransposedVectorByMatrix(TestMatrixByBatch):
    x_shape, y_shape, trans_x = (10,), (10, 4), True


class TestFloat16(TestMatrixByTransposedBatch):
    dtype = np.float16


class TestBfloat16(TestMatrixByBatch):
    x_shape, y_shape, dtype = (100,), (100,), np.uint16

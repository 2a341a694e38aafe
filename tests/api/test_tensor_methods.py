import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

import twinstep as ts
from twinstep import method_stub
from twinstep.framework.builder import trace
from twinstep.framework.types import tensor_type


def test_the_stub_is_current():
    assert method_stub.PATH.read_text() == method_stub.stub(), "run python -m twinstep.method_stub"


def test_importing_loads_no_heavy_library():
    heavy = {"scipy", "llvmlite", "networkx", "ml_dtypes", "rich", "twinstep.nn"}
    script = f"import sys, twinstep; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_every_lazy_name_resolves_and_an_unknown_one_says_so():
    assert all(callable(getattr(ts, name)) for name in " ".join(ts._LAZY.values()).split())
    with pytest.raises(AttributeError, match="does not provide 'sparse'"):
        _ = ts.sparse


def test_arrays_and_lists_serve_as_tensors_and_are_copied():
    array = np.arange(6.0).reshape(2, 3).T
    result = ts.reshape(array, np.array([-1]))
    array[:] = 0
    assert result.tolist() == [0, 3, 1, 4, 2, 5]
    assert ts.sum([[1, 2]], np.int32(1)).tolist() == [3]


@pytest.mark.parametrize(
    ("derive", "shares"),
    [
        *((f, True) for f in (ts.flatten, ts.squeeze, ts.t, ts.Tensor.detach)),
        (lambda x: x.unbind()[0], True),
        (lambda x: x.unsqueeze(0).transpose(0, 2), True),
        *((f, False) for f in (ts.clone, ts.to_tensor, ts.assign, ts.clip, ts.conj)),
        (lambda x: x.cast(x.dtype), False),
        (lambda x: x.expand([2, 2]), False),
        (lambda x: x.flip([]), False),
        (lambda x: x.split(1)[0], False),
        (lambda x: ts.concat([x]), False),
        (lambda x: ts.add_n([x]), False),
        (lambda x: ts.linalg.matrix_power(x, 1), False),
    ],
)
def test_only_views_share_memory(derive, shares):
    x = ts.zeros([2, 2])
    derive(x).add_(1)
    assert bool(x.any()) is shares


def test_in_place_forms_are_differentiated(run):
    def build(x):
        x.stop_gradient = False
        y = x * 1
        y[0].exp_()
        assert y.unsqueeze_(0).multiply_(x) is y
        return [y, *ts.grad(y, x)]

    y, grad = run(build, np.array([1.0, 3.0]))
    np.testing.assert_allclose(y, [[np.e, 9]], strict=True)
    np.testing.assert_allclose(grad, [2 * np.e, 6])


def test_the_gradient_of_unbind_is_built_once_and_sees_writes():
    def total(x):
        x.stop_gradient = False
        return ts.grad(ts.stack(x.unbind()), x)

    program = trace(total, [tensor_type([50, 2], "float32")])
    assert not {"update_slice", "add"} & {call.op.name for call in program.instructions}
    x = ts.ones([2], requires_grad=True)
    first, second = (x * 1).unbind()
    first.scale_(3.0)
    assert ts.grad(first + second, x)[0].tolist() == [3, 1]


def test_an_earlier_view_survives_a_change_of_shape():
    x = ts.zeros([2, 2])
    row = x[1]
    x.flatten_()[3] = 5
    assert (x.tolist(), row.tolist()) == ([0, 0, 0, 5], [0, 5])


def test_a_tracked_leaf_changes_only_unseen_by_gradients():
    x = ts.ones([2], requires_grad=True)
    with pytest.raises(ValueError, match="no_grad"):
        x.add_(1)
    x.set_value([2, 3])
    x.data.scale_(2.0)
    (x * x).sum().backward()
    assert x.grad.tolist() == [8, 12]
    x.clear_grad()
    assert x.grad.tolist() == [0, 0]
    x.clear_gradient(False)
    assert x.grad is None
    x.data = x.data.astype("float64")
    assert (x.dtype, x.stop_gradient, x.is_leaf) == (ts.float64, False, True)


def test_out_receives_the_result_whatever_it_held():
    out, pair = ts.empty([0]), (ts.empty([0]), ts.empty([0]))
    assert ts.add(ts.ones([2]), 1, out=out) is out
    ts.topk(ts.to_tensor([1.0, 3.0]), 1, out=pair)
    assert [one.tolist() for one in (out, *pair)] == [[2, 2], [3], [1]]


def test_set_value_acts_at_once_while_a_program_is_built():
    weight = ts.zeros([2])
    with ts.static.program_guard(ts.static.Program()):
        weight.set_value(np.array([1, 2], np.float32))
    assert weight.tolist() == [1, 2]


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_is_an_independent_leaf(duplicate):
    x = ts.ones([2], "bfloat16", requires_grad=True)
    other = duplicate(x)
    other.set_value(other * 3)
    other.backward()
    assert (other.dtype, other.tolist(), other.grad.tolist()) == (ts.bfloat16, [3, 3], [1, 1])
    assert (x.tolist(), x.grad) == ([1, 1], None)


def test_tensors_constructed_in_a_trace_get_their_values():
    kept = []
    ts.jit.to_static(lambda x: kept.extend([ts.Tensor(x + 1), copy.deepcopy(x * 3)]))(ts.ones([1]))
    assert [one.tolist() for one in kept] == [[2], [3]]


def test_tensor_can_be_called_and_converted():
    assert (ts.Tensor([1, 2]).dtype, ts.Tensor(np.arange(2)).dtype) == (ts.float32, ts.int64)
    assert (ts.Tensor(2, 3).shape, ts.Tensor().shape) == ([2, 3], [0])
    x = ts.ones([1])
    assert x.to("cpu", "int32").dtype is x.to(x.int()).dtype is ts.int32
    assert x.cpu().place == ts.CPUPlace()

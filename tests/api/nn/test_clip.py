import numpy as np
import pytest

import twinstep as ts
from twinstep import nn


@pytest.mark.parametrize(
    ("clip", "expected"),
    [
        (nn.ClipGradByValue(3.5), [[3, -3.5], 3.5, [0]]),
        (nn.ClipGradByNorm(10), [[3, -4], 10, [0]]),
        (nn.ClipGradByGlobalNorm(6.5), [[1.5, -2], 6, [0]]),
        (nn.ClipGradByGlobalNorm(20), [[3, -4], 12, [0]]),
    ],
)
def test_clipping(run, clip, expected):
    def clipped(*grads):
        return [grad for _, grad in clip([(grad, grad) for grad in grads])]

    results = run(clipped, np.float32([3, -4]), np.float32(12), np.float32([0]))
    for result, values in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, np.float32(values), rtol=1e-6, strict=True)


def test_the_norm_of_half_precision_gradients_does_not_overflow():
    grad = ts.to_tensor([3000.0, 4000.0], "float16")
    ((_, clipped),) = nn.ClipGradByGlobalNorm(5)([(grad, grad)])
    assert (clipped.dtype, clipped.tolist()) == (ts.float16, [3, 4])


def test_need_clip_false_is_neither_counted_nor_clipped():
    spared = ts.create_parameter([1], "float32", attr=ts.ParamAttr(need_clip=False))
    grads = [ts.to_tensor([100.0]), ts.to_tensor([4.0]), None]
    pairs = nn.ClipGradByGlobalNorm(2)(zip([spared, grads[1], grads[1]], grads, strict=True))
    assert [grad.item() for _, grad in pairs] == [100, 2]


@pytest.mark.parametrize(("order", "norm"), [(1, 7), (2, 5), (np.inf, 4)])
def test_clip_grad_norm_in_place(order, norm):
    param = ts.zeros([2])
    param.grad = ts.to_tensor([3.0, -4.0])
    assert nn.utils.clip_grad_norm_([param, ts.zeros([1])], 1, order).item() == norm
    assert param.grad.tolist() == pytest.approx([3 / norm, -4 / norm])
    param.grad = ts.to_tensor([3.0, np.nan])
    with pytest.raises(RuntimeError, match="not finite"):
        nn.utils.clip_grad_norm_(param, 1, order, error_if_nonfinite=True)

"""Calls that every lane must refuse: one just past each check of the shape rules."""

from __future__ import annotations

import dataclasses

import numpy as np

from twinstep.check.cases.case import TABLE
from twinstep.check.cases.forms import Form, T, call, index, labels, mask


def refuse(names: str, *forms: Form, error: type[Exception] = ValueError) -> None:
    """Add bad input to the entries of the space-separated `names`."""
    for name in names.split():
        entry = TABLE.get(name) or TABLE[f"nn.functional.{name}"]
        bad = [form.raising(error) for form in forms]
        TABLE[entry.name] = dataclasses.replace(entry, forms=[*entry.forms, *bad])


_X, _V, _IMAGE = T((2, 3)), T((3,)), T((2, 4, 5, 5))

refuse("add multiply maximum", call(_X, T((2,))), call(_X, T((3, 3))), call(T((0,)), T((2,))))
refuse("where", call(mask((2,)), _X, _X))
refuse("sum max argmax cumsum sort", call(_X, axis=2), call(_X, axis=-3))
refuse("nn.functional.softmax nn.functional.log_softmax", call(_X, axis=2), call(_X, axis=-3))
refuse("sum mean", call(_X, axis=[1, -1]))
refuse("argmax", call(T((2, 0)), axis=1), call(T((0, 2)), axis=0))

refuse("reshape", call(_X, [5]), call(_X, [4, -1]))
refuse("transpose", call(_X, [0, 0]), call(_X, [0]), call(_X, [1, 2, 0]))
refuse("broadcast_to", call(_X, [3]), call(_X, [4, 3]), call(T((2,)), [1]), call(T((0,)), [2]))
refuse("concat", call([_X, T((2, 4))], 0), call([_X, T((3, 3))], 1), call([_X, _V]))
refuse("split", call(_X, [1, 1], 1), call(_X, [2, 2], 1), call(_X, 2, 1))

refuse("matmul", call(T(()), _V), call(_V, T(())), call(_V, T((1,))), call(_X, _X))
refuse("matmul", call(T((2, 2, 3)), T((3, 3, 2))), call(_X, T((3, 2)), transpose_x=True))
refuse("linear", call(_X, T((2, 3))), call(_X, T((3, 4)), _V), call(T(()), T((1, 1))))

refuse("gather", call(_X, _V), error=TypeError)
refuse("scatter", call(_X, index((2,), 2), T((2, 4))))
refuse("topk", call(_X, 4), call(_X, 3, axis=0))
refuse("searchsorted", call(_X, T((3, 3))), call(T((2, 2, 3)), T((2, 1, 3))))

refuse("linalg.inv linalg.det linalg.slogdet", call(_X), call(T((3, 3, 2))), call(_V))
refuse("linalg.svdvals linalg.pinv", call(_V))
refuse("linalg.solve", call(T((3, 3)), _X), call(_X, T((2, 1))))
refuse("fft.fft fft.rfft", call(T((2, 0))))

refuse("dropout", call(_X, 1.01), call(_X, -0.01))
refuse("layer_norm", call(_X, [2]), call(_X, [3], T((1,))), call(_X, [3], _V, T((1,))))
refuse("batch_norm", call(_IMAGE, _V, _V, _V, _V), call(_IMAGE, *[T((1,))] * 4))
refuse("cross_entropy", call(_X, labels((3,), 3)), call(_X, labels((1,), 3)))
refuse("cross_entropy", call(_X, T((2,))), error=TypeError)
refuse("embedding", call(np.array([-1]), _X), call(np.array([2]), _X), error=IndexError)

_FILTERS = T((6, 4, 3, 3))
refuse("conv2d", call(_IMAGE, T((6, 3, 3, 3))), call(_IMAGE, T((6, 4, 6, 1))))
refuse("conv2d", call(_IMAGE, T((5, 2, 3, 3)), groups=2), call(_IMAGE, _FILTERS, groups=0))
refuse("conv2d", call(_IMAGE, _FILTERS, stride=0), call(_IMAGE, _FILTERS, dilation=3))
refuse("conv2d_transpose", call(_IMAGE, _FILTERS))
refuse("max_pool2d avg_pool2d", call(_IMAGE, 0))

"""Cases for matrix products."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from twinstep.check.cases.case import define
from twinstep.check.cases.forms import Form, T, call, emptied, with_empties
from twinstep.check.cases.values import Shape
from twinstep.framework.dtypes import Array

# None stands for a 1-D operand.
_BATCHES: list[tuple[Shape | None, ...]] = [
    *itertools.product([None, (), (2,)], repeat=2),
    (None, (1, 3)),
    ((3, 1), None),
    ((1,), (3,)),
    ((3,), (1,)),
    ((2, 1), (5,)),
    ((5,), (2, 1)),
    ((0,), ()),
    ((), (0,)),
    ((1,), (0,)),
]
_PLAIN = (2, 3, 4)  # rows, inner size, columns
_SIZES = [(1, 1, 1), (3, 3, 3), (7, 37, 19), *emptied(_PLAIN)]


def _operand(batch: Shape | None, matrix: Shape, inner: int, transposed: bool) -> T:
    return T((inner,) if batch is None else (*batch, *matrix[:: -1 if transposed else 1]))


def _products() -> Iterator[Form]:
    """Yield every pairing of batches with every pair of flags, and the other sizes with some."""
    flags = list(itertools.product((False, True), repeat=2))
    choices: list[tuple[Any, ...]] = [
        (batches, _PLAIN, pair) for batches in _BATCHES for pair in flags
    ]
    others = itertools.product(_BATCHES[:9], _SIZES)
    choices += [(batches, sizes, flags[at // 2 % 4]) for at, (batches, sizes) in enumerate(others)]
    for (left, right), (rows, inner, columns), (transpose_x, transpose_y) in choices:
        x = _operand(left, (rows, inner), inner, transpose_x)
        y = _operand(right, (inner, columns), inner, transpose_y)
        yield call(x, y, transpose_x=transpose_x, transpose_y=transpose_y)
    yield call(T((70, 300)), T((300, 45)))
    yield call(T((2, 3)), T((4, 2))).raising(ValueError)


def _matmul(x: Array, y: Array, transpose_x: bool = False, transpose_y: bool = False) -> Any:
    left = "k" if x.ndim == 1 else "...km" if transpose_x else "...mk"
    right = "k" if y.ndim == 1 else "...nk" if transpose_y else "...kn"
    return np.einsum(f"{left},{right}->...{'m' * (x.ndim > 1)}{'n' * (y.ndim > 1)}", x, y)


define("matmul", _products(), kinds="ifc", reference=_matmul, unknown="all")
define("mm", [call(T((m, k)), T((k, n))) for m, k, n in _SIZES], reference=np.matmul)
define(
    "bmm",
    [call(T((b, m, k)), T((b, k, n))) for b, m, k, n in with_empties((1, 1, 1, 1), (2, 3, 4, 5))],
    reference=np.matmul,
    unknown="all",
)
define(
    "nn.functional.linear",
    [
        call(T((*batch, inner)), T((inner, columns)), bias and T((columns,)))
        for batch in ((), (1,), (7,), (0,), (2, 3))
        for inner, columns, bias in ((3, 19, True), (1, 1, None), (0, 2, True), (3, 0, True))
    ],
    reference=lambda x, weight, bias: x @ weight + (0 if bias is None else bias),
)
define(
    "nn.functional.bilinear",
    [
        call(T((n, 3)), T((n, 4)), T((2, 3, 4)), bias)
        for n in (0, 1, 5)
        for bias in (None, T((1, 2)))
    ],
)
_LENGTHS = (0, 1, 37)
define(
    "dot vecdot",
    [call(T((*b, n)), T((*b, n))) for b in ((), (3,), (0,)) for n in _LENGTHS],
    kinds="if",
    reference=np.vecdot,
)
define("mv", [call(T((m, k)), T((k,))) for m, k, _ in _SIZES], reference=np.matmul)
define("outer ger", [call(T((n,)), T((3,))) for n in _LENGTHS], kinds="ifc", reference=np.outer)
define(
    "inner",
    [
        call(T(x), T(y))
        for x, y in (((), (3,)), ((3,), (3,)), ((2, 0), (3, 0)), ((2, 3, 4), (5, 4)))
    ],
    reference=np.inner,
)
define("kron", [call(T(x), T((2, 3))) for x in ((), (2,), (0, 2), (2, 1, 2))], reference=np.kron)
for name, batch in (("addmm", ()), ("baddbmm", (2,))):
    define(
        name,
        [
            call(T((*batch, m, n)), T((*batch, m, k)), T((*batch, k, n)), 0.5, 2.0)
            for m, k, n in _SIZES
        ],
        reference=lambda start, x, y, beta, alpha: beta * start + alpha * x @ y,
    )
define(
    "tensordot",
    [call(T((2, 3, n)), T((3, n, 2)), axes) for n in (0, 4) for axes in (0, 2, [[1], [0]])],
    reference=np.tensordot,
)
define(
    "einsum",
    [
        call(equation, *(T(tuple(sizes[letter] for letter in term)) for term in terms))
        for equation in (
            "i,i->",
            "ij->ji",
            "ii->i",
            "ij->",
            "ij,jk->ik",
            "bij,bkj->bik",
            "i,j->ij",
            "ij,jk,kb->bi",
        )
        for terms in [equation.partition("->")[0].split(",")]
        for sizes in ({"b": 2, "i": 3, "j": 4, "k": 5}, {"b": 1, "i": 1, "j": 0, "k": 2})
    ],
    kinds="fc",
    reference=np.einsum,
)

"""Cases for linear algebra and Fourier transforms."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any, Unpack

import numpy as np

from twinstep.check.cases.case import Options, define
from twinstep.check.cases.forms import (
    BROADCAST_PAIRS,
    FEW_SHAPES,
    Form,
    T,
    along_axes,
    call,
    each_shape,
)
from twinstep.check.cases.values import definite, dominant, matrices, real

_SQUARE = [(1, 1), (3, 3), (0, 0), (2, 4, 4), (0, 3, 3), (2, 0, 0), (3, 1, 2, 2)]
_OBLONG = [(2, 4), (2, 5, 3), (2, 3, 0), (2, 0, 3), (3, 2, 2, 3)]
_ANY = [*_SQUARE, *_OBLONG]
_SYSTEMS = [
    ((3, 3), (3, 2)),
    ((2, 3, 3), (3, 1)),
    ((1, 1), (2, 1, 4)),
    ((0, 0), (0, 2)),
    ((3, 3), (3, 0)),
]
_NO_HALVES = ["float16", "bfloat16"]


def linalg(names: str, forms: Iterable[Form], **options: Unpack[Options]) -> None:
    """Define functions that factorise, which takes finite numbers in single or double precision."""
    defaults: Options = {
        "kinds": "fc",
        "without": [*_NO_HALVES, "special", "ties", "large", "offset"],
    }
    define(" ".join(f"linalg.{name}" for name in names.split()), forms, **(defaults | options))


def of_hermitian(m: Any, name: str, x: Any, **kwargs: Any) -> Any:
    """Call a function that reads one triangle, on a matrix that stays Hermitian as `x` changes."""
    result = getattr(m.linalg, name)((x + m.conj(m.matrix_transpose(x))) / 2, **kwargs)
    return (result[0], result[1].abs()) if name == "eigh" else result  # a vector's sign is free


def of_any_phase(m: Any, name: str, x: Any, **kwargs: Any) -> Any:
    """Return the sizes of a factorisation's elements, since its vectors may have any sign."""
    return [factor.abs() for factor in getattr(m.linalg, name)(x, **kwargs)]


_HERMITIAN: list[tuple[str, list[dict[str, Any]]]] = [
    ("cholesky", [{}, {"upper": True}]),
    ("eigh", [{}, {"UPLO": "U"}]),
    ("eigvalsh", [{}]),
]
for name, variants in _HERMITIAN:
    forms = [call(name, T(shape, definite), **kwargs) for shape in _SQUARE for kwargs in variants]
    linalg(name, forms, function=of_hermitian)
_COMPLETE: dict[str, dict[str, Any]] = {"svd": {"full_matrices": True}, "qr": {"mode": "complete"}}
for name, complete in _COMPLETE.items():
    forms = [call(name, T(shape, matrices)) for shape in _ANY]
    forms += [call(name, T(shape, matrices, fixed=True), **complete) for shape in _OBLONG[:2]]
    linalg(name, forms, function=of_any_phase)
linalg("eig", [call("eig", T(shape, dominant)) for shape in _SQUARE], function=of_any_phase)
linalg("eigvals", each_shape(dominant, shapes=_SQUARE))
linalg("inv", each_shape(matrices, shapes=_SQUARE), reference=np.linalg.inv)
linalg("det", each_shape(matrices, shapes=_SQUARE), reference=np.linalg.det)
linalg(
    "slogdet",
    each_shape(matrices, shapes=_SQUARE),
    reference=lambda x: np.stack(np.linalg.slogdet(x)),
)
linalg("svdvals", each_shape(matrices, shapes=_ANY), reference=np.linalg.svdvals)
linalg("pinv", each_shape(matrices, shapes=_ANY), reference=np.linalg.pinv)
linalg("matrix_exp", each_shape(real, shapes=_SQUARE))
linalg(
    "matrix_power",
    each_shape(matrices, *({"n": n} for n in (-2, 0, 1, 3)), shapes=_SQUARE[:4]),
    reference=lambda x, n: np.linalg.matrix_power(x, n),
)
linalg(
    "cond",
    each_shape(matrices, {}, {"p": "fro"}, {"p": 1}, shapes=[(3, 3), (2, 4, 4)]),
    kinds="f",
    reference=np.linalg.cond,
)
linalg(
    "matrix_rank",
    [
        *each_shape(matrices, {}, {"tol": 1.2}, {"atol": 0.1, "rtol": 0.6}, shapes=_ANY),
        *each_shape(
            definite, {"hermitian": True}, {"hermitian": True, "atol": 1.2}, shapes=_SQUARE
        ),
    ],
    reference=lambda x, tol=None, atol=0, rtol=1e-5, hermitian=False: (
        (sizes := np.linalg.svdvals(x))
        > (tol or np.maximum(atol, rtol * sizes.max(-1, keepdims=True, initial=0)))
    ).sum(-1),
)
linalg("solve", [call(T(a, matrices), T(b)) for a, b in _SYSTEMS], reference=np.linalg.solve)
linalg(
    "triangular_solve",
    [
        call(T(a, dominant), T(b), **options)
        for a, b in _SYSTEMS
        for options in ({}, {"upper": False, "transpose": True}, {"unitriangular": True})
    ],
)
linalg(
    "cholesky_solve",
    [call(T(b), T(a, dominant), upper) for a, b in _SYSTEMS for upper in (False, True)],
)
linalg("cholesky_inverse", each_shape(dominant, {}, {"upper": True}, shapes=_SQUARE[:3]))
linalg(
    "lstsq", [call(T(a, matrices), T((*a[:-1], 2))) for a in ((3, 3), (2, 5, 3), (2, 4))], kinds="f"
)
linalg(
    "multi_dot",
    [call([T(a), T((3, k)), T((k, 2))]) for a in ((3,), (4, 3)) for k in (0, 5)],
    reference=np.linalg.multi_dot,
)
linalg("cov corrcoef", each_shape(real, {}, {"rowvar": False}, shapes=[(5,), (3, 6)]), kinds="f")

_VECTOR_NORMS = [
    call(T(shape), p, axis, keepdim=len(shape) == 3)
    for shape, axis in [*along_axes(FEW_SHAPES), ((2, 3), None)]
    for p in (1, 2, 3, np.inf)
    if p != np.inf or 0 not in shape
]
_MATRIX_NORMS = [
    call(T(x, matrices), p, [-2, -1])
    for x in ((1, 1), (2, 3, 4))
    for p in ("fro", "nuc", 1, 2, -np.inf)
]
define("linalg.vector_norm", _VECTOR_NORMS)
define("linalg.norm", [*_VECTOR_NORMS, *each_shape(shapes=FEW_SHAPES)])
linalg(
    "matrix_norm",
    _MATRIX_NORMS,
    kinds="f",
    reference=lambda x, p, _: np.linalg.matrix_norm(x, ord=p),
)
define("dist", [call(T(x), T(y), p) for x, y in BROADCAST_PAIRS[:8] for p in (1, 2)])
define(
    "cdist",
    [
        call(T((*b, n, 3)), T((*b, 4, 3)), p)
        for b, n in (((), 2), ((2,), 1), ((), 0))
        for p in (1.0, 2.0)
    ],
)
define("pdist", [call(T((n, 3)), p) for n in (1, 4) for p in (1.0, 2.0)])
define("renorm", [call(T((2, 3, 4)), p, axis, 2.5) for p in (1.0, 2.0) for axis in (0, -1)])
define(
    "cross",
    [call(T(x), T(x), axis) for x, axis in (((3,), 0), ((2, 3), -1), ((3, 0), 0))],
    reference=lambda x, y, axis: np.cross(x, y, axis=axis),
)

_NORMS = itertools.cycle(("backward", "ortho", "forward"))
_SIGNALS = [
    (shape, axis)
    for shape, axis in along_axes([(2,), (7,), (3, 4), (0, 4), (2, 5, 3)])
    if shape[axis]
]
_ONE_AXIS = [
    call(T(shape), n, axis, next(_NORMS)) for shape, axis in _SIGNALS for n in (None, 3, 8)
]
_TWO_AXES = [
    call(T(shape), sizes, axes, next(_NORMS))
    for shape, axes in (((3, 4), (0, 1)), ((2, 3, 5), (-1, 0)), ((0, 2, 3), (1, 2)))
    for sizes in (None, (4, 3))
]
for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    for suffix, forms in (("", _ONE_AXIS), ("2", _TWO_AXES), ("n", _TWO_AXES)):
        define(
            f"fft.{name}{suffix}",
            forms,
            kinds="f" if name in ("rfft", "ihfft") else "fc",
            reference=getattr(np.fft, name + suffix, None),
            without=[*_NO_HALVES, "special"],
        )
for name in ("fftshift", "ifftshift"):
    define(
        f"fft.{name}",
        each_shape(real, {}, {"axes": -1}, shapes=FEW_SHAPES[1:]),
        reference=getattr(np.fft, name),
    )
for name in ("fftfreq", "rfftfreq"):
    define(f"fft.{name}", [call(n, 0.5) for n in (1, 4, 7)], reference=getattr(np.fft, name))

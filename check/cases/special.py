"""Cases for the rarer elementwise functions, and for complex numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from twinstep.check.cases.case import define
from twinstep.check.cases.forms import FEW_SHAPES, T, call, each_pair, each_shape
from twinstep.check.cases.values import Domain, nonzero, positive, real, sparse, unit


def _scipy(name: str) -> Callable[..., Any]:
    def reference(*arrays: Any) -> Any:
        from scipy import special

        return getattr(special, name)(*arrays)

    return reference


_UNARY: list[tuple[str, Domain, str, Any]] = [
    ("log2", positive, "ifc", np.log2),
    ("log10", positive, "ifc", np.log10),
    ("tan", unit, "fc", np.tan),
    ("asin", unit, "f", np.arcsin),
    ("acos", unit, "f", np.arccos),
    ("atan", real, "f", np.arctan),
    ("sinh", real, "fc", np.sinh),
    ("cosh", real, "fc", np.cosh),
    ("asinh", real, "f", np.arcsinh),
    ("acosh", positive, "f", np.arccosh),
    ("atanh", unit, "f", np.arctanh),
    ("sinc", real, "f", np.sinc),
    ("signbit", real, "if", np.signbit),
    ("frexp", nonzero, "f", lambda x: [part * 1.0 for part in np.frexp(x)]),
    ("erfinv", unit, "f", _scipy("erfinv")),
    (
        "lgamma gammaln",
        positive,
        "f",
        lambda x: np.where(np.isinf(x), np.inf, _scipy("gammaln")(x)),
    ),
    ("digamma", positive, "f", _scipy("digamma")),
    *((bessel, nonzero, "f", _scipy(bessel)) for bessel in ("i0", "i0e", "i1", "i1e")),
    ("real", real, "cf", np.real),
    ("imag", real, "c", None),
    ("conj", real, "ifc", np.conj),
    ("angle", nonzero, "fc", np.angle),
    ("isreal", real, "ifc", np.isreal),
    ("as_real view_as_real", real, "c", None),
]
for name, domain, kinds, reference in _UNARY:
    define(name, each_shape(domain), kinds=kinds, reference=reference, unknown="all")

_WHOLE = ["float16", "bfloat16"]  # there are no complex halves
define("as_complex view_as_complex", [call(T((*shape, 2))) for shape in FEW_SHAPES], without=_WHOLE)
define("complex", each_pair(), without=_WHOLE)
define("polar", each_pair(positive), without=[*_WHOLE, "special"])
define(
    "polygamma",
    each_shape(positive, {"n": 1}, {"n": 2}, shapes=FEW_SHAPES),
    reference=lambda x, n: _scipy("polygamma")(n, x),
)
define("multigammaln", each_shape(positive, {"p": 2}, shapes=FEW_SHAPES))
for name in ("gammainc", "gammaincc"):
    forms = [call(T(x, positive, fixed=True), T(x, positive)) for x in FEW_SHAPES]
    forms.append(call(np.array([1.0, 2.0, 3.0]), T((3,), positive)))
    define(name, forms, reference=_scipy(name))
define("hypot", [*each_pair(), call(T((19,), sparse), T((19,), sparse))], reference=np.hypot)
define("copysign", each_pair(real, nonzero), reference=np.copysign)
define("ldexp", [call(T(x), T(x, dtype="int32")) for x in FEW_SHAPES], reference=np.ldexp)
for name in ("gcd", "lcm"):
    define(name, each_pair(), kinds="i", reference=getattr(np, name))
define("bitwise_left_shift", each_pair(real, positive), kinds="i", reference=np.left_shift)
define(
    "bitwise_right_shift",
    [*each_pair(real, positive), *each_pair(real, positive, is_arithmetic=False)[:4]],
    kinds="i",
    reference=lambda x, y, is_arithmetic=True: (
        x >> y if is_arithmetic else (x.astype(f"u{x.itemsize}") >> y.astype("u1")).astype(x.dtype)
    ),
)

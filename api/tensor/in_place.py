"""The in-place forms, whose names end in an underscore. Each returns the tensor that it changed."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from twinstep.framework import views
from twinstep.framework.context import context, using
from twinstep.framework.errors import op_error
from twinstep.framework.operands import TensorLike, astype
from twinstep.framework.ops.linalg import above_diagonal
from twinstep.framework.tensor import Tensor
from twinstep.tensor import (
    creation,
    indexing,
    linalg,
    logic,
    manipulation,
    math,
    matrices,
    norms,
    random,
    reduction,
    scattering,
    special,
    stat,
)
from twinstep.tensor.convention import Name, export, overwrite, public

_SAME_TYPE = {
    math: "abs add ceil clamp clip cos div divide erf exp expm1 floor floor_divide floor_mod frac "
    "lerp log log1p logit mod mul multiply nan_to_num neg pow reciprocal remainder round rsqrt "
    "scale sigmoid sin sqrt square sub subtract tanh trunc",
    special: "acos acosh asin asinh atan atanh bitwise_left_shift bitwise_right_shift copysign "
    "cosh digamma erfinv gammainc gammaincc gammaln gcd hypot i0 lcm ldexp lgamma log10 log2 "
    "multigammaln polygamma sinc sinh tan",
    logic: "bitwise_and bitwise_invert bitwise_not bitwise_or bitwise_xor",
    indexing: "masked_fill",
    matrices: "tril triu",
    norms: "renorm",
    linalg: "addmm baddbmm",
    scattering: "index_add index_fill index_put masked_scatter put_along_axis scatter scatter_add",
}
_OTHER_DTYPE = {
    math: "cast",
    logic: "equal greater_equal greater_than less less_equal less_than not_equal "
    "logical_and logical_not logical_or logical_xor",
    reduction: "cumsum",
    stat: "cumprod",
}
_OTHER_SHAPE = {manipulation: "flatten reshape squeeze t transpose unsqueeze"}


def _keep_type(x: Tensor, compute: Callable[[Tensor], Tensor], op: str) -> Tensor:
    result = compute(x)
    return views.assign(
        x, astype(result, x.dtype) if result.dtype.kind == x.dtype.kind else result, op
    )


def _replace(x: Tensor, compute: Callable[[Tensor], Tensor], op: str) -> Tensor:
    return overwrite(x, compute(x), op)


def _define(function: Callable[..., Tensor], name: str, store: Callable[..., Tensor]) -> None:
    @functools.wraps(function)
    def in_place(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if not isinstance(x, Tensor):
            raise op_error(TypeError, name, f"only a Tensor can change, not a {type(x).__name__}")
        return store(x, lambda old: function(old, *args, **kwargs), name)

    in_place.__name__ = in_place.__qualname__ = name
    in_place.__module__, in_place.__doc__ = __name__, f"Do `{name[:-1]}` in place."
    globals()[name] = export(name, in_place)


for _table, _store in (
    (_SAME_TYPE, _keep_type),
    (_OTHER_DTYPE, _replace),
    (_OTHER_SHAPE, views.rebind),
):
    for _module, _names in _table.items():
        for _name in _names.split():
            _define(getattr(_module, _name), f"{_name}_", _store)


def _refill(x: Tensor, value: Tensor, op: str) -> Tensor:
    """Store a value that does not depend on the old one. On a leaf, such as a parameter, too."""
    with using(recording=context.recording and not x.is_leaf):
        return views.assign(x, creation.beside(x, astype(value, x.dtype)), op)


@public
def fill_(x: Tensor, value: TensorLike) -> Tensor:
    """Set every element to `value`."""
    return _refill(x, creation.full_like(x, value), "fill_")


@public
def zero_(x: Tensor) -> Tensor:
    """Set every element to 0."""
    return fill_(x, 0)


@public
def fill_diagonal_(
    x: Tensor, value: float, offset: int = 0, wrap: bool = False, name: Name = None
) -> Tensor:
    """Set a diagonal of a matrix to `value`; with `wrap`, again every so often down a tall one."""
    if x.ndim != 2:
        raise op_error(NotImplementedError, "fill_diagonal_", "the input must be a matrix", x)
    heights = above_diagonal(*x._type.shape) - offset
    chosen = (heights % (x._type.shape[1] + 1) if wrap else heights) == 0
    return views.assign(x, indexing.masked_fill(x, chosen, value), "fill_diagonal_")


@public
def uniform_(
    x: Tensor, min: float = 0, max: float = 1.0, seed: int = 0, name: Name = None
) -> Tensor:
    """Fill `x` with numbers drawn evenly between `min` and `max`."""
    return _refill(x, random.uniform(x.shape, x.dtype, min, max, seed), "uniform_")


@public
def normal_(x: Tensor, mean: float = 0.0, std: float = 1.0, name: Name = None) -> Tensor:
    """Fill `x` with numbers drawn from a normal distribution."""
    return _refill(x, random.randn_like(x) * std + mean, "normal_")


@public
def log_normal_(x: Tensor, mean: float = 1.0, std: float = 2.0, name: Name = None) -> Tensor:
    """Fill `x` with numbers whose logarithm is normal."""
    return _refill(x, math.exp(random.randn_like(x) * std + mean), "log_normal_")


@public
def bernoulli_(x: Tensor, p: TensorLike = 0.5, name: Name = None) -> Tensor:
    """Fill `x` with ones, each with probability `p`, and zeros."""
    return _refill(x, random.rand(x.shape, "float32") < p, "bernoulli_")


@public
def exponential_(x: Tensor, lam: float = 1.0, name: Name = None) -> Tensor:
    """Fill `x` with numbers drawn from the exponential distribution of rate `lam`."""
    return _refill(x, math.log1p(-random.rand_like(x)) / -lam, "exponential_")


@public
def random_(x: Tensor, from_: int = 0, to: int | None = None) -> Tensor:
    """Fill `x` with integers, drawn as `randint` draws them."""
    return _refill(x, random.randint(from_, to, x.shape), "random_")


@public
def where_(
    condition: Tensor, x: TensorLike = None, y: TensorLike = None, name: Name = None
) -> Tensor:
    """Replace the elements of `x` by `y` where `condition` does not hold."""
    return views.assign(x, indexing.where(condition, x, y), "where_")

"""Random tensors. One seed gives the same numbers in every mode."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from twinstep.framework import arithmetic, dtypes, random, views
from twinstep.framework.context import context
from twinstep.framework.dtypes import DType, DTypeLike, as_dtype
from twinstep.framework.errors import op_error
from twinstep.framework.operands import TensorLike, as_shape, as_size, as_tensor, astype
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops import search
from twinstep.framework.ops.checks import broadcast_shapes, same_shape
from twinstep.framework.ops.random import random_bits
from twinstep.framework.registry import register_op
from twinstep.framework.sizes import Shape
from twinstep.framework.tensor import Tensor, snapshot
from twinstep.tensor.convention import Int, Ints, Name, Out, export, public, spreads


@public
def seed(seed: int) -> None:
    """Restart the random sequence, so that the same calls draw the same numbers."""
    random.set_seed(operator.index(seed))


manual_seed = export("manual_seed", seed)


@public
def get_rng_state(device: Any = None) -> list[Tensor]:
    """Return the state of the random sequence, for `set_rng_state`. All devices share it."""
    with context.mode.immediately():
        return [snapshot(random.state)]


@public
def set_rng_state(state_list: list[Tensor], device: Any = None) -> None:
    """Continue the random sequence from a state that `get_rng_state` gave."""
    (state,) = state_list
    with context.mode.immediately():
        views.assign(random.state, as_tensor(state), "set_rng_state")


def _float_dtype(dtype: DTypeLike | None, op: str) -> DType:
    dtype = dtypes.default.float if dtype is None else as_dtype(dtype)
    if dtype.kind != "f":
        raise op_error(TypeError, op, f"the dtype must be floating-point, not {dtype.name}")
    return dtype


def _fine(shape: Shape, dtype: DType) -> Tensor:
    """Draw from [0, 1) in at least float32, for a result that is rounded to `dtype` later."""
    return random.uniform(shape, dtypes.common_dtype(dtype, dtypes.float32))


@public
@spreads(0)
def rand(
    shape: Ints,
    dtype: DTypeLike | None = None,
    name: Name = None,
    *,
    out: Out = None,
    device: Any = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """Draw evenly from [0, 1)."""
    return random.uniform(as_shape(shape, "rand"), _float_dtype(dtype, "rand"))


@public
def uniform(
    shape: Ints,
    dtype: DTypeLike | None = None,
    min: TensorLike = 0,
    max: TensorLike = 1.0,
    seed: int = 0,
    name: Name = None,
    *,
    out: Out = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """Draw evenly between `min` and `max`. A `seed` other than 0 fixes this draw alone."""
    dtype, sizes = _float_dtype(dtype, "uniform"), as_shape(shape, "uniform")
    if seed:
        running = snapshot(random.state)
        views.assign(random.state, as_tensor(np.array([seed, 0], np.int64)))
    unit = _fine(sizes, dtype)
    if seed:
        views.assign(random.state, running)
    return astype(unit * (max - min) + min, dtype)


def _box_muller(maths: Any, first: Any, second: Any) -> Any:
    """Turn two even draws into a normal one, with the functions of NumPy or of tensors."""
    return maths.sqrt(maths.log(1 - first) * -2) * maths.cos(second * math.tau)


def _normal(maths: Any, *words: Any) -> Any:
    return _box_muller(maths, *((word & 2**24 - 1).astype("float32") * 2.0**-24 for word in words))


# One op, so that eager mode pays for one call when the tensor is small and fuses it when large.
_normal_from_bits = register_op(
    "normal_from_bits",
    lambda first, second: first.like(same_shape(first.shape, second.shape), dtypes.float32),
    functools.partial(_normal, np),
    composite=functools.partial(_normal, ew),
)


@public
@spreads(0)
def randn(
    shape: Ints,
    dtype: DTypeLike | None = None,
    name: Name = None,
    *,
    out: Out = None,
    device: Any = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """Draw from the standard normal distribution, by the Box-Muller transform."""
    if dtype is not None and as_dtype(dtype).kind == "c":
        real, imag = (randn(shape, dtypes.real_part(as_dtype(dtype))) for _ in range(2))
        return (real + imag * 1j) * math.sqrt(0.5)
    dtype, sizes = _float_dtype(dtype, "randn"), as_shape(shape, "randn")
    if dtype is dtypes.float64:
        return as_tensor(_box_muller(ew, *(random.uniform(sizes, dtype) for _ in range(2))))
    words = (random_bits(random.next_key(), shape=sizes) for _ in range(2))
    return astype(_normal_from_bits(*words), dtype)


standard_normal = export("standard_normal", randn)


@public
def normal(
    mean: TensorLike = 0.0,
    std: TensorLike = 1.0,
    shape: Ints = None,
    name: Name = None,
    *,
    out: Out = None,
) -> Tensor:
    """Draw from normal distributions. A tensor `mean` or `std` gives the shape and dtype."""
    given = [value for value in (mean, std) if isinstance(value, Tensor)]
    if not given and shape is None:
        raise op_error(ValueError, "normal", "give a shape, or a tensor as mean or std")
    if given:
        shape = broadcast_shapes(*(value._type.shape for value in given))
    noise = randn(shape, given[0].dtype if given else None)
    return arithmetic.add(noise * std, mean)


@public
def log_normal(
    mean: TensorLike = 1.0, std: TensorLike = 2.0, shape: Ints = None, name: Name = None
) -> Tensor:
    """Draw numbers whose logarithm is normal with this `mean` and `std`."""
    return ew.exp(normal(mean, std, shape))


@public
def randint(
    low: Int = 0,
    high: Int = None,
    shape: Ints = (1,),
    dtype: DTypeLike | None = None,
    name: Name = None,
) -> Tensor:
    """Draw integers from `low` up to, but without, `high`; one bound is the high one."""
    low, high = (as_size(end, "randint") for end in ((0, low) if high is None else (low, high)))
    if isinstance(high - low, int) and not 0 < high - low < 2**63:
        raise op_error(ValueError, "randint", f"cannot draw from [{low}, {high})")
    words = random_bits(random.next_key(), shape=(2, *as_shape(shape, "randint")))
    words = astype(words, dtypes.int64)
    digits = (words[0] & (2**31 - 1)) * 2**32 + (words[1] & (2**32 - 1))
    return astype(digits % (high - low) + low, dtype or dtypes.int64)


@public
def rand_like(
    input: Tensor,
    name: Name = None,
    *,
    dtype: DTypeLike | None = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return `rand` with the shape and dtype of `input`."""
    return rand(input.shape, dtype or input.dtype)


@public
def randn_like(
    x: Tensor,
    dtype: DTypeLike | None = None,
    name: Name = None,
    *,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return `randn` with the shape and dtype of `x`."""
    return randn(x.shape, dtype or x.dtype)


@public
def randint_like(
    x: Tensor, low: Int = 0, high: Int = None, dtype: DTypeLike | None = None, name: Name = None
) -> Tensor:
    """Return `randint` with the shape and dtype of `x`."""
    return randint(low, high, x.shape, dtype or x.dtype)


@public
def bernoulli(x: Tensor, p: TensorLike = None, name: Name = None) -> Tensor:
    """Draw 1 with the probability in `x` (or `p`, if given), and else 0."""
    draw = _fine(x._type.shape, _float_dtype(x.dtype, "bernoulli"))
    return astype(draw < (x if p is None else p), x.dtype)


@public
def randperm(
    n: Int,
    dtype: DTypeLike = "int64",
    name: Name = None,
    *,
    out: Out = None,
    device: Any = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """Return the integers from 0 to `n` - 1 in a random order."""
    keys = random.uniform((as_size(n, "randperm"),), dtypes.float64)
    return astype(search.argsort(keys, axis=0, descending=False), dtype)


@public
def multinomial(
    x: Tensor,
    num_samples: Int = 1,
    replacement: bool = False,
    name: Name = None,
    *,
    out: Out = None,
) -> Tensor:
    """Draw positions in each row, with probabilities in proportion to the weights in `x`."""
    count = operator.index(num_samples)
    return search.multinomial(random.next_key(), x, count=count, replace=bool(replacement))


def _drawn(distribution: str, dtype: DType, *parameters: Tensor) -> Tensor:
    fixed = (snapshot(one, tracked=False) for one in parameters)
    return astype(search.sample(random.next_key(), *fixed, distribution=distribution), dtype)


@public
def poisson(x: Tensor, name: Name = None) -> Tensor:
    """Draw from the Poisson distributions with the rates in `x`."""
    return _drawn("poisson", x.dtype, x)


@public
def standard_gamma(x: Tensor, name: Name = None) -> Tensor:
    """Draw from the gamma distributions with the shapes in `x`, and scale 1."""
    return _drawn("standard_gamma", x.dtype, x)


@public
def binomial(count: Tensor, prob: Tensor, name: Name = None) -> Tensor:
    """Draw the number of successes in `count` trials of probability `prob`."""
    return _drawn("binomial", dtypes.int64, astype(count, dtypes.int64), prob)

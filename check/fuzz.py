"""Random programs of several ops, which exercise fusion, views and the reuse of buffers.

A program is a function that makes its choices from a seed and from shapes alone, so that every
lane builds the same one.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import twinstep
from twinstep.check.cases import values
from twinstep.check.subject import Subject
from twinstep.framework.dtypes import as_dtype
from twinstep.framework.tensor import Tensor
from twinstep.framework.views import assign
from twinstep.nn import functional as F

_SIZES = (1, 2, 2, 3, 3, 4, 5, 8, 9, 17, 33)
_DTYPES = ("float32",) * 5 + ("float64",) * 3 + ("float16", "bfloat16")
_MOST_ELEMENTS = 20_000

# Each keeps finite values finite.
_UNARY: list[Callable[[Any], Any]] = [
    *(twinstep.tanh, twinstep.sin, twinstep.cos, twinstep.erf, twinstep.abs, twinstep.neg),
    *(F.relu, F.sigmoid, F.gelu, F.silu, F.softplus),
    lambda x: twinstep.exp(-x.abs()),
    lambda x: twinstep.log1p(x.abs()),
    lambda x: twinstep.sqrt(x.abs() + 1),
    lambda x: x * 1 + 0,
    lambda x: 0.5 - x / 3,
    lambda x: x.clip(-1, 1) ** 2,
    lambda x: x.astype("float64").astype(x.dtype),
    lambda x: x.detach(),
]
_BINARY: list[Callable[[Any, Any], Any]] = [
    *(twinstep.add, twinstep.subtract, twinstep.maximum, twinstep.minimum),
    lambda x, y: x * y.clip(-2, 2),
    lambda x, y: x / (y.abs() + 1),
    lambda x, y: twinstep.where(x > y, x * 2, y),
]
_REDUCTIONS: list[Callable[..., Any]] = [
    twinstep.sum,
    twinstep.mean,
    twinstep.max,
    twinstep.min,
    twinstep.logsumexp,
]


def _broadcasts(x: Sequence[int], y: Sequence[int]) -> bool:
    return all(1 in pair or pair[0] == pair[1] for pair in zip(x[::-1], y[::-1], strict=False))


class _Writer:
    """Adds random steps to a pool of tensors. A step that does not apply gives None."""

    def __init__(self, rng: random.Random, pool: Sequence[Tensor]) -> None:
        self.rng, self.pool = rng, list(pool)

    def pick(self, fits: Callable[[Any], bool] = lambda x: True) -> Any:
        """Return a tensor that fits, most likely a recent one."""
        fitting = list(filter(fits, self.pool))
        return fitting[-1 - int(self.rng.expovariate(0.5)) % len(fitting)] if fitting else None

    def axis(self, x: Any) -> int:
        return self.rng.randrange(x.ndim)

    def key(self, x: Any) -> tuple[Any, ...]:
        parts = [slice(None), slice(None), slice(1, None), slice(-1), slice(None, None, 2)]
        return tuple(
            self.rng.choice([*parts, slice(None, None, -1), *[-1] * bool(n)]) for n in x.shape
        )

    def index(self, size: int) -> Any:
        count = self.rng.choice(_SIZES)
        return twinstep.to_tensor([self.rng.randrange(-size, size) for _ in range(count)])

    def unary(self, x: Any) -> Any:
        return self.rng.choice(_UNARY)(x)

    def binary(self, x: Any) -> Any:
        return self.rng.choice(_BINARY)(x, self.pick(lambda y: _broadcasts(x.shape, y.shape)))

    def reduce(self, x: Any) -> Any:
        axes = self.rng.sample(range(x.ndim), self.rng.randint(1, x.ndim))
        reduction = self.rng.choice(_REDUCTIONS) if x.size else twinstep.sum
        return reduction(x, axes, keepdim=self.rng.random() < 0.6)

    def along_rows(self, x: Any) -> Any:
        return self.rng.choice([F.softmax, F.log_softmax, twinstep.cumsum])(x, self.axis(x))

    def normalise(self, x: Any) -> Any:
        return F.layer_norm(x, x.shape[-1:], epsilon=0.1) if x.ndim > 1 and x.size else None

    def drop(self, x: Any) -> Any:
        return F.dropout(x, 0.25)

    def transpose(self, x: Any) -> Any:
        return x.transpose(self.rng.sample(range(x.ndim), x.ndim))

    def reshape(self, x: Any) -> Any:
        cut = self.rng.randint(0, x.ndim)
        merged = [math.prod(x.shape[:cut]), math.prod(x.shape[cut:])]
        spread = [*x.shape[:cut], 1, *x.shape[cut:]][-4:] if x.ndim < 4 else merged
        return x.reshape(self.rng.choice([merged, spread, x.shape[::-1]])) if x.size else None

    def expand(self, x: Any) -> Any:
        return (
            x.expand([self.rng.choice(_SIZES) if n == 1 else n for n in x.shape])
            if x.size
            else None
        )

    def part(self, x: Any) -> Any:
        return x[self.key(x)]

    def join(self, x: Any) -> Any:
        return twinstep.concat([x, self.pick(lambda y: y.shape == x.shape)], self.axis(x))

    def pad(self, x: Any) -> Any:
        return F.pad(x, [self.rng.randrange(3) for _ in range(2 * x.ndim)], value=0.5)

    def gather(self, x: Any) -> Any:
        axis = self.axis(x)
        return twinstep.gather(x, self.index(x.shape[axis]), axis=axis) if x.shape[axis] else None

    def scatter(self, x: Any) -> Any:
        if not x.shape[0]:
            return None
        index, copy = self.index(x.shape[0]), x.clone()
        copy[index] = self.unary(x[index])
        return copy

    def matmul(self, x: Any) -> Any:
        flag = self.rng.random() < 0.5

        def fits(y: Any) -> bool:
            inner = y.shape[-1 if flag or y.ndim == 1 else -2] if y.ndim else None
            return inner == x.shape[-1] and _broadcasts(x.shape[:-2], y.shape[:-2])

        y = self.pick(fits)
        return None if y is None else twinstep.matmul(x, y.clip(-1, 1), transpose_y=flag) * 0.25

    def write(self, x: Any) -> Any:
        """Write to part of a copy, of which a view is kept."""
        copy = x.clone()
        self.pool.append(self.part(copy))
        key = self.key(copy)
        value = self.pick(lambda y: y.shape == copy[key].shape or not y.ndim)
        if value is None:
            copy[key].scale_(0.5)
        else:
            copy[key] = value
        return copy

    def add_step(self) -> None:
        anywhere = [self.unary] * 3 + [self.binary] * 5
        shaped = [self.reduce, self.matmul, self.transpose, self.reshape, self.part] * 2
        shaped += [self.along_rows, self.normalise, self.drop, self.expand, self.join, self.pad]
        shaped += [self.gather, self.scatter, self.write]
        x = self.pick()
        result = self.rng.choice(anywhere + shaped * bool(x.ndim))(x)
        if result is not None and result.size <= _MOST_ELEMENTS:
            self.pool.append(result)


def random_subject(seed: int, number: int) -> Subject:
    """Return one of a seed's programs. Some also update state, for two steps."""
    rng = random.Random(f"{seed}/{number}")
    numbers = np.random.default_rng(rng.getrandbits(64))
    dtype = as_dtype(rng.choice(_DTYPES))
    sizes = [rng.choice((0, *_SIZES) if rng.random() < 0.2 else _SIZES) for _ in range(3)]
    full = tuple(rng.choices(sizes, k=rng.randint(1, 3)))
    shapes = [
        full,
        full[1:],
        (full[-1], rng.choice(sizes)),
        tuple(rng.choice((1, n)) for n in full),
    ]
    arrays = [values.draw(values.real, shape, dtype, "plain", numbers) for shape in shapes]
    arrays = [values.strided(array) if rng.random() < 0.2 else array for array in arrays]
    states = [twinstep.to_tensor(array) for array in arrays[::2] if number % 4 == 3]
    length, choices = rng.randint(2, 16), rng.getrandbits(64)

    def program(*inputs: Tensor) -> list[Tensor]:
        writer = _Writer(random.Random(choices), [*inputs[::-1], *states])
        for _ in range(length):
            writer.add_step()
        outputs = [x.clone() for x in (writer.pool[-1], writer.pick(), writer.pick())]
        for state in states:
            assign(state, writer.pick(lambda x, state=state: x.shape == state.shape).detach())  # type: ignore[misc]
        return outputs

    inputs = {f"x{at}": array for at, array in enumerate(arrays)}
    return Subject(
        f"program {number} of seed {seed}",
        program,
        inputs,
        tracked=list(inputs),
        order=rng.choice((0, 1, 1, 1, 2)),
        steps=2 if states else 1,
        seed=number,
        stable=False,
    )

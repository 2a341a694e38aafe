"""Primitives that the array API standard lacks, built from what it has."""

from __future__ import annotations

import math
from typing import Any

_TERMS = 13  # of each series below; the rest is under float64's rounding


def erf(xp: Any, x: Any) -> Any:
    """Return the error function: its Taylor series near 0, and a quadrature of erfc beyond."""
    near = xp.clip(x, -0.5, 0.5)
    series = sum(
        (-1) ** n / (math.factorial(n) * (2 * n + 1)) * near ** (2 * n + 1)
        for n in reversed(range(_TERMS))
    )
    # The trapezoid rule with step 1/2 on erfc's integral, and the correction for its pole.
    far = xp.clip(xp.abs(x), 0.5, 6.0)
    square = far * far
    nodes = sum(math.exp(-k * k / 4) / (k * k / 4 + square) for k in range(_TERMS, 0, -1))
    erfc = far / math.pi * xp.exp(-square) * (nodes + 0.5 / square) - 2 / xp.expm1(
        4 * math.pi * far
    )
    return xp.where(xp.abs(x) < 0.5, series * (2 / math.sqrt(math.pi)), xp.copysign(1 - erfc, x))


def scatter(xp: Any, x: Any, index: Any, rows: Any, add: bool) -> Any:
    """Add `rows` to, or put them in, the rows of `x` that `index` names, by sorting the index."""
    count = index.shape[0]
    if not count:
        return x
    order = xp.argsort(index, stable=True)
    index, rows = xp.take(index, order), xp.take(rows, order, axis=0)
    column = (-1,) + (1,) * (x.ndim - 1)
    reach = 1
    while add and reach < count and xp.any(same := index[reach:] == index[: count - reach]):
        # Each round doubles the length of the run of equal indices that a row has summed.
        later = rows[reach:, ...]
        summed = xp.where(xp.reshape(same, column), later + rows[: count - reach, ...], later)
        rows, reach = xp.concat([rows[:reach, ...], summed], axis=0), reach * 2
    targets = xp.arange(x.shape[0], dtype=index.dtype, device=index.device)
    last = xp.clip(xp.searchsorted(index, targets, side="right") - 1, 0, None)
    new = xp.take(rows, last, axis=0)
    return xp.where(xp.reshape(xp.take(index, last) == targets, column), x + new if add else new, x)


def _wide_product(factor: int, x: Any) -> tuple[Any, Any]:
    """Return the high and low 64 bits of a product of two uint64."""
    mask = 2**32 - 1
    (a, b), (c, d) = divmod(factor, 2**32), (x >> 32, x & mask)
    middle = d * a + (d * b >> 32)
    return c * a + (middle >> 32) + (c * b + (middle & mask) >> 32), x * factor


def philox(xp: Any, key: Any, shape: tuple[int, ...]) -> Any:
    """Return the words of Philox4x64-10 that the `random_bits` primitive specifies."""
    count = math.prod(shape)
    key = xp.astype(key, xp.uint64)
    first, second = key[0:1], key[1:2]
    a = xp.arange(1, (count + 7) // 8 + 1, dtype=xp.uint64, device=key.device)
    b = c = d = xp.zeros_like(a)
    for _ in range(10):
        high_a, low_a = _wide_product(0xD2E7470EE14C6C93, a)
        high_c, low_c = _wide_product(0xCA5A826395121157, c)
        a, b, c, d = high_c ^ b ^ first, low_c, high_a ^ d ^ second, low_a
        first, second = first + 0x9E3779B97F4A7C15, second + 0xBB67AE8584CAA73B
    words = xp.stack([word >> shift for word in (a, b, c, d) for shift in (0, 32)], axis=1)
    return xp.reshape(xp.astype(xp.reshape(words, (-1,))[:count], xp.int32), shape)

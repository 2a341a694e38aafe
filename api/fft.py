"""Discrete Fourier transforms, with NumPy's names and meanings."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from twinstep.framework import dtypes
from twinstep.framework.dtypes import DTypeLike
from twinstep.framework.errors import op_error
from twinstep.framework.operands import (
    as_axes,
    as_axis,
    as_shape,
    as_size,
    astype,
    floating,
    scalar,
)
from twinstep.framework.ops import fft as ops
from twinstep.framework.ops.complex import conj
from twinstep.framework.ops.shape import iota
from twinstep.framework.sizes import Extent, product
from twinstep.framework.tensor import Tensor
from twinstep.tensor.convention import Int, Ints, Name, Out, named, one_of, public
from twinstep.tensor.manipulation import roll

# Transforms a tensor over axes with sizes, without normalising; the flag asks for the inverse.
Transform = Callable[[Tensor, dict[int, Extent], bool], Tensor]


def _complex(x: Tensor, sizes: dict[int, Extent], inverse: bool) -> Tensor:
    x = astype(x, dtypes.with_imaginary(x.dtype))
    for axis, size in sizes.items():
        x = ops.fft(ops.resized(x, axis, size), axis=axis, inverse=inverse)
    return x


def _from_real(x: Tensor, sizes: dict[int, Extent], inverse: bool) -> Tensor:
    *others, (axis, size) = sizes.items()
    half = ops.rfft(ops.resized(x, axis, size), axis=axis)
    return _complex(conj(half) if inverse else half, dict(others), inverse)


def _to_real(x: Tensor, sizes: dict[int, Extent], inverse: bool) -> Tensor:
    *others, (axis, size) = sizes.items()
    half = ops.resized(_complex(x, dict(others), inverse), axis, size // 2 + 1)
    return ops.irfft(half if inverse else conj(half), axis=axis, size=size)


def _sizes(x: Tensor, s: Ints, axes: Ints, halved: bool, op: str) -> dict[int, Extent]:
    """Return the number of points for each axis, in order. The last may be `halved` in `x`."""
    counts = None if s is None else as_shape(s, op)
    if axes is None:
        axes = range(-(x.ndim if counts is None else len(counts)), 0)
    order = [as_axis(axis, x, op) for axis in as_shape(axes, op)]
    if not order or not len(as_axes(order, x, op)) == len(order) == len(counts or order):
        raise op_error(ValueError, op, "there must be axes to transform, with one size each", x)
    sizes = dict(zip(order, counts or (x._type.shape[axis] for axis in order), strict=True))
    if halved and counts is None:
        sizes[order[-1]] = 2 * (sizes[order[-1]] - 1)
    if any(isinstance(size, int) and size < 1 for size in sizes.values()):
        raise op_error(ValueError, op, "a transform needs at least one point", x)
    return sizes


def _family(
    title: str, what: str, transform: Transform, inverse: bool
) -> tuple[Callable[..., Tensor], ...]:
    """Return the public functions for one axis, for two and for any number."""

    def over_n(
        x: Tensor,
        s: Ints = None,
        axes: Ints = None,
        norm: str = "backward",
        name: Name = None,
        *,
        out: Out = None,
    ) -> Tensor:
        one_of(norm, ("backward", "forward", "ortho"), "norm", title)
        sizes = _sizes(x, s, axes, transform is _to_real, title)
        result = transform(floating(x), sizes, inverse)
        if norm == ("forward" if inverse else "backward"):
            return result
        points = scalar(product(sizes.values()), dtypes.real_part(result.dtype))
        return result / (points**0.5 if norm == "ortho" else points)

    def over_one(
        x: Tensor,
        n: Int = None,
        axis: int = -1,
        norm: str = "backward",
        name: Name = None,
        *,
        out: Out = None,
    ) -> Tensor:
        return over_n(x, n, axis, norm)

    def over_two(
        x: Tensor,
        s: Ints = None,
        axes: Ints = (-2, -1),
        norm: str = "backward",
        name: Name = None,
        *,
        out: Out = None,
    ) -> Tensor:
        if axes is not None and len(axes) != 2:
            raise op_error(ValueError, f"{title}2", "give two axes", x)
        return over_n(x, s, axes, norm)

    return (
        named(title, f"Return {what} along one axis, cut or padded to `n` points.", over_one),
        named(f"{title}2", f"Return {what} over two axes.", over_two),
        named(f"{title}n", f"Return {what} over several axes.", over_n),
    )


fft, fft2, fftn = _family("fft", "the transform", _complex, False)
ifft, ifft2, ifftn = _family("ifft", "the inverse transform", _complex, True)
rfft, rfft2, rfftn = _family("rfft", "half the spectrum of a real signal", _from_real, False)
irfft, irfft2, irfftn = _family("irfft", "the real signal of half a spectrum", _to_real, True)
hfft, hfft2, hfftn = _family("hfft", "the spectrum of half a Hermitian signal", _to_real, False)
ihfft, ihfft2, ihfftn = _family("ihfft", "half the signal of a real spectrum", _from_real, True)


def _frequencies(title: str, cycles: Callable[[Extent], Tensor]) -> Callable[..., Tensor]:
    def function(
        n: Int,
        d: float = 1.0,
        dtype: DTypeLike | None = None,
        name: Name = None,
        *,
        out: Out = None,
        device: Any = None,
        requires_grad: bool = False,
    ) -> Tensor:
        count = as_size(n, title)
        return astype(
            astype(cycles(count), dtypes.float64) / count / d, dtype or dtypes.default.float
        )

    doc = f"Return the frequencies that `{title[:-4]}` gives for `n` samples, `d` apart."
    return named(title, doc, function)


fftfreq = _frequencies("fftfreq", lambda n: (iota(size=n) + n // 2) % n - n // 2)
rfftfreq = _frequencies("rfftfreq", lambda n: iota(size=n // 2 + 1))


def _shifted(x: Tensor, axes: Ints, direction: int, op: str) -> Tensor:
    chosen = as_axes(axes, x, op)
    return roll(x, [x._type.shape[axis] // 2 * direction for axis in chosen] or 0, chosen)


@public
def fftshift(x: Tensor, axes: Ints = None, name: Name = None) -> Tensor:
    """Move frequency 0 to the middle of the given axes, or of all."""
    return _shifted(x, axes, 1, "fftshift")


@public
def ifftshift(x: Tensor, axes: Ints = None, name: Name = None) -> Tensor:
    """Undo `fftshift`."""
    return _shifted(x, axes, -1, "ifftshift")

"""An op at particular input types and attributes: all that is worked out once and reused."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from twinstep.framework.context import Context, context, using
from twinstep.framework.devices.backend import DeviceArray, device_kernel, opened
from twinstep.framework.dtypes import Array, float32
from twinstep.framework.errors import attributed
from twinstep.framework.sizes import shapes_differ
from twinstep.framework.tensor import Tensor, wrap
from twinstep.framework.types import CPU, TensorType, tensor_type

if TYPE_CHECKING:
    from twinstep.framework.gradient_rule import BoundRule
    from twinstep.framework.registry import Op

# NaN and infinity are ordinary results. NumPy keeps its error settings in a context variable,
# and running inside a copy of this context is several times cheaper than `np.errstate`.
quiet = contextvars.Context()
quiet.run(np.seterr, all="ignore")


class Signature:
    """An op with its input types, attributes and output types."""

    # Those that eager mode's native code reads.
    __slots__ = (
        "__dict__",
        "differentiable",
        "outputs",
        "quick_kernel",
        "quick_plan",
        "saves",
        "single",
    )

    def __init__(self, op: Op[Any], inputs: tuple[TensorType, ...], attrs: dict[str, Any]) -> None:
        self.op, self.inputs, self.attrs = op, inputs, attrs
        try:
            self.device = CPU if op.portable else _common_device(inputs)
            result = op.shape(*inputs, **attrs) if op.shape else self._types_by_rule()
            self.single = isinstance(result, TensorType)
            outputs = [result] if self.single else result
            if not isinstance(outputs, list | tuple) or set(map(type, outputs)) - {TensorType}:
                raise TypeError("the shape rule must return a type, such as x.like(shape, dtype)")
        except Exception as error:
            raise self.blame(error) from None
        self.outputs: tuple[TensorType, ...] = tuple(outputs)
        if self.device != CPU:
            self.outputs = tuple(tensor_type(out.shape, out.dtype, self.device) for out in outputs)
        self.differentiable = any(out.dtype.differentiable for out in self.outputs)
        self.widens = not op.moves and any(operand.dtype.is_half for operand in inputs)
        # By which inputs are tracked: those that no gradient reads, and if the output is read.
        self.saves: dict[tuple[bool, ...], tuple[list[int], bool]] = {}
        self.bound_rules: dict[tuple[bool, ...], list[BoundRule]] = {}
        self.quick_kernel: Callable[..., Any] | None = None  # eager's, once it has proved plain
        # The compiled plan that it used last, which gives a list unless the layouts have changed.
        self.quick_plan: Callable[[list[Any]], Any] | None = None

    def blame(self, error: Exception) -> Exception:
        """Return `error` with this call and the user's line named in it."""
        attrs = (f"{name}={value!r}" for name, value in self.attrs.items())
        return attributed(error, self.op.name, *self.inputs, *attrs)

    def _types_by_rule(self) -> Any:
        from twinstep.framework.builder import Builder  # the builder stands on this module

        assert self.op.composite is not None
        builder = Builder()
        with using(mode=builder, recording=False):
            result = self.op.composite(*map(builder.add_input, self.inputs), **self.attrs)
        return result._type if isinstance(result, Tensor) else [out._type for out in result]

    def expand(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """Apply the composite rule in the current mode. Half-precision inputs are widened."""
        rule = self.op.composite or self.op.fallback
        assert rule is not None
        if self.widens:
            tensors = [x.astype(float32) if x.dtype.is_half else x for x in tensors]
        result = rule(*tensors, **self.attrs)
        results = [result] if isinstance(result, Tensor) else list(result)
        if self.widens:
            pairs = zip(results, self.outputs, strict=True)
            results = [x.astype(out.dtype) if out.dtype.is_half else x for x, out in pairs]
        self._check([(x._type.shape, x.dtype.name) for x in results], "composite rule")
        return results

    @functools.cached_property
    def kernel(self) -> Callable[..., Any]:
        """The reference kernel: arrays in, and an array (or scalar) or a sequence of them out."""
        op = self.op
        kernel = (
            op.kernels.get(CPU) if self.device == CPU else opened[self.device].kernels.get(op.name)
        )
        if kernel is None:
            if op.composite is None and op.fallback is None:
                raise NotImplementedError(
                    f"{self.device} has no kernel for it; move the inputs to the CPU"
                )
            return self._run_rule
        if self.attrs:
            kernel = functools.partial(kernel, **self.attrs)
        if self.device != CPU:
            return device_kernel(kernel, self.device, self.outputs, self.single, self.widens)
        if self.widens or not op.builtin:
            return functools.partial(self._run_guarded, kernel)
        return kernel

    def _run_rule(self, *arrays: Array) -> Any:
        with using(mode=Context.mode, recording=False):
            tensors = self.expand(list(map(wrap, arrays, self.inputs)))
            results = [context.mode.own(tensor)._data for tensor in tensors]
        return results[0] if self.single else results

    def _run_guarded(self, kernel: Callable[..., Any], *arrays: Array) -> Any:
        """Widen half precision around a kernel, and hold a user's kernel to its shape rule."""
        operands = [
            array.astype(np.float32) if self.widens and declared.dtype.is_half else array.view()
            for array, declared in zip(arrays, self.inputs, strict=True)
        ]
        for operand in operands:
            operand.flags.writeable = False
        result = kernel(*operands)
        # Copied, since a user's kernel may return a buffer that it fills again later.
        results = [np.array(out) for out in ([result] if self.single else result)]
        for at, declared in enumerate(self.outputs[: len(results)]):
            if declared.dtype.is_half:
                results[at] = results[at].astype(declared.dtype.numpy)
        self._check([(out.shape, out.dtype.name) for out in results], "kernel")
        return results[0] if self.single else results

    def _check(self, results: list[tuple[Any, str]], source: str) -> None:
        if len(results) != len(self.outputs) or any(
            shapes_differ(shape, out.shape) or dtype != out.dtype.name
            for (shape, dtype), out in zip(results, self.outputs, strict=True)
        ):
            gave = ", ".join(f"{dtype}{list(shape)}" for shape, dtype in results)
            declared = ", ".join(map(str, self.outputs))
            problem = f"the {source} gave {gave}, but the shape rule declares {declared}"
            raise self.blame(ValueError(problem))

    def run(self, arrays: Sequence[Array], kernel: Callable[..., Any] | None = None) -> list[Array]:
        """Compute the outputs with `kernel`, or else with the reference kernel."""
        try:
            result = quiet.copy().run(kernel or self.kernel, *arrays)
        except Exception as error:
            raise self.blame(error) from None
        results = [result] if self.single else result
        return [out if type(out) is DeviceArray else np.asarray(out) for out in results]  # type: ignore[misc]


def _common_device(inputs: Sequence[TensorType]) -> str:
    devices = {operand.device for operand in inputs if operand.ndim or operand.device != CPU}
    if len(devices) > 1:
        raise ValueError(f"the inputs are on different devices, {' and '.join(sorted(devices))}")
    return devices.pop() if devices else CPU

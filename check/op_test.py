"""`OpTest`: a test case for one op, written as Paddle's op tests are."""

from __future__ import annotations

import dataclasses
import inspect
import unittest
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from twinstep.check import lanes
from twinstep.check.report import Report, require_ok
from twinstep.check.subject import Results, Subject, is_inexact, tensors_in
from twinstep.check.tolerance import type_mismatch, worst_element
from twinstep.check.widened import widen
from twinstep.framework import dtypes
from twinstep.framework.context import context
from twinstep.framework.dtypes import Array
from twinstep.framework.operands import as_array
from twinstep.framework.tensor import Tensor
from twinstep.prim.decomposition import decompose

__unittest = True  # keeps these frames out of failure reports

# Names that Paddle's kernels give to attributes and inputs, and the Python API's names for them.
_API_NAMES = {
    "trans_x": "transpose_x",
    "trans_y": "transpose_y",
    "transpose_X": "transpose_x",
    "transpose_Y": "transpose_y",
    "dim": "axis",
    "axes": "axis",
    "keep_dim": "keepdim",
    "keepdims": "keepdim",
    "out_dtype": "dtype",
    "dropout_prob": "p",
    "dropout_implementation": "mode",
    "TolTensor": "tol",
}
# Attributes that choose among Paddle's kernels, or repeat what the inputs already say.
_HINTS = {
    "use_mkldnn",
    "use_onednn",
    "use_cudnn",
    "in_dtype",
    "fix_seed",
    "seed",
    "use_default_tol",
}
# Flags that choose Paddle's modes. Every lane runs here, whatever they say.
_MODE_FLAGS = {
    "check_dygraph",
    "check_pir",
    "check_cinn",
    "check_symbol_infer",
    "check_pir_onednn",
    "check_auto_parallel",
    "only_check_prim",
    "inplace_atol",
}
_LEAST_HALF_TOLERANCE = {"float16": 1e-3, "bfloat16": 1e-2}


def convert_float_to_uint16(values: Any) -> Array:
    """Return the bits of `values` as bfloat16, which is how op tests hold that dtype."""
    return np.asarray(values, np.float32).astype(dtypes.bfloat16.numpy).view(np.uint16)


def convert_uint16_to_float(bits: Any) -> Array:
    """Return the float32 values of bfloat16 bits."""
    return np.asarray(bits, np.uint16).view(dtypes.bfloat16.numpy).astype(np.float32)


def skip_check_grad_ci(reason: str) -> Callable[[type], type]:
    """Mark a test that has no `check_grad`. Nothing here demands one, so the class is unchanged."""
    return lambda case: case


def _is_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, tuple) for item in value)


def _flat(entries: Mapping[str, Any]) -> dict[str, Array]:
    """Return each array by name; an entry is an array or a list of (name, array)."""
    pairs = [value if _is_list(value) else [(key, value)] for key, value in entries.items()]
    return {name: as_array(value) for group in pairs for name, value in group if value is not None}


def _names(entries: Mapping[str, Any], chosen: str | Collection[str] | None) -> list[str]:
    """Return the arrays that `chosen` names, by their own names or by their entry's."""
    found: list[str] = []
    for name in [chosen] if isinstance(chosen, str) else chosen or ():
        if name not in entries and name not in _flat(entries):
            raise ValueError(f"{name!r} is not among {list(entries)}")
        found += _flat({name: entries[name]}) if name in entries else [name]
    return found


class OpTest(unittest.TestCase):
    """Checks `python_api` in every lane.

    `setUp` sets `python_api`, `inputs`, `outputs` and, if needed, `attrs`. An entry of `inputs` or
    `outputs` is an array or a list of (name, array). Outputs that `python_api` does not return,
    such as dropout's mask, are taken from the op named `op_type`, if the call needs that op.
    """

    op_type = ""
    prim_op_type = "prim"
    python_api: Callable[..., Any]
    inputs: Mapping[str, Any]
    outputs: Mapping[str, Any]
    attrs: Mapping[str, Any] = {}
    dtype: Any = None

    def is_bfloat16_op(self) -> bool:
        """Tell whether `dtype` is bfloat16, which op tests write as `numpy.uint16`."""
        return self.dtype is not None and dtypes.as_dtype(self.dtype) is dtypes.bfloat16

    def is_float16_op(self) -> bool:
        """Tell whether `dtype` is float16."""
        return self.dtype is not None and dtypes.as_dtype(self.dtype) is dtypes.float16

    @staticmethod
    def np_dtype_to_base_dtype(array: Array) -> Array:
        """Return the array as it is."""
        return array

    def _call(self, tensors: Mapping[str, Tensor]) -> Any:
        """Call `python_api`. Inputs go by position, and optional ones and attributes by name."""
        api = inspect.getattr_static(self, "python_api")  # a plain function must not be bound
        api = self.python_api if isinstance(api, staticmethod | classmethod) else api
        parameters = inspect.signature(api).parameters
        takes_any = any(item.kind is item.VAR_KEYWORD for item in parameters.values())
        positional, named = [], {}
        for key, value in self.inputs.items():
            given = [tensors[name] for name, _ in value] if _is_list(value) else tensors.get(key)
            name = _API_NAMES.get(key, key.lower())
            if name in parameters and parameters[name].default is not inspect.Parameter.empty:
                named[name] = given
            else:
                positional.append(given)
        attrs = dict(self.attrs)
        if "is_test" in attrs and "training" in parameters:
            attrs["training"] = not attrs.pop("is_test")
        if "reduce_all" not in parameters and attrs.pop("reduce_all", False):
            attrs["dim" if "dim" in attrs else "axis"] = None
        if attrs.get("use_default_tol"):
            attrs.pop("tol", None)
        for key, value in attrs.items():
            name = key if key in parameters else _API_NAMES.get(key, key)
            if name in parameters:
                named.setdefault(name, value)
            elif key not in _HINTS:
                if not takes_any:
                    raise TypeError(f"python_api has no parameter for the attribute {key!r}")
                named[key] = value
        return api(*positional, **named)

    def _subject(self, outputs: Sequence[str] | None = None) -> tuple[Subject, list[str]]:
        """Return the subject, and a list that each run fills with the names of its outputs."""
        arrays, declared = _flat(self.inputs), list(_flat(self.outputs))
        returned_first = _names(self.outputs, getattr(self, "python_out_sig", None))
        declared.sort(key=lambda name: name not in returned_first)
        produced: list[str] = []

        def function(*tensors: Tensor) -> list[Tensor]:
            calls = context.mode.calls = []  # type: ignore[attr-defined]
            results = list(tensors_in(self._call(dict(zip(arrays, tensors, strict=True)))))
            named = dict(zip(declared, results, strict=False))
            own = [list(tensors_in(result)) for op, result in calls if op.name == self.op_type]
            if own:
                named = dict(zip(declared, results + own[-1][len(results) :], strict=False))
            produced[:] = [name for name in named if outputs is None or name in outputs]
            self._returned = len(results)
            return [named[name] for name in produced]

        return Subject(self.op_type or type(self).__name__, function, arrays, strict=True), produced

    def _run(self, subject: Subject, prim: bool, flags: Mapping[str, Any]) -> Report:
        if unknown := flags.keys() - _MODE_FLAGS:
            raise TypeError(f"unknown options {sorted(unknown)}")
        report = require_ok(Report(subject))
        if prim and self.prim_op_type == "comp":
            program = decompose(report.examination.trace.program)
            left = [call.op.name for call in program.instructions if not call.op.primitive]
            self.assertFalse(left, f"{subject.name}: these ops have no composite rule")
        direction = "rev" if subject.order else "fw"
        rtol, atol = (getattr(self, f"{direction}_comp_{x}", None) for x in ("rtol", "atol"))
        if prim and (rtol, atol) != (None, None):
            eager, composite = (
                report.examination.results[x] for x in (lanes.EAGER, lanes.COMPOSITE)
            )
            for label, want in eager.items():
                allowed = (atol or 0) + (rtol or 0) * _sizes(want)
                self._require(lanes.COMPOSITE, label, composite[label], want, allowed)
        return report

    def _require(self, run: lanes.Run, name: str, got: Array, want: Array, allowed: Any) -> None:
        if dtypes.as_dtype(got.dtype).is_half and is_inexact(want):
            got, want = widen(got), widen(want)  # half precision may have a wider reference
        if wrong := type_mismatch(name, got, want) or worst_element(name, got, want, allowed):
            self.fail(f"{run.lane} lane ({run.name}): {name}: {wrong.detail}")

    def check_output(
        self,
        atol: float = 1e-5,
        rtol: float = 1e-5,
        no_check_set: Collection[str] | None = None,
        equal_nan: bool = False,
        *,
        check_prim: bool = False,
        check_prim_pir: bool = False,
        **flags: Any,
    ) -> None:
        """Hold every lane to `outputs`: shape, then dtype, then values."""
        subject, produced = self._subject()
        report = self._run(subject, check_prim or check_prim_pir, flags)
        wanted = _flat(self.outputs)
        skipped = [name for name in no_check_set or () if name in self.outputs or name in wanted]
        listed = [name for key, x in self.outputs.items() if _is_list(x) for name, _ in x]
        if missing := [name for name in listed or list(wanted)[:1] if name not in produced]:
            self.fail(f"{subject.name}: python_api did not return {missing}")
        for run, results in report.examination.results.items():
            for at, name in enumerate(produced):
                if name in _names(self.outputs, skipped):
                    continue
                got, want = results[f"output {at}"], wanted[name]
                if at >= self._returned and got.dtype == np.bool_:
                    got = got.astype(want.dtype)  # Paddle's masks are uint8
                least = _LEAST_HALF_TOLERANCE.get(got.dtype.name, 0)
                absolute = 0 if got.dtype == np.float64 else max(atol, least)
                self._require(run, name, got, want, absolute + max(rtol, least) * _sizes(want))
                if not equal_nan and np.isnan(widen(got)).any():
                    self.fail(f"{subject.name}: {name} has NaN; pass equal_nan=True to allow it")

    def check_grad(
        self,
        inputs_to_check: Collection[str],
        output_names: str | Collection[str],
        no_grad_set: Collection[str] | None = None,
        numeric_grad_delta: float = 0.005,
        in_place: bool = False,
        max_relative_error: float = 0.005,
        user_defined_grads: Sequence[Any] | None = None,
        user_defined_grad_outputs: Sequence[Any] | None = None,
        *,
        check_prim: bool = False,
        check_prim_pir: bool = False,
        atol: float = 1e-5,
        **flags: Any,
    ) -> None:
        """Hold the gradients in every lane to finite differences, or to `user_defined_grads`.

        The differences are taken in float64 with a step and a tolerance of their own, so
        `numeric_grad_delta` and `in_place` change nothing. `max_relative_error` and `atol` apply to
        `user_defined_grads`, which by default belong to the mean of the outputs.
        """
        tracked = _names(self.inputs, inputs_to_check)
        if not tracked or (clash := set(tracked) & set(no_grad_set or ())):
            raise ValueError("inputs_to_check must name inputs that are not in no_grad_set")
        outputs = _names(self.outputs, output_names)
        subject, produced = self._subject(outputs)
        if clash := {name for name in tracked if not is_inexact(subject.inputs[name])}:
            raise TypeError(f"{sorted(clash)} are not floating-point, and have no gradient")
        subject = dataclasses.replace(
            subject, tracked=tracked, order=1, differences=user_defined_grads is None
        )
        report = self._run(subject, check_prim or check_prim_pir, flags)
        if not report.examination.trace.stages:
            self.fail(f"{subject.name}: {outputs} cannot be differentiated")
        if user_defined_grads is None and user_defined_grad_outputs is None:
            return
        eager = report.examination.results[lanes.EAGER]
        upstream = _upstream(eager, [produced.index(x) for x in outputs], user_defined_grad_outputs)
        report = require_ok(Report(dataclasses.replace(subject, upstream=upstream)))
        if user_defined_grads is None:
            return
        for run, results in report.examination.results.items():
            for name, given in zip(tracked, user_defined_grads, strict=True):
                label = f"gradient of {name}"
                got, want = widen(results[label]), widen(as_array(given))
                least = _LEAST_HALF_TOLERANCE.get(results[label].dtype.name, 0)
                allowed = atol + max(max_relative_error, least) * _sizes(want)
                self._require(run, label, got, want, allowed)

    def check_output_with_place(self, place: object, *args: Any, **options: Any) -> None:
        """Call `check_output`."""
        self.check_output(*args, **options)

    def check_grad_with_place(self, place: object, *args: Any, **options: Any) -> None:
        """Call `check_grad`."""
        self.check_grad(*args, **options)


def _sizes(array: Array) -> Array:
    return np.nan_to_num(np.abs(widen(array).astype(np.complex128)), posinf=0)


def _upstream(eager: Results, positions: Sequence[int], given: Sequence[Any] | None) -> Results:
    """Return the user's upstream gradients, or those of the average of the outputs' means."""
    outputs = {f"output {at}": eager[f"output {at}"] for at in positions}
    if given is None:
        given = [np.full(x.shape, 1 / max(x.size * len(outputs), 1)) for x in outputs.values()]
    pairs = zip(outputs.items(), [given] if isinstance(given, np.ndarray) else given, strict=True)
    return {label: as_array(value).astype(like.dtype) for (label, like), value in pairs}

"""Writes a stand-alone pytest file that fails as a subject did."""

from __future__ import annotations

import inspect
import sys
import textwrap
from pathlib import Path
from typing import Any, NamedTuple

from twinstep.check.findings import Failure
from twinstep.check.fragment import Fragment
from twinstep.check.opaque import LayerOp
from twinstep.check.source import argument_list, literal
from twinstep.check.subject import Subject
from twinstep.framework.registry import OPS, Op
from twinstep.framework.types import CPU

_HEAD = """\
import importlib
import runpy

import numpy as np

import twinstep
from twinstep.check import assert_consistent
from twinstep.framework.registry import OPS
"""


class Call(NamedTuple):
    """A call of `compare`, with arrays for its tensors, and the options that are not defaults."""

    function: Any
    inputs: list[Any]
    options: dict[str, Any]


def _namespace_of(definition: Any) -> str:
    """Return an expression that runs the module of a function or class, and gives its names."""
    definition = inspect.unwrap(getattr(definition, "func", definition))
    module = sys.modules.get(definition.__module__)
    if module is not None and module.__package__:
        return f"vars(importlib.import_module({module.__name__!r}))"
    path = Path(inspect.getfile(definition))
    if not path.is_file():
        raise ValueError(f"{definition.__name__} is not defined in a file that a test could load")
    return f"runpy.run_path({str(path.resolve())!r})"


def _by_name(definition: Any, member: Any = None) -> str:
    """Return an expression for a function, or for a class, whose file a `member` gives away."""
    if not getattr(definition, "__qualname__", "<").isidentifier():
        raise ValueError(f"a test cannot load {definition!r}: define it at the top of a module")
    return f"{_namespace_of(member or definition)}[{definition.__qualname__!r}]"


def _registering(op: Op[Any]) -> str:
    return _namespace_of(op.shape or op.composite or op.kernels[CPU])


def _function(fragment: Fragment) -> str:
    """Return source that defines `function`, after loading the user's ops that it calls."""
    names = {var: f"x{at}" for at, var in enumerate(fragment.inputs)}
    lines = [f"def function({', '.join(names.values())}):"]
    loads: dict[str, None] = {}
    for call in fragment.calls:
        operands = [
            names.get(var) or f"twinstep.to_tensor({literal(var.constant)})" for var in call.inputs
        ]
        op, callee = call.op, f"OPS[{call.op.name!r}]"
        markers = [object() for _ in operands]
        args, kwargs = markers, call.attrs
        if isinstance(op, LayerOp):
            loads[f"{op.name} = {_by_name(op.layer, op.layer.forward)}\n"] = None
            (args, kwargs), callee = op.arguments(markers), f"{op.name}.apply"
        elif OPS.get(op.name) is not op:
            raise ValueError(f"a test cannot load {op.name}: it is not a registered op")
        elif not op.builtin:
            loads[_registering(op) + "  # registers the op\n"] = None
        arguments = argument_list(args, kwargs, dict(zip(map(id, markers), operands, strict=True)))
        names.update({var: f"v{len(names) + at}" for at, var in enumerate(call.outputs)})
        single = call.op.signature([var.type for var in call.inputs], call.attrs).single
        single |= isinstance(op, LayerOp) and len(call.outputs) == 1
        results = ", ".join(names[var] for var in call.outputs)
        target = results if single else f"[{results}]"
        lines.append(f"    {target} = {callee}({arguments})")
    lines.append(f"    return {', '.join(names[var] for var in fragment.outputs)}")
    return "".join(loads) + "\n" * (1 + bool(loads)) + "\n".join(lines)


def test_source(failure: Failure, subject: Subject, original: Call | None = None) -> str:
    """Return the test. It spells out a Fragment, and else repeats the `original` call."""
    if isinstance(subject.function, Fragment):
        definition, inputs = _function(subject.function), list(subject.inputs.values())
        options = {"order": subject.order, "seed": subject.seed, "strict": subject.strict}
    elif original is not None:
        definition, (_, inputs, options) = f"function = {_by_name(original.function)}", original
    else:
        raise ValueError(f"no few ops of {subject.name} fail by themselves")
    arguments = [*map(literal, inputs)]
    arguments += [f"{name}={literal(value)}" for name, value in options.items()]
    comment = "".join(f"# {line}\n" for line in str(failure).replace("\0", "").splitlines())
    listed = textwrap.indent("".join(f"{item},\n" for item in ["function", *arguments]), " " * 8)
    test = f"def test_lanes_agree():\n    assert_consistent(\n{listed}    )\n"
    head = _HEAD
    for line in _HEAD.splitlines(keepends=True):
        if line.strip() and line.split()[-1] not in definition + test:
            head = head.replace(line, "")
    return f"# twinstep found this:\n{comment}\n{head.lstrip()}\n{definition}\n\n\n{test}"

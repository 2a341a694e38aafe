"""Checkpoints of a hand-built Program: `PREFIX.pdparams` and `PREFIX.pdopt`."""

from __future__ import annotations

import os

from twinstep import serialization
from twinstep.framework.ir import Program


def save(program: Program, model_path: str | os.PathLike[str]) -> None:
    """Save a Program's parameters, and its other state such as the optimizer's."""
    for mode, suffix in (("param", "pdparams"), ("opt", "pdopt")):
        serialization.save(program.state_dict(mode), f"{os.fspath(model_path)}.{suffix}")


def load(program: Program, model_path: str | os.PathLike[str], executor: object = None) -> None:
    """Load what `save` wrote into the same Program, built again."""
    prefix = os.fspath(model_path)
    state = serialization.load(f"{prefix}.pdparams", return_numpy=True)
    if program.state_dict("opt") and os.path.exists(f"{prefix}.pdopt"):
        state |= serialization.load(f"{prefix}.pdopt", return_numpy=True)
    program.set_state_dict(state)

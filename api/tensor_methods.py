"""Binds the tensor functions to Tensor as methods, beside the members that only a Tensor has."""

from __future__ import annotations

import inspect
from typing import Any

from twinstep import linalg, tensor
from twinstep.framework.methods import TensorMethods
from twinstep.framework.tensor import Tensor
from twinstep.tensor.members import MEMBERS


def _is_method(name: str, function: Any) -> bool:
    """Tell whether `function` takes a tensor first, under a name that Tensor leaves free."""
    if not inspect.isfunction(function) or name in vars(Tensor):
        return False
    first, annotation = next(iter(function.__annotations__.items()))
    takes_tensor = annotation == "Tensor" or (
        annotation == "TensorLike" and first in ("x", "input")
    )
    return takes_tensor and first != "return"


_algebra = {name: getattr(linalg, name) for name in vars(linalg)["__all__"]}
_functions = {
    name: value for name, value in (vars(tensor) | _algebra).items() if _is_method(name, value)
}
for _name, _member in (_functions | MEMBERS).items():
    setattr(TensorMethods, _name, _member)

"""Exchange of tensors with other libraries through DLPack. Both directions copy.

Clones, saved values and compiled steps all rely on a buffer changing only through twinstep.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from twinstep.framework.operands import as_tensor
from twinstep.framework.tensor import Tensor


class _Capsule:
    """Offers a bare capsule through the protocol, which is all that NumPy accepts."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: object) -> Any:
        return self._capsule


def to_dlpack(x: Tensor) -> Any:
    """Return a DLPack capsule of a copy of `x`."""
    return x.__dlpack__()


def from_dlpack(dlpack: Any) -> Tensor:
    """Return a copy of an object that has `__dlpack__`, or of a DLPack capsule."""
    source = _Capsule(dlpack) if type(dlpack).__name__ == "PyCapsule" else dlpack
    return as_tensor(np.from_dlpack(source))

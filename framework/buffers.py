"""Tells when a tensor's buffer may be overwritten because nothing else holds it."""

import sys

import numpy as np

from twinstep.framework.dtypes import float32
from twinstep.framework.tensor import Tensor, wrap
from twinstep.framework.types import tensor_type


def _holders(tensor: Tensor) -> tuple[int, int]:
    return sys.getrefcount(tensor._data), sys.getrefcount(tensor._data.base)


# Measured, since the counts that one holder gives differ between Python versions.
_ALONE = _holders(wrap(np.empty(1, np.float32)[:], tensor_type([1], float32)))


def holds_alone(tensor: Tensor) -> bool:
    """Tell whether `tensor` has a writable NumPy buffer that no other object can reach."""
    if type(tensor._data) is not np.ndarray or not tensor._data.flags.writeable:
        return False
    if tensor._data.base is None:
        return _holders(tensor)[0] == _ALONE[0]
    return (
        type(tensor._data.base) is np.ndarray
        and tensor._data.base.flags.owndata
        and _holders(tensor) == _ALONE
    )

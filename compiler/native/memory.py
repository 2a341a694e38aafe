"""Buffers for generated code."""

import numpy as np
from numpy.typing import NDArray

ALIGNMENT = 64


def aligned_empty(nbytes: int) -> NDArray[np.uint8]:
    """Uninitialised bytes that start on a cache line, so that no vector straddles two."""
    padded = np.empty(nbytes + ALIGNMENT, np.uint8)
    start = -padded.ctypes.data % ALIGNMENT
    return padded[start : start + nbytes]

import numpy as np
import pytest

from twinstep.compiler.native.driver import Address, Call, CallTable
from twinstep.compiler.native.function import Function, vector
from twinstep.compiler.native.loader import load
from twinstep.compiler.native.target import host

ELEMENTS = {"float32": "float", "float64": "double", "uint16": "i16"}


class LaneMap:
    """Applies an emitter to whole arrays."""

    converts_float16 = False

    def text(self, emit, dtypes, lanes):
        f = Function(converts_float16=self.converts_float16)
        _, first, last = f.parameters
        with f.loop(first, last, lanes) as loop:
            mask = f.lane_mask(f.sub(last, loop.index), lanes) if lanes > 1 else None
            elements = [ELEMENTS[np.dtype(dtype).name] for dtype in dtypes]
            operands = [
                f.load(vector(element, lanes), f.offset(f.argument(i), element, loop.index), mask)
                for i, element in enumerate(elements, 1)
            ]
            result = emit(f, *operands)
            f.store(result, f.offset(f.argument(0), result.element, loop.index), mask)
        return f.text()

    def __call__(self, emit, *arrays, dtype=None, target=None, lanes=None):
        target = target or host()
        text = self.text(emit, [array.dtype for array in arrays], lanes or target.lanes(4))
        out = np.empty(arrays[0].shape, dtype or arrays[0].dtype)
        addresses = [Address(i) for i in range(len(arrays) + 1)]
        CallTable([Call(load(text, target), addresses, out.size)]).run((out, *arrays))
        return out


@pytest.fixture
def lane_map():
    return LaneMap()

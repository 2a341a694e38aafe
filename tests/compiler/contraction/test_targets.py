"""Code for processors that the tests cannot run on."""

import re

import numpy as np
import pytest

from twinstep.compiler.contraction.interface import Kernel
from twinstep.compiler.contraction.outer_product import outer_product_ir
from twinstep.compiler.contraction.strip import Registers
from twinstep.compiler.native.loader import assembly, compile_object
from twinstep.compiler.native.target import NAMED_TARGETS


@pytest.mark.parametrize("name", NAMED_TARGETS)
def test_every_kernel_compiles(contraction, name):
    target = NAMED_TARGETS[name]
    matrix, image = np.empty((201, 201), "float32"), np.empty((1, 9, 9, 5), "float32")
    taps = np.empty(image.shape, "int32")
    slide = {"strides": (1, 1), "padding": ((1, 1), (1, 1)), "dilations": (1, 1)}
    pool = {"window": (3, 3), **slide}
    cases = [
        ("dot", [matrix.T, matrix], matrix, {}),
        ("dot", [matrix, matrix.T], matrix, {}),
        ("dot", [matrix[:9], matrix], matrix[:9], {}),
        ("dot", [matrix[:2], matrix.T], matrix[:2, ::-1], {}),
        ("conv", [image, np.empty((3, 3, 1, 5), "float32")], image, {"groups": 5, **slide}),
        ("window_max", [image], image, pool),
        ("window_argmax", [image], taps, pool),
        ("window_scatter", [image, taps], image, {"size": (9, 9), **pool}),
    ]
    kernels = {
        word
        for op, inputs, result, attrs in cases
        for call in contraction(op, inputs, result, stressed=True, target=target, **attrs).calls
        for word in (call.kernel, *call.arguments)
        if isinstance(word, Kernel)
    }
    assert len(kernels) > 12
    assert all(compile_object(kernel.ir(), target) for kernel in kernels)


@pytest.mark.parametrize(("name", "sums"), [("avx2", 12), ("avx512", 24), ("aarch64", 24)])
def test_the_full_tile_stays_in_registers(name, sums):
    target = NAMED_TARGETS[name]
    listing = assembly(outer_product_ir(Registers.of("float", target)), target)
    blocks = re.split(r"^\.?L\w+:", listing, flags=re.MULTILINE)
    (loop,) = (block for block in blocks if len(re.findall(r"vfmadd|fmla", block)) == sums)
    assert not re.search(r"%rsp|\bsp\b", loop)

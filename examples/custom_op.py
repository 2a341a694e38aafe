"""Defines an op once, for eager mode, Programs and the compiler.

`pytest examples/custom_op.py` and `twinstep check examples/custom_op.py:squareplus` run it on
generated cases.
"""

import numpy as np

import twinstep
from twinstep.check import assert_consistent

squareplus = twinstep.register_op(
    "squareplus",
    shape=lambda x: x,
    kernel=lambda x: (x + np.hypot(x, 2)) / 2,
    grad=lambda grad, x, out: grad * out / (x * x + 4).sqrt(),
    # With this rule the op fuses with its neighbours; without it the kernel runs between them.
    composite=lambda x: (x + (x * x + 4).sqrt()) / 2,
)

if __name__ == "__main__":
    x = twinstep.to_tensor([-3.0, 0.0, 3.0], stop_gradient=False)
    y = squareplus(x)
    y.sum().backward()
    print("values:", y.numpy(), "gradient:", x.grad.numpy())
    print(assert_consistent(squareplus, x, order=2))

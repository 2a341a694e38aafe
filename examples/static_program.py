"""A static Program: build it, differentiate it, lower it to primitives and run it compiled."""

import numpy as np

import twinstep as ts
from twinstep import static

program = static.Program()
with static.program_guard(program):
    x = static.data("x", [-1, 3])
    w = static.data("w", [3])
    w.stop_gradient = False
    loss = ts.mean(ts.matmul(x, w))
    (w_grad,) = static.gradients(loss, w)

print(program)
print(ts.prim.decompose(program))

feed = {"x": np.arange(6, dtype="float32").reshape(2, 3), "w": [1, 0, -1]}
value, gradient = static.Executor().run(program, feed, [loss, w_grad])
print("loss:", value, "gradient:", gradient)

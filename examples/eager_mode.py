"""Eager mode: take two derivatives, then fit a line."""

import twinstep as ts

x = ts.to_tensor([1.0, 2.0, 3.0], stop_gradient=False)
(slope,) = ts.grad(x**3, x, create_graph=True)
(curvature,) = ts.grad(slope, x)
print("derivatives of x**3:", slope.tolist(), curvature.tolist())

ts.seed(0)
inputs = ts.randn([64, 1])
line = ts.nn.Linear(1, 1)
optimizer = ts.optimizer.SGD(0.1, parameters=line.parameters())
for _ in range(100):
    loss = ts.nn.functional.mse_loss(line(inputs), 3 * inputs - 2)
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
print(f"y = {line.weight.item():.2f} x {line.bias.item():+.2f}")

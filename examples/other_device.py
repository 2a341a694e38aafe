"""Trains on a device: `python other_device.py gpu`, or by default a simulated one."""

import sys

import twinstep as ts

ts.set_device(sys.argv[1] if len(sys.argv) > 1 else "strict")
ts.seed(0)
x = ts.randn([64, 3])
model = ts.nn.Sequential(ts.nn.Linear(3, 16), ts.nn.GELU(), ts.nn.Linear(16, 1))
optimizer = ts.optimizer.Adam(0.05, parameters=model.parameters())
for step in range(31):
    loss = ts.nn.functional.mse_loss(model(x), x[:, :1] * x[:, 1:2])
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    if step % 10 == 0:
        print(f"step {step} on {loss.place}: loss {loss.item():.4f}")

"""Data-parallel training of a traced step. Run it as `mpiexec -n 2 python data_parallel.py`."""

import numpy as np

import twinstep as ts
import twinstep.distributed as dist
import twinstep.nn.functional as F

dist.init_parallel_env()
ts.seed(0)
model = ts.DataParallel(ts.nn.Sequential(ts.nn.Linear(8, 32), ts.nn.Tanh(), ts.nn.Linear(32, 1)))
optimizer = ts.optimizer.Adam(0.01, parameters=model.parameters())


@ts.jit.to_static(full_graph=True)
def step(x, y):
    """Train on this rank's share of a batch, and return the loss over all of it."""
    loss = F.mse_loss(model(x), y)
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    mean = loss.detach().clone()
    dist.all_reduce(mean, dist.ReduceOp.AVG)
    return mean


inputs = np.random.default_rng(0).normal(size=(512, 8)).astype("float32")
data = ts.io.TensorDataset([ts.to_tensor(inputs), ts.to_tensor(np.sin(inputs[:, :1]))])
sampler = ts.io.DistributedBatchSampler(data, batch_size=64 // dist.get_world_size(), shuffle=True)
for epoch in range(5):
    sampler.set_epoch(epoch)
    losses = [step(x, y).item() for x, y in ts.io.DataLoader(data, batch_sampler=sampler)]
    if dist.get_rank() == 0:
        print(f"epoch {epoch}: loss {np.mean(losses):.5f}")

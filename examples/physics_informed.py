"""Solves Blasius's boundary-layer equation with a network, through a third derivative of GELU.

The equation is f''' + f f'' / 2 = 0, with f(0) = f'(0) = 0 and f' = 1 far from the wall.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure
from rich.progress import track
from scipy.integrate import solve_bvp

import twinstep as ts
from twinstep import nn

FAR = 8.0

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=5000)
parser.add_argument("--plot", default="physics_informed.png", help="where to draw the solution")
args = parser.parse_args()
ts.seed(0)

model = nn.Sequential(nn.Linear(1, 32), nn.GELU(), nn.Linear(32, 32), nn.GELU(), nn.Linear(32, 1))
schedule = ts.optimizer.lr.CosineAnnealingDecay(0.01, args.steps)
optimizer = ts.optimizer.Adam(schedule, parameters=model.parameters())
grid = np.linspace(0, FAR, 128)
points = ts.to_tensor(grid[:, None], "float32")


def derivatives():
    """Return f and its first three derivatives on the grid."""
    x = points.detach()
    x.stop_gradient = False
    orders = [model(x - FAR / 4)]
    for _ in range(3):
        orders += ts.grad(orders[-1], x, create_graph=True)
    return orders


@ts.jit.to_static
def train_step():
    """Differentiate four times in all, and update, as one compiled call."""
    f, slope, bend, third = derivatives()
    edges = f[0] ** 2 + slope[0] ** 2 + (slope[-1] - 1) ** 2
    loss = 10 * ((third + f * bend / 2) ** 2).mean() + edges.sum()
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    return loss


for _ in track(range(args.steps), "training", transient=True):
    train_step()
    schedule.step()

reference = solve_bvp(
    lambda x, y: np.stack([y[1], y[2], -y[0] * y[2] / 2]),
    lambda wall, far: np.array([wall[0], wall[1], far[1] - 1]),
    grid,
    np.zeros((3, grid.size)),
).sol(grid)
_, speed, shear, _ = (order.numpy().ravel() for order in derivatives())
print(f"Wall shear f''(0): {shear[0]:.4f} (SciPy's solver gives {reference[2, 0]:.4f})")
print(f"Largest error in the speed f': {np.abs(speed - reference[1]).max():.4f}")

figure = Figure(layout="tight")
axes = figure.add_subplot(xlabel="distance from the wall", ylabel="speed f'")
axes.plot(grid, reference[1], label="SciPy")
axes.plot(grid, speed, "--", label="network")
axes.legend()
figure.savefig(args.plot)
print(f"Drew the solution in {args.plot}")

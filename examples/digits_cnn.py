"""Trains a convolutional network on handwritten digits, with the whole step compiled."""

import argparse

import numpy as np
from matplotlib.figure import Figure
from rich.progress import track
from sklearn.datasets import load_digits

import twinstep as ts
import twinstep.nn.functional as F
from twinstep import io, nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--plot", default="digits_cnn.png", help="where to draw the loss curve")
args = parser.parse_args()
ts.seed(0)
np.random.seed(0)  # the DataLoader shuffles with NumPy

digits = load_digits()
data = io.TensorDataset([(digits.images[:, None] / 16).astype("float32"), digits.target])
train_set, test_set = io.random_split(data, [1408, len(data) - 1408])
loader = io.DataLoader(train_set, batch_size=64, shuffle=True)


def block(inputs, outputs):
    """Return layers that halve the width and height."""
    convolution = nn.Conv2D(inputs, outputs, 3, padding=1, bias_attr=False)
    return nn.Sequential(convolution, nn.BatchNorm2D(outputs), nn.ReLU(), nn.MaxPool2D(2))


model = nn.Sequential(block(1, 32), block(32, 64), nn.Flatten(), nn.Linear(256, 10))
schedule = ts.optimizer.lr.CosineAnnealingDecay(0.01, args.epochs * len(loader))
optimizer = ts.optimizer.AdamW(schedule, parameters=model.parameters())
ts.summary(model, (1, 1, 8, 8))


@ts.jit.to_static
def train_step(images, labels):
    """Run forward, backward and the update as one compiled call."""
    loss = F.cross_entropy(model(images), labels)
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    return loss


losses = []
for _ in track(range(args.epochs), "training", transient=True):
    for images, labels in loader:
        losses.append(train_step(images, labels).item())
        schedule.step()

model.eval()
accuracy = ts.metric.Accuracy()
for images, labels in io.DataLoader(test_set, batch_size=128):
    accuracy.update(accuracy.compute(model(images), labels))
print(f"Held-out accuracy: {accuracy.accumulate():.1%}")

figure = Figure(layout="tight")
figure.add_subplot(xlabel="step", ylabel="training loss", yscale="log").plot(losses)
figure.savefig(args.plot)
print(f"Drew the loss curve in {args.plot}")

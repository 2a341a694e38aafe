"""Trains one digit classifier eagerly and as a compiled Program, and compares the two."""

import argparse
import sys
import time

import numpy as np
from rich.console import Console
from rich.progress import track
from rich.table import Table
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import twinstep as ts
import twinstep.nn.functional as F
from twinstep import nn, static

BATCH = 64


def build():
    """Return a model and its optimizer. One seed gives both modes the same weights and masks."""
    ts.seed(0)
    model = nn.Sequential(
        nn.Linear(64, 128), nn.LayerNorm(128), nn.GELU(), nn.Dropout(0.2), nn.Linear(128, 10)
    )
    return model, ts.optimizer.AdamW(2e-3, parameters=model.parameters())


def eager_mode():
    """Return functions that train on a batch and predict, op by op."""
    model, optimizer = build()

    def train(images, labels):
        loss = F.cross_entropy(model(ts.to_tensor(images)), ts.to_tensor(labels))
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss.item()

    def predict(images):
        model.eval()
        return model(ts.to_tensor(images)).numpy()

    return train, predict


def static_mode():
    """Return the same two functions, as runs of compiled Programs."""
    main, startup = static.Program(), static.Program()
    with static.program_guard(main, startup):
        model, optimizer = build()
        logits = model(static.data("images", [-1, 64]))
        loss = F.cross_entropy(logits, static.data("labels", [-1], "int64"))
        optimizer.minimize(loss)
    evaluation = main.clone(for_test=True)
    executor = static.Executor()
    executor.run(startup)

    def train(images, labels):
        return executor.run(main, {"images": images, "labels": labels}, [loss])[0].item()

    def predict(images):
        return executor.run(evaluation, {"images": images}, [logits])[0]

    return train, predict


def fit(mode, data, epochs):
    """Return each step's loss and time, by epoch, and the accuracy on the held-out images."""
    images, test_images, labels, test_labels = data
    train, predict = mode()
    shuffler, steps = np.random.default_rng(0), []
    for _ in track(range(epochs), mode.__name__.replace("_", " "), transient=True):
        order = shuffler.permutation(len(images))
        for first in range(0, len(order), BATCH):
            rows = order[first : first + BATCH]
            batch, start = (images[rows], labels[rows]), time.perf_counter()
            steps.append((train(*batch), time.perf_counter() - start))
    losses, seconds = np.transpose(steps).reshape(2, epochs, -1)
    return losses, seconds, np.mean(predict(test_images).argmax(1) == test_labels)


def main():
    """Train both ways, report, and fail if the modes differ or either misses 96%."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=30)
    epochs = parser.parse_args().epochs
    images, labels = load_digits(return_X_y=True)
    data = train_test_split(
        (images / 16).astype("float32"), labels, random_state=0, stratify=labels
    )
    losses, seconds, accuracies = zip(
        *(fit(mode, data, epochs) for mode in (eager_mode, static_mode)), strict=True
    )

    table = Table("", "eager", "compiled", title="Handwritten digits")
    for epoch in sorted({*range(0, epochs, 5), epochs - 1}):
        table.add_row(f"loss, epoch {epoch + 1}", *(f"{run[epoch].mean():.6f}" for run in losses))
    table.add_section()
    table.add_row("held-out accuracy", *(f"{accuracy:.1%}" for accuracy in accuracies))
    table.add_row("median step", *(f"{np.median(run) * 1e6:.0f} us" for run in seconds))
    table.add_row("all steps, compiling too", *(f"{run.sum():.2f} s" for run in seconds))
    gap = np.abs(losses[0] - losses[1]).max()
    Console().print(table)
    print(f"Over {losses[0].size} steps the two losses differ by at most {gap:.1e}.")
    print(f"A compiled step is {np.median(seconds[0]) / np.median(seconds[1]):.1f}x as fast.")
    if gap > 1e-3 or min(accuracies) < 0.96:
        sys.exit("The modes differ, or the accuracy is under 96%.")


if __name__ == "__main__":
    main()

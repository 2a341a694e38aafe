"""Trains a small GPT on characters and samples from it. The default text is Python's manual."""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from matplotlib.figure import Figure
from rich.progress import track

import twinstep as ts
import twinstep.nn.functional as F
from twinstep import nn

CONTEXT, BATCH, HEADS = 64, 32, 4

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--text", type=Path, help="a UTF-8 file to learn from")
parser.add_argument("--steps", type=int, default=1000)
parser.add_argument("--width", type=int, default=128)
parser.add_argument("--layers", type=int, default=2)
parser.add_argument("--sample", type=int, default=400, help="how many characters to write")
parser.add_argument("--plot", default="char_gpt.png", help="where to draw the loss curve")
args = parser.parse_args()
ts.seed(0)
rng = np.random.default_rng(0)

text = args.text.read_text("utf-8") if args.text else "\n".join(topics.values())
if len(text) < 20 * CONTEXT:
    parser.error(f"the text needs at least {20 * CONTEXT} characters")
alphabet, codes = np.unique(list(text), return_inverse=True)
train_codes, test_codes = np.split(codes, [len(codes) * 9 // 10])


class Block(nn.Layer):
    """Causal self-attention and a feed-forward network, each added to its input."""

    def __init__(self, width):
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.mix = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        """Map [batch, length, width] to the same."""
        query, key, value = self.project(x).reshape([0, 0, 3, HEADS, -1]).unbind(2)
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.merge(attended.flatten(2))
        return x + self.mix(x)


class GPT(nn.Layer):
    """Scores the next character at each position."""

    def __init__(self, symbols, width, layers):
        super().__init__()
        self.symbols, self.positions = nn.Embedding(symbols, width), nn.Embedding(CONTEXT, width)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(layers)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, symbols))

    def forward(self, codes):
        """Map codes [batch, CONTEXT] to logits [batch, CONTEXT, symbols]."""
        return self.head(self.blocks(self.symbols(codes) + self.positions.weight))


model = GPT(len(alphabet), args.width, args.layers)
schedule = ts.optimizer.lr.OneCycleLR(5e-3, args.steps, phase_pct=0.1)
clip = nn.ClipGradByGlobalNorm(1.0)
optimizer = ts.optimizer.AdamW(schedule, parameters=model.parameters(), grad_clip=clip)


def windows_of(codes):
    """Return a batch of random windows, each one longer than the context."""
    starts = rng.integers(len(codes) - CONTEXT, size=(BATCH, 1))
    return ts.to_tensor(codes[starts + np.arange(CONTEXT + 1)])


def loss_on(windows):
    """Return the mean surprise at each next character."""
    return F.cross_entropy(model(windows[:, :-1]), windows[:, 1:])


@ts.jit.to_static
def train_step(windows):
    """Run forward, backward, clipping and the update as one compiled call."""
    loss = loss_on(windows)
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    return loss


losses = []
for _ in track(range(args.steps), "training", transient=True):
    losses.append(train_step(windows_of(train_codes)).item())
    schedule.step()

with ts.no_grad():
    written = test_codes[:CONTEXT].tolist()
    for _ in range(args.sample):
        logits = model(ts.to_tensor([written[-CONTEXT:]]))[0, -1]
        written.append(ts.multinomial(F.softmax(logits / 0.7)).item())
    print("".join(alphabet[written[CONTEXT:]]))
    held_out = loss_on(windows_of(test_codes)).item()
print(f"\nHeld-out loss: {held_out:.2f} (guessing gives {np.log(len(alphabet)):.2f})")

figure = Figure(layout="tight")
figure.add_subplot(xlabel="step", ylabel="training loss").plot(losses)
figure.savefig(args.plot)
print(f"Drew the loss curve in {args.plot}")

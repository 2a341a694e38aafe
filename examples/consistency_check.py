"""Checks a model in every lane, then plants a fault and lets the checker find it."""

import twinstep
from twinstep import nn
from twinstep.check import compare


class Softsign(twinstep.autograd.PyLayer):
    """x / (1 + |x|), with a slip in its gradient."""

    @staticmethod
    def forward(ctx, x):
        """Compute the function."""
        ctx.save_for_backward(x)
        return x / (1 + x.abs())

    @staticmethod
    def backward(ctx, grad):
        """Forget to square the divisor."""
        (x,) = ctx.saved_tensor()
        return grad / (1 + x.abs())


def main():
    """Print the report of a sound model, and then of a faulty one."""
    twinstep.seed(0)
    model = nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.GELU(), nn.Dropout(0.1))
    x = twinstep.randn([4, 8])
    print(compare(model, x, steps=3), end="\n\n")

    def faulty(x):
        return Softsign.apply(model(x)).mean(axis=-1)

    report = compare(faulty, x)
    print(report, end="\n\n")
    print(report.test_source())


if __name__ == "__main__":
    main()

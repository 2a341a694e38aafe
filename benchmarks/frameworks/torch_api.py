"""PyTorch: fused Adam, channels last and its own attention, eager or under `torch.compile`."""

import torch
from torch.nn import functional

from workloads import LEARNING_RATE


class Ops:
    """The models' operations."""

    linear, embedding = staticmethod(functional.linear), staticmethod(functional.embedding)
    relu, tanh, sigmoid = map(staticmethod, (torch.relu, torch.tanh, torch.sigmoid))
    gelu, cross_entropy = staticmethod(functional.gelu), staticmethod(functional.cross_entropy)
    binary_cross_entropy = staticmethod(functional.binary_cross_entropy_with_logits)

    def __init__(self, compiled):
        self._compiled = compiled

    def split(self, x, parts):
        return x.chunk(parts, -1)

    def concat(self, parts):
        return torch.cat(parts, -1)

    def layer_norm(self, x, scale, bias):
        return functional.layer_norm(x, x.shape[-1:], scale, bias)

    def conv(self, x, weight):
        return functional.conv2d(x, weight, padding=1)

    def batch_norm(self, x, p, name):
        statistics = p[f"{name}.running_mean"], p[f"{name}.running_variance"]
        return functional.batch_norm(x, *statistics, p[f"{name}.scale"], p[f"{name}.bias"], True)

    def max_pool(self, x):
        return functional.max_pool2d(x, 2)

    def mean_pool(self, x):
        return x.mean((2, 3))

    def causal_attention(self, *heads):
        by_head = [x.transpose(1, 2) for x in heads]
        return functional.scaled_dot_product_attention(*by_head, is_causal=True).transpose(1, 2)

    def with_laplacian(self, function, x):
        if self._compiled:  # torch.compile has no double backward, but it traces torch.func.
            slope = torch.func.grad(lambda at: function(at).sum())
            pull_back = torch.func.vjp(slope, x)[1]
            axes = torch.eye(2)
            curves = [pull_back(axes[i].expand_as(x))[0] for i in range(2)]
            u = function(x)
        else:
            x = x.detach().requires_grad_()
            u = function(x)
            [slope] = torch.autograd.grad(u.sum(), x, create_graph=True)
            curves = [
                torch.autograd.grad(slope[:, i].sum(), x, create_graph=True)[0] for i in range(2)
            ]
        return u, curves[0][:, :1] + curves[1][:, 1:]


def _tensor(array):
    layout = torch.channels_last if array.ndim == 4 else torch.contiguous_format
    return torch.from_numpy(array).clone(memory_format=layout)


def build(_, mode, problem):
    """See the package's docstring."""
    parameters = {
        name: _tensor(array.T if name.endswith(".matrix") else array)
        for name, array in problem.parameters.items()
    }
    ops = Ops(compiled=mode == "compiled")

    def loss_of(*inputs):
        return problem.loss(ops, parameters, *inputs)

    def convert(arrays):
        return [_tensor(array) for array in arrays]

    if mode == "compiled":
        loss_of = torch.compile(loss_of, fullgraph=True)
    if not problem.trains:
        return convert, torch.inference_mode()(loss_of)
    trained = [x.requires_grad_() for name, x in parameters.items() if ".running_" not in name]
    optimizer = torch.optim.Adam(trained, LEARNING_RATE, fused=True)

    def train(*inputs):
        loss = loss_of(*inputs)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return convert, train

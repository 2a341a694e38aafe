"""Dense layers, embeddings, one-hot codes and distances."""

from __future__ import annotations

from twinstep.framework import dtypes
from twinstep.framework.arithmetic import promote, where
from twinstep.framework.context import using
from twinstep.framework.dtypes import DTypeLike
from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_axes, as_size, as_tensor, astype, floating, full
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops import linear as ops
from twinstep.framework.ops.index import check_index, gather, scatter_add
from twinstep.framework.ops.reduce import reduce_sum
from twinstep.framework.ops.shape import iota, reshape
from twinstep.framework.tensor import Tensor, snapshot
from twinstep.framework.views import assign
from twinstep.nn.functional.options import require_rank
from twinstep.tensor.convention import conventional
from twinstep.tensor.norms import vector_norm

__all__ = [
    "bilinear", "cosine_similarity", "embedding", "label_smooth", "linear", "normalize", "one_hot",
    "pairwise_distance", "sequence_mask",
]  # fmt: skip


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, name: str | None = None
) -> Tensor:
    """Return `x @ weight + bias`, for a weight of shape [in, out]."""
    x, weight = as_tensor(x), as_tensor(weight)
    if bias is None:
        return x @ weight
    bias = as_tensor(bias)
    if bias._type.shape == weight._type.shape[1:] and bias.ndim == 1 and x.dtype.kind == "f":
        return ops.linear(x, weight, bias)
    return x @ weight + bias


def bilinear(
    x1: Tensor, x2: Tensor, weight: Tensor, bias: Tensor | None = None, name: str | None = None
) -> Tensor:
    """Return `x1[n] @ weight[k] @ x2[n] + bias[k]` for each row n and output k."""
    products = reduce_sum((as_tensor(x1) @ weight) * x2, axes=(2,), keepdim=False).T
    return products if bias is None else products + bias


def padding_row(padding_idx: int, rows: int) -> int:
    """Return the row of an embedding table that `padding_idx` names."""
    if not -rows <= padding_idx < rows:
        problem = f"padding_idx {padding_idx} is not in [{-rows}, {rows})"
        raise op_error(ValueError, "embedding", problem)
    return padding_idx % rows


@conventional
def embedding(
    x: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    sparse: bool = False,
    scale_grad_by_freq: bool = False,
    name: str | None = None,
) -> Tensor:
    """Look up the rows of `weight` that `x` names. The row `padding_idx` reads as zeros.

    With `max_norm`, longer rows that are used are first shrunk in place. The gradient is a dense
    tensor, with `sparse` too.
    """
    weight = as_tensor(weight)
    require_rank(weight, [2], "embedding")
    rows = weight._type.shape[0]
    ids = check_index(as_tensor(x), size=rows, wrap=False)
    if max_norm or scale_grad_by_freq:
        ones = full((*ids._type.shape, 1), 1, dtypes.int64)
        uses = scatter_add(full((rows, 1), 0, dtypes.int64), ids, ones, axis=0)
    if max_norm:
        with using(recording=False):
            length = vector_norm(weight, norm_type, 1, True)
            shrunk = weight * (max_norm / (length + 1e-7))
            assign(weight, where((uses > 0) & (length > max_norm), shrunk, weight), "embedding")
    result = gather(weight, ids, axis=0)
    if scale_grad_by_freq:
        fixed = snapshot(result, tracked=False)
        result = fixed + (result - fixed) / astype(gather(uses, ids, axis=0), result.dtype)
    if padding_idx is None:
        return result
    real = ids != padding_row(padding_idx, len(weight))
    return ew.masked(reshape(real, shape=(*ids._type.shape, 1)), result)


@conventional
def one_hot(x: Tensor, num_classes: int | Tensor = -1, name: str | None = None) -> Tensor:
    """Return float32 rows with a 1 at each label. Without `num_classes`, the labels decide it."""
    x, count = as_tensor(x), as_size(num_classes, "one_hot")
    if isinstance(count, int) and count == -1:
        count = as_size(x.max(), "one_hot") + 1
    labels = reshape(check_index(x, size=count, wrap=False), shape=(*x._type.shape, 1))
    return astype(labels == iota(size=count), dtypes.float32)


def sequence_mask(
    x: Tensor,
    maxlen: int | Tensor | None = None,
    dtype: DTypeLike = "int64",
    name: str | None = None,
) -> Tensor:
    """Return for each length in `x` a row of `maxlen`, with that many ones at its start."""
    x = as_tensor(x, dtypes.int64)
    count = as_size(x.max() if maxlen is None else maxlen, "sequence_mask")
    return astype(iota(size=count) < reshape(x, shape=(*x._type.shape, 1)), dtype)


def label_smooth(
    label: Tensor, prior_dist: Tensor | None = None, epsilon: float = 0.1, name: str | None = None
) -> Tensor:
    """Mix `epsilon` of `prior_dist`, by default uniform, into probabilities on the last axis."""
    if not 0 <= epsilon <= 1:
        raise op_error(ValueError, "label_smooth", f"epsilon {epsilon} is not between 0 and 1")
    label = floating(label)
    prior = 1 / as_tensor(label.shape[-1], label.dtype) if prior_dist is None else prior_dist
    return label * (1 - epsilon) + prior * epsilon


def at_least(x: Tensor, low: float) -> Tensor:
    """Return `max(x, low)`, with the whole gradient at the bound."""
    return where(x < low, low, x)


@conventional
def normalize(
    x: Tensor,
    p: float = 2,
    axis: int = 1,
    epsilon: float = 1e-12,
    out: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """Divide `x` by its p-norm along `axis`, or by `epsilon` if that is larger."""
    x = floating(x)
    return x / at_least(vector_norm(x, p, axis, True), epsilon)


@conventional
def cosine_similarity(x1: Tensor, x2: Tensor, axis: int = 1, eps: float = 1e-8) -> Tensor:
    """Return the cosine of the angle between vectors along `axis`; the inputs broadcast."""
    x1, x2 = promote(floating(x1), floating(x2), "cosine_similarity")
    products = x1 * x2
    lengths = [vector_norm(x.expand_as(products), 2, axis, False) for x in (x1, x2)]
    total = reduce_sum(products, axes=as_axes(axis, products, "cosine_similarity"), keepdim=False)
    return total / at_least(lengths[0] * lengths[1], eps)


@conventional
def pairwise_distance(
    x: Tensor,
    y: Tensor,
    p: float = 2.0,
    epsilon: float = 1e-6,
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor:
    """Return the p-norm of `x - y + epsilon` along the last axis."""
    return vector_norm(floating(x) - y + epsilon, p, -1, keepdim)

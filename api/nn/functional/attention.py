"""Scaled dot-product attention."""

from __future__ import annotations

import math

from twinstep.framework.arithmetic import where
from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_tensor, astype, floating, scalar
from twinstep.framework.ops.activation import softmax, softmax_grad
from twinstep.framework.ops.checks import broadcast_shapes, replaced, require_dtype
from twinstep.framework.ops.matmul import matmul
from twinstep.framework.ops.shape import broadcast_to, iota, reshape, transpose
from twinstep.framework.registry import register_op
from twinstep.framework.sizes import Extent, differ
from twinstep.framework.tensor import Tensor
from twinstep.framework.types import TensorType
from twinstep.nn.functional.dropouts import dropout
from twinstep.nn.functional.options import require_rank
from twinstep.tensor.convention import one_of

__all__ = ["scaled_dot_product_attention"]


def future_mask(queries: Extent, keys: Extent) -> Tensor:
    """Return a mask that holds where the key comes after the query."""
    return reshape(iota(size=queries), shape=(queries, 1)) < iota(size=keys)


def _weights_type(
    scores: TensorType, mask: TensorType | None = None, *, causal: bool
) -> TensorType:
    require_dtype("f", scores, mask or scores)
    return scores.like(broadcast_shapes(scores.shape, (mask or scores).shape))


def _weights(scores: Tensor, mask: Tensor | None = None, *, causal: bool) -> Tensor:
    if mask is not None:
        scores = scores + mask
    if causal:
        scores = where(future_mask(*scores._type.shape[-2:]), -math.inf, scores)
    return softmax(scores, axis=scores.ndim - 1)


def _weights_grad(g: Tensor, out: Tensor, needs: list[bool]) -> list[Tensor]:
    return [softmax_grad(g, out, axis=out.ndim - 1)] * len(needs)


_masked_softmax = register_op(
    "masked_softmax", _weights_type, grad=_weights_grad, composite=_weights, broadcasts=True
)


def swap_heads(x: Tensor) -> Tensor:
    """Turn [batch, length, heads, size] into [batch, heads, length, size], or back."""
    return transpose(x, perm=(*range(x.ndim - 3), x.ndim - 2, x.ndim - 3, x.ndim - 1))


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    chance: float,
    causal: bool = False,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the result and the weights for [batch, heads, length, size] and an additive mask.

    `chance` is the dropout of the weights.
    """
    size = query._type.shape[-1]
    if scale is None and isinstance(size, int):
        scale = max(size, 1) ** -0.5
    scaled = query * (scalar(size, query.dtype) ** -0.5 if scale is None else scale)
    scores = matmul(scaled, key, transpose_x=False, transpose_y=True)
    if mask is None and not causal:
        weights = softmax(scores, axis=scores.ndim - 1)
    else:
        masks = [] if mask is None else [astype(mask, scores.dtype)]
        weights = _masked_softmax(scores, *masks, causal=bool(causal))
    weights = dropout(weights, chance)
    return weights @ value, weights


def _shared_heads(x: Tensor, query: Tensor, enable_gqa: bool) -> Tensor:
    """Repeat each head of keys or values for the query heads that share it."""
    shape, wanted, axis = x._type.shape, query._type.shape[-3], x.ndim - 3
    if not differ(shape[axis], wanted):
        return x
    if not enable_gqa or shape[axis] == 0 or wanted % shape[axis] != 0:
        problem = f"{wanted} query heads cannot share {shape[axis]} heads of keys and values"
        raise op_error(ValueError, "scaled_dot_product_attention", problem)
    single = reshape(x, shape=replaced(shape, axis, shape[axis], 1))
    repeated = broadcast_to(single, shape=replaced(shape, axis, shape[axis], wanted // shape[axis]))
    return reshape(repeated, shape=replaced(shape, axis, wanted))


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    training: bool = True,
    backend: str | None = None,
    scale: float | None = None,
    enable_gqa: bool = True,
    name: str | None = None,
) -> Tensor:
    """Return `softmax(query @ key.T * scale + attn_mask) @ value`, in [batch, length, heads, size].

    A bool mask holds where attention is allowed. With `is_causal`, position i sees keys up to i.
    """
    op = "scaled_dot_product_attention"
    one_of(backend, (None,), "backend", op)
    inputs = [floating(x) for x in (query, key, value)]
    for x in inputs:
        require_rank(x, (3, 4), op)
    query, key, value = map(swap_heads, inputs)
    key, value = _shared_heads(key, query, enable_gqa), _shared_heads(value, query, enable_gqa)
    mask = None if attn_mask is None else as_tensor(attn_mask)
    if mask is not None and mask.dtype.kind == "b":
        mask = where(mask, scalar(0, query.dtype), -math.inf)
    chance = dropout_p if training else 0
    return swap_heads(attend(query, key, value, mask, chance, is_causal, scale)[0])

"""Multi-head attention and the Transformer. Inputs are [batch, length, features]."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from twinstep.framework import dtypes
from twinstep.framework.arithmetic import where
from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_size, as_tensor, astype, full, scalar
from twinstep.framework.ops.shape import concat, reshape
from twinstep.framework.tensor import Tensor
from twinstep.nn.functional.activation import activation_named
from twinstep.nn.functional.attention import attend, future_mask, swap_heads
from twinstep.nn.layer.common import Dropout, Linear
from twinstep.nn.layer.container import LayerList
from twinstep.nn.layer.layers import Layer
from twinstep.nn.layer.norm import LayerNorm
from twinstep.nn.parameter import AttrLike, ParamAttr

__all__ = [
    "MultiHeadAttention", "Transformer", "TransformerDecoder", "TransformerDecoderLayer",
    "TransformerEncoder", "TransformerEncoderLayer",
]  # fmt: skip


def _convert_attention_mask(attn_mask: Tensor | None, dtype: dtypes.DTypeLike) -> Tensor | None:
    """Return a mask to add to the scores. A bool or integer mask has 0 at the hidden keys."""
    if attn_mask is None:
        return None
    mask = as_tensor(attn_mask)
    return astype(mask, dtype) if mask.dtype.kind == "f" else (astype(mask, dtype) - 1) * 1e9


def _convert_param_attr_to_list(param_attr: AttrLike, n: int) -> list[AttrLike]:
    """Return an attr for each of `n` parts of a layer, from one for each or one for all."""
    if isinstance(param_attr, list | tuple):
        if len(param_attr) != n:
            raise op_error(ValueError, "Transformer", f"expected {n} attrs, not {len(param_attr)}")
        return list(param_attr)
    attr = ParamAttr._to_attr(param_attr)
    if not attr or not attr.name:
        return [attr] * n
    return [dataclasses.replace(attr, name=f"{attr.name}_{part}") for part in range(n)]


class MultiHeadAttention(Layer):
    """Projects queries, keys and values into heads, attends, and projects the result."""

    class Cache(NamedTuple):
        """The keys and values of earlier steps, to which each call adds."""

        k: Tensor
        v: Tensor

    class StaticCache(NamedTuple):
        """Keys and values that take the place of the call's own."""

        k: Tensor
        v: Tensor

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        kdim: int | None = None,
        vdim: int | None = None,
        need_weights: bool = False,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
    ) -> None:
        super().__init__()
        if min(embed_dim, num_heads) <= 0 or embed_dim % num_heads:
            problem = f"{embed_dim} features do not make {num_heads} equal heads"
            raise op_error(ValueError, "MultiHeadAttention", problem)
        self.embed_dim, self.kdim, self.vdim = embed_dim, kdim or embed_dim, vdim or embed_dim
        self.num_heads, self.head_dim = num_heads, embed_dim // num_heads
        self.dropout, self.need_weights = dropout, need_weights
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            Linear(size, embed_dim, weight_attr, bias_attr)
            for size in (embed_dim, self.kdim, self.vdim, embed_dim)
        )

    def _heads(self, x: Tensor) -> Tensor:
        return swap_heads(reshape(x, shape=(*x._type.shape[:2], self.num_heads, self.head_dim)))

    def compute_kv(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Return the projected keys and values, as [batch, heads, length, size]."""
        return self._heads(self.k_proj(key)), self._heads(self.v_proj(value))

    def gen_cache(self, key: Tensor, value: Any = None, type: Any = Cache) -> Any:
        """Return a StaticCache of the projections, or a Cache: empty unless `value` is given."""
        if type is self.StaticCache:
            return self.StaticCache(*self.compute_kv(key, value))
        if value is None:
            shape = (key.shape[0], self.num_heads, 0, self.head_dim)
            return self.Cache(full(shape, 0, key.dtype), full(shape, 0, key.dtype))
        return self.Cache(key, value)

    def _prepare_qkv(self, query: Tensor, key: Tensor, value: Tensor, cache: Any = None) -> Any:
        q = self._heads(self.q_proj(query))
        k, v = cache if isinstance(cache, self.StaticCache) else self.compute_kv(key, value)
        if isinstance(cache, self.Cache):
            k, v = cache = self.Cache(concat(cache.k, k, axis=2), concat(cache.v, v, axis=2))
        return (q, k, v) if cache is None else (q, k, v, cache)

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        attn_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:
        """Return the result, followed by the weights and the new cache if those are in use."""
        sources = query if key is None else key, query if value is None else value
        q, k, v, *caches = self._prepare_qkv(query, *sources, cache)
        mask = _convert_attention_mask(attn_mask, q.dtype)
        heads, weights = attend(q, k, v, mask, self.dropout if self.training else 0)
        merged = (q.shape[0], q.shape[2], self.num_heads * self.head_dim)
        result = self.out_proj(reshape(swap_heads(heads), shape=merged))
        extras = [weights, *caches] if self.need_weights else caches
        return (result, *extras) if extras else result


class _Block(Layer):
    """Attention and a feed-forward network, each with a residual link, dropout and a norm."""

    _attentions: tuple[str, ...]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        layer_norm_eps: float = 1e-5,
    ) -> None:
        config = {key: value for key, value in locals().items() if key not in ("self", "__class__")}
        super().__init__()
        self._config, self.normalize_before = config, normalize_before
        parts = len(self._attentions) + 1
        weights, biases = (_convert_param_attr_to_list(a, parts) for a in (weight_attr, bias_attr))
        chance = dropout if attn_dropout is None else attn_dropout
        for name, weight, bias in zip(self._attentions, weights, biases, strict=False):
            attention = MultiHeadAttention(
                d_model, nhead, chance, weight_attr=weight, bias_attr=bias
            )
            self.add_sublayer(name, attention)
        self.linear1 = Linear(d_model, dim_feedforward, weights[-1], biases[-1])
        self.dropout = Dropout(dropout if act_dropout is None else act_dropout)
        self.linear2 = Linear(dim_feedforward, d_model, weights[-1], biases[-1])
        for part in range(parts):
            self.add_sublayer(f"norm{part + 1}", LayerNorm(d_model, layer_norm_eps))
        for part in range(parts):
            self.add_sublayer(f"dropout{part + 1}", Dropout(dropout))
        self.activation: Callable[[Tensor], Tensor] = activation_named(activation)

    def _joined(self, x: Tensor, branch: Tensor, norm: Layer) -> Any:
        return x + branch if self.normalize_before else norm(x + branch)

    def _attend(
        self,
        attention: Layer,
        norm: Layer,
        dropout: Layer,
        x: Tensor,
        memory: Tensor | None,
        mask: Tensor | None,
        cache: Any,
    ) -> tuple[Tensor, Any]:
        query = norm(x) if self.normalize_before else x
        source = query if memory is None else memory
        result = attention(query, source, source, mask, cache)
        if cache is not None:
            result, cache = result
        return self._joined(x, dropout(result), norm), cache

    def _feed_forward(self, norm: Layer, dropout: Layer, x: Tensor) -> Any:
        hidden = self.activation(self.linear1(norm(x) if self.normalize_before else x))
        return self._joined(x, dropout(self.linear2(self.dropout(hidden))), norm)


class TransformerEncoderLayer(_Block):
    """Self-attention, then a feed-forward network."""

    _attentions = ("self_attn",)

    def forward(self, src: Tensor, src_mask: Tensor | None = None, cache: Any = None) -> Any:
        """Return the result, and the new cache if one was given."""
        src, cache = self._attend(
            self.self_attn, self.norm1, self.dropout1, src, None, src_mask, cache
        )
        src = self._feed_forward(self.norm2, self.dropout2, src)
        return src if cache is None else (src, cache)

    def gen_cache(self, src: Tensor) -> Any:
        """Return an empty cache."""
        return self.self_attn.gen_cache(src)


class TransformerDecoderLayer(_Block):
    """Self-attention, attention to the encoder's output, then a feed-forward network."""

    _attentions = ("self_attn", "cross_attn")

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:
        """Return the result, and the new pair of caches if one was given."""
        own, cross = cache or (None, None)
        tgt, own = self._attend(self.self_attn, self.norm1, self.dropout1, tgt, None, tgt_mask, own)
        tgt, cross = self._attend(
            self.cross_attn, self.norm2, self.dropout2, tgt, memory, memory_mask, cross
        )
        tgt = self._feed_forward(self.norm3, self.dropout3, tgt)
        return tgt if cache is None else (tgt, (own, cross))

    def gen_cache(self, memory: Tensor) -> tuple[Any, Any]:
        """Return an empty cache for self-attention and a static one of `memory`."""
        fixed = self.cross_attn.gen_cache(memory, memory, self.cross_attn.StaticCache)
        return self.self_attn.gen_cache(memory), fixed


class _Stack(Layer):
    """`first`, more layers with its settings and their own first values, and a last norm."""

    def __init__(self, first: Any, num_layers: int, norm: Layer | None) -> None:
        super().__init__()
        self.layers = LayerList(
            type(first)(**first._config) if depth else first for depth in range(num_layers)
        )
        self.num_layers, self.norm = num_layers, norm

    def _run(self, x: Tensor, cache: Sequence[Any] | None, *inputs: Tensor, **masks: Any) -> Any:
        caches = []
        for depth, layer in enumerate(self.layers):
            if cache is None:
                x = layer(x, *inputs, **masks)
            else:
                x, new = layer(x, *inputs, **masks, cache=cache[depth])
                caches.append(new)
        x = x if self.norm is None else self.norm(x)
        return x if cache is None else (x, caches)


class TransformerEncoder(_Stack):
    """A stack of encoder layers."""

    def __init__(self, encoder_layer: Layer, num_layers: int, norm: Layer | None = None) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(self, src: Tensor, src_mask: Tensor | None = None, cache: Any = None) -> Any:
        """Return the result, and each layer's new cache if caches were given."""
        return self._run(src, cache, src_mask=_convert_attention_mask(src_mask, src.dtype))

    def gen_cache(self, src: Tensor) -> list[Any]:
        """Return each layer's cache."""
        return [layer.gen_cache(src) for layer in self.layers]


class TransformerDecoder(_Stack):
    """A stack of decoder layers."""

    def __init__(self, decoder_layer: Layer, num_layers: int, norm: Layer | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:
        """Return the result, and each layer's new caches if caches were given."""
        own, cross = (_convert_attention_mask(mask, tgt.dtype) for mask in (tgt_mask, memory_mask))
        return self._run(tgt, cache, memory, tgt_mask=own, memory_mask=cross)

    def gen_cache(self, memory: Tensor, do_zip: bool = False) -> list[Any]:
        """Return each layer's pair of caches, or with `do_zip` the two kinds apart."""
        caches = [layer.gen_cache(memory) for layer in self.layers]
        return list(zip(*caches, strict=True)) if do_zip else caches


def _attrs_for(attr: AttrLike, parts: int) -> AttrLike:
    """Spread one to three attrs over self-attention, cross-attention and the feed-forward part."""
    if not isinstance(attr, list | tuple):
        return attr
    own, cross, last = _convert_param_attr_to_list([attr[0]] * (3 - len(attr)) + list(attr), 3)
    return [own, cross, last] if parts == 3 else [own, last]


class Transformer(Layer):
    """An encoder and a decoder."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        custom_encoder: Layer | None = None,
        custom_decoder: Layer | None = None,
    ) -> None:
        super().__init__()
        self.d_model, self.nhead = d_model, nhead

        def block(kind: type[_Block]) -> Layer:
            attrs = [
                _attrs_for(attr, len(kind._attentions) + 1) for attr in (weight_attr, bias_attr)
            ]
            dropouts = attn_dropout, act_dropout
            return kind(
                d_model,
                nhead,
                dim_feedforward,
                dropout,
                activation,
                *dropouts,
                normalize_before,
                *attrs,
            )

        if custom_encoder is None:
            custom_encoder = TransformerEncoder(
                block(TransformerEncoderLayer), num_encoder_layers, LayerNorm(d_model)
            )
        if custom_decoder is None:
            custom_decoder = TransformerDecoder(
                block(TransformerDecoderLayer), num_decoder_layers, LayerNorm(d_model)
            )
        self.encoder, self.decoder = custom_encoder, custom_decoder

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
    ) -> Any:
        """Encode `src`, and decode `tgt` against it."""
        src_mask, tgt_mask, memory_mask = (
            _convert_attention_mask(mask, src.dtype) for mask in (src_mask, tgt_mask, memory_mask)
        )
        memory = self.encoder(src, src_mask=src_mask)
        return self.decoder(tgt, memory, tgt_mask=tgt_mask, memory_mask=memory_mask)

    def generate_square_subsequent_mask(self, length: int | Tensor) -> Tensor:
        """Return an additive mask that hides each position's future."""
        size = as_size(length, "generate_square_subsequent_mask")
        return where(future_mask(size, size), -math.inf, scalar(0, dtypes.default.float))

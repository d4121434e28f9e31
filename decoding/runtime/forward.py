"""The tuned forward pass, in torch. Callers bring the attention: a cache, or a training batch."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from decoding.runtime.adapter import Adapter
from decoding.runtime.weights import Weights

# (layer, queries [n, heads, d], keys [n, kv_heads, d], values) -> [n, heads * d]
Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]


def forward(
    weights: Weights,
    tokens: Tensor,  # [n]
    positions: Tensor,  # [n]
    attend: Attend,
    adapter: Adapter | None = None,
    is_mask: Tensor | None = None,  # [n], given with an adapter
) -> Tensor:
    """The final hidden states [n, width]; `weights.head` turns them into logits."""
    shape = weights.shape
    cos, sin = weights.cos[positions][:, None], weights.sin[positions][:, None]  # [n, 1, d]
    hidden = weights.embedding[tokens].to(weights.dtype)
    if adapter is not None and is_mask is not None:
        hidden = torch.where(is_mask[:, None], adapter.mask, hidden)

    def norm(x: Tensor, weight: Tensor) -> Tensor:
        return F.rms_norm(x, weight.shape, weight, weights.epsilon)

    def project(index: int, name: str, x: Tensor) -> Tensor:
        y = weights.layers[index].linears[name](x)
        if adapter is None or is_mask is None:
            return y
        lora_in, lora_out = adapter.lora(index, name)
        return torch.addmm(y, F.linear(x, lora_in) * is_mask[:, None], lora_out.T)

    for index, layer in enumerate(weights.layers):
        qkv = project(index, "qkv", norm(hidden, layer.attention_norm)).unflatten(1, (-1, shape.head_dim))
        qk, values = qkv.split([shape.heads + shape.kv_heads, shape.kv_heads], dim=1)
        if layer.query_norm is not None and layer.key_norm is not None:
            queries, keys = qk.split([shape.heads, shape.kv_heads], dim=1)
            qk = torch.cat([norm(queries, layer.query_norm), norm(keys, layer.key_norm)], dim=1)
        qk = torch.addcmul(qk * cos, qk.roll(shape.head_dim // 2, dims=2), sin)
        queries, keys = qk.split([shape.heads, shape.kv_heads], dim=1)
        hidden = hidden + project(index, "out", attend(index, queries, keys, values))
        gate, up = project(index, "gate_up", norm(hidden, layer.mlp_norm)).chunk(2, dim=1)
        hidden = hidden + project(index, "down", F.silu(gate) * up)
    return norm(hidden, weights.norm)


def attention_bias(visible: Tensor, weights: Weights) -> Tensor:
    """[n, entries] booleans as the additive mask that `attention` takes."""
    bias = torch.where(visible, 0.0, -torch.inf).to(weights.dtype)
    return bias.repeat(weights.shape.heads // weights.shape.kv_heads, 1)


def attention(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> Tensor:
    """Grouped attention of [n, heads, d] over [kv_heads, entries, d].

    A group's queries are stacked as extra rows, so that keys and values are never repeated.
    """
    count, heads, size = queries.shape
    stacked = queries.transpose(0, 1).reshape(1, len(keys), -1, size)
    mixed = F.scaled_dot_product_attention(stacked, keys[None], values[None], attn_mask=bias)
    return mixed.reshape(heads, count, size).transpose(0, 1).reshape(count, heads * size)

"""Trains a mask-only adapter by distillation from its own frozen base model."""

from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from decoding.adapt.answers import Answer
from decoding.adapt.cod import Packing, pack
from decoding.adapt.muon import Muon
from decoding.models.checkpoint import Checkpoint
from decoding.models.compatibility import weights_digest
from decoding.models.loading import load_weights
from decoding.runtime.adapter import Adapter, tensor_shapes
from decoding.runtime.cpu.kernels import Linear, NativeLinear, choose_kernel
from decoding.runtime.forward import attention, attention_bias, forward
from decoding.runtime.weights import Weights

_TEACHER_TEMPERATURE = 0.5  # only the draft's top token is proposed, so sharpen the teacher
_HARD_LABEL_WEIGHT = 0.5  # the weight of the answer's token in the label; the rest is the teacher's distribution


class _Frozen(torch.autograd.Function):
    """A frozen layer's backward pass is the same kernel on the transposed weights."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: "_FrozenNative") -> Tensor:
        ctx.layer = layer
        return NativeLinear.__call__(layer, x)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return ctx.layer.transposed(gradients[0]), None


class _FrozenNative(NativeLinear):
    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        super().__init__(weight, bias, dtype)
        self.transposed = NativeLinear(weight.T, None, dtype)

    def __call__(self, x: Tensor) -> Tensor:
        y: Tensor = _Frozen.apply(x, self)
        return y


def frozen_weights(draft: Checkpoint, device: torch.device) -> Weights:
    """Weights that gradients can flow through."""
    native = device.type == "cpu" and choose_kernel(draft.stored_dtype) is NativeLinear
    return load_weights(draft, device, kernel=_FrozenNative if native else Linear)


class MaskOnlyStudent(nn.Module):
    """The adapter doesn't act on real tokens, so they need no backward pass, and their logits are the teacher."""

    learning_rate, max_grad_norm = 8e-3, 10.0

    def __init__(self, draft: Checkpoint, device: torch.device, rank: int, start: Adapter | None = None) -> None:
        super().__init__()
        self.weights = frozen_weights(draft, device)
        self.header = {"base_model": draft.name, "base_revision": draft.revision, "rank": rank}
        self.header["base_digest"] = weights_digest(draft)
        shapes = tensor_shapes(self.weights.shape, rank)
        self.names = list(shapes)
        self.values = nn.ParameterList(torch.zeros(shape, device=device) for shape in shapes.values())
        with torch.no_grad():
            self.values[0].copy_(self.weights.embedding.float().mean(dim=0))
            for name, value in zip(self.names, self.values, strict=True):
                if start:
                    value.copy_(start.tensors[name])
                elif name.endswith(".in"):
                    value.normal_(std=value.shape[1] ** -0.5)

    @property
    def adapter(self) -> Adapter:
        adapter = Adapter(dict(zip(self.names, self.values, strict=True)), self.header)
        return adapter.to(self.weights.device, self.weights.dtype)

    def optimizer(self, learning_rate: float) -> torch.optim.Optimizer:
        return Muon(self.parameters(), learning_rate)

    def forward(self, answer: Answer, shares: list[float], generator: torch.Generator) -> Tensor:
        """Summed cross-entropy of the masks, on a mix of the answer's token and the teacher's distribution."""
        tokens, first = torch.tensor(answer.tokens), answer.prompt_length - 1
        teacher, cache = self._prefill(tokens, first)
        # A draft token counts only if those before it are accepted. So train only the chains
        # in which each masked token is also the draft's own top choice.
        reachable = torch.zeros(len(tokens), dtype=torch.bool)
        reachable[first + 1 :] = teacher[:-1].argmax(dim=1).cpu() == tokens[first + 1 :]
        packing = self.last_packing = pack(len(tokens), first, shares, generator, reachable)
        if len(packing.anchors) == len(tokens):  # no masks, but DDP needs a gradient for every parameter
            return 0 * torch.stack([value.sum() for value in self.values]).sum()
        positions = packing.positions[len(tokens) :]
        labels = (1 - _HARD_LABEL_WEIGHT) * (teacher / _TEACHER_TEMPERATURE).softmax(dim=1)[positions - first]
        labels[torch.arange(len(positions)), tokens[positions + 1]] += _HARD_LABEL_WEIGHT
        logits = self._mask_logits(packing, cache)
        weights = packing.loss_weights(logits.argmax(dim=1).cpu() != tokens[positions + 1])
        return F.cross_entropy(logits, labels, reduction="none") @ weights.to(logits.device)

    def logits(self, tokens: Tensor, packing: Packing, first: int) -> Tensor:
        """The logits of the packed rows from `first` on."""
        real, cache = self._prefill(tokens, first)
        return torch.cat([real, self._mask_logits(packing, cache)]) if len(packing.anchors) > len(tokens) else real

    def save(self, path: Path, recipe: dict[str, Any]) -> None:
        Adapter(self.adapter.tensors, self.header | {"recipe": recipe}).save(path)

    @torch.no_grad()
    def _prefill(self, tokens: Tensor, first: int) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """The real tokens' logits from `first` on, and each layer's keys and values."""
        weights, cache = self.weights, []
        positions = torch.arange(len(tokens), device=weights.device)
        group = weights.shape.heads // weights.shape.kv_heads

        def attend(layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            cache.append((keys, values))
            qkv = queries, keys.repeat_interleave(group, dim=1), values.repeat_interleave(group, dim=1)
            q, k, v = (x.transpose(0, 1)[None] for x in qkv)
            # With `is_causal` and no mask tensor, memory is linear in the prompt's length.
            return F.scaled_dot_product_attention(q, k, v, is_causal=True)[0].transpose(0, 1).flatten(1)

        hidden = forward(weights, tokens.to(weights.device), positions, attend)
        return weights.head(hidden[first:]).float(), cache

    def _mask_logits(self, packing: Packing, cache: list[tuple[Tensor, Tensor]]) -> Tensor:
        weights = self.weights
        positions = packing.positions[packing.length :].to(weights.device)
        bias = attention_bias(packing.visible(packing.length).to(weights.device), weights)

        def attend(layer: int, queries: Tensor, *own: Tensor) -> Tensor:
            keys, values = (torch.cat(parts).transpose(0, 1) for parts in zip(cache[layer], own, strict=True))
            return attention(queries, keys, values, bias)

        is_mask = torch.ones_like(positions, dtype=torch.bool)
        hidden = forward(weights, torch.zeros_like(positions), positions, attend, self.adapter, is_mask)
        return weights.head(hidden).float()

"""The student that learns a mask-only adapter from its own frozen base."""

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

_TEACHER_TEMPERATURE = 0.5  # a draft is judged by its top token, so sharpen what it imitates
_ANSWER_SHARE = 0.5  # of what a mask learns, the share that is the answer's own token
_AFTER_A_MISTAKE = 0.3  # the weight of a mask that a race would discard unseen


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


class MaskOnlyStudent(nn.Module):
    """Real tokens never meet the adapter, so they need no backward pass, and they are the teacher."""

    learning_rate, gradient_limit = 8e-3, 10.0

    def __init__(self, draft: Checkpoint, device: torch.device, rank: int, start: Adapter | None = None) -> None:
        super().__init__()
        native = device.type == "cpu" and choose_kernel(draft.stored_dtype) is NativeLinear
        self.weights = load_weights(draft, device, kernel=_FrozenNative if native else Linear)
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
        """Each mask's cross-entropy to a mix of the answer's token and what the base predicts from the real text."""
        tokens, first = torch.tensor(answer.tokens), answer.prompt_length - 1
        teacher, cache = self._read(tokens, first)
        # A mask's guess counts only after the guesses before it were accepted, so train the
        # chains whose hidden tokens are the draft's own choices.
        reachable = torch.zeros(len(tokens), dtype=torch.bool)
        reachable[first + 1 :] = teacher[:-1].argmax(dim=1).cpu() == tokens[first + 1 :]
        packing = pack(len(tokens), first, shares, generator, reachable)
        if len(packing.anchors) == len(tokens):
            return 0 * torch.stack([value.sum() for value in self.values]).sum()
        positions = packing.positions[len(tokens) :]
        wanted = (1 - _ANSWER_SHARE) * (teacher / _TEACHER_TEMPERATURE).softmax(dim=1)[positions - first]
        wanted[torch.arange(len(positions)), tokens[positions + 1]] += _ANSWER_SHARE
        logits = self._guess(packing, cache)
        checked = packing.checked(logits.argmax(dim=1).cpu(), tokens).to(logits.device)
        return F.cross_entropy(logits, wanted, reduction="none") @ torch.where(checked, 1.0, _AFTER_A_MISTAKE)

    def logits(self, tokens: Tensor, packing: Packing, first: int) -> Tensor:
        """The logits of the packed rows from `first` on."""
        real, cache = self._read(tokens, first)
        return torch.cat([real, self._guess(packing, cache)]) if len(packing.anchors) > len(tokens) else real

    def save(self, path: Path, recipe: dict[str, Any]) -> None:
        Adapter(self.adapter.tensors, self.header | {"recipe": recipe}).save(path)

    @torch.no_grad()
    def _read(self, tokens: Tensor, first: int) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        weights, cache = self.weights, []
        positions = torch.arange(len(tokens), device=weights.device)
        bias = attention_bias(positions[:, None] >= positions, weights)

        def attend(layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            cache.append((keys, values))
            return attention(queries, keys.transpose(0, 1), values.transpose(0, 1), bias)

        hidden = forward(weights, tokens.to(weights.device), positions, attend)
        return weights.head(hidden[first:]).float(), cache

    def _guess(self, packing: Packing, cache: list[tuple[Tensor, Tensor]]) -> Tensor:
        weights = self.weights
        positions = packing.positions[packing.length :].to(weights.device)
        bias = attention_bias(packing.visible[packing.length :].to(weights.device), weights)

        def attend(layer: int, queries: Tensor, *own: Tensor) -> Tensor:
            keys, values = (torch.cat(parts).transpose(0, 1) for parts in zip(cache[layer], own, strict=True))
            return attention(queries, keys, values, bias)

        is_mask = torch.ones_like(positions, dtype=torch.bool)
        hidden = forward(weights, torch.zeros_like(positions), positions, attend, self.adapter, is_mask)
        return weights.head(hidden).float()

"""The runner in torch: `forward` over a preallocated cache, on any device."""

from typing import NamedTuple

import torch
from torch import Tensor

from decoding.runtime.adapter import Adapter
from decoding.runtime.devices import use_threads
from decoding.runtime.forward import attention, attention_bias, forward
from decoding.runtime.runner import Runner, Step
from decoding.runtime.weights import Weights


class Inputs(NamedTuple):
    """A step as tensors. The pass reads only their shapes on the host, so a graph can replay it."""

    tokens: Tensor  # [n]
    positions: Tensor  # [n]
    writes: Tensor  # [n]
    is_mask: Tensor  # [n], boolean
    reads: Tensor  # [entries]
    visible: Tensor  # [n, entries], boolean


class TorchRunner(Runner):
    def __init__(self, weights: Weights, adapter: Adapter | None = None) -> None:
        super().__init__(weights.kernel.name, weights.shape.vocabulary, weights.device, weights.dtype)
        self.weights = weights
        self.adapter = adapter and adapter.to(self.device, self.dtype)
        self.mask_token = None if adapter is None else 0  # the adapter's vector takes its place
        self._cache: Tensor | None = None

    @property
    def cache(self) -> Tensor:
        """[layer, keys or values, kv_heads, slot, d]. Made on first use: on ZeroGPU, in the worker."""
        if self._cache is None or self._cache.shape[3] < self.arena.capacity:
            shape, old = self.weights.shape, self._cache
            size = (shape.depth, 2, shape.kv_heads, self.arena.capacity, shape.head_dim)
            self._cache = torch.empty(size, device=self.device, dtype=self.dtype)
            self._cache[:, :, :, :1] = 0  # padding reads the scratch slot, and 0 x NaN is NaN
            if old is not None and self.arena.leased:
                self._cache[:, :, :, : old.shape[3]] = old
            self.cache_moved()
        return self._cache

    def cache_moved(self) -> None:
        """The cache is a new tensor: forget whatever points into the old one."""

    def reserve(self, slots: int) -> None:
        super().reserve(slots)
        _ = self.cache

    @torch.no_grad()
    def run(self, step: Step) -> Tensor:
        use_threads(self.cores)
        count = len(step.tokens)
        is_mask = torch.arange(count) >= count - step.masks
        arrays = step.tokens, step.positions, step.writes, is_mask, step.reads, step.visible
        inputs = Inputs(*(torch.as_tensor(array).to(self.device, non_blocking=True) for array in arrays))
        return self.logits(inputs, rows=step.rows, adapted=step.masks > 0)

    def logits(self, inputs: Inputs, *, rows: int, adapted: bool) -> Tensor:
        bias = attention_bias(inputs.visible, self.weights)

        def attend(layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            cache = self.cache[layer]
            cache.index_copy_(2, inputs.writes, torch.stack([keys, values]).transpose(1, 2))
            seen = cache.index_select(2, inputs.reads)
            return attention(queries, seen[0], seen[1], bias)

        adapter = self.adapter if adapted else None
        hidden = forward(self.weights, inputs.tokens, inputs.positions, attend, adapter, inputs.is_mask)
        if rows == 0:
            return torch.empty(0, self.vocabulary, device=self.device)
        return self.weights.head(hidden[-rows:]).float()

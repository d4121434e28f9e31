"""The runner in C: one call per pass, which releases the GIL. See native.c."""

import ctypes
from ctypes import POINTER, Structure, c_float, c_int, c_void_p
from typing import Any, cast

import torch
from torch import Tensor

from decoding.runtime.adapter import Adapter
from decoding.runtime.cpu.kernels import Matrix, NativeLinear, address
from decoding.runtime.runner import Step
from decoding.runtime.torch_runner import TorchRunner
from decoding.runtime.weights import FUSED, Weights


def _fields(names: str, kind: Any) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class _Linear(Structure):
    _fields_ = _fields("base lora_in lora_out", Matrix)


class _Layer(Structure):
    _fields_ = (
        *_fields("attention_norm mlp_norm query_norm key_norm", c_void_p),
        *_fields("qkv out gate_up down", _Linear),
        *_fields("keys values", c_void_p),
    )


class _Model(Structure):
    _fields_ = (
        ("layers", POINTER(_Layer)),
        ("norm", c_void_p),
        ("head", Matrix),
        *_fields("depth width heads kv_heads head_dim slots", c_int),
        ("epsilon", c_float),
        ("threads", c_int),
    )


class _Pass(Structure):
    _fields_ = (
        *_fields("tokens masks rows entries", c_int),
        *_fields("writes reads visible cos sin hidden logits narrow wide lora", c_void_p),
    )


class NativeRunner(TorchRunner):
    def __init__(self, weights: Weights, adapter: Adapter | None = None) -> None:
        super().__init__(weights, adapter)
        self._loras: list[NativeLinear] = []  # owns the memory that the structs point into
        shape, head = weights.shape, cast(NativeLinear, weights.head)
        layers = (_Layer * shape.depth)(*map(self._layer, range(shape.depth)))
        sizes = shape.depth, shape.width, shape.heads, shape.kv_heads, shape.head_dim, 0
        self._model = _Model(layers, address(weights.norm), head.matrix, *sizes, weights.epsilon, self.cores)
        self._forward = head.library.forward
        outputs, inputs = zip(*shape.linears.values(), strict=True)
        self._scratch_widths = max(inputs), max(outputs), adapter.header["rank"] if adapter else 0

    def _layer(self, index: int) -> _Layer:
        layer = self.weights.layers[index]
        linears = []
        for name in FUSED:
            factors = self.adapter.lora(index, name) if self.adapter else ()
            lora = [NativeLinear(factor, None, self.dtype) for factor in factors]
            self._loras += lora
            linears.append(_Linear(*(part.matrix for part in [cast(NativeLinear, layer.linears[name]), *lora])))
        norms = layer.attention_norm, layer.mlp_norm, layer.query_norm, layer.key_norm
        return _Layer(*map(address, norms), *linears)

    def cache_moved(self) -> None:
        self._model.slots = self.cache.shape[3]
        for index, layer_cache in enumerate(self.cache):
            layer = self._model.layers[index]
            layer.keys, layer.values = map(address, layer_cache)

    def use_cores(self, count: int) -> None:
        """Takes effect at the next layer, even of a pass that another thread is running."""
        self.cores = self._model.threads = count

    @torch.no_grad()
    def run(self, step: Step) -> Tensor:
        _ = self.cache  # it grows with the arena
        weights, count, positions = self.weights, len(step.tokens), torch.from_numpy(step.positions)
        hidden = weights.embedding[torch.from_numpy(step.tokens)].float()
        if self.adapter and step.masks:
            hidden[-step.masks :] = self.adapter.mask
        logits = torch.empty(step.rows, self.vocabulary)
        scratch = [torch.empty(count, width) for width in self._scratch_widths]
        tensors = [weights.cos[positions], weights.sin[positions], hidden, logits, *scratch]
        arrays = [array.ctypes.data for array in (step.writes, step.reads, step.visible)]
        arguments = _Pass(count, step.masks, step.rows, len(step.reads), *arrays, *map(address, tensors))
        self._forward(ctypes.byref(self._model), ctypes.byref(arguments))
        return logits

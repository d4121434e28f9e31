"""Trains PARD-2's projection of the target's hidden states, on top of a PARD draft that stays frozen."""

from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from decoding.adapt.answers import Answer
from decoding.adapt.cod import Packing
from decoding.adapt.features import TargetFeatures
from decoding.adapt.mask_only import frozen_weights
from decoding.adapt.muon import Muon
from decoding.adapt.packed import PackedStudent
from decoding.adapt.saving import replacing_files
from decoding.models.checkpoint import Checkpoint
from decoding.models.pretrained import load_model
from decoding.models.projection import PROJECTION_FILE, WEIGHT, ProjectionConfig
from decoding.runtime.adapter import Adapter
from decoding.runtime.forward import Pass, attention, attention_bias

_SCALING_ANSWERS = 4  # the features' sizes are measured on this many answers


class ProjectionStudent(PackedStudent):
    """The draft is a PARD checkpoint, or a model with an adapter. The projection starts at zero, and so as PARD."""

    learning_rate, max_grad_norm = 1e-2, 1.0
    discounts_misses = True
    gains: Tensor

    def __init__(
        self,
        draft: Checkpoint,
        adapter: Adapter | None,
        features: TargetFeatures,
        answers: list[Answer],
        device: torch.device,
    ) -> None:
        super().__init__()
        self.draft, self.adapter, self.features = draft, adapter, features
        self.weights = weights = frozen_weights(draft, device)
        self._frozen_adapter = adapter and adapter.to(device, weights.dtype)
        self._mask_token = 0 if adapter else draft.config.pard_token
        # Features differ in size a thousandfold. Scaled to one size, a weight of 1 moves the embeddings by their own.
        sample = answers[:_SCALING_ANSWERS]
        sizes = torch.cat([features(answer.tokens) for answer in sample]).square().mean(dim=0).sqrt()
        embeddings = weights.embedding[torch.tensor([token for answer in sample for token in answer.tokens])]
        self.register_buffer("gains", embeddings.float().std() / len(sizes) ** 0.5 / sizes.clamp(min=1e-6))
        self.weight = nn.Parameter(torch.zeros(weights.shape.hidden_size, len(sizes), device=device))

    def optimizer(self, learning_rate: float) -> torch.optim.Optimizer:
        return Muon(self.parameters(), learning_rate)

    def logits(self, tokens: Tensor, packing: Packing, first: int) -> Tensor:
        """The logits of the packed rows from `first` on. A mask takes its anchor's feature."""
        weights, device = self.weights, self.weights.device
        injected = F.linear(self.features(tokens.tolist()) * self.gains, self.weight)[packing.anchors]
        ids = torch.where(packing.depths > 0, self._mask_token, tokens[packing.anchors]).to(device)
        stages = Pass(weights, packing.positions.to(device), self._frozen_adapter, (packing.depths > 0).to(device))
        bias = attention_bias(packing.visible().to(device), weights)

        def mix(layer: int, qkv: Tensor) -> Tensor:
            queries, keys, values = stages.rotate(layer, qkv)
            return attention(queries, keys.transpose(0, 1), values.transpose(0, 1), bias)

        return weights.head(stages.hidden(ids, mix, injected.to(weights.dtype))[first:]).float()

    def save(self, path: Path, recipe: dict[str, Any]) -> None:
        """Write the adapter with the projection added, or a checkpoint in the form of the published PARD-2 drafts."""
        config = ProjectionConfig(pard2_target_layers=self.features.layers, pard2_target_dim=len(self.gains))
        tensors = {WEIGHT: (self.weight.detach() * self.gains / config.pard2_scale).to("cpu", torch.bfloat16)}
        values = config.model_dump(mode="json")
        if self.adapter:
            header = self.adapter.header | values | {"projection_recipe": recipe}
            Adapter(self.adapter.tensors, header, tensors).save(path)
            return
        model = load_model(self.draft, self.draft.stored_dtype, [])
        model.config.update(values | {"pard2": True, "spd_type": "pard2"})
        with replacing_files(path) as scratch:
            model.save_pretrained(scratch)
            self.draft.tokenizer.save_pretrained(scratch)
            torch.save(tensors, scratch / PROJECTION_FILE)

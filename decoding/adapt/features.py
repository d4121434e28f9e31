"""The target's hidden states for the training answers, which a projection learns from."""

import hashlib
from functools import cached_property
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save
from torch import Tensor

from decoding.files import replacing
from decoding.models.checkpoint import Checkpoint
from decoding.models.loading import load_runner
from decoding.runtime.context import Context
from decoding.runtime.runner import Runner


class TargetFeatures:
    """On a CPU the features cost more than a training step, so they are cached in `folder`."""

    def __init__(self, target: Checkpoint, device: torch.device, folder: Path) -> None:
        depth = target.text_config.num_hidden_layers
        # As in the published drafts: the last layer, and those a quarter, a half and three quarters of the way back.
        self.layers = tuple(dict.fromkeys(-max(1, depth * quarter // 4) for quarter in range(4)))
        self.target, self.caches = target, device.type == "cpu"
        self._device, self._folder = device, folder

    def __call__(self, tokens: list[int]) -> Tensor:
        """[tokens, feature size]. Row t is the feature that token t is paired with: that of t - 1, or zeros."""
        if (path := self._path(tokens)).is_file():
            return load_file(path)["features"].to(self._device, torch.float32)
        with Context(self._runner, layers=self.layers) as context:
            context.begin_prompt(len(tokens))
            while context.prefill(tokens[:-1]):
                pass
            return self.store(tokens, context.features(self.layers))

    def store(self, tokens: list[int], states: Tensor) -> Tensor:
        """Cache and return the features of `tokens`, given the hidden states of all but the last."""
        features = F.pad(states, (0, 0, 1, 0)).bfloat16()
        if self.caches:
            with replacing(self._path(tokens)) as scratch:
                scratch.write_bytes(save({"features": features}))
        return features.float()

    @cached_property
    def _runner(self) -> Runner:
        return load_runner(self.target, self._device)

    def _path(self, tokens: list[int]) -> Path:
        return self._folder / f"{hashlib.sha256(repr(tokens).encode()).hexdigest()[:16]}.safetensors"

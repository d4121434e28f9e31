"""The loss of the students that train on whole packed sequences."""

from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from decoding.adapt.answers import Answer
from decoding.adapt.cod import Packing, pack


class PackedStudent(nn.Module, ABC):
    discounts_misses = False  # whether masks that follow a wrong prediction count less

    def forward(self, answer: Answer, shares: list[float], generator: torch.Generator) -> Tensor:
        """Summed cross-entropy on the answer's tokens, over real tokens and masks."""
        tokens, first = torch.tensor(answer.tokens), answer.prompt_length - 1
        packing = self.last_packing = pack(len(tokens), first, shares, generator)
        labels = F.pad(tokens, (0, 1), value=-100)[packing.positions[first:] + 1]  # -100: the last row has no label
        logits = self.logits(tokens, packing, first)
        losses = F.cross_entropy(logits, labels.to(logits.device), reduction="none")
        if self.discounts_misses:
            losses = losses * packing.loss_weights(logits.argmax(dim=1).cpu() != labels).to(logits.device)
        return losses.sum()

    @abstractmethod
    def logits(self, tokens: Tensor, packing: Packing, first: int) -> Tensor:
        """The logits of the packed rows from `first` on."""

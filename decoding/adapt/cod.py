"""Conditional drop-token packing (PARD, arXiv 2504.18583).

One packed sequence trains every draft position. Depth 0 is the real text. The mask token of depth j on anchor t
has position t+j, attends to the text up to t and to that anchor's shallower masks, and predicts token t+j+1.
Each depth keeps a subset of the previous depth's anchors, so every mask has the context that it has at inference.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

_WEIGHT_AFTER_MISS = 0.3


@dataclass(frozen=True)
class Packing:
    """The rows of a packed sequence: `length` real tokens, then the masks."""

    length: int
    anchors: Tensor  # [rows]; a real token is its own anchor
    depths: Tensor  # [rows]
    undropped_rows: int  # how many there would be if every share were 1

    @property
    def positions(self) -> Tensor:
        return self.anchors + self.depths

    def visible(self, first: int = 0) -> Tensor:
        """[rows - first, rows]: the attention mask of the rows from `first` on."""
        anchors, depths = self.anchors, self.depths
        text = (depths == 0) & (anchors <= anchors[first:, None])
        own_masks = (anchors == anchors[first:, None]) & (depths <= depths[first:, None])
        return text | own_masks

    def loss_weights(self, wrong: Tensor) -> Tensor:
        """The weights of the last rows, given which of them predicted wrongly. A race discards what follows a miss."""
        anchors, depths = self.anchors[-len(wrong) :], self.depths[-len(wrong) :]
        after_miss = ((anchors == anchors[:, None]) & (depths < depths[:, None]) & wrong).any(dim=1)
        return torch.where(after_miss, _WEIGHT_AFTER_MISS, 1.0)


@dataclass
class TrainingCost:
    """Totals over the steps that this process ran."""

    steps: int = 0
    seconds: float = 0
    packed_tokens: int = 0
    undropped_tokens: int = 0  # what the same answers would pack without COD


def pack(
    length: int,
    first_anchor: int,
    shares: list[float],
    generator: torch.Generator | None = None,
    reachable: Tensor | None = None,
) -> Packing:
    """Pack `length` tokens with masks of depth j on a share `shares[j - 1]` of the anchors.

    A chain of masks stops before any position p where `reachable[p]` is false.
    """
    anchors, depths = [torch.arange(length)], [torch.zeros(length, dtype=torch.int64)]
    kept = undropped = torch.arange(first_anchor, length - 1)
    total, undropped_rows = len(kept), length
    for depth, share in enumerate(shares, start=1):
        undropped = undropped[undropped + depth + 1 < length]  # it needs a token to predict
        if reachable is not None:
            undropped = undropped[reachable[undropped + depth]]
        undropped_rows += len(undropped)
        kept = kept[torch.isin(kept, undropped)]
        kept = kept[torch.randperm(len(kept), generator=generator)[: round(share * total)]].sort().values
        anchors.append(kept)
        depths.append(torch.full_like(kept, depth))
    return Packing(length, torch.cat(anchors), torch.cat(depths), undropped_rows)


def cod_shares(k: int, ratio: float, min_ratio: float) -> list[float]:
    return [max(ratio**depth, min_ratio) for depth in range(1, k)]

"""Full fine-tuning, as in the PARD paper: every weight is trained, and the mask is an ordinary token."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from decoding.adapt.answers import Answer
from decoding.adapt.cod import Packing
from decoding.adapt.packed import PackedStudent
from decoding.adapt.saving import replacing_files
from decoding.errors import DraftraceError
from decoding.models.checkpoint import Checkpoint
from decoding.models.pretrained import load_model
from decoding.runtime.general import attention_masks


class FullStudent(PackedStudent):
    learning_rate, max_grad_norm = 3e-5, 1.0

    def __init__(self, draft: Checkpoint, device: torch.device, answers: Iterable[Answer]) -> None:
        super().__init__()
        self.draft = draft
        self.model: Any = load_model(draft, torch.float32, []).to(device)
        self.mask_token = _unused_token(draft, {token for answer in answers for token in answer.tokens})

    def optimizer(self, learning_rate: float) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), learning_rate, weight_decay=0)

    def logits(self, tokens: Tensor, packing: Packing, first: int) -> Tensor:
        """The logits of the packed rows from `first` on."""
        ids, positions = torch.where(packing.depths > 0, self.mask_token, tokens[packing.anchors]), packing.positions
        logits: Tensor = self.model(
            input_ids=ids[None].to(self.model.device),
            position_ids=positions[None].to(self.model.device),
            attention_mask=attention_masks(self.model, packing.visible(), positions, positions),
            use_cache=False,
        ).logits[0, first:]
        return logits

    def save(self, path: Path, recipe: dict[str, Any]) -> None:
        """Write a checkpoint whose config names the mask token, like the published PARD drafts."""
        self.model.config.update({"pard_token": self.mask_token, "spd_type": "pard"})
        with replacing_files(path) as scratch:
            self.model.to(self.draft.stored_dtype).save_pretrained(scratch)
            self.draft.tokenizer.save_pretrained(scratch)


def _unused_token(draft: Checkpoint, used: set[int]) -> int:
    """Choose the mask token. Prefer an embedding row past the tokenizer's vocabulary, then an unused special token."""
    if (existing := getattr(draft.config, "pard_token", None)) is not None:
        return int(existing)
    tokenizer, rows = draft.tokenizer, draft.text_config.vocab_size
    special = sorted(tokenizer.added_tokens_decoder, reverse=True)
    for token in [*range(len(tokenizer), rows), *special, *reversed(range(rows))]:
        if token < rows and token not in used and token not in draft.stop_ids:
            return int(token)
    raise DraftraceError(f"{draft.name} has no unused token to serve as the mask.")

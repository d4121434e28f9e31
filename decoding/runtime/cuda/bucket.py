"""Static buffers for steps of up to some size, so that one graph can replay them all."""

import numpy as np
import torch

from decoding.runtime.cuda.capture import Compute
from decoding.runtime.runner import SCRATCH_SLOT, Step
from decoding.runtime.torch_runner import Inputs


class Bucket:
    """Holds steps of up to `tokens` tokens over up to `window` cache entries, in one buffer: a step is one copy."""

    def __init__(self, tokens: int, window: int, device: torch.device, *, adapted: bool) -> None:
        self.tokens, self.window, self.adapted = tokens, window, adapted
        self.replay: Compute | None = None  # its graph, if it has one
        self._index_bytes = 8 * (3 * tokens + window + 1)
        self._buffer = torch.zeros(self._index_bytes + tokens * (window + 1), dtype=torch.uint8, device=device)
        indices = self._buffer[: self._index_bytes].view(torch.int64)
        ids, positions, writes, reads, entries = indices.split([tokens, tokens, tokens, window, 1])
        visible, is_mask = self._buffer[self._index_bytes :].view(torch.bool).split([tokens * window, tokens])
        self.inputs = Inputs(ids, positions, writes, is_mask, reads, visible.view(tokens, window), entries)

    def fill(self, step: Step) -> None:
        """Padding rows write the scratch slot and see one entry, and no real row sees them."""
        (count, entries), tokens = step.visible.shape, self.tokens
        data = np.zeros(len(self._buffer), dtype=np.uint8)
        indices, flags = data[: self._index_bytes].view(np.int64), data[self._index_bytes :]
        indices[2 * tokens : -1] = SCRATCH_SLOT
        indices[: 3 * tokens].reshape(3, tokens)[:, :count] = step.tokens, step.positions, step.writes
        indices[3 * tokens :][:entries] = step.reads
        indices[-1] = entries
        visible, is_mask = flags[:-tokens].reshape(tokens, self.window), flags[-tokens:]
        visible[:count, :entries] = step.visible
        visible[count:, 0] = True
        is_mask[count - step.masks : count] = True
        # From pageable memory, CUDA takes its own copy of `data` before this returns.
        self._buffer.copy_(torch.from_numpy(data), non_blocking=True)

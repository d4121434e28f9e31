"""The tuned runner with fixed shapes, replayed as CUDA graphs.

An eager pass on a GPU is bound by kernel launches. Here a step is padded to one of a few shapes,
and each shape has static buffers and a graph. All but `capture` also runs on a CPU.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from decoding.errors import first_line
from decoding.runtime.adapter import Adapter
from decoding.runtime.runner import SCRATCH_SLOT, Step, agree
from decoding.runtime.torch_runner import Inputs, TorchRunner
from decoding.runtime.weights import Weights

TOKEN_BUCKETS = (1, 8, 16, 32, 64, 128)
SMALLEST_WINDOW = 512  # cache entries; larger windows double


class Bucket:
    """Static buffers for steps of up to `tokens` tokens over up to `window` cache entries."""

    def __init__(self, runner: TorchRunner, tokens: int, window: int, *, adapted: bool) -> None:
        self.runner, self.tokens, self.window, self.adapted = runner, tokens, window, adapted
        self.indices = torch.zeros(4 * tokens + window, dtype=torch.int64, device=runner.device)
        self.visible = torch.ones(tokens, window, dtype=torch.bool, device=runner.device)
        self.replay: Callable[[], Tensor] = self.eager

    def fill(self, step: Step) -> None:
        """Padding rows write the scratch slot and see one entry, and no real row sees them."""
        count, entries = step.visible.shape
        rows = np.zeros((4, self.tokens), dtype=np.int64)  # token, position, slot, is_mask
        rows[2] = SCRATCH_SLOT
        rows[:3, :count] = step.tokens, step.positions, step.writes
        rows[3, count - step.masks : count] = 1
        reads = np.pad(step.reads, (0, self.window - entries), constant_values=SCRATCH_SLOT)
        visible = np.zeros((self.tokens, self.window), dtype=np.bool_)
        visible[:count, :entries] = step.visible
        visible[count:, 0] = True
        self.indices.copy_(torch.from_numpy(np.concatenate([rows.ravel(), reads])), non_blocking=True)
        self.visible.copy_(torch.from_numpy(visible), non_blocking=True)

    def eager(self) -> Tensor:
        tokens, positions, writes, is_mask, reads = self.indices.split([self.tokens] * 4 + [self.window])
        inputs = Inputs(tokens, positions, writes, is_mask.bool(), reads, self.visible)
        return self.runner.logits(inputs, rows=self.tokens, adapted=self.adapted)


class GraphRunner(TorchRunner):
    def __init__(self, weights: Weights, adapter: Adapter | None = None) -> None:
        super().__init__(weights, adapter)
        self.buckets: dict[tuple[int, int, bool], Bucket] = {}  # by (window, tokens, adapted)
        self.graphs = True
        self._capturing: tuple[Any, Any] | None = None

    def cache_moved(self) -> None:
        self.buckets.clear()

    @torch.no_grad()
    def run(self, step: Step) -> Tensor:
        _ = self.cache  # it grows with the arena
        count, entries = step.visible.shape
        adapted = self.adapter is not None and step.masks > 0
        fitting = [key for key in self.buckets if key[0] >= entries and key[1] >= count and key[2] == adapted]
        if not fitting:  # a long prompt, whose pass is bound by arithmetic anyway
            return super().run(step)
        bucket = self.buckets[min(fitting)]
        bucket.fill(step)
        return bucket.replay()[count - step.rows : count].clone()  # the next replay overwrites them

    def prepare(self, tokens: int, entries: int) -> Iterator[None]:
        self.reserve(TOKEN_BUCKETS[-1])  # for checking the graphs
        window = max(SMALLEST_WINDOW, 1 << (entries - 1).bit_length())
        for size in TOKEN_BUCKETS:
            for adapted in (False, True) if self.adapter and size > 1 else (False,):
                if (window, size, adapted) not in self.buckets:
                    bucket = self.buckets[window, size, adapted] = Bucket(self, size, window, adapted=adapted)
                    if self.graphs:
                        self._try_graph(bucket)
                    yield
            if size >= tokens:
                return

    @torch.no_grad()
    def _try_graph(self, bucket: Bucket) -> None:
        """Use a graph only if, on inputs other than those it was captured with, it equals eager."""
        slots = self.arena.lease(bucket.tokens)
        order = np.arange(bucket.tokens)
        chain = Step(order % self.vocabulary, order, slots, order, order[:, None] >= order, bucket.adapted, len(order))
        try:
            replay = self.capture(bucket.eager)
            bucket.fill(chain)
            self.cache[:, :, :, slots] = 0  # so the graph can't lean on what another pass wrote
            if not agree(replay().clone(), bucket.eager(), self.dtype):
                raise RuntimeError("a graph's logits differ from the eager ones")
            bucket.replay = replay
        except RuntimeError as error:
            self.graphs = False
            self.notes.append(f"CUDA graphs failed ({first_line(error)}), so passes run eagerly and slower.")
            for other in self.buckets.values():
                other.replay = other.eager
        finally:
            self.arena.release(slots)

    def capture(self, compute: Callable[[], Tensor]) -> Callable[[], Tensor]:
        if self.device.type != "cuda":
            return compute
        with torch.cuda.device(self.device):
            # A draft and a target replay at once. Each needs its own memory pool, and its own
            # capture stream too, because cuBLAS keeps one workspace per stream.
            self._capturing = self._capturing or (torch.cuda.graph_pool_handle(), torch.cuda.Stream())
            pool, stream = self._capturing
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                compute()  # libraries set themselves up on first use, which can't be captured
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, pool=pool, stream=stream, capture_error_mode="thread_local"):
                logits = compute()

        def replay() -> Tensor:
            graph.replay()
            return logits

        return replay

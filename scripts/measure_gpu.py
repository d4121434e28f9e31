"""Measure the CUDA path with random weights in Qwen3-8B's and Qwen3-0.6B's shapes. Nothing is downloaded.

make gpu    # the GPU tests, then this; it needs about 26 GB of GPU memory
"""

import statistics
import sys
from time import perf_counter
from typing import Any

import torch
from transformers import AutoModelForCausalLM, Qwen3Config

from app.cli.output import print_table, say
from decoding.methods.card import card
from decoding.methods.decoder import Decoder
from decoding.models.presets import find_preset
from decoding.race.calibration import time_pass
from decoding.race.clock import Clock
from decoding.runtime import devices
from decoding.runtime.context import Context
from decoding.runtime.cpu.kernels import Linear
from decoding.runtime.cuda.graphs import GraphRunner
from decoding.runtime.weights import Weights
from decoding.settings import Settings
from decoding.trace.metrics import overlap_seconds

_FAMILY = {"vocab_size": 151936, "num_key_value_heads": 8, "head_dim": 128}
QWEN3_8B = _FAMILY | {
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
}
QWEN3_06B = _FAMILY | {
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
}
SIZES = (1, 4, 8, 13, 32, 64)
PROMPT = list(range(1, 129))


def random_runner(sizes: dict[str, int], device: torch.device) -> GraphRunner:
    config, dtype = Qwen3Config(**sizes), devices.compute_dtype(device)
    with device:
        model: Any = AutoModelForCausalLM.from_config(config, dtype=dtype)
    tensors = model.state_dict()
    del model
    return GraphRunner(Weights(config, _Consumed(tensors), kernel=Linear, device=device, dtype=dtype))


class _Consumed(dict[str, torch.Tensor]):
    """Forgets each tensor once it is read, so that fusing doesn't need the model's memory twice."""

    def __init__(self, tensors: dict[str, torch.Tensor]) -> None:
        super().__init__(tensors)
        tensors.clear()

    def __getitem__(self, key: str) -> torch.Tensor:
        return self.pop(key)


def bandwidth(device: torch.device) -> float:
    """Bytes read per second, from a buffer far larger than any cache."""
    buffer, times = torch.ones(2**28 if device.type == "cuda" else 2**24, device=device), []
    for _ in range(10):
        devices.synchronize(device)
        began = perf_counter()
        for _ in range(8):
            buffer.sum()
        devices.synchronize(device)
        times.append((perf_counter() - began) / 8)
    return buffer.nbytes / min(times)


def pass_times(runner: GraphRunner) -> dict[int, float]:
    with Context(runner) as context:
        context.run(PROMPT, rows=0)
        return {size: time_pass(context, size, 20) for size in SIZES}


def card_rounds(target: GraphRunner, draft: GraphRunner, settings: Settings) -> tuple[float, float]:
    """Median seconds of a round, and the share of drafting that ran during the target's pass."""
    clock = Clock({"target": target.device, "draft": draft.device})
    lengths, drafting, overlapping = [], 0.0, 0.0
    with Context(target, clock.timer("target")) as verifier, Context(draft, clock.timer("draft")) as drafter:
        for context in (verifier, drafter):
            context.run(PROMPT[:-1], rows=0)
            devices.synchronize(context.runner.device)
        rounds = card(Decoder(PROMPT, settings, verifier, drafter))
        for _ in range(20):
            start = clock.now
            with clock.round() as spans:
                next(rounds)
            lengths.append(clock.now - start)
            drafting += sum(span.end - span.start for span in spans if span.model == "draft")
            overlapping += overlap_seconds(spans)
        rounds.close()
    return statistics.median(lengths), overlapping / drafting


def measure(target: GraphRunner, draft: GraphRunner) -> None:
    rows, graphed, floors = [], {}, {}
    for name, runner in {"target": target, "draft": draft}.items():
        floors[name] = runner.weights.shape.multiplied * runner.dtype.itemsize / bandwidth(runner.device)
        eager = pass_times(runner)
        list(runner.prepare(max(SIZES), 512))
        graphed[name] = pass_times(runner)
        for mode, times in {"eager": eager, "graphed" if runner.graphs else "padded": graphed[name]}.items():
            rows.append([f"{name}, {mode}", *(f"{seconds * 1e3:.2f}" for seconds in [floors[name], *times.values()])])
    print_table(
        f"Milliseconds per pass on {devices.describe(target.device)}", ["Tokens", "floor", *map(str, SIZES)], rows
    )
    for note in target.notes + draft.notes:
        say(note, "yellow")

    one = graphed["target"][1]
    goals = [
        ("One-token target pass / floor", one / floors["target"], 1.6),
        ("13-token / one-token target pass", graphed["target"][13] / one, 1.15),
        ("Draft pass / target pass", graphed["draft"][1] / one, 1 / 3),
    ]
    rows = [[name, f"{value:.2f}", f"{goal:.2f}", "met" if value <= goal else "missed"] for name, value, goal in goals]
    print_table("Goals, set for an H100", ["Ratio", "Measured", "Goal", ""], rows)

    settings = Settings(**find_preset("qwen3-8b").settings).replace(card_schedule="overlapped", max_new_tokens=512)
    seconds, share = card_rounds(target, draft, settings)
    say(f"CARD with its draft on {draft.device}, width {settings.card_width}, ratio {settings.card_ratio}:")
    say(f"a round takes {seconds * 1e3:.2f} ms, and {share:.0%} of its drafting overlaps the target's pass.")


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("This measurement needs a CUDA GPU, and torch finds none.")
    gpus = devices.gpus()
    measure(random_runner(QWEN3_8B, gpus[0]), random_runner(QWEN3_06B, gpus[-1]))


if __name__ == "__main__":
    main()

"""Time Draftrace beside transformers and llama.cpp, prompt by prompt in one run. Run it on an idle machine.

    python -m scripts.measure_peers PROMPT_FILE [--assisted 2,4,6] [--gguf MODEL.gguf] [--methods card]

`--gguf` needs llama-cpp-python, built for this machine, and the target as an F16 GGUF file.
Every rate leaves out the reading of the prompt: a peer's clock starts at its first output.
"""

import argparse
import functools
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from app.cli.output import print_table
from decoding import load
from decoding.bench.prompts import read_prompts
from decoding.runtime.devices import cores
from decoding.settings import NAMES
from decoding.trace.metrics import seconds

TOKENS = 96


class Stopwatch:
    """Takes a peer's tokens as they come, and times all but the first batch."""

    def __init__(self) -> None:
        self.ids: list[int] = []
        self.timed, self.first, self.last = 0, 0.0, 0.0

    def add(self, ids: list[int]) -> None:
        self.last = perf_counter()
        if self.ids:
            self.timed += len(ids)
        else:
            self.first = self.last
        self.ids += ids


class _Streamer:
    def __init__(self, watch: Stopwatch) -> None:
        self.watch, self.past_prompt = watch, False

    def put(self, ids: torch.Tensor) -> None:
        if self.past_prompt:
            self.watch.add(ids.flatten().tolist())
        self.past_prompt = True

    def end(self) -> None:
        """`generate` calls this."""


def with_transformers(target: Any, draft: Any, k: int, prompt_ids: list[int]) -> Stopwatch:
    watch, ids = Stopwatch(), torch.tensor([prompt_ids])
    draft.generation_config.update(
        num_assistant_tokens=k, num_assistant_tokens_schedule="constant", assistant_confidence_threshold=0
    )
    options = {"assistant_model": draft if k else None, "streamer": _Streamer(watch), "max_new_tokens": TOKENS}
    target.generate(ids, attention_mask=torch.ones_like(ids), do_sample=False, **options)
    return watch


def with_llama_cpp(model: Any, stop_ids: frozenset[int], prompt_ids: list[int]) -> Stopwatch:
    watch = Stopwatch()
    for token in model.generate(prompt_ids, temp=0, repeat_penalty=1):
        watch.add([token])
        if token in stop_ids or len(watch.ids) == TOKENS:
            break
    return watch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts", type=Path)
    parser.add_argument("--assisted", default="2,4,6", help="The draft lengths to try for assisted generation.")
    parser.add_argument("--gguf")
    parser.add_argument("--methods", default="baseline,speculative,pard,card", help="Our lanes to time.")
    arguments = parser.parse_args()

    engine = load("smollm2")
    checkpoints = engine.lineup.checkpoints
    target, draft = [
        AutoModelForCausalLM.from_pretrained(model.folder, dtype=torch.float32) for model in checkpoints.values()
    ]
    peers: dict[str, Callable[[list[int]], Stopwatch]] = {
        f"transformers, assisted, K={k}" if k else "transformers": functools.partial(
            with_transformers, target, draft, k
        )
        for k in [0, *map(int, filter(None, arguments.assisted.split(",")))]
    }
    if arguments.gguf:
        from llama_cpp import Llama

        model = Llama(arguments.gguf, n_ctx=1024, n_threads=cores(), n_threads_batch=cores(), verbose=False)
        peers["llama.cpp, F16"] = functools.partial(with_llama_cpp, model, checkpoints["target"].stop_ids)

    runs = defaultdict(list)  # of (timed tokens, seconds, whether the ids are our first lane's)
    for prompt in read_prompts(arguments.prompts):
        trace = engine.race(prompt.text, max_new_tokens=TOKENS, methods=arguments.methods)
        expected = trace.lanes[0].token_ids
        for lane in trace.lanes:
            runs[f"Draftrace, {NAMES[lane.method]}"].append(
                (len(lane.token_ids), seconds(lane), lane.token_ids == expected)
            )
        for name, peer in peers.items():
            watch = peer(trace.prompt_ids)
            runs[name].append((watch.timed, watch.last - watch.first, watch.ids == expected))
        print(
            prompt.place, {name: round(row[-1][0] / max(row[-1][1], 1e-9), 2) for name, row in runs.items()}, flush=True
        )

    rates = {name: sum(run[0] for run in row) / sum(run[1] for run in row) for name, row in runs.items()}
    rows = [
        [
            name,
            f"{rate:.2f}",
            f"{rate / rates['transformers']:.2f}×",
            f"{sum(run[2] for run in runs[name])} of {len(runs[name])}",
        ]
        for name, rate in rates.items()
    ]
    print_table(trace.environment.hardware, ["", "Tokens/s", "Against transformers", "Same ids"], rows)


if __name__ == "__main__":
    main()

"""Time Draftrace beside llama.cpp and transformers, taking turns on each prompt. Run it on an idle machine.

    python -m scripts.measure_peers PROMPT_FILE --llama-cpp PROGRAM TARGET.gguf DRAFT.gguf

docs/cpu.md says how to build llama.cpp and its files, and what each column means.
"""

import argparse
import functools
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from io import BufferedReader
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any, NamedTuple, cast

import torch
from transformers import AutoModelForCausalLM

from app.cli.output import print_table, say
from decoding import DraftraceError, load
from decoding.bench.prompts import read_prompts, sample_prompts
from decoding.models.checkpoint import Checkpoint
from decoding.runtime.devices import cores
from decoding.trace.metrics import seconds

_DRAFT = "--spec-draft-n-max 7 --spec-draft-p-min 0.5"
# The program always speculates, so the plain run looks up an n-gram that is longer than any text.
LLAMA_CPP = {
    "llama.cpp": "--spec-type ngram-simple --spec-ngram-simple-size-n 1024",
    "llama.cpp-draft": f"--spec-type draft-simple {_DRAFT}",
    "llama.cpp-draft-lookup": f"--spec-type ngram-simple,draft-simple {_DRAFT} "
    "--spec-ngram-simple-size-n 4 --spec-ngram-simple-size-m 7",
}
# What each adds to `generate`. Assisted generation keeps its defaults: up to 20 tokens, cut off at a confidence of 0.4.
TRANSFORMERS: dict[str, dict[str, Any]] = {
    "transformers": {},
    "transformers-assisted": {"assistant_model": "draft"},
    "transformers-lookup": {"prompt_lookup_num_tokens": 7, "max_matching_ngram_size": 3},
}


class Run(NamedTuple):
    """One engine's answer to one prompt."""

    text: str
    tokens: int
    first_seconds: float  # from the start of the prompt to the first token
    whole_seconds: float  # and to the last
    decoded: int  # the tokens that came after the prompt was read
    decoding_seconds: float


Peer = Callable[[list[int], int], Run]  # given a prompt's ids, and how many tokens to add
Runs = dict[int, Run]  # by the prompt's index


class _Streamer:
    """Notes when each batch of `generate`'s tokens comes. The first batch is the prompt."""

    def __init__(self) -> None:
        self.batches: list[tuple[float, list[int]]] = []

    def put(self, ids: torch.Tensor) -> None:
        self.batches.append((perf_counter(), ids.flatten().tolist()))

    def end(self) -> None:
        """`generate` calls this."""


def text_of(target: Checkpoint, ids: Iterable[int]) -> str:
    kept = [id_ for id_ in ids if id_ not in target.stop_ids]
    return str(target.tokenizer.decode(kept, clean_up_tokenization_spaces=False))


def with_transformers(
    target: Checkpoint, model: Any, options: dict[str, Any], prompt_ids: list[int], tokens: int
) -> Run:
    """Its first pass reads the prompt too, so decoding is timed from the first output."""
    streamer, ids, began = _Streamer(), torch.tensor([prompt_ids]), perf_counter()
    model.generate(
        ids, attention_mask=torch.ones_like(ids), do_sample=False, max_new_tokens=tokens, streamer=streamer, **options
    )
    (first, first_ids), (last, _) = streamer.batches[1], streamer.batches[-1]
    answer = [id_ for _, batch in streamer.batches[1:] for id_ in batch]
    text = text_of(target, answer[:tokens])
    return Run(text, len(answer), first - began, last - began, len(answer) - len(first_ids), last - first)


def with_llama_cpp(target: Checkpoint, command: list[str], prompt_ids: list[int], tokens: int) -> Run:
    """Loading is on no clock. The program echoes the prompt as it starts to read it, and logs its own times."""
    prompt = target.tokenizer.decode(prompt_ids, clean_up_tokenization_spaces=False).encode()
    echo, threads = b"\n\n" + prompt, str(cores())
    with TemporaryDirectory() as folder, Path(folder, "log").open("w+", errors="replace") as log:
        Path(folder, "prompt").write_bytes(prompt)
        # It stops one token after the count that it is given.
        sizes = ["-n", str(tokens - 1), "-c", str(len(prompt_ids) + tokens + 16), "-t", threads, "-td", threads]
        greedy = ["--temp", "0", "--top-k", "1", "--no-escape", "-bf", f"{folder}/prompt"]
        with subprocess.Popen([*command, *sizes, *greedy], stdout=subprocess.PIPE, stderr=log) as process:
            stdout = cast(BufferedReader, process.stdout)
            output, began = stdout.read(1), perf_counter()
            output, first = output + stdout.read(len(echo)), perf_counter()
            process.wait()  # the rest fits in the pipe, and reading it now would take a core from the peer
            output += stdout.read()
        log.seek(0)
        report = log.read()
    timed = re.findall(r"(?:en|de)coded +(\d+) tokens in +([\d.]+) seconds", report)
    if process.returncode or len(timed) != 2:
        raise DraftraceError(f"{shlex.join(command)} failed:\n{report[-1500:]}")
    (read, reading), (count, decoding) = [(int(tokens), float(seconds)) for tokens, seconds in timed]
    if read != len(prompt_ids) or not output.startswith(echo):
        raise DraftraceError("llama.cpp read other tokens than Draftrace did. Is its file the same target?")
    text = output[len(echo) :].decode(errors="replace")
    return Run(text, count, first - began, reading + decoding, count, decoding)


def open_peers(arguments: argparse.Namespace, checkpoints: dict[str, Checkpoint]) -> dict[str, Peer]:
    @functools.cache
    def model(role: str) -> Any:
        return AutoModelForCausalLM.from_pretrained(checkpoints[role].folder, dtype=arguments.transformers_dtype)

    peers: dict[str, Peer] = {}
    for name in arguments.peers:
        if name in LLAMA_CPP:
            program, target, draft = arguments.llama_cpp
            flags = shlex.split(f"{LLAMA_CPP[name]} {arguments.llama_cpp_flags}")
            command = [program, "-m", target, *(["-md", draft] if "draft" in name else []), *flags]
            peers[name] = functools.partial(with_llama_cpp, checkpoints["target"], command)
        else:
            options = {
                key: model(value) if value in checkpoints else value for key, value in TRANSFORMERS[name].items()
            }
            peers[name] = functools.partial(with_transformers, checkpoints["target"], model("target"), options)
            peers[name]([1, 2, 1], 3)  # no clock pays for a first call
    return peers


def decoding_rate(runs: Iterable[Run]) -> float:
    counts, times = zip(*((run.decoded, run.decoding_seconds) for run in runs), strict=True)
    return float(sum(counts) / sum(times)) if sum(times) else float("nan")


def whole_rate(runs: Iterable[Run]) -> float:
    counts, times = zip(*((run.tokens, run.whole_seconds) for run in runs), strict=True)
    return float(sum(counts) / sum(times))


def report(title: str, ours: dict[str, Runs], peers: dict[str, Runs]) -> None:
    """Our best lane is compared with each engine on that engine's prompts alone."""
    best = max(ours, key=lambda name: decoding_rate(ours[name].values()))
    rows = []
    for name, runs in (ours | peers).items():
        theirs, beside = list(runs.values()), [ours[best][index] for index in runs]
        # llama.cpp prints the whole of its last round, which may run past the count.
        same = sum(run.text.startswith(other.text.rstrip()) for run, other in zip(theirs, beside, strict=True))
        rates = [f"{rate(theirs):.2f}" for rate in (decoding_rate, whole_rate)]
        leads = [f"{rate(beside) / rate(theirs):.2f}×" for rate in (decoding_rate, whole_rate)]
        rows.append(
            [name, *rates, f"{mean(run.first_seconds for run in theirs):.2f}", *leads, f"{same} of {len(runs)}"]
        )
    rates = ["Decoding, tokens/s", "End to end, tokens/s", "First token, s"]
    print_table(
        f"{title}. Leads are those of {best}.", ["", *rates, "Lead, decoding", "Lead, end to end", "Same text"], rows
    )


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    known = [*LLAMA_CPP, *TRANSFORMERS]
    parser.add_argument("prompts", type=Path)
    parser.add_argument("--methods", default="baseline,speculative,hybrid", help="Our lanes to time.")
    parser.add_argument(
        "--peers", nargs="+", choices=known, metavar="PEER", help=f"Default: all of {', '.join(known)}."
    )
    parser.add_argument("--tokens", type=int, default=96, help="New tokens for each prompt.")
    parser.add_argument("--limit", type=int, help="Take this many prompts, drawn at random.")
    parser.add_argument(
        "--transformers-limit", type=int, help="Give transformers only this many of them, spread evenly."
    )
    parser.add_argument("--transformers-dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument(
        "--llama-cpp", nargs=3, metavar=("PROGRAM", "TARGET", "DRAFT"), help="llama-speculative-simple, and GGUF files."
    )
    parser.add_argument("--llama-cpp-flags", default="", help="More flags for it, as in --llama-cpp-flags='-fa off'.")
    arguments = parser.parse_args()
    arguments.peers = arguments.peers or (known if arguments.llama_cpp else list(TRANSFORMERS))
    if not arguments.llama_cpp and set(arguments.peers) & set(LLAMA_CPP):
        parser.error("the llama.cpp peers need --llama-cpp PROGRAM TARGET DRAFT")
    if missing := [path for path in arguments.llama_cpp or [] if not Path(path).is_file()]:
        parser.error(f"there is no file {missing[0]}")
    if not 2 <= arguments.tokens <= 1024:
        parser.error("--tokens should be from 2 to 1024")
    return arguments


def measure(arguments: argparse.Namespace) -> None:
    prompts = sample_prompts(read_prompts(arguments.prompts), arguments.limit)
    few = len(prompts) if arguments.transformers_limit is None else arguments.transformers_limit
    for_transformers = {(2 * place + 1) * len(prompts) // (2 * few) for place in range(few)}
    engine = load("smollm2")
    checkpoints = engine.lineup.checkpoints
    peers = open_peers(arguments, checkpoints)
    ours: dict[str, Runs] = defaultdict(dict)
    theirs: dict[str, Runs] = defaultdict(dict)
    for index, prompt in enumerate(prompts):
        trace = engine.race(prompt.content, max_new_tokens=arguments.tokens, methods=arguments.methods)
        for lane in trace.lanes:
            reading, count = trace.prompt_seconds + lane.draft_prompt_seconds, len(lane.token_ids)
            times = reading + lane.rounds[0].end, reading + seconds(lane)
            text = text_of(checkpoints["target"], lane.token_ids)
            ours[f"Draftrace, {lane.label}"][index] = Run(text, count, *times, count, seconds(lane))
        for name, peer in peers.items():
            if name in LLAMA_CPP or index in for_transformers:
                label = name if name in LLAMA_CPP else f"{name}, {arguments.transformers_dtype}"
                theirs[label][index] = peer(trace.prompt_ids, arguments.tokens)
        rates = [
            f"{name} {decoding_rate([runs[index]]):.1f}" for name, runs in (ours | theirs).items() if index in runs
        ]
        say(f"{prompt.place}: {'; '.join(rates)}")
    report(trace.environment.hardware, ours, theirs)


if __name__ == "__main__":
    try:
        measure(parse())
    except DraftraceError as error:
        sys.exit(str(error))

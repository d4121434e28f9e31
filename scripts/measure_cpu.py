"""Measure the default CPU preset against this machine's limits. Run it on an idle machine.

python -m scripts.measure_cpu [start] [passes] [overhead] [length] [cod]    # default: all
"""

import ctypes
import statistics
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import torch

from app.cli.output import print_table, say
from decoding import load
from decoding.adapt.answers import write_answers
from decoding.adapt.cod import cod_shares, pack
from decoding.adapt.full import FullStudent
from decoding.bench.prompts import BUNDLED_PROMPTS, read_prompts
from decoding.race.calibration import time_pass
from decoding.race.engine import Engine
from decoding.runtime.context import Context
from decoding.runtime.devices import CPU, cores
from decoding.trace.metrics import seconds

PRESET = "smollm2"
PROMPTS = [prompt.text for prompt in read_prompts(BUNDLED_PROMPTS)]


def roofline() -> ctypes.CDLL:
    """Two loops that do nothing but read memory, and fp32 arithmetic."""
    with TemporaryDirectory() as folder:
        source, built = Path(__file__).with_name("roofline.c"), f"{folder}/roofline.so"
        subprocess.run(["cc", "-O3", "-march=native", "-fopenmp", "-shared", "-fPIC", source, "-o", built], check=True)
        library = ctypes.CDLL(built)
    library.bytes_per_second.restype = library.operations_per_second.restype = ctypes.c_double
    return library


def passes(engine: Engine) -> None:
    """Limits and sizes take turns, and each keeps its best: a shared machine has slow spells."""
    library, sizes, limits, times = roofline(), [1, 2, 3, 4, 5, 6, 8, 12], [], []
    with Context(engine.runners["target"]) as context:
        context.run([1] * 96, rows=0)
        for _ in range(10):
            limits.append([library.bytes_per_second(cores()), library.operations_per_second(cores())])
            times.append([time_pass(context, size, 6) for size in sizes])
    (bandwidth, arithmetic), best = np.max(limits, axis=0), np.min(times, axis=0)
    floors = (
        2 * engine.lineup.checkpoints["target"].parameters * np.maximum(1 / bandwidth, np.array(sizes) / arithmetic)
    )
    rows = [["ms", *(f"{time * 1e3:.0f}" for time in best)], ["Over the floor", *(f"{x:.2f}" for x in best / floors)]]
    print_table(f"{bandwidth / 1e9:.1f} GB/s, {arithmetic / 1e9:.0f} GFLOP/s", ["Tokens", *map(str, sizes)], rows)


def overhead(engine: Engine) -> None:
    """Whatever is on no clock: detokenising, display data, and writing each round and the trace as JSON."""
    began = perf_counter()
    for update in engine.stream(PROMPTS[0]):
        if update.round:
            update.round.model_dump_json()
    trace = update.trace
    trace.to_json()
    wall = perf_counter() - began
    reading = trace.prompt_seconds + max(lane.draft_prompt_seconds for lane in trace.lanes)
    say(f"Trace and display work: {1 - (reading + sum(map(seconds, trace.lanes))) / wall:.2%} of {wall:.1f} s")


def length(engine: Engine) -> None:
    """A longer text adds only its keys and values to what a pass must read."""
    checkpoint, rows = engine.lineup.checkpoints["target"], []
    config = checkpoint.config
    cached = 2 * 4 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim
    with Context(engine.runners["target"]) as short, Context(engine.runners["target"]) as long:
        for context, tokens in ((short, 30), (long, 1000)):
            while context.read(list(range(tokens))):
                pass
        times = np.median([[time_pass(context, 1, 1) for context in (short, long)] for _ in range(30)], axis=0)
        for context, time in zip((short, long), times, strict=True):
            read = 2 * checkpoint.parameters + len(context) * cached
            rows.append([str(len(context)), f"{time * 1e3:.0f}", f"{read / 1e9:.2f}"])
    print_table("By length of text", ["Tokens", "ms per token", "GB read"], rows)


def cod(engine: Engine) -> None:
    """The paper's recipe at K=8 on the draft's own answers, one to a step."""
    draft, rows = engine.lineup.checkpoints["draft"], []
    prompts = [engine.check(prompt)[0] for prompt in PROMPTS[:3]]
    answers = write_answers(engine.runners["draft"], prompts, stop_ids=draft.stop_ids, limit=128, temperature=0, seed=0)
    student = FullStudent(draft, CPU, answers)
    optimizer = student.optimizer(student.learning_rate)
    for name, shares in {"COD": cod_shares(8, 0.7, 0.2), "No dropping": cod_shares(8, 1, 1)}.items():
        times = []
        for answer in [answers[0], *answers]:  # the first step only warms up
            began = perf_counter()
            student(answer, shares, torch.Generator().manual_seed(0)).backward()
            optimizer.step()
            optimizer.zero_grad()
            times.append(perf_counter() - began)
        packed = sum(len(pack(len(tokens), start - 1, shares).anchors) - start for tokens, start in answers)
        multiple = packed / sum(len(tokens) - start for tokens, start in answers)
        rows.append([name, f"{multiple:.2f}", f"{statistics.mean(times[1:]):.1f}"])
    print_table("Training at K=8", ["", "Tokens per answer token", "Seconds per step"], rows)


def start(engine: Engine) -> None:
    """Each in a new process, imports included, with the files downloaded."""
    names = [checkpoint.name for checkpoint in engine.lineup.checkpoints.values()]
    programs = {
        "Draftrace, ready to race": f"import decoding; list(decoding.load({PRESET!r}).warm_up())",
        "transformers, loaded in fp32": "from transformers import AutoModelForCausalLM as Model\n"
        f"models = [Model.from_pretrained(name, dtype='float32') for name in {names!r}]",
    }
    for name, program in programs.items():
        began = perf_counter()
        subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
        say(f"{name}: {perf_counter() - began:.1f} s")


def main() -> None:
    measurements = {measure.__name__: measure for measure in (start, passes, overhead, length, cod)}
    if unknown := set(sys.argv[1:]) - set(measurements):
        sys.exit(f"Unknown measurement {unknown.pop()!r}. Choose from {', '.join(measurements)}.")
    engine = load(PRESET)
    list(engine.warm_up())
    for name in sys.argv[1:] or measurements:
        measurements[name](engine)


if __name__ == "__main__":
    main()

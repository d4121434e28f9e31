"""A server under load, with a Space's limits and tiny random models, so that what is measured is the server.

python -m scripts.measure_load [--clients N] [--visitors N]    # needs a clone and the test tools
"""

import argparse
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import psutil

from app.cli.output import print_table, say
from app.space import limits
from decoding import load
from tests import tiny
from tests.page import crowd
from tests.page.server import race, running

_MOST_GROWTH_MB = 25  # after the first fifth of the visitors
_MOST_SECONDS = 300
_MOST_PEAK_MB = 2048
_TEMPLATE_TOKENS = len("Q: \nA:")  # the tiny tokenizer has one token for each byte


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--clients", type=int, default=40, help="At once, half of them leaving. Default: 40.")
    parser.add_argument("--visitors", type=int, default=1000, help="One after another. Default: 1000.")
    parser.add_argument("--only", choices=["clients", "visitors", "heaviest"], help="Run one of the three parts.")
    arguments = parser.parse_args()
    with TemporaryDirectory(prefix="draftrace-load-") as scratch:
        family = tiny.make_family(Path(scratch) / "models")
        # A draft that is unrelated to its target is nearly always wrong, which makes for the most rounds.
        stranger = tiny.save(tiny.random_model(seed=9), Path(scratch) / "stranger", pard_token=tiny.MASK)
        failures: list[str] = []
        if arguments.only != "heaviest":
            with running(Path(scratch) / "crowd", family, SPACE_ID="load/check") as server:
                if arguments.only != "visitors":
                    failures += measure_clients(server, family, arguments.clients)
                if arguments.only != "clients":
                    failures += measure_visitors(server, arguments.visitors)
        if arguments.only in (None, "heaviest"):
            strangers = family._replace(draft=stranger, pard=stranger)
            with running(Path(scratch) / "heaviest", strangers, SPACE_ID="load/check") as server:
                failures += measure_heaviest(server)
    sys.exit("\n".join(failures) or None)


def measure_clients(server: Any, family: Any, clients: int) -> Iterator[str]:
    solo = crowd.rush(server, load(**family._asdict()), clients)
    say(f"{clients} clients at once: {sum(solo)} of the {len(solo)} who stayed got their solo result.")
    if not all(solo):
        yield "A client's result differs from its solo result."


def measure_visitors(server: Any, visitors: int) -> Iterator[str]:
    """By turns they watch a race as the page does, call the API, and call it but never collect the result."""
    process, memory = psutil.Process(server.process.pid), {}
    for number in range(1, visitors + 1):
        call = crowd.join(server, f"Visitor {number}", {}, route="race" if number % 3 else "watch")
        if number % 3 != 1:
            call.result()
        if number % max(1, visitors // 5) == 0:
            memory[number] = process.memory_info().rss / 1e6
    print_table("One after another", ["Visitors", "Memory, MB"], [[str(n), f"{mb:.0f}"] for n, mb in memory.items()])
    if (growth := memory[max(memory)] - memory[min(memory)]) > _MOST_GROWTH_MB:
        yield f"Memory grew by {growth:.0f} MB."


def measure_heaviest(server: Any) -> Iterator[str]:
    """The longest prompt, with each heavy set of lanes and the longest answer that the server allows it."""
    prompt, rows = "x" * (limits.SPACE_PROMPT_TOKENS - _TEMPLATE_TOKENS), []
    for lanes in crowd.HEAVY_LANES:
        settings = {"lanes": lanes, "temperature": 0.1, "seed": 0, "max_new_tokens": limits.SPACE_NEW_TOKENS}
        began, result = perf_counter(), race(server, prompt, **settings)
        if isinstance(result, str) and (allowed := re.search(r"at most (\d+) tokens", result)):
            settings["max_new_tokens"] = int(allowed[1])
            began, result = perf_counter(), race(server, prompt, **settings)
        seconds, peak, name = perf_counter() - began, _peak_megabytes(server), f"{len(lanes)} × {lanes[0]}"
        if isinstance(result, str):
            yield f"{name}: {result}"
            continue
        size = len(json.dumps(result, separators=(",", ":")))
        rows.append([name, str(settings["max_new_tokens"]), f"{seconds:.0f}", f"{size / 1e6:.1f}", f"{peak:.0f}"])
        if seconds > _MOST_SECONDS or peak > _MOST_PEAK_MB or size > limits.SPACE_TRACE_BYTES:
            yield f"{name} passed a cap: {_MOST_SECONDS} s, {_MOST_PEAK_MB} MB, or the limit on a trace."
    print_table("The heaviest requests", ["Lanes", "New tokens", "Seconds", "Trace, MB", "Peak so far, MB"], rows)


def _peak_megabytes(server: Any) -> float:
    """Linux alone reports another process's peak."""
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


if __name__ == "__main__":
    main()

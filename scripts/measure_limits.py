"""Processor time and memory at the usual size and at ten times it, on the small preset.

python -m scripts.measure_limits
"""

import json
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time
from typing import Any

from app.cli.output import print_table
from decoding import Trace, load
from decoding.bench.prompts import BUNDLED_PROMPTS, read_prompts
from decoding.methods import METHODS
from decoding.runtime.devices import CPU, peak_memory

_ENDLESS = ", ".join(map(str, range(1, 2000)))  # a model goes on counting for as long as it may


def main() -> None:
    engine, rows = load("small"), []
    list(engine.warm_up())
    tokenizer = engine.lineup.checkpoints["target"].tokenizer

    def measure(name: str, work: Callable[[], Any]) -> Any:
        began = process_time()
        result = work()
        rows.append([name, f"{process_time() - began:.1f}", f"{peak_memory({CPU}) / 1e9:.2f}"])
        return result

    def race(name: str, prompt_tokens: int = 100, **settings: Any) -> Trace:
        prompt = tokenizer.decode(tokenizer.encode(_ENDLESS, verbose=False)[:prompt_tokens])
        trace: Trace = measure(name, lambda: engine.race(prompt, raw=True, **settings))
        assert all(lane.stop_reason == "length" for lane in trace.lanes), "the answer ended early"
        return trace

    race("100 prompt tokens, 96 new ones")
    race("K and path limit 32, tree width 40", speculative_k=32, pard_k=32, card_path_limit=32, card_width=40)
    race("Eight lanes", lanes=[*METHODS, "pard:k=8", "card:paper=true"])
    race("1,000 prompt tokens", 1000)
    text = race("960 new tokens", max_new_tokens=960).to_json()
    measure(f"Opening that trace, {len(text) / 1e6:.1f} MB", lambda: Trace.from_json(text))
    with TemporaryDirectory() as folder:
        path, prompts = Path(folder) / "prompts.jsonl", read_prompts(BUNDLED_PROMPTS)
        path.write_text("\n".join(json.dumps({"prompt": prompts[row % len(prompts)].text}) for row in range(25_000)))
        measure(f"Reading 25,000 prompts, {path.stat().st_size / 1e6:.1f} MB", lambda: read_prompts(path))
    print_table("In one process, in this order", ["", "CPU seconds", "Peak memory so far, GB"], rows)


if __name__ == "__main__":
    main()

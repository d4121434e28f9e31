"""Remake the recordings that play on arrival: one real race for each example, on the default preset.

python -m scripts.record    # on an idle machine
"""

import json

from decoding import load
from decoding.files import ASSETS


def main() -> None:
    engine = load()
    for example in json.loads((ASSETS / "examples.json").read_bytes()):
        trace = engine.race(example["prompt"], **example.get("settings", {}))
        trace.save(ASSETS / "recordings" / f"{example['name']}.json")
        print(example["name"], {lane.id: round(lane.summary.speedup or 0, 2) for lane in trace.lanes if lane.summary})


if __name__ == "__main__":
    main()

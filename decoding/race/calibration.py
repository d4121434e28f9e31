"""What passes cost on this machine, and the settings that follow from that alone."""

import math
from collections.abc import Iterator
from time import perf_counter
from typing import Any

import numpy as np

from decoding.runtime.context import Context
from decoding.runtime.devices import synchronize
from decoding.runtime.runner import Runner

Costs = dict[int, float]  # seconds per pass, by its token count

CALIBRATION_SIZES = (1, 2, 4, 6, 9, 13)

# Typical of a small draft from the target's family. `draftrace tune` measures the real pair.
_ACCEPTANCE = 0.75
_MASK_ACCEPTANCE = 0.6


def time_pass(context: Context, tokens: int, repeats: int, *, masks: int = 0) -> float:
    """The fastest of some passes: whatever else the machine does can only add time."""
    length, best = len(context), math.inf
    for _ in range(repeats):
        began = perf_counter()
        context.run([1] * (tokens - masks), masks=masks)
        synchronize(context.runner.device)
        best = min(best, perf_counter() - began)
        context.truncate(length)
    return best


def measure_costs(runners: dict[str, Runner], costs: dict[str, Costs], longest: int) -> Iterator[None]:
    """Fill `costs` for each role, yielding between passes."""
    for role, runner in runners.items():
        for size in (size for size in CALIBRATION_SIZES if size <= longest):
            with Context(runner) as context:
                costs.setdefault(role, {})[size] = time_pass(context, size, 2, masks=size - 1 if role == "pard" else 0)
            yield


def cost(costs: Costs, tokens: int) -> float:
    """Interpolated between the measured sizes, and in proportion beyond them."""
    largest = max(costs)
    return float(np.interp(tokens, list(costs), list(costs.values()))) * max(1, tokens / largest)


def suggest_settings(costs: dict[str, Costs], *, dedicated: bool) -> dict[str, Any]:
    """The draft lengths that deliver most tokens per second at a typical acceptance."""
    lengths = range(1, max(CALIBRATION_SIZES))
    settings: dict[str, Any] = {}

    def rate(k: int, later_acceptance: float, drafting: float) -> float:
        delivered = 1 + sum(_ACCEPTANCE * later_acceptance**position for position in range(k))
        return delivered / (drafting + cost(costs["target"], k + 1))

    if "draft" in costs:
        draft = cost(costs["draft"], 1)
        k = max(lengths, key=lambda k: rate(k, _ACCEPTANCE, k * draft))
        settings |= {"speculative_k": k, "card_path_limit": k, "card_schedule": "overlapped" if dedicated else "turns"}
        settings["card_ratio"] = min(8, max(2, round(cost(costs["target"], k + 1) / cost(costs["draft"], 4))))
        settings["card_width"] = max(width for width in lengths if cost(costs["draft"], width) <= 1.25 * draft)
    if "pard" in costs:
        settings["pard_k"] = max(lengths, key=lambda k: rate(k, _MASK_ACCEPTANCE, cost(costs["pard"], k + 2)))
    return settings

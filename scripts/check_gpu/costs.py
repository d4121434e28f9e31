"""The steps that measure: start-up, memory, passes and overlap, and what those costs project."""

import gc
import importlib.metadata
import itertools
import platform
import statistics
from collections.abc import Iterator
from time import perf_counter

import torch

from decoding.methods.machine import Machine
from decoding.race.calibration import measure_sharing, time_pass
from decoding.runtime import devices
from decoding.runtime.context import Context
from decoding.runtime.overlap import Overlap
from decoding.runtime.runner import Runner
from decoding.runtime.torch_runner import TorchRunner
from scripts.check_gpu.report import Result
from scripts.check_gpu.rig import Rig

SIZES = (1, 4, 8, 13, 32, 64)
ACCEPTANCE_RATES = (0.6, 0.7, 0.8, 0.9)
_CONTEXT = 256  # entries in the cache while a pass is timed
_LENGTHS = range(1, 16)


def machine(rig: Rig) -> Iterator[Result]:
    """What this ran on. A rehearsal's times say nothing about a GPU."""
    places = {role: devices.describe(device) for role, device in rig.devices.items()}
    yield Result("hardware", {"rehearsal": rig.rehearsal, "dtype": str(rig.dtype), **places})
    versions = {name: importlib.metadata.version(name) for name in ("torch", "transformers", "huggingface_hub")}
    yield Result("versions", {"python": platform.python_version(), **versions})
    yield Result("triton", {"version": importlib.metadata.version("triton")})


def cold_start(rig: Rig) -> Iterator[Result]:
    """Seconds to a race's first token: with nothing kept, then with all that a new ZeroGPU worker finds on disk."""
    began = perf_counter()
    _ = rig.weights, rig.lineup
    yield Result("random models", {"seconds": perf_counter() - began})
    for name, load in {"first start": lambda: rig.engine, "later start": rig.new_engine}.items():
        began = perf_counter()
        engine = load()
        times = [perf_counter()]
        for update in engine.stream(rig.prompt):
            times.append(perf_counter())
            if update.lane:
                break
        longest = max(later - earlier for earlier, later in itertools.pairwise(times))
        yield Result(name, {"compile": times[0] - began, "warm_up": times[-1] - times[0], "longest_step": longest})


def memory(rig: Rig) -> Iterator[Result]:
    """The most memory held during a default race, in GB."""
    engine = rig.engine
    gc.collect()
    if rig.gpus:
        torch.cuda.empty_cache()
    for device in rig.gpus:
        torch.cuda.reset_peak_memory_stats(device)
    engine.race(rig.prompt)
    caches = sum(runner.cache.nbytes for runner in engine.runners.values() if isinstance(runner, TorchRunner))
    yield Result("race", {"peak": devices.peak_memory(set(rig.devices.values())) / 1e9, "caches": caches / 1e9})


def passes(rig: Rig) -> Iterator[Result]:
    """Milliseconds a pass by its tokens, host time included, against the floor: reading every weight once."""
    times, floors = {}, {}
    for role in ("target", "draft"):
        weights = rig.weights[role]
        rate = _bandwidth(weights.device)
        floors[role] = weights.shape.multiplied * weights.dtype.itemsize / rate
        yield Result(f"{role} floor", {"ms": floors[role] * 1e3, "GB_per_second": rate / 1e9})
        unfused = rig.new_runner(role)
        unfused.built = {}
        for mode, runner in {"eager": TorchRunner(weights), "graphs": unfused, "raced": rig.subjects[role]}.items():
            times[role] = _pass_times(runner, 3 if rig.rehearsal else 30)
            yield Result(f"{role} {mode}", {f"n={size}": seconds * 1e3 for size, seconds in times[role].items()})

    one = times["target"][1]
    goals = {
        "one target token / floor": (one / floors["target"], 1.6),
        "13 target tokens / one": (times["target"][13] / one, 1.15),
        "draft pass / target pass": (times["draft"][1] / one, 0.25),
    }
    binding = "H100" in devices.describe(rig.devices["target"])
    for name, (ratio, goal) in goals.items():
        yield Result(
            name, {"ratio": ratio, "h100_goal": goal, "met": ratio <= goal}, ratio <= goal if binding else None
        )


def overlap(rig: Rig) -> Iterator[Result]:
    """How much drafting beside the target slows its pass. `sharing` is both at once, over both in turn."""
    costs = _measured(rig)
    target, draft = rig.engine.runners["target"], rig.engine.runners["draft"]
    for runner in (target, draft):
        list(runner.prepare(8, _CONTEXT + 8))
    with Overlap(target, draft, 1) as both, Context(target) as checking, Context(draft) as drafting:
        for context in (checking, drafting):
            context.run([1] * _CONTEXT, rows=0)
        alone = statistics.median(time_pass(checking, 8, 1) for _ in range(9))
        for count in (2, 4, 8):
            slowed, rounds = [], []

            def draft_passes(count: int = count) -> None:
                time_pass(drafting, 4, count)

            for _ in range(9):
                began = perf_counter()
                with both.drafting(draft_passes):
                    slowed.append(time_pass(checking, 8, 1))
                rounds.append(perf_counter() - began)
            values = {"target_slowdown": statistics.median(slowed) / alone, "round_ms": statistics.median(rounds) * 1e3}
            yield Result(f"{count} draft passes", values)
    yield Result("calibration", {"dedicated": costs.dedicated, "sharing": measure_sharing(target, draft, costs)})


def projections(rig: Rig) -> Iterator[Result]:
    """Speed-ups projected from these pass costs, not measured: each guess is taken to be right at the stated rate."""
    costs = _measured(rig)
    for rate in ACCEPTANCE_RATES:
        yield Result(f"projected at acceptance {rate}", project(costs, rate))


def project(costs: Machine, rate: float) -> dict[str, float]:
    """Each way of drafting, at its best chain length. The overlapped one is a ceiling: it assumes no query is short."""

    def checking(k: int) -> float:
        return costs.seconds("target", k + 1)

    def stepping(k: int) -> float:
        return k * costs.seconds("draft", 1)

    def overlapped(k: int) -> float:
        return max(checking(k), stepping(k), (costs.sharing or 0) * (checking(k) + stepping(k)))

    rounds = {
        "pass_per_guess": lambda k: stepping(k) + checking(k),
        "one_parallel_pass": lambda k: costs.seconds("pard", 2 * k) + checking(k),
        "overlapped_ceiling": overlapped,
    }
    delivered = {k: sum(rate**position for position in range(k + 1)) for k in _LENGTHS}
    return {name: max(delivered[k] * checking(0) / seconds(k) for k in _LENGTHS) for name, seconds in rounds.items()}


def _measured(rig: Rig) -> Machine:
    list(rig.engine.warm_up())
    return rig.engine.machine


def _pass_times(runner: Runner, repeats: int) -> dict[int, float]:
    list(runner.prepare(max(SIZES), _CONTEXT + max(SIZES)))
    with Context(runner) as context:
        context.run([1] * _CONTEXT, rows=0)
        return {size: time_pass(context, size, repeats) for size in SIZES}


def _bandwidth(device: torch.device) -> float:
    """Bytes read a second, from a buffer far larger than any cache."""
    buffer, times = torch.ones(2**29 if device.type == "cuda" else 2**22, device=device), []
    for _ in range(5):
        devices.synchronize(device)
        began = perf_counter()
        for _ in range(8):
            buffer.sum()
        devices.synchronize(device)
        times.append((perf_counter() - began) / 8)
    return buffer.nbytes / min(times)

"""Counts what one layer launches."""

import copy
import functools
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch.profiler import ProfilerActivity, profile

from decoding.runtime.cuda.bucket import Bucket
from decoding.runtime.cuda.capture import Compute
from decoding.runtime.cuda.fused import FusedPass, Stages, build_stages
from decoding.runtime.cuda.graphs import GraphRunner
from decoding.runtime.runner import SCRATCH_SLOT, Step
from scripts.check_gpu.report import Result
from scripts.check_gpu.rig import Rig
from scripts.check_gpu.stand_ins import InterpretedKernel, record

MOST_LAUNCHES = 10


def launches(rig: Rig) -> Iterator[Result]:
    """Launches a layer, with every kernel fused and with none."""
    for name, runner in rig.subjects.items():
        fused, plain = counted_launches(runner), _a_layer(runner, {}, _calls)
        yield Result(name, {"fused": fused, "plain": plain}, fused <= MOST_LAUNCHES)
    for name, runner in rig.subjects.items() if rig.gpus else ():
        list(runner.prepare(1, 1))
        kept, plain = (_a_layer(runner, stages, _profiled) for stages in (runner.fused, {}))
        yield Result(f"{name}, as the profiler saw them", {"kept": kept, "plain": plain})


def counted_launches(runner: GraphRunner) -> int:
    """Calls to torch and to kernels. cuBLAS may split a product in two, which only a profiler shows."""
    return _a_layer(runner, build_stages(runner.weights, runner.adapter, InterpretedKernel), _calls)


@torch.no_grad()
def _a_layer(runner: GraphRunner, stages: Stages, count: Callable[[Compute], int]) -> int:
    """The count for a model's first two layers, less the count for its first."""
    bucket = Bucket(8, 256, runner.device, adapted=runner.adapter is not None)
    zero = np.zeros(1, dtype=np.int64)
    bucket.fill(Step(zero, zero, zero + SCRATCH_SLOT, zero, np.ones((1, 1), dtype=np.bool_), 0, 1))
    cache = torch.zeros_like(runner.cache[:2, :, :, :16], memory_format=torch.contiguous_format)
    counts = []
    for depth in (1, 2):
        weights = copy.copy(runner.weights)
        weights.layers = weights.layers[:depth]
        counts.append(
            count(functools.partial(FusedPass(weights, runner.adapter, cache, bucket.inputs, stages).logits, 8))
        )
    return counts[1] - counts[0]


def _calls(compute: Compute) -> int:
    return len(record(compute)[0])


def _profiled(compute: Compute) -> int:
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiler:
        torch.cuda.synchronize(compute().device)
    return sum(event.device_type.name == "CUDA" for event in profiler.events())

"""From a checkpoint to the best runner for it on a device."""

import torch
from transformers import AutoModelForCausalLM

from decoding.errors import DraftraceError
from decoding.models.checkpoint import Checkpoint, reading
from decoding.progress import Progress, silent
from decoding.runtime.adapter import Adapter
from decoding.runtime.cpu.kernels import Linear, NativeLinear, choose_kernel
from decoding.runtime.cpu.native import NativeRunner
from decoding.runtime.cuda.graphs import GraphRunner
from decoding.runtime.devices import compute_dtype, on_zero_gpu
from decoding.runtime.general import GeneralRunner
from decoding.runtime.runner import Runner
from decoding.runtime.torch_runner import TorchRunner
from decoding.runtime.weights import Shape, Weights, is_tuned_layout


def load_runner(
    checkpoint: Checkpoint,
    device: torch.device,
    *,
    adapter: Adapter | None = None,
    spread: bool = False,
    progress: Progress = silent,
) -> Runner:
    """`spread` lays a model that is too big for `device` over all GPUs, through accelerate."""
    progress(f"Fetching {checkpoint.name}", 0, 1)
    checkpoint.fetch_weights()
    progress(f"Loading {checkpoint.name}", 0, 1)
    runner: Runner
    if spread or not is_tuned_layout(checkpoint.config):
        runner = _load_general(checkpoint, device, spread=spread)
    else:
        weights = load_weights(checkpoint, device, progress=progress)
        if device.type == "cuda":
            runner = GraphRunner(weights, adapter)
        else:
            runner = (NativeRunner if weights.kernel is NativeLinear else TorchRunner)(weights, adapter)
    if adapter is None:
        runner.mask_token = getattr(checkpoint.config, "pard_token", None)
    progress(f"Loading {checkpoint.name}", 1, 1)
    return runner


def _load_general(checkpoint: Checkpoint, device: torch.device, *, spread: bool) -> GeneralRunner:
    with reading(checkpoint.name):
        model, report = AutoModelForCausalLM.from_pretrained(
            checkpoint.folder,
            dtype=compute_dtype(device),
            device_map="auto" if spread else None,
            trust_remote_code=False,
            use_safetensors=True,
            output_loading_info=True,
        )
    if report["missing_keys"]:
        raise DraftraceError(f"{checkpoint.name} lacks the weight {min(report['missing_keys'])}.")
    model.config.name_or_path = checkpoint.name
    runner = GeneralRunner(model if spread else model.to(device))
    if not on_zero_gpu():  # there the check waits for the first race, which has the GPU
        list(runner.prepare(1, 1))
    return runner


def load_weights(
    checkpoint: Checkpoint, device: torch.device, *, kernel: type[Linear] | None = None, progress: Progress = silent
) -> Weights:
    return Weights(
        checkpoint.config,
        checkpoint.tensors(),
        kernel=kernel or (choose_kernel(checkpoint.stored_dtype) if device.type == "cpu" else Linear),
        device=device,
        dtype=compute_dtype(device),
        progress=lambda share: progress(f"Loading {checkpoint.name}", share, 1),
    )


def memory_needed(checkpoint: Checkpoint, device: torch.device) -> int:
    """About the bytes that a model takes on `device`, judged from its config alone."""
    config, size = checkpoint.text_config, compute_dtype(device).itemsize
    if not is_tuned_layout(checkpoint.config):
        return int(checkpoint.parameters * size * 1.15)
    shape = Shape.of(config)
    slots = 4096 if device.type == "cuda" else 1024  # the cache of a usual race; it grows for a longer one
    cache = slots * shape.depth * 2 * shape.kv_heads * shape.head_dim * size
    if device.type == "cpu" and choose_kernel(config.dtype or torch.float32) is not Linear:
        size = 2
    return int(checkpoint.parameters * size * 1.05) + cache

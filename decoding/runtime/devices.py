"""What hardware there is. On ZeroGPU, `spaces` answers these questions without starting CUDA."""

import functools
import os
import platform
import sys
from pathlib import Path

import psutil
import torch

from decoding.errors import DraftraceError

CPU = torch.device("cpu")


def default_device() -> torch.device:
    """The first GPU if there is one. `DRAFTRACE_DEVICE` overrides."""
    wanted = os.environ.get("DRAFTRACE_DEVICE") or ("cuda" if torch.cuda.is_available() else "cpu")
    if wanted not in ("cpu", "cuda"):
        raise DraftraceError(f"DRAFTRACE_DEVICE is {wanted!r}; choose cpu or cuda.")
    if wanted == "cuda" and not torch.cuda.is_available():
        raise DraftraceError("DRAFTRACE_DEVICE is cuda, but torch finds no GPU.")
    return CPU if wanted == "cpu" else torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))


def on_zero_gpu() -> bool:
    return os.environ.get("SPACES_ZERO_GPU", "").lower() in ("1", "t", "true")


def gpus() -> list[torch.device]:
    """The GPUs that this process may use. Under `accelerate launch` each has one of its own."""
    if on_zero_gpu() or "LOCAL_RANK" in os.environ:
        return [default_device()]
    return [torch.device("cuda", index) for index in range(torch.cuda.device_count())]


def compute_dtype(device: torch.device) -> torch.dtype:
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16


def free_memory(device: torch.device) -> int:
    """Bytes that a model could take, within the container's limit if there is one."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    limit = Path("/sys/fs/cgroup/memory.max")
    ceiling = limit.read_text().strip() if limit.exists() else ""
    available: int = psutil.virtual_memory().available
    return min(available, int(ceiling)) if ceiling.isdigit() else available


def peak_memory(used: set[torch.device]) -> int:
    """The most bytes that this process has held: on its GPUs if it uses any, else resident."""
    if cards := [device for device in used if device.type == "cuda"]:
        return sum(map(torch.cuda.max_memory_reserved, cards))
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


@functools.cache
def cores() -> int:
    """A Space sees its host's cores, and says in `CPU_CORES` how many are its own."""
    allowed = os.environ.get("CPU_CORES", "")
    return max(1, int(allowed)) if allowed.isdigit() else torch.get_num_threads()


def use_threads(count: int) -> None:
    """Torch's thread count belongs to the calling thread, and setting it is not free."""
    if torch.get_num_threads() != count:
        torch.set_num_threads(count)


def synchronize(device: torch.device) -> None:
    """Wait for this thread's stream alone: another may be drafting."""
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if "model name" in line] if info.exists() else []
    name = names[0].partition(":")[2].strip() if names else platform.machine()
    return f"{name}, {cores()} CPU {'core' if cores() == 1 else 'cores'}"

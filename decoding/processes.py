"""This process's place among those that `accelerate launch` started, or alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from accelerate import Accelerator, InitProcessGroupKwargs

from decoding.models.devices import default_device


@contextmanager
def start_accelerator() -> Iterator[Accelerator]:
    on_cpu = default_device().type == "cpu"
    # Shards of a benchmark can end hours apart.
    group = InitProcessGroupKwargs(backend="gloo" if on_cpu else "nccl", timeout=timedelta(days=1))
    accelerator = Accelerator(cpu=on_cpu, kwargs_handlers=[group])
    yield accelerator
    accelerator.state.destroy_process_group()

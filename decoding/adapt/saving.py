"""Training's checkpoints and its result on disk. A write that fails leaves what was there before."""

import pickle
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from accelerate import Accelerator
from safetensors import SafetensorError

from decoding.errors import DraftraceError, first_line

_SINGLE_FILE = "checkpoint.pt"  # how version 0.1 saved its one checkpoint
_DAMAGE = (OSError, EOFError, RuntimeError, ValueError, KeyError, IndexError, TypeError, pickle.UnpicklingError)


class Checkpoints:
    """accelerate's saved state in `work`/step-N. The last two are kept, so that a damaged one loses little."""

    def __init__(self, work: Path, accelerator: Accelerator, warn: Callable[[str], None]) -> None:
        self._work, self._accelerator, self._warn = work, accelerator, warn
        self._good: Path | None = None

    def restore(self, student: torch.nn.Module, optimizer: torch.optim.Optimizer) -> int:
        """Load the last good checkpoint into what accelerate has prepared, and return its number of steps."""
        damaged = []
        for path in reversed(self._saved()):
            try:
                steps = self._load(path, student, optimizer)
            except _DAMAGE:
                damaged.append(path)
                continue
            if damaged and self._accelerator.is_main_process:
                self._warn(f"The checkpoint {damaged[0]} is damaged, so training goes on from step {steps}.")
            self._good = path
            return steps
        if damaged:
            raise DraftraceError(
                f"The checkpoint {damaged[0]} is damaged or cut short, and there is no good one before it. Restore it "
                f"from a copy, or remove {' and '.join(path.name for path in damaged)} to train from the first step. "
                "The written answers are kept."
            )
        return 0

    def save(self, steps: int) -> None:
        if not self._accelerator.is_main_process:
            return
        for path in self._saved():
            if path != self._good and path.is_dir():
                shutil.rmtree(path)
            elif path != self._good:
                path.unlink()
        path = self._work / f"step-{steps:07d}"
        kept = f" The checkpoint {self._good.name} is kept." if self._good else ""
        with _scratch_for(path, kept) as scratch:
            self._accelerator.save_state(scratch, safe_serialization=False)  # safetensors drops tied weights
            scratch.rename(path)
        self._good = path

    def _saved(self) -> list[Path]:
        """Oldest first."""
        return [*self._work.glob(_SINGLE_FILE), *sorted(self._work.glob("step-" + "[0-9]" * 7))]

    def _load(self, path: Path, student: torch.nn.Module, optimizer: torch.optim.Optimizer) -> int:
        if path.is_dir():
            self._accelerator.load_state(path)
            return int(path.name.removeprefix("step-"))
        state = torch.load(path, map_location="cpu", weights_only=True)
        student.load_state_dict(state["student"])
        optimizer.load_state_dict(state["optimizer"])
        return int(state["steps"])


@contextmanager
def replacing_files(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder, whose files move into `folder` once all are whole."""
    with _scratch_for(folder, " The training is kept.") as scratch:
        yield scratch
        folder.mkdir(exist_ok=True)
        for path in list(scratch.iterdir()):
            shutil.move(path, folder / path.name)


@contextmanager
def _scratch_for(path: Path, kept: str) -> Iterator[Path]:
    scratch = path.with_name(f".{path.name}.part")
    try:
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        yield scratch
    except (OSError, RuntimeError, SafetensorError) as error:
        # torch reports a full disk as a failed check in its zip writer.
        cause = error.strerror if isinstance(error, OSError) else f"the disk may be full ({first_line(error)[:100]})"
        raise DraftraceError(f"Can't write {path}: {cause}.{kept} Make room, then repeat the command.") from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)

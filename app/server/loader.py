"""The server's one engine, loaded in the background so that the page opens at once.

This module imports torch late: that alone takes seconds.
"""

import gc
import logging
import threading
from collections.abc import Generator
from typing import TYPE_CHECKING, Any, NamedTuple

from decoding import DraftraceError
from decoding.errors import first_line

if TYPE_CHECKING:
    from decoding.models.presets import Preset
    from decoding.race.engine import Engine

_log = logging.getLogger(__name__)


class Choice(NamedTuple):
    """A preset's name, or models of one's own, or with neither this machine's default."""

    preset: str | None = None
    target: str | None = None
    draft: str | None = None
    pard: str | None = None

    def resolve(self) -> "Preset":
        from decoding.models.presets import choose_preset

        return choose_preset(*self)


class Loader:
    def __init__(self, choice: Choice) -> None:
        self._engine: Engine | None = None
        self._choice = choice  # the last that loaded, to fall back on
        self._activity, self._share = "Starting", 0.0
        self._error: str | None = None
        self._idle = threading.Event()
        self._idle.set()
        self._starting = threading.Lock()

    @property
    def engine(self) -> "Engine":
        if self._engine is None:
            raise DraftraceError(self._error or "No models are loaded.")
        return self._engine

    @property
    def loading(self) -> bool:
        return not self._idle.is_set()

    def start(self, choice: Choice | None = None) -> None:
        """Begin to load `choice`, or else the last good one. While a load runs, this does nothing."""
        with self._starting:
            if not self.loading:
                self._idle.clear()
                self._activity, self._share, self._error = "Starting", 0.0, None
                threading.Thread(target=self._load, args=[choice or self._choice], name="loader", daemon=True).start()

    def load_here(self) -> None:
        """ZeroGPU takes the weights that the main thread has loaded by launch, and lets nothing run on them."""
        from decoding.race.engine import load_preset

        self._engine = load_preset(self._choice.resolve())

    def wait(self) -> Generator[str]:
        """Yield progress until loading ends. A load that failed earlier is tried again."""
        if self._engine is None:
            self.start()
        yield from self._progress()

    def switch(self, choice: Choice) -> Generator[str]:
        """Load other models, yielding progress."""
        yield from self._progress()
        self.start(choice)
        yield from self._progress()
        if self._error:
            raise DraftraceError(self._error)

    def status(self) -> dict[str, Any]:
        """What the page shows of the models."""
        if self.loading or (engine := self._engine) is None:
            error = None if self.loading else self._error
            return {"state": "failed" if error else "loading", "text": error or self._activity, "share": self._share}
        return {
            "state": "ready",
            "preset": engine.preset.name,
            "models": {role: checkpoint.name for role, checkpoint in engine.lineup.checkpoints.items()},
            "missing": engine.missing,
            "defaults": engine.settings().model_dump(mode="json"),
        }

    def _progress(self) -> Generator[str]:
        while not self._idle.wait(0.2):
            yield self._activity

    def _load(self, choice: Choice) -> None:
        try:
            from decoding.models.lineup import Lineup
            from decoding.race.engine import load_preset

            preset = choice.resolve()
            if self._engine is not None:  # give up the old models' memory only for ones that pass their checks
                self._report("Checking the models", 0, 1)
                Lineup.open(preset)
                self._engine = None
                _release_memory()
            engine = load_preset(preset, self._report)
            self._report("Warming up", 1, 1)
            for _ in engine.warm_up():
                pass
            self._engine, self._choice = engine, choice
        except DraftraceError as error:
            self._error = str(error)
            _log.warning("%s", error)
        except Exception as error:  # nobody else would hear of it from this thread
            self._error = f"Loading failed: {first_line(error)}"
            _log.exception("Loading failed")
        finally:
            self._idle.set()

    def _report(self, activity: str, done: float, total: float) -> None:
        self._activity, self._share = activity, done / total


def _release_memory() -> None:
    import torch

    gc.collect()
    torch.cuda.empty_cache()

"""The server's one engine, loaded in the background so that the page opens at once.

This module imports torch late: that alone takes seconds.
"""

import gc
import logging
import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from app.server.status import describe_engine
from decoding import DraftraceError
from decoding.errors import first_line

if TYPE_CHECKING:
    from decoding.models.lineup import Lineup
    from decoding.models.presets import Preset
    from decoding.race.engine import Engine

_CANCELLED = "The load was cancelled."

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


@dataclass
class _Load:
    """One attempt at loading."""

    choice: Choice
    activity: str = "Starting"
    share: float = 0
    error: str | None = None
    cancelled: bool = False
    succeeded: bool = False
    displaced: "Preset | None" = None  # the working models, if they had to make room for these
    ended: threading.Event = field(default_factory=threading.Event)

    def report(self, activity: str, done: float = 0, total: float = 1) -> None:
        """Note progress. A cancelled load ends here."""
        if self.cancelled:
            raise DraftraceError(_CANCELLED)
        self.activity, self.share = activity, done / total

    @contextmanager
    def noting_errors(self) -> Iterator[None]:
        try:
            yield
        except DraftraceError as error:
            self.error = self.error or str(error)
            _log.warning("%s", error)
        except Exception as error:  # nobody else would hear of it from this thread
            self.error = self.error or f"Loading failed: {first_line(error)}"
            _log.exception("Loading failed")


class Loader:
    """A load that fails or is cancelled leaves the working models in place."""

    def __init__(self, choice: Choice) -> None:
        self._engine: Engine | None = None
        self._choice = choice  # the last that loaded, to fall back on
        self._load: _Load | None = None  # the latest
        self._retries = True
        self._lock = threading.RLock()

    @property
    def engine(self) -> "Engine":
        if self._engine is None:
            cause = self._load and self._load.error
            raise DraftraceError(f"The models didn't load. {cause}" if cause else "No models are loaded.")
        return self._engine

    @property
    def loading(self) -> bool:
        return self._load is not None and not self._load.ended.is_set()

    def start(self, choice: Choice | None = None) -> _Load:
        """Begin to load `choice`, or else the last good one. While a load runs, this returns that load."""
        with self._lock:
            if self._load is None or self._load.ended.is_set():
                self._load = _Load(choice or self._choice)
                threading.Thread(target=self._run, args=[self._load], name="loader", daemon=True).start()
            return self._load

    def load_here(self) -> None:
        """Load once, on this thread. ZeroGPU takes the weights that the main thread has by launch, and no others."""
        from decoding.race.engine import load_preset

        self._load, self._retries = _Load(self._choice), False
        with self._load.noting_errors():
            self._engine = load_preset(self._choice.resolve())
        self._load.ended.set()
        gc.collect()  # or ZeroGPU would take what a failed load left, too

    def cancel(self) -> None:
        """Give up the running load. Its thread stops at its next report, and is awaited only if it displaced models."""
        with self._lock:
            if (load := self._load) and not (load.ended.is_set() or load.succeeded):
                load.cancelled, load.error = True, load.error or _CANCELLED
                if load.displaced is None:
                    load.ended.set()

    def wait(self) -> Generator[str]:
        """Yield progress until loading ends. A load that failed earlier is tried again."""
        if self._engine is None and self._retries:
            self.start()
        while (load := self._load) and not load.ended.is_set():
            yield from _progress(load)

    def switch(self, choice: Choice) -> Generator[str]:
        """Load other models, yielding progress. A running load of the same ones is followed, and any other replaced."""
        while (load := self.start(choice)).choice != choice or load.cancelled:
            self.cancel()
            yield from _progress(load)
        yield from _progress(load)
        if load.error:
            raise DraftraceError(load.error)

    def status(self) -> dict[str, Any]:
        """What the page shows of the models."""
        load = self._load or _Load(self._choice)
        if not load.ended.is_set():
            return {"state": "loading", "text": load.activity, "share": load.share}
        if (engine := self._engine) is None:
            return {"state": "failed", "text": load.error, "retry": self._retries}
        return {"state": "ready", **describe_engine(engine)}

    def _run(self, load: _Load) -> None:
        try:
            with load.noting_errors():
                self._replace_engine(load)
            if load.error and load.displaced:
                load.activity, load.share = "Loading the earlier models again", 0
                _settle_memory()
                with load.noting_errors():
                    self._engine = _warm_engine(load.displaced, _Load(self._choice))
            if load is self._load:
                _settle_memory()
        finally:
            load.ended.set()

    def _replace_engine(self, load: _Load) -> None:
        preset = load.choice.resolve()
        if self._engine is not None:
            self._make_room(preset, load)
        engine = _warm_engine(preset, load)
        with self._lock:
            load.report("Ready", 1)
            self._engine, self._choice = engine, load.choice
            load.succeeded = True

    def _make_room(self, preset: "Preset", load: _Load) -> None:
        """The working models go only if both sets don't fit, and only for ones that are checked and downloaded."""
        from decoding.models.lineup import Lineup

        load.report("Checking the models")
        lineup = Lineup.open(preset, load.report)
        if _fits(lineup):
            return
        lineup.fetch(load.report)
        with self._lock:
            load.report("Unloading the earlier models")
            load.displaced, self._engine = self.engine.lineup.preset, None
        _settle_memory()


def _progress(load: _Load) -> Generator[str]:
    while not load.ended.wait(0.2):
        yield load.activity


def _warm_engine(preset: "Preset", load: _Load) -> "Engine":
    from decoding.race.engine import load_preset

    engine = load_preset(preset, load.report)
    for _ in engine.warm_up():
        load.report("Warming up", 1)
    return engine


def _fits(lineup: "Lineup") -> bool:
    """Whether these models fit on one device, beside whatever is there."""
    from decoding.models.loading import memory_needed
    from decoding.runtime import devices

    device = devices.default_device()
    needed = sum(memory_needed(checkpoint, device) for checkpoint in lineup.checkpoints.values())
    return needed <= devices.free_memory(device)


def _settle_memory() -> None:
    """Free what is no longer used, and exempt the rest from collections, which would stall a live race."""
    import torch

    gc.unfreeze()
    gc.collect()
    gc.freeze()
    torch.cuda.empty_cache()

"""The server's one engine, loaded in the background so that the page opens at once.

torch is imported lazily, because the import alone takes seconds.
"""

import gc
import logging
import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from app.server.defaults import page_defaults
from decoding import DraftraceError
from decoding.errors import first_line
from decoding.methods import METHODS

if TYPE_CHECKING:
    from decoding.models.lineup import Lineup
    from decoding.models.presets import Preset
    from decoding.race.engine import Engine

_CANCELLED = "The load was cancelled."

_log = logging.getLogger(__name__)


class Choice(NamedTuple):
    """The arguments of `decoding.load`. With none, this machine's default preset."""

    preset: str | None = None
    target: str | None = None
    draft: str | None = None
    pard: str | None = None
    quant: str | None = None
    head: list[str] | None = None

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
    displaced: "Preset | None" = None  # the previous models, if they were unloaded to make room
    ended: threading.Event = field(default_factory=threading.Event)

    def report(self, activity: str, done: float = 0, total: float = 1) -> None:
        """Record progress, and raise if the load was cancelled."""
        if self.cancelled:
            raise DraftraceError(_CANCELLED)
        self.activity, self.share = activity, done / total

    @contextmanager
    def recording_errors(self) -> Iterator[None]:
        try:
            yield
        except DraftraceError as error:
            self.error = self.error or str(error)
            _log.warning("%s", error)
        except Exception as error:  # an uncaught error would end this thread silently
            self.error = self.error or f"Loading failed: {first_line(error)}"
            _log.exception("Loading failed")


class Loader:
    """A load that fails or is cancelled leaves the working models in place.

    With no `choice` it loads nothing until `switch`: the operator's servers race alone.
    """

    def __init__(self, choice: Choice | None) -> None:
        self.pinned = ""  # while set, `switch` is refused with this message
        self._wants_models = choice is not None
        self._engine: Engine | None = None
        self._choice = choice or Choice()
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
    def is_ready(self) -> bool:
        return self._engine is not None

    @property
    def choice(self) -> Choice:
        """The last choice that loaded, or else the first one."""
        return self._choice

    def start(self) -> None:
        """Start loading `choice`, unless a load is running."""
        if self._wants_models:
            self._start(self._choice)

    def _start(self, choice: Choice) -> _Load:
        """If a load is running, return that one instead."""
        with self._lock:
            if self._load is None or self._load.ended.is_set():
                self._load = _Load(choice)
                threading.Thread(target=self._run, args=[self._load], name="loader", daemon=True).start()
            return self._load

    def load_here(self) -> None:
        """Load once, on this thread. ZeroGPU registers only the weights that the main thread holds at launch."""
        from decoding.race.engine import load_preset

        self._load, self._retries = _Load(self._choice), False
        with self._load.recording_errors():
            self._engine = load_preset(self._choice.resolve())
        self._load.ended.set()
        gc.collect()  # so that ZeroGPU doesn't register tensors left by a failed load

    def cancel(self) -> None:
        """Cancel the running load. Its thread stops at its next report; callers wait only if it must reload models."""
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
        """Load other models, yielding progress. A running load is joined if it matches, and else cancelled."""
        if self.pinned:
            raise DraftraceError(self.pinned)
        while (load := self._start(choice)).choice != choice or load.cancelled:
            self.cancel()
            yield from _progress(load)
        yield from _progress(load)
        if load.error:
            raise DraftraceError(load.error)

    def status(self) -> dict[str, Any]:
        """The models' state for the page. assets/page/status.js gives the type."""
        load = self._load or _Load(self._choice)
        if not self._wants_models and (self._load is None or load.ended.is_set()):
            return {"state": "none", "text": "No local model is loaded, so the servers race alone."}
        if not load.ended.is_set():
            return {"state": "loading", "text": load.activity, "share": load.share}
        if (engine := self._engine) is None:
            return {"state": "failed", "text": load.error, "retry": self._retries}
        return {"state": "ready", **_describe(engine)}

    def _run(self, load: _Load) -> None:
        try:
            with load.recording_errors():
                self._replace_engine(load)
            if load.error and load.displaced:
                load.activity, load.share = "Loading the earlier models again", 0
                _collect_garbage()
                with load.recording_errors():
                    self._engine = _warm_engine(load.displaced, _Load(self._choice))
            if load is self._load:
                _collect_garbage()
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
            load.succeeded = self._wants_models = True

    def _make_room(self, preset: "Preset", load: _Load) -> None:
        """Unload the current models if both sets don't fit, but only once the new ones are checked and downloaded."""
        from decoding.models.lineup import Lineup

        load.report("Checking the models")
        lineup = Lineup.open(preset, load.report)
        if _fits(lineup):
            return
        lineup.fetch(load.report)
        with self._lock:
            load.report("Unloading the earlier models")
            load.displaced, self._engine = self.engine.lineup.preset, None
        _collect_garbage()


def _describe(engine: "Engine") -> dict[str, Any]:
    from decoding.race.environment import describe_environment

    environment = describe_environment(engine.lineup, engine.preset, engine.runners, engine.machine)
    labels = {checkpoint.name: checkpoint.label for checkpoint in engine.lineup.checkpoints.values()}
    left_out = [reason for method, reason in engine.missing.items() if METHODS[method].default]
    return {
        "preset": engine.preset.name,
        "hardware": environment.hardware,
        "models": {role: dict(model, label=labels[model.id]) for role, model in environment.models.items()},
        "missing": engine.missing,
        "notes": list(dict.fromkeys(environment.notes + left_out)),
        "defaults": engine.settings().model_dump(mode="json"),
        "pageDefaults": page_defaults(engine),
    }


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
    """Whether these models fit on one device, beside what is already loaded."""
    from decoding.runtime import devices

    device = devices.default_device()
    return sum(lineup.memory_needed(device).values()) <= devices.free_memory(device)


def _collect_garbage() -> None:
    """Collect garbage, then freeze the rest: a full collection during a race would stall it."""
    import torch

    gc.unfreeze()
    gc.collect()
    gc.freeze()
    torch.cuda.empty_cache()

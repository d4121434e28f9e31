"""Runs a visitor's race, for the page and for the API: checked here, raced in one GPU call."""

import json
import logging
import math
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from time import monotonic
from typing import TYPE_CHECKING, Any

import gradio as gr
import spaces

from app.server import feed
from app.server.loader import Loader
from app.space import budget, hosting, limits, zero_gpu
from decoding import DraftraceError
from decoding.conversation import Prompt, read_conversation
from decoding.errors import first_line
from decoding.methods import METHODS
from decoding.settings import setting_fields

if TYPE_CHECKING:
    from decoding.race.lanes import Update

View = Callable[[Iterable["Update"]], Iterator[str]]

# Gradio's name for the queue in which all timed work waits, to run one at a time.
HARDWARE = "hardware"

_log = logging.getLogger(__name__)


class Racer:
    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._reservations = zero_gpu.Reservations()
        # On ZeroGPU this forks a worker, and pickles arguments and yields. Elsewhere it changes nothing.
        self._race_on_gpu = spaces.GPU(duration=lambda *_, seconds: seconds)(self._race)

    def watch(self, prompt: Prompt, settings: dict[str, Any] | None) -> Generator[str]:
        """For the page."""
        log = feed.Log()
        yield log.add(feed.line(status="Starting"))
        try:
            with closing(self._run(prompt, settings, feed.live)) as pieces:
                yield from map(log.add, pieces)
        except DraftraceError as error:
            yield log.close(feed.line(error=str(error)))
        else:
            yield log.close(feed.line(end=True))

    def race(
        self, prompt: str | list[dict[str, Any]], settings: dict[str, Any] | None = None
    ) -> Generator[dict[str, Any] | None]:
        """Race the decoding methods on a prompt, and return the trace.

        Args:
            prompt: Text, or a list of messages such as {"role": "user", "content": "Hello"}.
            settings: Such as {"lanes": ["baseline", "pard:k=8"], "system": "Be brief"}. The rest are the preset's.
        """
        yield None  # these let a cancel or a disconnect through
        try:
            with closing(self._run(prompt, settings, feed.whole)) as pieces:
                trace = ""
                for piece in pieces:
                    trace = piece or trace
                    yield None
        except DraftraceError as error:
            raise gr.Error(str(error), print_exception=False) from None
        yield json.loads(trace)

    def _run(self, prompt: Prompt, settings: dict[str, Any] | None, view: View) -> Generator[str]:
        settings = check_settings(settings)
        read_conversation(prompt)  # before any wait for the models
        for _ in self._loader.wait():
            yield feed.line(status="Waiting for the models to load")
        engine = self._loader.engine
        prompt_ids, resolved = engine.check(prompt, **settings)
        if hosting.is_public():
            budget.check_race(len(prompt_ids), resolved, engine.machine, engine.settings(methods=list(METHODS)).plans)
        seconds = 0
        if hosting.on_zero_gpu():
            seconds = self._reservations.seconds(len(prompt_ids), resolved, engine.machine)
            yield feed.line(status="Waiting for a GPU")
        try:
            yield from self._race_on_gpu(prompt, settings, view, seconds=seconds)
        except gr.Error as error:
            raise DraftraceError(zero_gpu.explain(error)) from None

    def _race(self, prompt: Prompt, settings: dict[str, Any], view: View, *, seconds: int) -> Generator[str]:
        """Only a gr.Error keeps its message on the way out of a ZeroGPU worker."""
        try:
            with closing(self._loader.engine.stream(prompt, **settings)) as updates:
                yield from feed.batched(view(self._timed(updates)))
        except DraftraceError as error:
            raise gr.Error(str(error), print_exception=False) from None
        except Exception as error:
            _log.exception("The race failed")
            raise gr.Error(f"The race failed: {first_line(error)}", print_exception=False) from None
        finally:
            self._reservations.note_stopped()

    def _timed(self, updates: Iterable["Update"]) -> Iterator["Update"]:
        deadline = monotonic() + (limits.SPACE_RACE_SECONDS if hosting.is_public() else math.inf)
        for update in updates:
            self._reservations.note_step(warm=update.status != "Warming up")
            if monotonic() > deadline:
                raise DraftraceError(
                    f"The race was stopped at this Space's limit of {limits.SPACE_RACE_SECONDS // 60} minutes. "
                    "Ask for fewer tokens or lanes."
                )
            yield update


def check_settings(settings: Any) -> dict[str, Any]:
    """Whatever a client sent as its settings. Their values are checked once the preset's are known.

    They come from JSON, so a lane can only be text that names a registered method, and never code.
    """
    if settings in (None, ""):
        return {}
    if not isinstance(settings, dict):
        raise DraftraceError('The settings must be an object, such as {"max_new_tokens": 64}.')
    if unknown := [name for name in settings if name not in setting_fields()]:
        raise DraftraceError(f"There is no setting called {unknown[0][:60]!r}.")
    return settings

"""Runs a visitor's race, for the page and for the API: checked here, raced in one GPU call."""

import json
import logging
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any

import gradio as gr
import spaces

from app.server import feed
from app.server.loader import Loader
from app.space import hosting
from decoding import DraftraceError
from decoding.conversation import read_conversation
from decoding.errors import first_line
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
        # On ZeroGPU this forks a worker, and pickles arguments and yields. Elsewhere it changes nothing.
        self._race_on_gpu = spaces.GPU(duration=lambda *_, seconds: seconds)(self._race)

    def watch(self, prompt: str, settings: dict[str, Any] | None) -> Generator[str]:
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

    def race(self, prompt: str, settings: dict[str, Any] | None = None) -> Generator[dict[str, Any] | None]:
        """Race the decoding methods on a prompt, and return the trace. Settings left out come from the preset."""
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

    def _run(self, prompt: str, settings: dict[str, Any] | None, view: View) -> Generator[str]:
        settings = check_settings(settings)
        read_conversation(prompt)  # before any wait for the models
        for _ in self._loader.wait():
            yield feed.line(status="Waiting for the models to load")
        prompt_ids, resolved = self._loader.engine.check(prompt, **settings)
        if hosting.is_public():
            hosting.check_public_limits(len(prompt_ids), resolved)
        if hosting.on_zero_gpu():
            yield feed.line(status="Waiting for a GPU")
        try:
            yield from self._race_on_gpu(prompt, settings, view, seconds=hosting.gpu_seconds(len(prompt_ids), resolved))
        except gr.Error as error:
            raise DraftraceError(hosting.explain(error)) from None

    def _race(self, prompt: str, settings: dict[str, Any], view: View, *, seconds: int) -> Generator[str]:
        """Only a gr.Error keeps its message on the way out of a ZeroGPU worker."""
        try:
            with closing(self._loader.engine.stream(prompt, **settings)) as updates:
                yield from feed.batched(view(updates))
        except DraftraceError as error:
            raise gr.Error(str(error), print_exception=False) from None
        except Exception as error:
            _log.exception("The race failed")
            raise gr.Error(f"The race failed: {first_line(error)}", print_exception=False) from None


def check_settings(settings: Any) -> dict[str, Any]:
    """Whatever a client sent as its settings. Their values are checked once the preset's are known."""
    if settings in (None, ""):
        return {}
    if not isinstance(settings, dict):
        raise DraftraceError('The settings must be an object, such as {"max_new_tokens": 64}.')
    if unknown := [name for name in settings if name not in setting_fields()]:
        raise DraftraceError(f"There is no setting called {unknown[0][:60]!r}.")
    return settings

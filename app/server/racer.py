"""Runs a visitor's race, for the page and for the API. It is validated here, and raced in one GPU call."""

import json
import logging
import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from time import monotonic
from typing import Any, NamedTuple

import gradio as gr
import spaces

from app.server import feed
from app.server.defaults import page_defaults
from app.server.loader import Loader
from app.server.queue import in_turn
from app.space import budget, limits, zero_gpu
from decoding import DraftraceError, Request, Settings
from decoding.errors import first_line
from decoding.limits import MAX_LANES
from decoding.servers.engine import ServerEngine, Update
from decoding.servers.server import Server
from decoding.settings import overlay, setting_fields

View = Callable[[Iterable[Update]], Iterator[str]]

_log = logging.getLogger(__name__)


class _Order(NamedTuple):
    """A race as a client asked for it."""

    request: Request
    settings: dict[str, Any]
    servers: list[str]  # by name
    cache_key: tuple[str, str] | None  # a race reuses only a KV cache that was left under the same key
    page_defaults: bool  # whether those apply to the settings that it leaves out

    @property
    def has_local_lanes(self) -> bool:
        return not self.servers or bool(self.settings.get("lanes", self.page_defaults))


class Racer:
    def __init__(self, loader: Loader, servers: Sequence[Server] = ()) -> None:
        self.servers = {server.name: server for server in servers}
        self._loader = loader
        self._stopped: deque[str] = deque(maxlen=1000)  # ids of the page's races
        self._reservations = zero_gpu.Reservations()
        # On ZeroGPU this forks a worker, and pickles arguments and yields. Elsewhere it changes nothing.
        self._race_on_gpu = spaces.GPU(duration=lambda *_, seconds: seconds)(self._race)

    def watch(self, race: dict[str, Any]) -> Generator[str]:
        """Stream a race to the page.

        `race` has a `prompt`, `settings`, the names of its `servers`, the `id` that `stop` takes, and a
        `conversation`: a secret of the browser's, under which a follow-up finds the KV cache of the turn before it.
        With `pageDefaults`, the page's own lanes and length are the defaults.
        """
        run = str(race.get("id"))[:64]
        log = feed.Log(run)
        yield log.add("")
        try:
            with closing(self._queue(race, feed.live)) as pieces:
                for piece in pieces:
                    if run in self._stopped:
                        return
                    yield log.add(piece)
        except DraftraceError as error:
            yield log.close(feed.line(error=str(error), exhausted=isinstance(error, limits.Exhausted)))
        else:
            yield log.close(feed.line(end=True))

    def stop(self, run: Any) -> None:
        """Stop one of the page's races. This may arrive before the race itself."""
        self._stopped.append(str(run)[:64])

    def race(
        self, prompt: str | list[dict[str, Any]] | dict[str, Any], settings: dict[str, Any] | None = None
    ) -> Generator[dict[str, Any] | None]:
        """Race the decoding methods on a prompt, and return the trace.

        Args:
            prompt: Text, a list of messages, or an OpenAI-style request such as {"messages": [...], "tools": [...]}.
            settings: Such as {"lanes": ["baseline", "pard:k=8"], "thinking": true}. The rest are the preset's.
        """
        yield None  # Gradio can cancel the race only at a yield
        try:
            with closing(self._queue({"prompt": prompt, "settings": settings}, feed.whole)) as pieces:
                trace = ""
                for piece in pieces:
                    trace = piece or trace
                    yield None
        except DraftraceError as error:
            raise gr.Error(
                str(error).replace("--max-new-tokens", "the setting max_new_tokens"), print_exception=False
            ) from None
        yield json.loads(trace)

    def quota_note(self, race: Any) -> str:
        """What one of the page's races needs of a visitor's GPU quota. Empty if it can't run."""
        try:
            return zero_gpu.quota_note(*self._check_budget(self._read(race)), self._loader.engine.machine)
        except DraftraceError:
            return ""

    def _read(self, race: Any) -> _Order:
        """The checks that need no model."""
        if not isinstance(race, dict) or not isinstance(names := race.get("servers", []), list):
            raise DraftraceError("A race must be an object, with a list as its servers.")
        if unknown := [name for name in names if not isinstance(name, str) or name not in self.servers]:
            raise DraftraceError(f"The operator has named no server {unknown[0]!r:.60}.")
        request, settings = Request.of(race.get("prompt", "")), check_settings(race.get("settings"))
        if limits.is_public():
            budget.check_request(request, settings)
        conversation = race.get("conversation")
        cache_key = ("page", conversation[:64]) if isinstance(conversation, str) and conversation else None
        servers = [name for name in self.servers if name in names]
        return _Order(request, settings, servers, cache_key, race.get("pageDefaults") is True)

    def _queue(self, race: Any, view: View) -> Generator[str]:
        """A race that a Space would refuse is refused before the wait, if the models are there to tell."""
        order = self._read(race)
        if limits.is_public() and order.has_local_lanes and self._loader.is_ready:
            self._check_budget(order)
        return in_turn(self._run(order, view))

    def _settings(self, order: _Order) -> dict[str, Any]:
        if not (order.page_defaults and order.has_local_lanes):
            return order.settings
        defaults = page_defaults(self._loader.engine)
        return overlay(defaults, {"lanes": defaults["lanes"][: MAX_LANES - len(order.servers)]}, order.settings)

    def _check_budget(self, order: _Order) -> tuple[int, Settings]:
        """The prompt's length in tokens, and the resolved settings."""
        engine = self._loader.engine
        prompt_ids, settings = engine.check(order.request, **self._settings(order))
        budget.check_race(len(prompt_ids), settings, engine.machine, engine.every_method())
        return len(prompt_ids), settings

    def _run(self, order: _Order, view: View) -> Generator[str]:
        seconds = 0
        if order.has_local_lanes:
            for _ in self._loader.wait():
                yield feed.line(status="Waiting for the models to load")
            if limits.is_public():
                size = self._check_budget(order)
                if limits.on_zero_gpu():
                    seconds = self._reservations.seconds(*size, self._loader.engine.machine)
                    yield feed.line(status="Waiting for a GPU", silent=True)
        try:
            yield from self._race_on_gpu(order, view, seconds=seconds)
        except gr.Error as error:
            raise zero_gpu.refusal(error) from None

    def _race(self, order: _Order, view: View, *, seconds: int) -> Generator[str]:
        """Only a gr.Error keeps its message when it leaves a ZeroGPU worker."""
        try:
            with closing(self._stream(order)) as updates:
                yield from feed.batched(view(self._timed(updates)))
        except DraftraceError as error:
            raise gr.Error(str(error), print_exception=False) from None
        except Exception as error:
            _log.exception("The race failed")
            raise gr.Error(f"The race failed: {first_line(error)}", print_exception=False) from None
        finally:
            self._reservations.note_stopped()

    def _stream(self, order: _Order) -> Generator[Update]:
        request, settings = order.request, self._settings(order)
        if names := order.servers:
            local = self._loader.engine if order.has_local_lanes else None
            yield from ServerEngine([self.servers[name] for name in names], local).stream(request, **settings)
        else:
            with closing(self._loader.engine.stream(request, cache_key=order.cache_key, **settings)) as updates:
                yield from (Update(**update._asdict()) for update in updates)

    def _timed(self, updates: Iterable[Update]) -> Iterator[Update]:
        deadline = monotonic() + (limits.SPACE_RACE_SECONDS if limits.is_public() else math.inf)
        for update in updates:
            self._reservations.note_step(warm=update.status != "Warming up")
            if monotonic() > deadline:
                raise DraftraceError(
                    f"The race was stopped at this Space's limit of {limits.SPACE_RACE_SECONDS // 60} minutes. "
                    "Ask for fewer tokens or lanes."
                )
            yield update


def check_settings(settings: Any) -> dict[str, Any]:
    """Check the names in a client's settings. The values are checked later, together with the preset's.

    They come from JSON, so a lane can only be text that names a registered method, and never code.
    """
    if settings in (None, ""):
        return {}
    if not isinstance(settings, dict):
        raise DraftraceError('The settings must be an object, such as {"max_new_tokens": 64}.')
    if unknown := [name for name in settings if name not in setting_fields()]:
        raise DraftraceError(f"There is no setting called {unknown[0][:60]!r}.")
    return settings

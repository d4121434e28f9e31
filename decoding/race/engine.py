"""Loaded models, ready to race."""

import secrets
import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from decoding import limits
from decoding.errors import DraftraceError, first_line
from decoding.models.checkpoint import DownloadError
from decoding.models.lineup import Lineup
from decoding.models.presets import Preset, choose_preset, open_alternative
from decoding.models.text import Labels, check_prompt, encode_prompt
from decoding.progress import Progress, silent
from decoding.race.calibration import CALIBRATION_SIZES, Costs, measure_costs, suggest_settings
from decoding.race.environment import describe_environment
from decoding.race.lanes import Update, new_lane, run_race
from decoding.runtime import devices
from decoding.runtime.runner import Runner
from decoding.settings import Settings
from decoding.trace.format import Trace, finish

T = TypeVar("T")

# Held for each step of any race, so that no two steps share the hardware or an arena.
_HARDWARE = threading.RLock()


def load(
    preset: str | None = None,
    *,
    target: str | None = None,
    draft: str | None = None,
    pard: str | None = None,
    progress: Progress = silent,
) -> "Engine":
    """Load a preset, your own models (Hub ids or folders), or with neither this machine's default.

    `pard` is a PARD checkpoint or an adapter file. `progress` gets (label, done, total).
    """
    return load_preset(choose_preset(preset, target, draft, pard), progress)


def load_preset(preset: Preset, progress: Progress = silent) -> "Engine":
    try:
        with _explained("Loading"):
            progress("Checking the models", 0, 1)
            devices.use_threads(devices.cores())
            lineup = Lineup.open(preset)
            return Engine(lineup, lineup.load(progress))
    except DownloadError as error:
        if preset.name and (other := open_alternative(preset)):
            raise DraftraceError(f"{error} The preset {other!r} needs no special access.") from error
        raise


class Engine:
    """Made by `load`. Races may be started from any thread, and share nothing but the weights."""

    def __init__(self, lineup: Lineup, runners: dict[str, Runner]) -> None:
        self.lineup, self.runners = lineup, runners
        self._target = lineup.checkpoints["target"]
        self._labels = Labels(self._target.tokenizer)
        self.context_length = min(checkpoint.context_length for checkpoint in lineup.checkpoints.values())
        self._costs: dict[str, Costs] = {}
        self._warm = False

    def race(self, prompt: str, **settings: Any) -> Trace:
        """Run a whole race. `settings` are fields of `Settings`; the rest come from the preset."""
        *_, last = self.stream(prompt, **settings)
        return last.trace

    def stream(self, prompt: str, **settings: Any) -> Generator[Update]:
        """Run a race step by step. Bad input raises here; closing the generator cancels the race."""
        prompt_ids, _ = self.check(prompt, **settings)
        return _exclusively(self._steps(prompt, prompt_ids, settings))

    def check(self, prompt: str, **settings: Any) -> tuple[list[int], Settings]:
        """The prompt's ids and the settings that a race would use, without running a model."""
        resolved = self.settings(**settings)
        check_prompt(prompt)
        ids = encode_prompt(self._target.tokenizer, prompt, raw=resolved.raw)
        if not ids or max(ids) >= self.runners["target"].vocabulary:
            raise DraftraceError(f"The prompt has no tokens, or one that {self._target.name} has no embedding for.")
        if len(ids) > limits.MAX_PROMPT_TOKENS:
            raise DraftraceError(f"The prompt has {len(ids)} tokens; the limit is {limits.MAX_PROMPT_TOKENS}.")
        if len(ids) + resolved.max_new_tokens > self.context_length:
            raise DraftraceError(
                f"The prompt's {len(ids)} tokens and {resolved.max_new_tokens} new ones don't fit "
                f"these models' context of {self.context_length}. Shorten the prompt or the answer."
            )
        return ids, resolved

    def settings(self, **settings: Any) -> Settings:
        """`settings` over the preset's, over the calibration's, less the methods that lack a draft."""
        draft = self.runners.get("draft")
        dedicated = draft is not None and draft.device not in self.runners["target"].devices
        suggested = suggest_settings(self._costs, dedicated=dedicated) if self._costs else {}
        resolved = Settings(**(suggested | self.lineup.preset.settings | settings))
        missing = self.lineup.missing
        if not (methods := [method for method in resolved.methods if method not in missing]):
            raise DraftraceError(missing[resolved.methods[0]])
        return resolved.replace(methods=methods)

    def left_out(self, **settings: Any) -> list[str]:
        """Why each wanted method that lacks a draft won't run."""
        wanted = Settings(**(self.lineup.preset.settings | settings)).methods
        return [reason for method, reason in self.lineup.missing.items() if method in wanted]

    def warm_up(self) -> Generator[None]:
        """Do now what the first race would do first, yielding between steps."""
        return _exclusively(self._warm_up())

    def _steps(self, prompt: str, prompt_ids: list[int], overrides: dict[str, Any]) -> Generator[Update]:
        settings = self.settings(**overrides)
        placeholder = finish(self._new_trace(prompt, prompt_ids, settings))
        for _ in self._warm_up():
            yield Update(placeholder, "Warming up")
        settings = self.settings(**overrides)
        if settings.seed is None and settings.temperature > 0:
            settings = settings.replace(seed=secrets.randbelow(2**31))
        for _ in self.prepare(settings, len(prompt_ids) + settings.max_new_tokens):
            yield Update(placeholder, "Warming up")
        trace = self._new_trace(prompt, prompt_ids, settings)
        trace.environment.notes += self.left_out(**overrides)
        yield from run_race(trace, settings, self.runners, self._labels, self._target.stop_ids)

    def _warm_up(self) -> Generator[None]:
        if self._warm:
            return
        yield from self.prepare(self.settings(), 0)
        if self.lineup.preset.tuning == "calibrated":
            costs: dict[str, Costs] = {}
            yield from measure_costs(self.runners, costs, self.context_length)
            self._costs = costs
        # A few sampled tokens in every lane, so that no clock pays for a first call.
        rehearsal = self.settings(max_new_tokens=3, temperature=1, seed=0)
        for _ in run_race(self._new_trace("", [0], rehearsal), rehearsal, self.runners, self._labels, frozenset()):
            yield
        self._warm = True

    def prepare(self, settings: Settings, length: int) -> Iterator[None]:
        """Ready the runners for every pass that these settings can ask of a text this long."""
        checked = max(settings.speculative_k, settings.pard_k, settings.card_path_limit, *CALIBRATION_SIZES) + 1
        yield from self.runners["target"].prepare(checked, length + checked)
        if "draft" in self.runners:
            tree = settings.card_width * settings.card_depth
            yield from self.runners["draft"].prepare(max(checked, settings.card_width), length + tree)
        if "pard" in self.runners:  # it reads up to K + 1 new tokens, then K - 1 masks
            yield from self.runners["pard"].prepare(2 * settings.pard_k, length + settings.pard_k)

    def _new_trace(self, prompt: str, prompt_ids: list[int], settings: Settings) -> Trace:
        return Trace(
            prompt=prompt,
            prompt_ids=prompt_ids,
            settings=settings.model_dump(mode="json"),
            environment=describe_environment(self.lineup, self.runners, self._costs),
            lanes=[new_lane(method, settings, self.runners) for method in settings.methods],
        )


def _exclusively(steps: Generator[T]) -> Generator[T]:
    """Hold the hardware during each step and never between them: the next may come from another thread."""
    try:
        while True:
            with _HARDWARE, _explained("The race"):
                devices.use_threads(devices.cores())
                try:
                    step = next(steps)
                except StopIteration:
                    return
            yield step
    finally:
        with _HARDWARE:
            steps.close()


@contextmanager
def _explained(what: str) -> Iterator[None]:
    """Whatever a model raises reaches the user as one line, with the original as its cause."""
    try:
        yield
    except DraftraceError:
        raise
    except Exception as error:
        full = isinstance(error, MemoryError) or any(
            sign in str(error) for sign in ("out of memory", "allocate memory")
        )
        advice = "ran out of memory. Try a shorter prompt, a narrower tree or smaller models."
        raise DraftraceError(f"{what} {advice}" if full else f"{what} failed: {first_line(error)}") from error

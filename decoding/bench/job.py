"""Races many prompts. Each finished race is a trace on disk, so a run can resume or be shared out."""

import shutil
import tempfile
from collections.abc import Generator, Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, Self

from filelock import Timeout

from decoding import conversation
from decoding.bench.folder import Folder, digest, jobs_folder
from decoding.bench.migration import take_over
from decoding.bench.prompts import Prompt, read_prompts
from decoding.bench.report import About, Report, list_rows
from decoding.errors import DraftraceError
from decoding.files import check_writable, claim_folder
from decoding.limits import MAX_REPEATS
from decoding.models.presets import Preset, find_preset, preset_names
from decoding.progress import Progress, silent
from decoding.race.engine import Engine
from decoding.runtime.devices import peak_memory
from decoding.settings import Settings


def benchmark(
    engine: Engine,
    prompts: str | Path | Iterable[conversation.Prompt],
    *,
    repeats: int = 1,
    traces: str | Path | None = None,
    progress: Progress = silent,
    **settings: Any,
) -> Report:
    """Race every prompt of a file or a list, and return the report. `settings` are those of `engine.race`.

    With `traces`, a folder, each race is kept there and the same call resumes. A `Drafter` is known there by its name
    alone, so give a changed one a new name or folder. Raises DraftraceError on bad input.
    """
    if isinstance(prompts, str | Path):
        rows = read_prompts(Path(prompts))
    elif isinstance(prompts, Iterable) and not isinstance(prompts, Mapping):
        rows = [Prompt(content, place=f"Prompt {number}") for number, content in enumerate(prompts, 1)]  # type: ignore[arg-type]
    else:
        raise DraftraceError(f"prompts should be a file's path or a list of prompts, not {type(prompts).__name__}.")
    with (
        tempfile.TemporaryDirectory(prefix="draftrace-") as scratch,
        Bench(engine, rows, settings, repeats, Path(traces or scratch)) as bench,
    ):
        for _ in bench.run():
            progress("Racing", bench.done, bench.total)
        return bench.folder.report()


def check_repeats(repeats: int) -> None:
    if not isinstance(repeats, int) or not 1 <= repeats <= MAX_REPEATS:
        raise DraftraceError(f"repeats should be a whole number from 1 to {MAX_REPEATS}, not {repeats!r}.")


def fit_prompts(
    engine: Engine, prompts: list[Prompt], settings: dict[str, Any], *, skip: bool
) -> tuple[list[Prompt], list[str]]:
    """Check every prompt now, so that a bad one can't stop a run hours later.

    Returns those that these models can take and, with `skip`, the place and cause of each other one.
    """
    engine.settings(**settings)
    fit, unfit = [], []
    for prompt in prompts:
        try:
            engine.check(prompt.content, **settings)
            fit.append(prompt)
        except DraftraceError as error:
            unfit.append(f"{prompt.place}: {error}")
    if unfit and not (skip and fit):
        advice = " Mend them, or skip them (--skip-unfit)." if fit else ""
        count = f"{len(unfit)} of {len(prompts)} prompts can't be raced, and none is ever cut.{advice}"
        raise DraftraceError("\n".join([count, *list_rows(unfit)]))
    if not fit:
        raise DraftraceError("There are no prompts to race.")
    return fit, unfit


class Bench:
    """A job, to use in a `with` block: no other can start in its folder until that ends.

    Traces go to `folder`. Without one they go to a folder named after the job, which the caller removes once it has
    no more use for them: until then, the same job resumes there. `shard` is (this process, how many there are), and
    the others may enter once the first has settled.
    """

    def __init__(
        self,
        engine: Engine,
        prompts: list[Prompt],
        settings: dict[str, Any],
        repeats: int = 1,
        folder: Path | None = None,
        *,
        about: About | None = None,
        skip: bool = False,
        shard: tuple[int, int] = (0, 1),
    ) -> None:
        check_repeats(repeats)
        self._prompts, unfit = fit_prompts(engine, prompts, settings, skip=skip)
        self._engine, self._shard, self._settings = engine, shard, settings
        self._given = Settings(**settings).model_dump(mode="json", include=set(settings))
        self._job = {
            "models": engine.lineup.preset.model_dump(include={"target", "draft", "pard"}),
            "model files": engine.lineup.fingerprint,
            "prompts": digest([prompt.content for prompt in self._prompts]),
            "settings": engine.lineup.preset.settings | self._given,
        }
        self.folder = Folder(folder or jobs_folder() / digest(self._job))
        # A repeat follows the whole file, so that drift in the machine shows as spread.
        self._races = [(index + 1, repeat + 1) for repeat in range(repeats) for index in range(len(self._prompts))]
        about = about or About()
        self.about = about.model_copy(
            update={
                "categories": [prompt.category for prompt in self._prompts],
                "repeats": repeats,
                "arguments": about.arguments + _model_arguments(engine.lineup.preset),
                "named": list(engine.preset.settings | self._given),
                "skipped": about.skipped + unfit,
                "vocabularies": {role: runner.vocabulary for role, runner in engine.runners.items()},
            }
        )
        self.total = self.done = 0
        self.opening = ""  # what it resumes, or why it doesn't

    def __enter__(self) -> Self:
        try:
            if self._shard[0] == 0:
                self._claim()
        except BaseException:
            self.folder.lock.release()
            raise
        finished = self.folder.finished()
        self.total, self.done = len(finished.union(self._races)), len(finished)
        return self

    def __exit__(self, *_: object) -> None:
        self.folder.lock.release()

    def settle(self) -> Generator[None]:
        """Fix the settings. The pass costs may be measured again between runs, and one result must have one set."""
        if not self.folder.read(".settings"):
            yield from self._engine.warm_up()
            self.folder.write(".settings", self._engine.settings(**self._settings).model_dump(mode="json"))

    def run(self) -> Generator[None]:
        """Run this shard's unfinished races, yielding after every round. Closing it loses only the race under way."""
        yield from self.settle()
        settings = self.folder.read(".settings")
        if settings.get("lanes"):  # a file holds only a drafter's name
            drafters = {
                lane.name: lane for lane in self._engine.settings(**self._settings).lanes if not isinstance(lane, str)
            }
            settings["lanes"] = [drafters.get(lane, lane) for lane in settings["lanes"]]
        for race in self._races[self._shard[0] :: self._shard[1]]:
            if (path := self.folder.trace_path(race)).exists():
                continue
            with closing(self._engine.stream(self._prompts[race[0] - 1].content, **settings)) as updates:
                for update in updates:  # noqa: B007
                    yield
            devices = {device for runner in self._engine.runners.values() for device in runner.devices}
            update.trace.environment.peak_memory_bytes = peak_memory(devices)
            update.trace.save(path)
            self.done = len(self.folder.finished())
            yield

    def remove(self) -> None:
        shutil.rmtree(self.folder.path, ignore_errors=True)

    def _claim(self) -> None:
        check_writable(self.folder.path / ".job")
        try:
            self.folder.path.mkdir(parents=True, exist_ok=True)
            self.folder.lock.acquire()
            take_over(self.folder, self._job, self._engine.lineup.preset, self._given)
        except Timeout:
            raise DraftraceError(
                f"This benchmark is running already, in {self.folder.path}. Wait for it, or stop it first."
            ) from None
        except OSError as error:
            raise DraftraceError(f"Can't write {self.folder.path}: {error.strerror or error}.") from error
        claim_folder(self.folder.path, self._job)
        self.opening = self._describe_start()
        self.about.races = len(self.folder.finished().union(self._races))
        self.folder.write(".about", self.about.model_dump())

    def _describe_start(self) -> str:
        if not (finished := self.folder.finished()):
            return self._describe_near_miss()
        total, before, now = len(finished.union(self._races)), self.folder.about.repeats, self.about.repeats
        text = f"Resuming: {len(finished)} of {total} races are in {self.folder.path} already."
        if before not in (0, now):
            text += f" Repeats were {before} and are now {now}."
        if beyond := total - len(self._races):
            text += f" {beyond} finished {'race' if beyond == 1 else 'races'} of later repeats will stay in the report."
        return text

    def _describe_near_miss(self) -> str:
        """Someone who meant to resume should hear why these prompts start again."""
        for other in (Folder(path.parent) for path in sorted(jobs_folder().glob("*/.job"))):
            try:
                job = other.read(".job")
            except DraftraceError:
                continue
            unfinished = other.path.name == digest(job) and other.finished()
            changed = [part for part, value in self._job.items() if digest(job.get(part, value)) != digest(value)]
            if unfinished and changed and "prompts" not in changed:
                return f"Starting anew: the unfinished run of these prompts in {other.path} had other {changed[0]}."
        return ""


def _model_arguments(preset: Preset) -> list[str]:
    """The flags that load these models again."""
    named = find_preset(preset.name) if preset.name and preset.name in preset_names() else None
    models = preset.model_dump(include={"target", "draft", "pard"}, exclude_none=True)
    flags = [[f"--{role}", model] for role, model in models.items() if model != getattr(named, role, None)]
    return [word for flag in [["--preset", str(preset.name)] * bool(named), *flags] for word in flag]

"""Races every prompt of a file. Each finished race is a trace on disk, so a run can resume or be shared out."""

import hashlib
import json
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import Any

from decoding.bench.prompts import Prompt
from decoding.bench.report import Report, Run
from decoding.errors import DraftraceError
from decoding.files import claim_folder, home, parse_json, write_text
from decoding.limits import MAX_REPEATS
from decoding.race.engine import Engine
from decoding.runtime.devices import peak_memory
from decoding.trace.format import Trace


class Bench:
    """Making one checks every prompt, so that a bad one can't stop the run hours later.

    Traces go to `folder`. Without one they go to a folder named after the job, which the caller
    removes once it has no more use for them: until then, the same job resumes there.
    """

    def __init__(
        self,
        engine: Engine,
        prompts: list[Prompt],
        settings: dict[str, Any],
        repeats: int = 1,
        folder: Path | None = None,
    ) -> None:
        check_repeats(repeats)
        engine.settings(**settings)
        for prompt in prompts:
            try:
                engine.check(prompt.text, **settings)
            except DraftraceError as error:
                raise DraftraceError(f"{prompt.place}: {error}") from None
        self._engine, self._prompts, self._settings = engine, prompts, settings
        job = {
            "models": engine.lineup.preset.model_dump(include={"target", "draft", "pard"}),
            "prompts": _digest([prompt.text for prompt in prompts]),
            "settings": engine.lineup.preset.settings | settings,
        }
        self.folder = folder or home() / "bench" / _digest(job)
        claim_folder(self.folder, job)
        # A repeat follows the whole file, so that drift in the machine shows as spread.
        self._races = [(index, repeat) for repeat in range(repeats) for index in range(len(prompts))]
        self.total, self.done = len(self._races), self._count_done()

    def settle(self) -> Generator[None]:
        """Fix the settings. Calibration may differ between runs, and one result must have one set."""
        path = self.folder / ".settings"
        if not path.exists():
            yield from self._engine.warm_up()
            write_text(path, self._engine.settings(**self._settings).model_dump_json())

    def run(self, shard: int = 0, shards: int = 1) -> Generator[None]:
        """Run this shard's unfinished races, yielding after every round. Closing it loses only the race under way."""
        yield from self.settle()
        settings = parse_json((self.folder / ".settings").read_bytes(), str(self.folder / ".settings"))
        for index, repeat in self._races[shard::shards]:
            if (path := self._path(index, repeat)).exists():
                continue
            with closing(self._engine.stream(self._prompts[index].text, **settings)) as updates:
                for update in updates:  # noqa: B007
                    yield
            devices = {device for runner in self._engine.runners.values() for device in runner.devices}
            update.trace.environment.peak_memory_bytes = peak_memory(devices)
            update.trace.save(path)
            self.done = self._count_done()
            yield

    def report(self) -> Report:
        """Of the races finished so far."""
        paths = {race: self._path(*race) for race in sorted(self._races)}
        return Report(
            [
                Run.of(Trace.load(path), index + 1, repeat + 1, self._prompts[index].category, path)
                for (index, repeat), path in paths.items()
                if path.exists()
            ]
        )

    def _count_done(self) -> int:
        return sum(self._path(*race).exists() for race in self._races)

    def _path(self, index: int, repeat: int) -> Path:
        return self.folder / f"prompt-{index + 1:04d}-repeat-{repeat + 1}.json"


def check_repeats(repeats: int) -> None:
    if not isinstance(repeats, int) or not 1 <= repeats <= MAX_REPEATS:
        raise DraftraceError(f"repeats should be a whole number from 1 to {MAX_REPEATS}, not {repeats!r}.")


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]

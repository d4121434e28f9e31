"""A benchmark on disk. Its report follows from the folder alone.

prompt-0001-repeat-1.json   a trace for each finished race
.job                        the models, prompts and settings that were asked for
.settings                   every setting, as the first race had it
.about                      the categories, and what else a report says
"""

import contextlib
import hashlib
import json
import re
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import ValidationError

from decoding.bench.prompts import Prompt
from decoding.bench.report import About, Report
from decoding.bench.runs import Run
from decoding.errors import DraftraceError
from decoding.files import home, parse_json, read_bytes, write_text
from decoding.options import explain
from decoding.trace.format import Trace

Race = tuple[int, int]  # the prompt's number and the repeat, both from 1

_TRACE_NAME = re.compile(r"prompt-(\d+)-repeat-(\d+)\.json")


def jobs_folder() -> Path:
    """Where a job goes that was given no folder."""
    return home() / "bench"


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._runs: dict[Race, Run] = {}
        # Held by the job that runs here. Gradio runs a generator's steps on any thread.
        self.lock = FileLock(path / ".lock", timeout=0, thread_local=False)

    def wait_until_idle(self, seconds: float) -> None:
        with contextlib.suppress(Timeout, OSError), self.lock.acquire(timeout=seconds):
            pass

    def trace_path(self, race: Race) -> Path:
        return self.path / f"prompt-{race[0]:04d}-repeat-{race[1]}.json"

    def finished(self) -> set[Race]:
        names = (_TRACE_NAME.fullmatch(path.name) for path in self.path.glob("prompt-*.json"))
        return {(int(name[1]), int(name[2])) for name in names if name}

    def read(self, name: str) -> dict[str, Any]:
        """One of the folder's own files; empty if it isn't there."""
        path = self.path / name
        value = parse_json(read_bytes(path), str(path)) if path.exists() else {}
        if not isinstance(value, dict):
            raise DraftraceError(f"{path} is damaged. Remove its folder, or choose another.")
        return value

    def write(self, name: str, value: dict[str, Any]) -> None:
        write_text(self.path / name, json.dumps(value, indent=2))

    @property
    def about(self) -> About:
        try:
            return About.model_validate(self.read(".about"))
        except ValidationError as error:
            raise DraftraceError(f"{self.path / '.about'} is damaged: {explain(error)}") from None

    def report(self) -> Report:
        """Of every race finished so far. Each trace is read once."""
        about, races = self.about, sorted(self.finished())
        if not races:
            raise DraftraceError(f"{self.path} holds no finished race.")
        categories = dict(enumerate(about.categories, 1))
        for race in races:
            if race not in self._runs:
                path = self.trace_path(race)
                self._runs[race] = Run.of(Trace.load(path), *race, categories.get(race[0], Prompt.category), path)
                if list(self._runs[race].lanes) != list(self._runs[races[0]].lanes):
                    raise DraftraceError(f"{path} has other lanes than the traces before it.")
        return Report([self._runs[race] for race in races], about)

"""A benchmark's results: by method and category, and as CSV."""

import csv
import io
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from decoding.trace.format import Trace
from decoding.trace.metrics import accepted_by_position, share
from decoding.trace.records import Summary

_COLUMNS = (
    "tokens", "seconds", "tokens_per_second", "speedup", "target_passes", "tokens_per_pass",
    "acceptance", "hit_rate", "prompt_seconds", "identical",
)  # fmt: skip


@dataclass(frozen=True)
class Run:
    """What a report needs of one trace. The trace itself stays on disk, at `path`."""

    number: int  # the prompt's place in its file, from 1
    repeat: int
    category: str
    prompt: str
    path: Path
    peak_memory_bytes: int
    summaries: dict[str, Summary]
    accepted: dict[str, list[list[bool]]]

    @classmethod
    def of(cls, trace: Trace, number: int, repeat: int, category: str, path: Path) -> "Run":
        summaries = {lane.id: lane.summary for lane in trace.lanes if lane.summary}
        accepted = {lane.id: accepted_by_position(lane.rounds) for lane in trace.lanes}
        peak = trace.environment.peak_memory_bytes or 0
        return cls(number, repeat, category, trace.prompt, path, peak, summaries, accepted)


@dataclass(frozen=True)
class Result:
    """One method over some runs. Rates are totals over totals; the spread is over single races."""

    method: str
    category: str | None  # None: every prompt
    races: int
    tokens_per_second: float
    speedup: float | None
    spread: tuple[float, float, float] | None  # the least, median and greatest speed-up
    tokens_per_pass: float
    acceptance: float | None
    acceptance_by_position: list[float]
    hit_rate: float | None
    identical: int | None  # races whose ids equal the baseline's


@dataclass(frozen=True)
class Report:
    runs: list[Run]

    @property
    def peak_memory_bytes(self) -> int:
        return max((run.peak_memory_bytes for run in self.runs), default=0)

    def results(self) -> list[Result]:
        """Each method over all prompts, then by category if there are several."""
        categories = sorted({run.category for run in self.runs})
        methods = list(self.runs[0].summaries) if self.runs else []
        return [
            self._result(method, category)
            for category in [None, *categories * (len(categories) > 1)]
            for method in methods
        ]

    def to_csv(self) -> str:
        """One row for each lane of each race, with a byte-order mark so that spreadsheets read it as UTF-8."""
        out = io.StringIO()
        writer = csv.writer(out)
        writer.writerow(["prompt_number", "repeat", "category", "method", *_COLUMNS, "peak_memory_bytes", "prompt"])
        for run in self.runs:
            for method, summary in run.summaries.items():
                figures = [getattr(summary, column) for column in _COLUMNS]
                figures = [round(value, 6) if isinstance(value, float) else value for value in figures]
                lead = [run.number, run.repeat, _inert(run.category), method]
                writer.writerow([*lead, *figures, run.peak_memory_bytes, _inert(run.prompt)])
        return "\ufeff" + out.getvalue()

    def _result(self, method: str, category: str | None) -> Result:
        runs = [run for run in self.runs if category in (None, run.category)]
        lanes = [run.summaries[method] for run in runs]
        baselines = [run.summaries["baseline"] for run in runs if "baseline" in run.summaries]
        speedups = [lane.speedup for lane in lanes if lane.speedup is not None]
        by_run = zip_longest(*(run.accepted[method] for run in runs), fillvalue=list[bool]())
        positions = [[accepted for outcomes in position for accepted in outcomes] for position in by_run]
        passes = sum(lane.target_passes for lane in lanes)
        hits = [lane.hit_rate * lane.target_passes for lane in lanes if lane.hit_rate is not None]
        return Result(
            method=method,
            category=category,
            races=len(runs),
            tokens_per_second=_rate(lanes),
            speedup=_rate(lanes) / _rate(baselines) if baselines else None,
            spread=(min(speedups), statistics.median(speedups), max(speedups)) if speedups else None,
            tokens_per_pass=sum(lane.tokens for lane in lanes) / passes,
            acceptance=share([accepted for position in positions for accepted in position]),
            acceptance_by_position=[sum(position) / len(position) for position in positions],
            hit_rate=sum(hits) / passes if hits else None,
            identical=sum(lane.identical is True for lane in lanes) if baselines else None,
        )


def _rate(lanes: Iterable[Summary]) -> float:
    tokens, seconds = zip(*((lane.tokens, lane.seconds) for lane in lanes), strict=True)
    return float(sum(tokens) / sum(seconds))


def _inert(text: str) -> str:
    """Text that a spreadsheet won't take for a formula."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text

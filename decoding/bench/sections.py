"""A report's words and tables. The terminal, the HTML file and the Compare tab all show these."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from decoding.bench.curve import Curve
from decoding.bench.projection import LOADS, Projection
from decoding.bench.ranking import Ratio
from decoding.bench.report import Percentiles, Report, Result, list_rows
from decoding.methods import METHODS
from decoding.settings import Settings

_NONE = "–"
_ROLES = {"target": "Target", "draft": "Draft", "pard": "PARD draft"}


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: list[list[str]]
    colours: list[int] = field(default_factory=list)  # of each row's lane, where rows are lanes
    note: str = ""


def speed_table(report: Report, category: str | None = None) -> Table:
    columns: dict[str, Callable[[Result], str]] = {
        "Tokens/s": lambda row: f"{row.tokens_per_second:.2f}",
        "Speed-up": lambda row: _times(row.speedup),
        "95% interval": lambda row: _interval(row.speedup),
        "Least, median, greatest": lambda row: " ".join(f"{speedup:.2f}" for speedup in row.spread or ()) or _NONE,
        "Tokens/pass": lambda row: f"{row.tokens_per_pass:.2f}",
        "Acceptance": lambda row: _percent(row.acceptance),
        "Hits": lambda row: _percent(row.hit_rate),
        "Identical": lambda row: _NONE if row.identical is None else f"{row.identical} of {row.races}",
    }
    return _by_lane(report, "All prompts" if category is None else category, columns, category)


def wait_table(report: Report) -> Table:
    columns: dict[str, Callable[[Result], str]] = {
        "First token, median": lambda row: _wait(row.first_token_seconds, 0),
        "First token, 95th": lambda row: _wait(row.first_token_seconds, 1),
        "Per token, median": lambda row: _wait(row.seconds_per_token, 0),
        "Per token, 95th": lambda row: _wait(row.seconds_per_token, 1),
        "Decoding speed-up": lambda row: _times(row.speedup),
        "End-to-end speed-up": lambda row: _times(row.end_to_end),
        "95% interval": lambda row: _interval(row.end_to_end),
    }
    note = "The first token and end to end count the target's and the draft's reading of the prompt."
    return _by_lane(report, "What a user waits for", columns, None, note)


def curve_table(curves: list[Curve]) -> Table:
    rows = [
        [
            curve.lane.label,
            str(point.k),
            f"{point.measured:.2f}×",
            f"{point.replayed:.2f}×",
            f"{point.error:+.1%}" + " (fitted on)" * (point.lane == curve.lane.id),
            f"{curve.best_k} ({curve.speedups[curve.best_k]:.2f}×)",
        ]
        for curve in curves
        for point in curve.points
    ]
    colours = [curve.lane.colour for curve in curves for _ in curve.points]
    note = (
        "Each curve replays one lane's guesses in rounds of another length, at the measured cost of each pass. "
        "Race a K before you rely on it, above all one larger than was raced."
    )
    return Table("Speed-up against K", ["Curve of", "K", "Raced", "Curve", "Error", "Peaks at K"], rows, colours, note)


def load_table(projections: list[Projection]) -> Table:
    def cell(projection: Projection, hardware: str) -> str:
        if hardware not in projection.speedups:
            return _NONE
        load = projection.stops_paying(hardware)
        return f"over {LOADS[-1]}" if load is None else "never pays" if load == LOADS[0] else f"about {load}"

    hardware = list(dict.fromkeys(name for projection in projections for name in projection.speedups))
    rows = [[projection.lane.label, *(cell(projection, name) for name in hardware)] for projection in projections]
    title = "Projected: the concurrent requests at which speculation stops paying"
    return Table(title, ["Lane", *hardware], rows, [projection.lane.colour for projection in projections])


def category_verdicts(report: Report) -> list[tuple[str, str]]:
    return [
        (" ".join(name.split()), f"{part.verdict.headline} {part.verdict.brief}")
        for name, part in report.by_category.items()
    ]


def setup_facts(report: Report) -> list[tuple[str, str]]:
    """The models, the machine and the settings."""
    first, about = report.runs[0], report.about
    environment, facts = first.environment, []
    for role, model in environment.models.items():
        name = f"{model.id} with the adapter {model.adapter}" if model.adapter else model.id
        details = [model.revision and f"revision {model.revision[:10]}", model.device, f"{model.kernel} kernel"]
        facts.append((_ROLES.get(role, role), f"{name} ({', '.join(filter(None, details))})"))
    hardware = " and ".join(dict.fromkeys(run.environment.hardware for run in report.runs))
    facts.append(("Machine", f"{hardware}; peak memory {report.peak_memory_bytes / 1e9:.1f} GB"))
    facts.append(("Software", ", ".join(f"{name} {version}" for name, version in environment.versions.items())))
    races = f"{len(report.runs)} of {about.races}" if about.races > len(report.runs) else str(len(report.runs))
    source = f" from {about.source}" if about.source else ""
    races += " race" if races == "1" else " races"
    facts.append(("Prompts", f"{report.decoding.prompts}{source}, in {races} on {environment.created[:10]}"))
    facts.append(("Settings", f"{_pairs(_shared_settings(report))} ({environment.tuning})"))
    for lane in report.lanes:
        if lane.options or lane.draft_int8:
            facts.append((lane.label, _pairs(lane.options | ({"int8": True} if lane.draft_int8 else {}))))
    return facts


def notes(report: Report) -> list[str]:
    """What a reader should know beside the figures."""
    found = list(dict.fromkeys(note for run in report.runs for note in run.environment.notes))
    for result in report.results()[: len(report.lanes)]:
        if result.identical is not None and (differing := result.races - result.identical):
            found.append(f"{result.label}'s text differs from the baseline's in {differing} of {result.races} races.")
    return found + [f"Skipped: {row}" for row in list_rows(report.about.skipped)]


def command(report: Report) -> str:
    """The command that races the same again, with the options that a preset or the calibration chose."""
    settings, about = report.runs[0].settings, report.about
    words = ["draftrace", "bench", *about.arguments, *["--repeats", str(about.repeats)] * (about.repeats > 1)]
    lanes = [lane for lane in report.lanes if lane.method in METHODS]
    if settings.get("lanes"):
        words += [word for lane in lanes for word in ("--lane", lane.id.partition("#")[0])]
    else:
        words += ["--methods", ",".join(lane.method for lane in lanes)]
    names = [f"{lane.method}_{option}" for lane in lanes for option in lane.options]
    options = {name: settings[name] for name in names if name in settings}
    for name, value in (_shared_settings(report) | options).items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            words += [f"--{flag}={value}"] if str(value).startswith("-") else [f"--{flag}", str(value)]
    own = [lane.label for lane in report.lanes if lane.method not in METHODS]
    return shlex.join(words) + f"  # and from Python: {', '.join(own)}" * bool(own)


def _shared_settings(report: Report) -> dict[str, Any]:
    """Those that every lane has, less the defaults that nobody named. A seed drawn for each race is no setting."""
    settings, named = report.runs[0].settings, {*report.about.named, "max_new_tokens", "temperature"}
    drawn = "seed" not in named and (
        len(report.runs) == 1 or report.runs[1].settings.get("seed") != settings.get("seed")
    )
    return {
        name: settings[name]
        for name, setting in Settings.model_fields.items()
        if name not in ("methods", "lanes", *["seed"] * drawn) and settings.get(name) is not None
        if name in named or settings[name] != setting.default
    }


def _by_lane(
    report: Report, title: str, columns: dict[str, Callable[[Result], str]], category: str | None, note: str = ""
) -> Table:
    results = [result for result in report.results() if result.category == category]
    rows = [[result.label, *(cell(result) for cell in columns.values())] for result in results]
    return Table(title, ["Lane", *columns], rows, [lane.colour for lane in report.lanes], note)


def _pairs(values: dict[str, Any]) -> str:
    return ", ".join(
        f"{name}={str(value).lower() if isinstance(value, bool) else value}" for name, value in values.items()
    )


def _times(ratio: Ratio | None) -> str:
    return f"{ratio.value:.2f}×" if ratio else _NONE


def _interval(ratio: Ratio | None) -> str:
    low, high = (ratio and ratio.interval) or (0, 0)
    return f"{low:.2f} to {high:.2f}" if high - low > 1e-6 else _NONE


def _percent(share: float | None) -> str:
    return _NONE if share is None else f"{share:.0%}"


def _wait(percentiles: Percentiles | None, which: int) -> str:
    if percentiles is None:
        return _NONE
    seconds = percentiles[which]
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"

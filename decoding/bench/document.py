"""The whole report as data for assets/report/view.js to draw, and as one HTML file that needs no network."""

import base64
import gzip
import json
from dataclasses import asdict
from typing import Any

from plotly.graph_objects import Figure
from plotly.offline import get_plotlyjs

from decoding.bench import charts, sections
from decoding.bench.curve import curves
from decoding.bench.projection import ASSUMPTIONS, projections
from decoding.bench.report import Report
from decoding.bench.runs import LaneRun, Run
from decoding.bench.serving import advise
from decoding.files import ASSETS, read_bytes
from decoding.trace.palette import PALETTE
from decoding.trace.records import Lane
from decoding.trace.standalone import player_scripts

REPORT_ASSETS = ASSETS / "report"
EXAMPLE = REPORT_ASSETS / "example.json"

_PROMPT_CHARACTERS = 160  # shown in the list of races

Block = dict[str, Any]  # assets/report/types.d.ts lists the kinds


def report_html(report: Report) -> str:
    def asset(name: str) -> str:
        return (REPORT_ASSETS / name).read_text(encoding="utf-8")

    parts = [
        f"<style>{asset('report.css')}</style>{player_scripts(plots=False)}<script>{get_plotlyjs()}</script>",
        report_json(report).replace("<", "\\u003c"),  # so that no text can close its script element
        asset("charts.js") + asset("view.js"),
        "",
    ]
    return "".join(piece + part for piece, part in zip(asset("report.html").split("{{}}"), parts, strict=True))


def report_json(report: Report, *, replays: bool = True) -> str:
    """Without `replays` it leaves out the best and the worst race, which are most of its size."""
    verdict, environment = report.verdict, report.runs[0].environment
    colours = {lane.id: lane.colour for lane in report.lanes}
    document = {
        "subject": f"{environment.models['target'].id} on {environment.hardware}",
        "progress": f"So far: {len(report.runs)} of {report.about.races} races"
        * (len(report.runs) < report.about.races),
        "verdict": asdict(verdict) | {"colours": [colours[lane] for lane in verdict.leaders]},
        "figures": _figures(report),
        "categories": [
            {"name": name, "headline": part.verdict.headline, "evidence": part.verdict.brief}
            for name, part in report.by_category.items()
        ],
        "sections": [{"title": title, "blocks": blocks} for title, blocks in _sections(report).items() if blocks],
        "replays": _replays(report) if replays else [],
        "races": {
            "columns": ["Prompt", "Category", "Repeat", *(lane.label for lane in report.lanes)],
            "rows": [_race(run) for run in report.runs],
        },
        "palette": [colour._asdict() for colour in PALETTE],
    }
    return json.dumps(document, ensure_ascii=False, separators=(",", ":"))


def _sections(report: Report) -> dict[str, list[Block]]:
    advice, fitted, projected, notes = advise(report), curves(report), projections(report), sections.notes(report)
    by_category = [_table(sections.speed_table(report, category), titled=True) for category in report.by_category]
    speed = [charts.speed_chart(report), *filter(lambda figure: figure.data, [charts.acceptance_chart(report)])]
    recipes = [
        {"title": f"{recipe.engine} {recipe.version}", "text": recipe.command, "note": " ".join(recipe.notes)}
        for recipe in advice.recipes
    ]
    return {
        "What was raced": [
            {"kind": "facts", "facts": sections.setup_facts(report)},
            *[{"kind": "list", "items": notes}] * bool(notes),
            {"kind": "code", "title": "To reproduce it", "text": sections.command(report), "note": ""},
        ],
        "Speed": [
            _charts(speed),
            _table(sections.speed_table(report)),
            *[{"kind": "more", "title": "By category", "blocks": by_category}] * bool(by_category),
        ],
        "What a user waits for": [_charts([charts.wait_chart(report)]), _table(sections.wait_table(report))],
        "How many guesses": [_beside(charts.curve_chart(fitted), sections.curve_table(fitted))] if fitted else [],
        "Under load: a projection": [
            _beside(charts.load_chart(projected[0]), sections.load_table(projected), titled=True),
            {"kind": "list", "items": ASSUMPTIONS},
        ]
        if projected
        else [],
        "What to run in production": [
            {"kind": "text", "text": advice.summary},
            *({"kind": "code"} | recipe for recipe in recipes),
        ],
    }


def _table(table: sections.Table, *, titled: bool = False) -> Block:
    return {"kind": "table", "titled": titled} | asdict(table)


def _charts(figures: list[Figure]) -> Block:
    return {"kind": "row", "blocks": [{"kind": "chart", "figure": json.loads(figure.to_json())} for figure in figures]}


def _beside(figure: Figure, table: sections.Table, *, titled: bool = False) -> Block:
    return {"kind": "row", "blocks": [*_charts([figure])["blocks"], _table(table, titled=titled)]}


def _contender(report: Report) -> Lane:
    """The fastest lane that speculates, if any does."""
    return max(report.lanes, key=lambda lane: (not lane.baseline, report.decoding.rates[lane.id]))


def _figures(report: Report) -> list[dict[str, str]]:
    """The contender's row of the waits, beside the baseline's."""
    lane, table = _contender(report), sections.wait_table(report)
    if not report.baseline or lane.baseline:
        return []
    rows = {
        one.id: dict(zip(table.columns, row, strict=True)) for one, row in zip(report.lanes, table.rows, strict=True)
    }
    own, plain = rows[lane.id], rows[report.baseline]
    rates = {id_: f"{rate:.1f}" for id_, rate in report.decoding.rates.items()}
    figures = [
        (
            f"{lane.label}, decoding",
            own["Decoding speed-up"],
            f"{rates[lane.id]} tokens/s against {rates[report.baseline]}",
        ),
        ("End to end", own["End-to-end speed-up"], "with the prompt's reading"),
        *((name, own[name], f"baseline {plain[name]}") for name in ("First token, median", "Per token, median")),
    ]
    return [{"label": label, "value": value, "detail": detail} for label, value, detail in figures]


def _replays(report: Report) -> list[dict[str, Any]]:
    """The contender's best and worst race, each as its trace in gzip and base64."""
    lane = _contender(report)
    runs = sorted((run for run in report.runs if run.path), key=lambda run: _score(run.lanes[lane.id]))
    chosen = zip(("Best prompt", "Worst prompt"), runs[-1:] + runs[:-1][:1], strict=False)
    return [
        {
            "title": title,
            "detail": f"{lane.label}, {_speed(run.lanes[lane.id])}",
            "prompt": run.prompt[:_PROMPT_CHARACTERS],
            "lanes": list(dict.fromkeys(filter(None, [lane.id, report.baseline]))) if report.baseline else None,
            "trace": base64.b64encode(gzip.compress(read_bytes(run.path), mtime=0)).decode(),
        }
        for title, run in chosen
        if run.path
    ]


def _race(run: Run) -> dict[str, Any]:
    speeds = [_speed(lane) + ", differs" * (lane.summary.identical is False) for lane in run.lanes.values()]
    return {
        "title": f"Prompt {run.number}, repeat {run.repeat}",
        "file": run.path and run.path.name,
        "cells": [run.prompt[:_PROMPT_CHARACTERS], run.category[:_PROMPT_CHARACTERS], str(run.repeat), *speeds],
    }


def _score(lane: LaneRun) -> float:
    return (not lane.lane.baseline and lane.summary.speedup) or lane.summary.tokens_per_second


def _speed(lane: LaneRun) -> str:
    relative = lane.summary.speedup is not None and not lane.lane.baseline
    return f"{_score(lane):.2f}×" if relative else f"{_score(lane):.1f} tokens/s"

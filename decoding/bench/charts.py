"""Plotly charts of a benchmark."""

import html

import plotly.graph_objects as go

from decoding.bench.report import Report
from decoding.settings import NAMES

# The player's hues, at a lightness that suits both its themes.
_COLOURS = {"baseline": "#7b8494", "speculative": "#1597a3", "pard": "#3d7be8", "card": "#b94fc9"}


def charts(report: Report) -> list[go.Figure]:
    """Speed by category, with the range over single races; and acceptance by draft position."""
    results = report.results()
    speed, acceptance = go.Figure(), go.Figure()
    relative = all(result.spread for result in results)
    for overall in (result for result in results if result.category is None):
        rows = [result for result in results if result.method == overall.method]
        style = {"name": NAMES[overall.method], "marker_color": _COLOURS[overall.method]}
        speed.add_bar(
            x=["all prompts" if row.category is None else html.escape(row.category, quote=False) for row in rows],
            y=[row.speedup if relative else row.tokens_per_second for row in rows],
            error_y={
                "array": [row.spread[2] - row.speedup for row in rows if row.spread and row.speedup],
                "arrayminus": [row.speedup - row.spread[0] for row in rows if row.spread and row.speedup],
                "color": _COLOURS["baseline"],
                "thickness": 1,
            },
            **style,
        )
        if shares := overall.acceptance_by_position:
            acceptance.add_scatter(x=list(range(1, len(shares) + 1)), y=shares, mode="lines+markers", **style)
    title = "Speed-up over the baseline, with the range of single races" if relative else "Tokens per second"
    speed.update_layout(title=title, xaxis_type="category", template="plotly_white")
    acceptance.update_layout(
        title="Acceptance by draft position",
        xaxis={"title": "draft position", "dtick": 1},
        yaxis={"tickformat": ".0%", "range": [0, 1.02]},
        template="plotly_white",
    )
    return [speed, acceptance]


def charts_page(report: Report) -> str:
    """The charts as one HTML file that needs no network."""
    parts = [figure.to_html(full_html=False, include_plotlyjs=not index) for index, figure in enumerate(charts(report))]
    return f'<!doctype html><html lang="en"><meta charset="utf-8"><title>Draftrace bench</title>{"".join(parts)}</html>'

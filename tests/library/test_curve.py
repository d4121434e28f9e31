"""The curve against K and the projection under load, on simulated races."""

from dataclasses import replace
from statistics import fmean

import pytest

from decoding.bench.curve import curves, fit
from decoding.bench.projection import GPUS, HERE, LOADS, projections
from decoding.bench.report import Report
from tests.simulated import draft_seconds, guessing, target_seconds


@pytest.mark.parametrize("method", ["speculative", "pard"])
def test_the_curve_meets_races_that_it_was_not_fitted_on(method):
    report = guessing(["baseline", *(f"{method}:k={k}" for k in (4, 1, 2, 7, 12))])
    curve = fit(report, report.lanes[1])
    assert [point.k for point in curve.points] == [4, 1, 2, 7, 12]
    assert abs(curve.points[0].error) < 0.01 and max(abs(point.error) for point in curve.points) < 0.06
    assert max(point.measured for point in curve.points) > 1.3 * min(point.measured for point in curve.points)
    alone = Report([replace(run, lanes=dict(list(run.lanes.items())[:2])) for run in report.runs])
    assert fit(alone, alone.lanes[1]).speedups == curve.speedups


def test_lanes_that_differ_in_k_alone_share_a_curve():
    lanes = ["baseline", "pard:k=2", "pard:k=5", "pard:k=3,confidence=0.5", "card"]
    found = curves(guessing(lanes, prompts=1))
    assert [(curve.lane.id, len(curve.points)) for curve in found] == [(lanes[2], 2), (lanes[3], 1)]
    assert curves(guessing(lanes[1:], prompts=1)) == []


def test_speculation_stops_paying_where_passes_are_bound_by_arithmetic():
    report = guessing(["baseline", "speculative:k=4"])
    (projection,) = projections(report)
    result = report.results()[1]
    assert projection.speedups[HERE][0] == pytest.approx(result.speedup.value, rel=0.02)
    # A GPU's pass is free up to its ridge, so the gain is gone once the checked tokens cost what a round delivers.
    guesses = fmean(len(one.drafts) for run in report.runs for one in run.lanes["speculative:k=4"].rounds)
    assert 3.8 < guesses < 4  # an answer's last rounds have room for fewer
    even = (result.tokens_per_pass - guesses * draft_seconds(1) / target_seconds(1)) * GPUS["H100"] / (guesses + 1)
    assert projection.stops_paying("H100") == min(load for load in LOADS if load > even)
    assert 1 < projection.stops_paying(HERE) < projection.stops_paying("A100") < projection.stops_paying("H100")

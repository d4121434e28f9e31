"""`draftrace bench` and `draftrace tune`."""

import csv
import json
from pathlib import Path

import pytest

import decoding
from decoding import Settings, Trace
from decoding.bench.charts import charts
from decoding.bench.job import Bench
from decoding.bench.prompts import read_prompts
from decoding.bench.tune import _climb
from decoding.files import home


def test_bench_writes_traces_csv_and_charts(draftrace, models, prompt_file, tmp_path):
    outputs = ["--traces", tmp_path / "traces", "--out", tmp_path / "out.csv", "--charts", tmp_path / "charts.html"]
    status, out, _ = draftrace("bench", prompt_file, *models, "--max-new-tokens", 8, "--repeats", 2, *outputs)
    traces = [Trace.load(path) for path in sorted((tmp_path / "traces").glob("*.json"))]
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert (status, len(traces), len(rows), out.count("6 of 6")) == (0, 6, 24, 4)
    rates = [lane.summary.tokens_per_second for trace in traces for lane in trace.lanes]
    assert [float(row["tokens_per_second"]) for row in rows] == pytest.approx(rates)
    assert {row["prompt"] for row in rows} == {"'=1+1", 'two, "2"\nlines', "'-three"}
    assert {row["category"] for row in rows} == {"sums", "'@<b>words</b>"}
    assert (tmp_path / "charts.html").stat().st_size > 1e6  # Plotly is inside


def test_results_are_totals_over_totals(engine, prompt_file, tmp_path):
    bench = Bench(engine, read_prompts(prompt_file), {"max_new_tokens": 12}, 1, tmp_path / "traces")
    list(bench.run())
    report = bench.report()
    traces = [Trace.load(run.path) for run in report.runs if run.category == "sums"]
    card, baseline = ([trace.lane(method).summary for trace in traces] for method in ("card", "baseline"))
    result = next(result for result in report.results() if (result.method, result.category) == ("card", "sums"))
    assert result.speedup == pytest.approx(sum(lane.seconds for lane in baseline) / sum(lane.seconds for lane in card))
    assert result.spread[::2] == tuple(sorted(lane.speedup for lane in card))
    assert result.tokens_per_pass == 24 / sum(lane.target_passes for lane in card)
    assert (result.races, result.identical, report.peak_memory_bytes > 1e8) == (2, 2, True)
    assert charts(report)[0].data[0].x == ("all prompts", "@&lt;b&gt;words&lt;/b&gt;", "sums")


def test_an_interrupted_bench_resumes_with_what_it_finished(draftrace, models, prompt_file, monkeypatch):
    def write_bytes(path, data, original=Path.write_bytes):
        if "prompt-0003" in path.name:
            original(path, data[:100])
            raise KeyboardInterrupt
        return original(path, data)

    command = "bench", prompt_file, *models, "--max-new-tokens", 5
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_bytes)
        assert draftrace(*command)[0] == 130
    status, out, _ = draftrace(*command)
    assert (status, "Resuming: 2 of 3" in out, "3 of 3" in out) == (0, True, True)
    assert "Resuming" not in draftrace(*command)[1]  # a finished job is measured anew


def test_a_folder_of_other_traces_or_a_bad_prompt_stops_it_early(draftrace, models, prompt_file, tmp_path):
    command = "bench", prompt_file, *models, "--traces", tmp_path / "traces", "--max-new-tokens"
    assert draftrace(*command, 2)[0] == 0
    assert "a run with other settings" in draftrace(*command, 3)[2]
    prompt_file.write_text("prompt\nshort\n" + "long " * 1000)
    assert "prompts.csv, line 3: The prompt has" in draftrace(*command, 2)[2]


def test_tune_saves_a_preset_that_loads(draftrace, models, family, prompt_file):
    options = "--max-new-tokens", 10, "--limit", 1, "--card-width", 2, "--save", "mine"
    status, out, _ = draftrace("tune", prompt_file, *models, *options)
    saved = json.loads((home() / "presets" / "mine.json").read_text())["settings"]
    trace = decoding.load("mine").race("hi", max_new_tokens=4)
    assert (status, saved["card_width"], trace.environment.tuning) == (0, 2, "tuned")
    assert {"speculative_k", "pard_k", "card_ratio", "card_path_limit", "card_schedule", "card_draft_cores"} <= set(
        saved
    )
    assert saved.items() <= trace.settings.items()
    assert ("schedule=turns" in out, "schedule=overlapped" in out) == (True, True)
    assert json.loads(out.partition("speculative_config=")[2]) == {
        "model": family.pard,
        "method": "draft_model",
        "parallel_drafting": True,
        "num_speculative_tokens": saved["pard_k"],
    }


def test_the_search_climbs_to_the_peak():
    def speedup(settings):
        return 3 - abs(settings.pard_k - 7) - abs(settings.card_width - 2)

    best, value = _climb(Settings(), {"pard_k": tuple(range(1, 12)), "card_width": (1, 2, 3, 8)}, speedup)
    assert (best.pard_k, best.card_width, value) == (7, 2, 3)

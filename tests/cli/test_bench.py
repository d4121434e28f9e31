"""`draftrace bench`, and `benchmark` from Python."""

import csv
import json
import shlex
import shutil
from pathlib import Path

import pytest

from decoding import Drafter, DraftraceError, Trace
from decoding.bench.charts import charts
from decoding.bench.job import Bench, benchmark
from decoding.bench.prompts import read_prompts
from decoding.trace.metrics import accepted_guesses, hits
from decoding.trace.palette import PALETTE
from tests import tiny

RELEASED_COLUMNS = (
    "prompt_number repeat category method tokens seconds tokens_per_second speedup target_passes tokens_per_pass "
    "acceptance hit_rate prompt_seconds identical peak_memory_bytes prompt"
)


@pytest.fixture(autouse=True)
def own_jobs(tmp_path, monkeypatch):
    monkeypatch.setattr("decoding.bench.folder.home", lambda: tmp_path / "home")


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def verdict_of(out):
    (line,) = (line for line in out.splitlines() if line.startswith("Verdict:"))
    return line


def interrupted(draftrace, monkeypatch, command, at):
    """Ctrl-C in the middle of writing this trace."""

    def write_bytes(path, data, original=Path.write_bytes):
        if at in path.name:
            original(path, data[:100])
            raise KeyboardInterrupt
        return original(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_bytes)
        assert draftrace(*command)[0] == 130


def test_bench_writes_traces_csv_and_charts(draftrace, models, prompt_file, tmp_path):
    outputs = ["--traces", tmp_path / "traces", "--out", tmp_path / "out.csv", "--charts", tmp_path / "charts.html"]
    status, out, _ = draftrace("bench", prompt_file, *models, "--max-new-tokens", 8, "--repeats", 2, *outputs)
    traces = [Trace.load(path) for path in sorted((tmp_path / "traces").glob("*.json"))]
    rows = read_csv(tmp_path / "out.csv")
    assert (status, len(traces), len(rows), out.count("6 of 6")) == (0, 6, 24, 4)
    assert list(rows[0])[:17] == [*RELEASED_COLUMNS.split(), "lane"]
    rates = [lane.summary.tokens_per_second for trace in traces for lane in trace.lanes]
    assert [float(row["tokens_per_second"]) for row in rows] == pytest.approx(rates)
    assert {row["prompt"] for row in rows} == {"'=1+1", 'two, "2"\nlines', "'-three"}
    assert {row["category"] for row in rows} == {"sums", "'@<b>words</b>"}
    page = (tmp_path / "charts.html").read_text(encoding="utf-8")
    assert len(page) > 1e6 and all(colour.either in page for colour in PALETTE[:4])  # Plotly is inside
    assert verdict_of(out).startswith("Verdict: Too few prompts") and "tie" not in verdict_of(out)


def test_eight_lanes_with_twins_race_whole_conversations(draftrace, models, tmp_path):
    turns = [("user", "Hi"), ("assistant", "Hello"), ("user", "Name three rivers")]
    messages = [{"role": role, "content": content} for role, content in turns]
    (log := tmp_path / "log.jsonl").write_text(json.dumps({"body": {"messages": messages}, "region": "eu"}))
    specs = ["baseline", "baseline", "pard:k=2", "pard:k=2", "pard:k=5", "card", "lookup", "hybrid"]
    options = [*(word for spec in specs for word in ("--lane", spec)), "--system", "Be 'brief'", "--max-new-tokens", 6]
    outputs = "--traces", tmp_path / "traces", "--out", tmp_path / "out.csv"
    status, out, _ = draftrace("bench", log, "--column", "body.messages", *models, *options, *outputs)
    rows, trace = read_csv(tmp_path / "out.csv"), Trace.load(tmp_path / "traces" / "prompt-0001-repeat-1.json")
    assert [row["lane"] for row in rows] == ["baseline", "baseline#2", "pard:k=2", "pard:k=2#2", *specs[4:]]
    assert [row["method"] for row in rows] == [spec.partition(":")[0] for spec in specs]
    assert [(one.role, one.content) for one in trace.messages] == [("system", "Be 'brief'"), *turns]
    assert status == 0 and "assistant: Hello" in out and "Unused columns: region" in out

    command = shlex.split(next(line for line in out.splitlines() if line.startswith("draftrace bench")))
    assert draftrace(*command[1:], "--traces", tmp_path / "again")[0] == 0
    again = Trace.load(tmp_path / "again" / "prompt-0001-repeat-1.json")
    assert (again.settings, again.prompt_ids) == (trace.settings, trace.prompt_ids)


def test_results_are_totals_over_totals(engine, prompt_file, tmp_path):
    report = benchmark(engine, prompt_file, traces=tmp_path, max_new_tokens=24, methods="baseline,card,hybrid")
    traces = [Trace.load(run.path) for run in report.runs if run.category == "sums"]
    card, baseline = ([trace.lane(method).summary for trace in traces] for method in ("card", "baseline"))
    _, result, hybrid = (result for result in report.results() if result.category == "sums")
    assert result.speedup.value == pytest.approx(
        sum(one.seconds for one in baseline) / sum(one.seconds for one in card)
    )
    assert result.spread[::2] == tuple(sorted(lane.speedup for lane in card))
    assert result.tokens_per_pass == 48 / sum(lane.target_passes for lane in card)
    outcomes = [hit for trace in traces for hit in hits(trace.lane("card").rounds)]
    assert result.hit_rate == (sum(outcomes) / len(outcomes) if outcomes else None)
    guesses = [guess for trace in traces for guess in accepted_guesses(trace.lane("hybrid").rounds)]
    assert hybrid.acceptance == (sum(guesses) / len(guesses) if guesses else None)
    assert (result.races, result.identical, report.peak_memory_bytes > 1e8) == (2, 2, True)
    assert charts(report)[0].data[0].x == ("all prompts", "@&lt;b&gt;words&lt;/b&gt;", "sums")


def test_a_drafter_is_benchmarked_from_python_and_resumes(engine, tmp_path):
    asked = []

    def propose(ids, room):
        asked.append(len(ids))
        return ids[-1:]

    prompts = ["One", [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Two"}]]
    options = {"lanes": ["baseline", Drafter("=mine", propose)], "max_new_tokens": 4}
    first = benchmark(engine, prompts, traces=tmp_path, **options)
    once = len(asked)
    second = benchmark(engine, prompts, traces=tmp_path, repeats=2, **options)
    assert [(result.lane, result.identical) for result in first.results()] == [("baseline", 2), ("=mine", 2)]
    assert (once > 0, len(asked), len(second.runs)) == (True, 2 * once, 4)
    assert ",'=mine," in benchmark(engine, prompts, **options).to_csv()
    with pytest.raises(DraftraceError, match="Prompt 2: The prompt is empty"):
        benchmark(engine, ["One", " "])


def test_an_interrupted_bench_says_what_it_resumes(draftrace, models, prompt_file, monkeypatch):
    command = "bench", prompt_file, *models, "--max-new-tokens", 3, "--repeats"
    interrupted(draftrace, monkeypatch, [*command, 3], at="prompt-0002-repeat-2")
    status, out, _ = draftrace(*command, 1)
    assert (status, "Resuming: 4 of 4" in out, "Repeats were 3 and are now 1" in out) == (0, True, True)
    assert out.count("4 of 4\n") + out.count("4 of 4 ") > 4  # the race of the second repeat isn't lost
    assert "Resuming" not in draftrace(*command, 1)[1]  # a finished job is measured anew


def test_replaced_model_files_make_a_new_job(draftrace, family, prompt_file, tmp_path, monkeypatch):
    target = shutil.copytree(family.target, tmp_path / "target")
    command = "bench", prompt_file, "--target", target, "--methods", "baseline,lookup", "--max-new-tokens", 2
    interrupted(draftrace, monkeypatch, command, at="prompt-0002")
    interrupted(draftrace, monkeypatch, [*command, "--traces", tmp_path / "traces"], at="prompt-0002")
    tiny.save(tiny.random_model(seed=5), target)
    out = draftrace(*command)[1]
    assert "Resuming" not in out and "Starting anew" in out and "had other model files" in out
    assert "a run with other model files" in draftrace(*command, "--traces", tmp_path / "traces")[2]


def test_a_second_start_is_told_that_the_job_is_running(engine, prompt_file):
    job = engine, read_prompts(prompt_file), {"max_new_tokens": 2}
    with Bench(*job, shard=(0, 2)) as first:
        with pytest.raises(DraftraceError, match="running already"), Bench(*job):
            pass
        list(first.run())
        with Bench(*job, shard=(1, 2)) as shard:
            list(shard.run())
    with Bench(*job) as later:
        assert (later.done, later.total) == (3, 3)


def test_a_folder_of_other_traces_stops_it_early(draftrace, models, prompt_file, tmp_path):
    command = "bench", prompt_file, *models, "--traces", tmp_path / "traces", "--max-new-tokens"
    assert draftrace(*command, 2)[0] == 0
    assert "a run with other settings" in draftrace(*command, 3)[2]


def test_rows_that_are_too_long_are_all_listed_and_skipped_on_request(draftrace, models, prompt_file, tmp_path):
    prompt_file.write_text("prompt\n" + "long " * 1000 + "\nshort\n" + "wide " * 1000)
    command = "bench", prompt_file, *models, "--max-new-tokens", 2, "--out", tmp_path / "out.csv"
    status, _, error = draftrace(*command)
    assert status == 2 and "line 2: The prompt has" in error and "line 4: The prompt has" in error
    status, out, _ = draftrace(*command, "--skip-unfit")
    assert status == 0 and "line 2: The prompt has" in out and "line 4: The prompt has" in out
    assert {row["prompt"] for row in read_csv(tmp_path / "out.csv")} == {"short"}


def test_limit_draws_a_seeded_sample_of_a_long_log(draftrace, models, tmp_path):
    rows = (json.dumps({"messages": [{"role": "user", "content": f"Row {number}"}]}) for number in range(10_000))
    (log := tmp_path / "log.jsonl").write_text("\n".join(rows))

    def sample(*seed):
        options = "--methods", "baseline", "--max-new-tokens", 1, "--out", tmp_path / "out.csv"
        assert "Drew 3 of the 10000 prompts" in draftrace("bench", log, *models, "--limit", 3, *seed, *options)[1]
        return [row["prompt"] for row in read_csv(tmp_path / "out.csv")]

    assert ["Row 0", "Row 1", "Row 2"] != sample() == sample("--sample-seed", 0) != sample("--sample-seed", 1)

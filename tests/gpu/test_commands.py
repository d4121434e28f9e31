"""Each command on a GPU, in a process of its own."""

import csv
import json
import os
import subprocess
import sys

import pytest

import decoding
from decoding import Trace

pytestmark = pytest.mark.gpu


@pytest.fixture
def draftrace(tmp_path):
    (tmp_path / "prompts.txt").write_text("".join(f"Prompt {number}\n" for number in range(10)))

    def run(*arguments):
        command = [sys.executable, "-m", "app.cli", *map(str, arguments)]
        environment = os.environ | {"DRAFTRACE_HOME": str(tmp_path / "home")}
        result = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
        assert result.returncode == 0, result.stderr

    return run


def test_bench_reports_every_lane_and_the_gpus_memory(draftrace, family, tmp_path):
    files = "--out", tmp_path / "rows.csv", "--traces", tmp_path / "traces"
    draftrace("bench", tmp_path / "prompts.txt", *family.flags, "--max-new-tokens", 32, "--limit", 3, *files)
    with (tmp_path / "rows.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["tokens"] for row in rows] == ["32"] * 12
    assert all(int(row["peak_memory_bytes"]) > 0 for row in rows)
    trace = Trace.load(next((tmp_path / "traces").glob("*.json")))
    assert {model.device for model in trace.environment.models.values()} == {"cuda:0"}


def test_tune_saves_a_preset_for_the_gpu(draftrace, family, tmp_path):
    draftrace("tune", tmp_path / "prompts.txt", *family.flags, "--max-new-tokens", 12, "--limit", 1, "--save", "mine")
    preset = json.loads((tmp_path / "home" / "presets" / "mine.json").read_text())
    assert preset["tuned_on"] == "cuda" and {"speculative_k", "pard_k", "card_schedule"} <= set(preset["settings"])


@pytest.mark.parametrize(("out", "flags"), [("mine.safetensors", []), ("mine", ["--full"])], ids=["adapter", "full"])
def test_adapt_trains_a_draft_that_races(draftrace, family, tmp_path, out, flags):
    recipe = "--draft", family.draft, "--answers-from", family.target, "--steps", 10, "--answer-tokens", 16, *flags
    draftrace("adapt", tmp_path / "prompts.txt", *recipe, "--out", tmp_path / out)
    engine = decoding.load(target=family.target, draft=family.draft, pard=str(tmp_path / out))
    lane = engine.race("Prompt 1", max_new_tokens=32, methods=["baseline", "pard"]).lane("pard")
    assert lane.summary.identical or lane.summary.first_difference.margin < 0.1
    assert len(lane.rounds) < 32

"""A preset and unfinished benchmarks that the first release wrote. Their README says how."""

import json
import shutil
from pathlib import Path

import pytest

import decoding
from decoding import Trace
from decoding.bench.job import Bench
from decoding.bench.prompts import read_prompts
from decoding.models.presets import find_preset
from decoding.race.engine import load_preset
from tests.tiny import FIXTURES

MODELS = {"target": "target", "draft": "draft", "pard": "pard"}
FLAGS = [word for role in MODELS for word in (f"--{role}", role)]


@pytest.fixture(autouse=True)
def as_it_was_left(family, tmp_path, monkeypatch):
    shutil.copytree(FIXTURES / "first-release", tmp_path, dirs_exist_ok=True)
    for role, folder in family._asdict().items():
        shutil.copytree(folder, tmp_path / role)
    monkeypatch.chdir(tmp_path)
    for module in "decoding.bench.folder", "decoding.models.presets":
        monkeypatch.setattr(f"{module}.home", lambda: tmp_path / "home")


def assert_goes_on_as_it_began(old, first, second):
    stored = json.loads((FIXTURES / "first-release" / old / ".settings").read_bytes())
    assert first.read_bytes() == (FIXTURES / "first-release" / old / first.name).read_bytes()
    trace = Trace.load(second)
    assert stored.items() <= trace.settings.items()
    assert [lane.id for lane in trace.lanes] == ["baseline", "speculative", "pard", "card"]
    assert (trace.settings["draft_int8"], trace.lane("card").options["top_up"]) == (False, False)


def test_a_saved_preset_loads_with_only_its_methods_tuned():
    engine = decoding.load("mine")
    assert (engine.settings().pard_k, engine.settings().pard_confidence) == (11, 0)
    assert engine.race("Hi", methods="baseline,pard", max_new_tokens=2).environment.tuning == "tuned"


def test_a_traces_folder_resumes(draftrace):
    status, out, _ = draftrace("bench", "prompts.csv", *FLAGS, "--max-new-tokens", 4, "--traces", "traces")
    assert (status, "Resuming: 1 of 2" in out, "2 of 2" in out) == (0, True, True)
    assert_goes_on_as_it_began("traces", *sorted(Path("traces").glob("*.json")))


def test_a_job_in_its_default_folder_resumes(draftrace):
    status, out, _ = draftrace("bench", "prompts.csv", *FLAGS, "--max-new-tokens", 4, "--pard-k", 2)
    assert (status, "Resuming: 1 of 2" in out, "2 of 2" in out) == (0, True, True)
    assert [path.name for path in Path("home/bench").iterdir()] == ["f39ce69b8ad82b35"]  # the other job


def test_a_job_of_a_bundled_preset_resumes_though_the_preset_has_changed():
    engine = load_preset(find_preset("smollm2").replace(**MODELS))
    assert engine.settings().card_schedule != "turns"
    with Bench(engine, read_prompts(Path("prompts.csv")), {"max_new_tokens": 4}) as bench:
        assert (bench.done, bench.total) == (1, 2)
        list(bench.run())
    assert_goes_on_as_it_began("home/bench/f39ce69b8ad82b35", *(run.path for run in bench.folder.report().runs))

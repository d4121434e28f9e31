"""`python -m scripts.check_gpu`, rehearsed on the CPU."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import pytest

from decoding import Settings
from decoding.methods import METHODS
from decoding.methods.machine import Machine
from scripts.check_gpu.correctness import largest_gap
from scripts.check_gpu.costs import SIZES, project
from scripts.check_gpu.report import Result, run_steps
from tests import doubles

# As on a machine without the web packages: importing any of them fails.
BARE = """
import runpy, sys
sys.modules.update(dict.fromkeys(["gradio", "plotly", "rich", "spaces", "app"]))
runpy.run_module("scripts.check_gpu", run_name="__main__")
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    if not importlib.util.find_spec("triton"):
        pytest.skip("needs Triton")
    path = tmp_path_factory.mktemp("check") / "results.json"
    command = [sys.executable, "-c", BARE, "--rehearse", "--out", path]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
    report = json.loads(path.read_text())
    assert {step["status"] for step in report.values()} == {"passed"}
    return {name: step["results"] for name, step in report.items()}


@pytest.mark.parametrize("mode", ["greedy", "sampled"])
def test_every_method_gives_the_baselines_ids_on_graphs(results, mode):
    lanes = {name.split()[1]: lane for name, lane in results["lanes"].items() if mode in name and "tokens" in lane}
    assert {name.partition(":")[0] for name in lanes} == set(METHODS)
    assert all(lane["same_as_baseline"] and lane["tokens"] == 24 and lane["passed"] for lane in lanes.values())
    assert 1 < lanes["speculative"]["tokens_per_pass"] < 10  # the random draft is neither useless nor perfect
    assert results["lanes"][f"{mode} race 1"]["eager_passes"] == 0


def test_kernels_and_graphs_equal_plain_torch(results):
    errors = {
        name: row["error"] for step in ("kernels", "graphs") for name, row in results[step].items() if "error" in row
    }
    assert {"target attention", "draft whole pass", "adapted lora", "adapted after growth"} < set(errors)
    assert max(errors.values()) < 1e-5 and results["general"]["tree"]["error"] < 1e-5
    assert results["peer"]["logits"]["error"] < 1e-5
    assert [(row["fused"], row["plain"] > 20) for row in results["launches"].values()] == [(10, True)] * 3


def test_the_figures_follow_from_the_times(results):
    passes = results["passes"]
    target = passes["target raced"]
    assert all(target[f"n={size}"] > 0 for size in SIZES)
    ratios = {
        "one target token / floor": (target["n=1"] / passes["target floor"]["ms"], 1.6),
        "13 target tokens / one": (target["n=13"] / target["n=1"], 1.15),
        "draft pass / target pass": (passes["draft raced"]["n=1"] / target["n=1"], 0.25),
    }
    for name, (ratio, goal) in ratios.items():
        assert passes[name] == {"ratio": pytest.approx(ratio), "h100_goal": goal, "met": ratio <= goal, "passed": None}
    assert results["machine"]["hardware"]["rehearsal"] is True
    assert results["overlap"]["calibration"]["sharing"] > 0 < results["overlap"]["4 draft passes"]["target_slowdown"]
    assert 0 < results["memory"]["race"]["caches"] < results["memory"]["race"]["peak"]
    assert all(
        0 < (row := results["cold_start"][start])["longest_step"] < row["warm_up"]
        for start in ("first start", "later start")
    )
    assert [name.startswith("projected at acceptance") for name in results["projections"]] == [True] * 4


def test_projections_by_hand():
    flat = Machine({"target": {1: 8, 32: 8}, "draft": {1: 2, 32: 2}, "pard": {1: 2, 32: 2}}, sharing=0.8)
    # At 0.5 a chain of 1, 2 or 15 guesses delivers 1.5, 1.75 or about 2 tokens.
    expected = {"pass_per_guess": 1.5 * 8 / 10, "one_parallel_pass": 2 * 8 / 10, "overlapped_ceiling": 1.5 * 8 / 8}
    assert project(flat, 0.5) == pytest.approx(expected, rel=1e-4)


def test_a_wrong_id_shows_as_a_gap():
    runner = doubles.Scripted(lambda position: {20 + position: 0.8, 99: 0.2})
    gaps = [largest_gap(runner, doubles.PROMPT, ids, Settings()) for ids in ([20, 21, 22], [20, 99, 22])]
    assert gaps == pytest.approx([0, 1.3863], abs=1e-3)


def test_a_failing_step_stops_no_other_and_results_are_written_as_they_come(tmp_path):
    path = tmp_path / "results.json"

    def raises(_):
        yield Result("first", {"value": 1}, True)
        assert json.loads(path.read_text())["raises"]["results"] == {"first": {"value": 1, "passed": True}}
        raise RuntimeError("CUDA error: out of luck")

    steps = {
        "raises": raises,
        "wrong": lambda _: iter([Result("bad", {}, False), Result("good", {}, True)]),
        "fine": lambda _: iter([Result("figure", {"ms": 1.5})]),
    }
    assert not run_steps(steps, None, path)
    report = json.loads(path.read_text())
    assert [step["status"] for step in report.values()] == ["failed", "failed", "passed"]
    assert report["raises"]["error"] == "RuntimeError: CUDA error: out of luck"

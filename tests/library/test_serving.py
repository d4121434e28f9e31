"""The serving configurations that a report prints."""

import json
import shlex
import subprocess
import sys

import pytest

from decoding.bench.serving import advise
from tests.simulated import paced


def commands(advice):
    return {recipe.engine: recipe.command for recipe in advice.recipes}


def test_a_winner_that_no_engine_serves_gives_way_to_the_best_that_one_does():
    speeds = [("baseline", 10), ("card", 30), ("pard:k=7", 25), ("speculative", 20)]
    advice = advise(paced(speeds, vocabularies={"target": 152064, "pard": 151936}))
    assert advice.summary.startswith("No engine serves CARD. Serve PARD k=7, which decodes 2.5")
    *start, config = shlex.split(commands(advice)["vLLM"])
    assert start == ["vllm", "serve", "big", "--speculative-config"]
    expected = {"model": "masked", "method": "draft_model", "parallel_drafting": True, "num_speculative_tokens": 7}
    assert json.loads(config) == expected
    assert list(commands(advice)) == ["vLLM", "TensorRT-LLM"] and "equal vocabulary" in advice.recipes[0].notes[0]
    adapted = advise(paced(speeds, adapter="mine.safetensors"))
    assert "adapt --full" in adapted.summary and "Serve Speculative" in adapted.summary and len(adapted.recipes) == 4


@pytest.mark.parametrize(
    ("speeds", "options"),
    [
        ({"baseline": 10, "pard": 9.7}, {}),
        ({"baseline": 10, "pard": 10.1}, {}),
        ({"baseline": 10, "card": 20, "pard": 9}, {}),
        ({"baseline": 10, "pard": 15}, {"draft_reading": 1}),
        ({"baseline": 10, "pard": 15}, {"prompts": 2}),
        ({"pard": 15, "card": 10}, {}),
    ],
)
def test_there_is_no_configuration_unless_speculation_clearly_pays(speeds, options):
    advice = advise(paced(list(speeds.items()), **options))
    assert advice.recipes == [] and "No configuration" in advice.summary


def test_a_shell_passes_odd_model_names_on_as_they_are(tmp_path):
    names = "my model's $HOME", 'a "draft"; `echo x` \\n', "unused"
    served = commands(advise(paced([("baseline", 10), ("speculative:k=3", 20)], names=names)))

    def words_given_to(program, engine):
        (stub := tmp_path / program).write_text('#!/bin/sh\nprintf "%s\\0" "$@"\n')
        stub.chmod(0o755)
        done = subprocess.run(
            ["/bin/sh", "-c", served[engine]], cwd=tmp_path, env={"PATH": "."}, capture_output=True, check=True
        )
        return done.stdout.decode().split("\0")[:-1]

    _, target, _, config = words_given_to("vllm", "vLLM")
    assert (target, json.loads(config)["model"]) == names[:2]
    assert words_given_to("trtllm-serve", "TensorRT-LLM") == [names[0], "--config", "speculative.yaml"]
    config = json.loads((tmp_path / "speculative.yaml").read_text())["speculative_config"]
    assert (config["speculative_model"], config["max_draft_len"]) == (names[1], 3)
    assert words_given_to("python", "transformers")[2:5] == [*names[:2], "3"]


@pytest.mark.parametrize("lane", ["speculative:k=3,confidence=0.2", "lookup:k=3"])
def test_the_transformers_command_runs(family, lane, monkeypatch, capsys):
    advice = advise(paced([("baseline", 10), (lane, 20)], names=family))
    _, _, script, *arguments = shlex.split(commands(advice)["transformers"])
    monkeypatch.setattr(sys, "argv", ["-c", *arguments])
    exec(script.replace("max_new_tokens=128", "max_new_tokens=12"), scope := {})
    assert scope["output"].shape[1] == scope["inputs"]["input_ids"].shape[1] + 12 and capsys.readouterr().out.strip()

"""Find the fastest settings for these models on this machine, and save them as a preset."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from app.cli import output
from app.cli.arguments import add_race_options, given, load_engine
from app.cli.bench import add_prompt_file
from decoding.bench.prompts import read_prompts
from decoding.errors import DraftraceError
from decoding.files import check_writable
from decoding.settings import NAMES, Settings

if TYPE_CHECKING:
    from decoding.bench.tune import Tuning


def configure(parser: argparse.ArgumentParser) -> None:
    add_prompt_file(parser)
    parser.add_argument("--limit", type=int, default=6, metavar="N", help="Use the file's first N prompts. Default: 6.")
    text = "The preset to write. Default: the one tuned, whose settings it then replaces here, or 'tuned'."
    parser.add_argument("--save", metavar="NAME", help=text)
    add_race_options(parser)


def run(arguments: argparse.Namespace) -> None:
    settings, prompts = given(arguments, Settings), read_prompts(arguments.prompts)
    if arguments.limit < 1:
        raise DraftraceError(f"--limit should be at least 1, not {arguments.limit}.")
    from decoding.bench.tune import tune
    from decoding.models.presets import preset_path, save_preset

    check_writable(preset_path(arguments.save or "tuned"))
    with output.progress_bar() as progress:
        engine = load_engine(arguments, progress)
        tuning = tune(engine, [prompt.text for prompt in prompts[: arguments.limit]], settings, progress)
    _print(tuning)

    preset = engine.lineup.preset
    name = arguments.save or preset.name or "tuned"
    models = preset.model_dump(include={"target", "draft", "pard"}, exclude_none=True)
    paths = {role: str(path.resolve()) for role, model in models.items() if (path := Path(model).expanduser()).exists()}
    tuned = preset.replace(**paths, tuning="tuned", settings=preset.settings | tuning.settings)
    output.say(f"Saved {save_preset(tuned, name)}. Use it with --preset {name}, or choose it in the page.")
    if "pard" in engine.lineup.checkpoints and "pard_k" in tuning.settings:
        config = {"model": tuned.pard, "method": "draft_model", "parallel_drafting": True}
        output.say(
            f"For vLLM: speculative_config={json.dumps(config | {'num_speculative_tokens': tuned.settings['pard_k']})}"
        )
        if engine.runners["pard"].vocabulary != engine.runners["target"].vocabulary:
            output.say("vLLM wants equal vocabulary sizes, and these two models pad theirs differently.", "yellow")


def _print(tuning: "Tuning") -> None:
    sizes = list(tuning.costs["target"])
    rows = [[role, *(f"{seconds * 1e3:.1f}" for seconds in costs.values())] for role, costs in tuning.costs.items()]
    output.print_table("Milliseconds per pass, by its tokens", ["Model", *map(str, sizes)], rows)
    rows = [
        [
            NAMES[finding.measured.method],
            " ".join(f"{name.partition('_')[2]}={value}" for name, value in finding.settings.items()),
            output.figure(finding.measured.acceptance, "{:.0%}"),
            f"{finding.measured.tokens_per_pass:.2f}",
            f"{finding.projected_speedup:.2f}×",
            output.figure(finding.measured.speedup, "{:.2f}×"),
        ]
        for finding in tuning.findings
    ]
    columns = ["Method", "Settings", "Accept\n-ance", "Tokens\n/pass", "Projected\nspeed-up", "Measured\nspeed-up"]
    output.print_table("The best settings found", columns, rows)

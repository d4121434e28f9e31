"""Find the fastest options for these models on this machine, and save them as a preset."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from app.cli import output
from app.cli.arguments import add_race_options, given, load_engine
from app.cli.bench import add_prompt_file, check_limit, print_decision, print_skipped
from decoding.bench.prompts import read_prompt_file
from decoding.files import check_writable
from decoding.settings import Settings

if TYPE_CHECKING:
    from decoding.bench.tune import Tuning


def configure(parser: argparse.ArgumentParser) -> None:
    add_prompt_file(parser)
    parser.add_argument("--limit", type=int, default=6, metavar="N", help="Use the file's first N prompts. Default: 6.")
    text = "The preset to write. Default: the one tuned, whose settings it then replaces here, or 'tuned'."
    parser.add_argument("--save", metavar="NAME", help=text)
    add_race_options(parser)


def run(arguments: argparse.Namespace) -> None:
    settings = given(arguments, Settings)
    check_limit(arguments.limit)
    file = read_prompt_file(arguments.prompts, column=arguments.column, skip=arguments.skip_unfit)
    from decoding.bench.job import fit_prompts
    from decoding.bench.tune import tune
    from decoding.models.presets import preset_path, save_preset

    check_writable(preset_path(arguments.save or "tuned"))
    for line in file.describe():
        output.say(line)
    with output.progress_bar() as progress:
        engine = load_engine(arguments, progress)
        prompts, unfit = fit_prompts(engine, file.prompts[: arguments.limit], settings, skip=arguments.skip_unfit)
        print_skipped(file.skipped + unfit)
        tuning = tune(engine, prompts, settings, progress)

    preset = engine.lineup.preset
    other_drafts = arguments.draft or arguments.pard  # then it is no longer the preset that it is named after
    name = arguments.save or (None if other_drafts else preset.name) or "tuned"
    models = preset.model_dump(include={"target", "draft", "pard"}, exclude_none=True)
    paths = {role: str(path.resolve()) for role, model in models.items() if (path := Path(model).expanduser()).exists()}
    device = engine.runners["target"].device.type
    saved = save_preset(preset.replace(**paths).with_tuning(tuning.winners, tuning.settings, device), name)
    _print(tuning)
    tuned = ", ".join(method.label for method in tuning.winners.values())
    output.say(f"Saved {saved}, tuned for {tuned}. Use it with --preset {name}, or choose it in the page.")
    print_decision(tuning.report)


def _print(tuning: "Tuning") -> None:
    sizes = list(tuning.costs["target"])
    rows = [[role, *(f"{seconds * 1e3:.1f}" for seconds in costs.values())] for role, costs in tuning.costs.items()]
    output.print_table("Milliseconds per pass, by its tokens", ["Model", *map(str, sizes)], rows)
    rows = [
        [
            finding.method.label,
            " ".join(f"{name}={str(value).lower()}" for name, value in finding.searched.items()) or "–",
            output.figure(finding.measured.acceptance, "{:.0%}"),
            f"{finding.measured.tokens_per_pass:.2f}",
            f"{finding.projected_speedup:.2f}×",
            f"{finding.speedup:.2f}×",
        ]
        for finding in tuning.findings
    ]
    columns = ["Method", "Options", "Accept\n-ance", "Tokens\n/pass", "Projected\nspeed-up", "Measured\nspeed-up"]
    output.print_table("The best options found", columns, rows)

"""Race every prompt of a file, and compare the methods. Run it again to resume."""

import argparse
import shutil
from pathlib import Path

from app.cli import output
from app.cli.arguments import add_race_options, given, load_engine
from decoding.bench.charts import charts_page
from decoding.bench.prompts import BUNDLED_PROMPTS, read_prompts
from decoding.bench.report import Report
from decoding.files import check_writable, write_text
from decoding.settings import NAMES, Settings


def configure(parser: argparse.ArgumentParser) -> None:
    add_prompt_file(parser)
    parser.add_argument("--repeats", type=int, default=1, metavar="N", help="Races for each prompt.")
    parser.add_argument("--traces", type=Path, metavar="DIR", help="Keep one trace for each prompt and repeat here.")
    parser.add_argument("--out", type=Path, metavar="RESULTS.csv", help="Write a row for each lane of each race.")
    parser.add_argument("--charts", type=Path, metavar="CHARTS.html", help="Write the Plotly charts as one page.")
    add_race_options(parser)


def add_prompt_file(parser: argparse.ArgumentParser) -> None:
    text = "Text, CSV, JSON or JSONL. Default: the bundled prompts."
    parser.add_argument("prompts", type=Path, nargs="?", default=BUNDLED_PROMPTS, metavar="PROMPT_FILE", help=text)


def run(arguments: argparse.Namespace) -> None:
    settings, prompts = given(arguments, Settings), read_prompts(arguments.prompts)
    for path in filter(None, [arguments.out, arguments.charts]):
        check_writable(path, sources=[arguments.prompts])
    from decoding.bench.job import Bench, check_repeats
    from decoding.processes import start_accelerator

    check_repeats(arguments.repeats)
    with start_accelerator() as accelerator, output.progress_bar(quiet=not accelerator.is_main_process) as progress:
        engine = load_engine(arguments, progress)
        with accelerator.main_process_first():
            bench = Bench(engine, prompts, settings, arguments.repeats, arguments.traces)
            list(bench.settle())
        if bench.done and accelerator.is_main_process:
            output.say(f"Resuming: {bench.done} of {bench.total} races are in {bench.folder} already.")
        for _ in bench.run(accelerator.process_index, accelerator.num_processes):
            progress(f"Racing, {bench.done} of {bench.total} done", bench.done, bench.total)
        accelerator.wait_for_everyone()
        if not accelerator.is_main_process:
            return
    report = bench.report()
    if arguments.out:
        write_text(arguments.out, report.to_csv())
    if arguments.charts:
        write_text(arguments.charts, charts_page(report))
    _print(report)
    for note in engine.left_out(**settings):
        output.say(note, "yellow")
    if not arguments.traces:
        shutil.rmtree(bench.folder)


def _print(report: Report) -> None:
    results = report.results()
    columns = [
        "Method",
        "Tokens\n/s",
        "Speed\n-up",
        "Least, median,\ngreatest",
        "Tokens\n/pass",
        "Accept\n-ance",
        "Hits",
        "Identical",
    ]
    for category in dict.fromkeys(result.category for result in results):
        rows = [
            [
                NAMES[result.method],
                f"{result.tokens_per_second:.2f}",
                output.figure(result.speedup, "{:.2f}×"),
                " ".join(f"{speedup:.2f}" for speedup in result.spread or ()) or "–",
                f"{result.tokens_per_pass:.2f}",
                output.figure(result.acceptance, "{:.0%}"),
                output.figure(result.hit_rate, "{:.0%}"),
                output.figure(result.identical, f"{{}} of {result.races}"),
            ]
            for result in results
            if result.category == category
        ]
        output.print_table(category or "All prompts", columns, rows)
    for result in results:
        if result.category is None and result.acceptance_by_position:
            shares = " ".join(f"{share:.0%}" for share in result.acceptance_by_position)
            output.say(f"{NAMES[result.method]}, acceptance by position: {shares}")
    output.say(f"Peak memory: {report.peak_memory_bytes / 1e9:.1f} GB")

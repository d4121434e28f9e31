"""Race every prompt of a file, and say which lane to use. Run it again to resume."""

import argparse
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from app.cli import output
from app.cli.arguments import add_race_options, given, load_engine
from decoding.bench.prompts import BUNDLED_PROMPTS
from decoding.errors import DraftraceError
from decoding.files import check_writable, write_text
from decoding.settings import Settings

if TYPE_CHECKING:
    from decoding.bench.report import Report
    from decoding.bench.sections import Table


def configure(parser: argparse.ArgumentParser) -> None:
    add_prompt_file(parser)
    parser.add_argument("--limit", type=int, metavar="N", help="Race a random sample of N prompts.")
    parser.add_argument("--sample-seed", type=int, default=0, metavar="SEED", help="Of that sample. Default: 0.")
    parser.add_argument("--repeats", type=int, default=1, metavar="N", help="Races for each prompt.")
    parser.add_argument("--report", type=Path, metavar="REPORT.html", help="Write the whole report as one page.")
    parser.add_argument("--traces", type=Path, metavar="DIR", help="Keep one trace for each prompt and repeat here.")
    parser.add_argument("--out", type=Path, metavar="RESULTS.csv", help="Write a row for each lane of each race.")
    parser.add_argument("--charts", type=Path, metavar="CHARTS.html", help="Write the Plotly charts as one page.")
    add_race_options(parser)


def add_prompt_file(parser: argparse.ArgumentParser) -> None:
    text = "Text, CSV, JSON, JSONL or Parquet. Default: the bundled prompts."
    parser.add_argument("prompts", type=Path, nargs="?", default=BUNDLED_PROMPTS, metavar="PROMPT_FILE", help=text)
    parser.add_argument(
        "--column", metavar="NAME", help="The column or field that holds the prompt, such as body.messages."
    )
    text = "List and leave out the rows that can't be raced, such as those too long. None is ever cut."
    parser.add_argument("--skip-unfit", action="store_true", help=text)


def check_limit(limit: int | None) -> None:
    if limit is not None and limit < 1:
        raise DraftraceError(f"--limit should be at least 1, not {limit}.")


def run(arguments: argparse.Namespace) -> None:
    settings = given(arguments, Settings)
    check_limit(arguments.limit)
    from decoding.bench.selection import select_prompts

    skip = arguments.skip_unfit
    chosen = select_prompts(
        arguments.prompts, column=arguments.column, limit=arguments.limit, seed=arguments.sample_seed, skip=skip
    )
    outputs = list(filter(None, [arguments.report, arguments.out, arguments.charts]))
    for path in outputs:
        check_writable(path, sources=[arguments.prompts])
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise DraftraceError("--report, --out and --charts each need a file of their own.")
    from decoding.bench.job import Bench, check_repeats
    from decoding.processes import start_accelerator

    check_repeats(arguments.repeats)
    with ExitStack() as job:
        with start_accelerator() as accelerator, output.progress_bar(quiet=not accelerator.is_main_process) as progress:
            first = accelerator.is_main_process
            for line in chosen.lines * first:
                output.say(line)
            engine, shard = load_engine(arguments, progress), (accelerator.process_index, accelerator.num_processes)
            with accelerator.main_process_first():
                bench = Bench(
                    engine,
                    chosen.prompts,
                    settings,
                    arguments.repeats,
                    arguments.traces,
                    about=chosen.about,
                    skip=skip,
                    shard=shard,
                )
                job.enter_context(bench)
                list(bench.settle())
            if first:
                print_skipped(bench.about.skipped)
                if bench.opening:
                    output.say(bench.opening)
            for _ in bench.run():
                progress(f"Racing, {bench.done} of {bench.total} done", bench.done, bench.total)
            accelerator.wait_for_everyone()
            if not first:
                return
        report = bench.folder.report()
        _write(report, arguments)
        _print(report, engine.left_out(**settings))
        if not arguments.traces:
            bench.remove()


def print_skipped(rows: list[str]) -> None:
    for row in rows:
        output.say(f"Skipped: {row}", "yellow")


def print_decision(report: "Report") -> None:
    """What to serve, and last of all the verdict."""
    from decoding.bench.serving import advise

    advice = advise(report)
    output.say(f"\n{advice.summary}")
    for recipe in advice.recipes:
        output.say(f"\n# {' '.join([f'{recipe.engine} {recipe.version}.', *recipe.notes])}", "dim")
        output.say(recipe.command)
    output.say(f"\nVerdict: {report.verdict}", "bold")


def _write(report: "Report", arguments: argparse.Namespace) -> None:
    if arguments.out:
        write_text(arguments.out, report.to_csv())
    if arguments.charts:
        from decoding.bench.charts import charts_page

        write_text(arguments.charts, charts_page(report))
    if arguments.report:
        from decoding.bench.document import report_html

        write_text(arguments.report, report_html(report))


def _print(report: "Report", left_out: list[str]) -> None:
    from decoding.bench import sections
    from decoding.bench.curve import curves
    from decoding.bench.projection import projections

    output.say()
    for name, fact in sections.setup_facts(report):
        output.say(f"  {name}: {fact}")
    output.say(f"To reproduce it:\n{sections.command(report)}\n")
    for category in [None, *report.by_category]:
        _print_table(sections.speed_table(report, category))
    for result in report.results()[: len(report.lanes)]:
        if result.acceptance_by_position:
            shares = " ".join(f"{share:.0%}" for share in result.acceptance_by_position)
            output.say(f"{result.label}, acceptance by position: {shares}")
    output.say(f"Peak memory: {report.peak_memory_bytes / 1e9:.1f} GB\n")
    for table in (
        sections.wait_table(report),
        sections.curve_table(curves(report)),
        sections.load_table(projections(report)),
    ):
        _print_table(table)
    for note in dict.fromkeys(sections.notes(report) + left_out):
        output.say(note, "yellow")
    for category, verdict in sections.category_verdicts(report):
        output.say(f"In {category}: {verdict}")
    print_decision(report)


def _print_table(table: "Table") -> None:
    if table.rows:
        output.print_table(table.title, [column.replace(" ", "\n", 1) for column in table.columns], table.rows)

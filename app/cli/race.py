"""Race the methods on one prompt."""

import argparse
import signal
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from app.cli import output
from app.cli.arguments import add_race_options, given, load_engine
from decoding.conversation import read_conversation
from decoding.files import check_writable
from decoding.settings import Settings
from decoding.trace.format import Trace
from decoding.trace.records import Lane, Summary
from decoding.trace.standing import leaders

if TYPE_CHECKING:
    from decoding.race.lanes import Update

_STYLES = {"accepted": "green", "rejected": "red strike", "corrected": "yellow underline", "bonus": "cyan"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prompt", metavar="PROMPT")
    parser.add_argument("--out", type=Path, metavar="TRACE.json", help="Save the trace, after Ctrl-C too.")
    add_race_options(parser)


def run(arguments: argparse.Namespace) -> None:
    settings = given(arguments, Settings)
    read_conversation(arguments.prompt, settings.get("system"))
    if arguments.out:
        check_writable(arguments.out)
    with output.progress_bar() as progress:
        engine = load_engine(arguments, progress)
    trace = _watch(engine.stream(arguments.prompt, **settings))
    if arguments.out:
        trace.save(arguments.out)
    _print_answers(trace)
    _print_summary(trace)
    if any(lane.stop_reason == "cancelled" for lane in trace.lanes):
        raise KeyboardInterrupt


def _watch(updates: Generator["Update"]) -> Trace:
    """A bar for each lane. Ctrl-C takes effect between rounds, so that the trace stays whole."""
    interrupts = []
    handler = signal.signal(signal.SIGINT, lambda *_: interrupts.append(True))
    try:
        with output.bars() as bars, closing(updates):
            status, tasks = bars.add_task("Starting", total=None), {}
            for update in updates:
                bars.update(status, description=update.status)
                if lane := update.lane:
                    if lane.id not in tasks:
                        tasks[lane.id] = bars.add_task(lane.label, total=update.trace.settings["max_new_tokens"])
                    bars.update(tasks[lane.id], completed=len(lane.token_ids))
                bars.refresh()
                if interrupts:
                    break
        return update.trace
    finally:
        signal.signal(signal.SIGINT, handler)


def _print_answers(trace: Trace) -> None:
    console = Console(soft_wrap=True)
    if not console.is_terminal or console.no_color:  # without colour, equal answers are worth printing once
        for text in dict.fromkeys(lane.text for lane in trace.lanes):
            output.say(text + "\n")
        return
    for lane in trace.lanes:
        console.rule(lane.label, align="left", style="dim")
        console.print(_coloured(lane), end="\n\n")
    console.print(Text("  ").join(Text(state, style) for state, style in _STYLES.items()), end="\n\n")


def _coloured(lane: Lane) -> Text:
    text = Text()
    for round_ in lane.rounds:
        for token in round_.tokens:
            if token.state != "discarded":
                piece = token.text if token.delivered else token.text.replace("\n", "↵")
                text.append(output.printable(piece), _STYLES[token.state] if round_.tokens[0].drafted else "")
    return text


def _print_summary(trace: Trace) -> None:
    rows = [
        [
            lane.label + (" (overlapped)" if lane.overlap else ""),
            str(summary.tokens),
            f"{summary.tokens_per_second:.2f}",
            output.figure(summary.speedup, "{:.2f}×"),
            f"{summary.tokens_per_pass:.2f}",
            output.figure(summary.acceptance, "{:.0%}"),
            output.figure(summary.hit_rate, "{:.0%}"),
            f"{summary.prompt_seconds:.2f}",
            _equality(summary),
        ]
        for lane in trace.lanes
        if (summary := lane.summary)
    ]
    columns = [
        "Lane",
        "Tokens",
        "Tokens\n/s",
        "Speed\n-up",
        "Tokens\n/pass",
        "Accept\n-ance",
        "Hits",
        "Prompt\ns",
        "Output",
    ]
    target = trace.environment.models["target"]
    output.print_table(f"{target.id} on {trace.environment.hardware} ({target.kernel} kernel)", columns, rows)
    output.say(_standing(trace))
    if trace.settings["seed"] is not None:
        output.say(f"Seed {trace.settings['seed']}.")
    for note in trace.environment.notes:
        output.say(note, "yellow")


def _standing(trace: Trace) -> str:
    labels = [lane.label for lane in leaders(trace)]
    if len(trace.lanes) == 1 or any(lane.stop_reason == "cancelled" for lane in trace.lanes):
        return ""
    outcome = f"{labels[0]} was fastest" if len(labels) == 1 else f"{', '.join(labels[:-1])} and {labels[-1]} tie"
    return f"In this race, {outcome}. One prompt proves little: `draftrace bench` races many."


def _equality(summary: Summary) -> str:
    if difference := summary.first_difference:
        return f"differs at token {difference.position + 1}, margin {output.figure(difference.margin, '{:.3g}')}"
    return "identical" if summary.identical else "–"

"""Check a benchmark's curve against real races at values of K that it wasn't fitted on, and that twin lanes tie.

    python -m scripts.check_curve --method speculative
    python -m scripts.check_curve --traces FOLDER    # races once and keeps the traces, or reads those that are there

It exits with status 1 if the curve is off by more than 10%, or if twins don't tie.
"""

import argparse
import itertools
import sys
from dataclasses import replace
from pathlib import Path

from decoding import load
from decoding.bench.curve import curves, fit
from decoding.bench.folder import Folder
from decoding.bench.job import benchmark
from decoding.bench.prompts import BUNDLED_PROMPTS, read_prompts
from decoding.bench.report import Report

_TOLERANCE = 0.1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--preset")
    parser.add_argument("--method", default="speculative", help="A method with the option k, as a lane's text.")
    parser.add_argument(
        "--k", type=int, nargs="+", default=[4, 2, 6, 8], help="The first is fitted on, and has a twin."
    )
    parser.add_argument("--prompts", type=int, default=6, help="How many of the bundled prompts.")
    parser.add_argument("--max-new-tokens", type=int, default=64)
    parser.add_argument("--traces", type=Path)
    arguments = parser.parse_args()
    if arguments.traces and Folder(arguments.traces).finished():
        report = Folder(arguments.traces).report()
    else:
        start = arguments.method + ("," if ":" in arguments.method else ":")
        lanes = ["baseline", *(f"{start}k={k}" for k in [*arguments.k, arguments.k[0]])]
        prompts = [prompt.content for prompt in read_prompts(BUNDLED_PROMPTS)[: arguments.prompts]]
        settings = {"lanes": lanes, "max_new_tokens": arguments.max_new_tokens}
        report = benchmark(load(arguments.preset), prompts, traces=arguments.traces, **settings)
    environment = report.runs[0].environment
    print(f"{environment.models['target'].id} on {environment.hardware}, {len(report.runs)} races")
    sys.exit(not all([check_curves(report), check_twins(report)]))


def check_curves(report: Report) -> bool:
    """Each curve is fitted on its first lane, and checked on the lanes with another K."""
    lanes, errors = {lane.id: lane for lane in report.lanes}, []
    for family in curves(report):
        curve = fit(report, lanes[family.points[0].lane])
        print(f"\nFitted on {curve.lane.label}\n   K   raced   curve   error")
        for point in sorted(curve.points, key=lambda point: point.k):
            held_out = point.k != curve.lane.options["k"]
            errors += [abs(point.error)] * held_out
            mark = "" if held_out else "  (same K)"
            print(f"{point.k:4} {point.measured:7.2f} {point.replayed:7.2f} {point.error:+7.1%}{mark}")
    print(f"The largest error at {len(errors)} other values of K: {max(errors, default=0):.1%}")
    return bool(errors) and max(errors) <= _TOLERANCE


def check_twins(report: Report) -> bool:
    ties = []
    for pair in itertools.combinations(report.lanes, 2):
        if len({lane.id.partition("#")[0] for lane in pair}) == 1:
            runs = [replace(run, lanes={lane.id: run.lanes[lane.id] for lane in pair}) for run in report.runs]
            verdict = Report(runs).verdict
            print(f"\nTwins: {verdict}")
            ties.append(verdict.kind == "tie")
    return all(ties)


if __name__ == "__main__":
    main()

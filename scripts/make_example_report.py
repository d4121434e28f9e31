"""Make the report that the Compare tab opens on, from a real benchmark of the bundled prompts.

python -m scripts.make_example_report --traces FOLDER [BENCH FLAGS]    # races, and resumes if it is run again
python -m scripts.make_example_report --traces FOLDER --no-racing      # from the races that are there
"""

import argparse
import sys
from pathlib import Path

from app.cli import main as draftrace
from decoding.bench.document import EXAMPLE, report_html, report_json
from decoding.bench.folder import Folder
from decoding.files import write_text
from decoding.methods import METHODS


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--traces", type=Path, required=True, help="A folder that `draftrace bench --traces` fills.")
    parser.add_argument("--no-racing", action="store_true")
    parser.add_argument("--html", type=Path, help="Write the report as a page of its own too.")
    arguments, flags = parser.parse_known_args()
    if not arguments.no_racing:
        chosen = any(flag.startswith(("--lane", "--methods")) for flag in flags)
        lanes = [] if chosen else ["--methods", ",".join(METHODS)]
        if status := draftrace(["bench", "--traces", str(arguments.traces), *lanes, *flags]):
            sys.exit(status)
    report = Folder(arguments.traces).report()
    write_text(EXAMPLE, report_json(report) + "\n")
    if arguments.html:
        write_text(arguments.html, report_html(report))
    print(f"Wrote {EXAMPLE}: {len(report.runs)} races in {EXAMPLE.stat().st_size / 1e3:.0f} kB.")


if __name__ == "__main__":
    main()

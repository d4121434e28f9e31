"""Turn a trace into a standalone HTML replay, a Chrome trace for Perfetto, or checked JSON."""

import argparse
from pathlib import Path

from app.cli import output
from app.export import chrome_trace, standalone_html
from decoding.files import check_writable, write_text
from decoding.trace.format import Trace

_FORMATS = {
    "html": (standalone_html, ".html"),
    "chrome": (chrome_trace, ".chrome.json"),
    "json": (Trace.to_json, ".checked.json"),
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("trace", type=Path, metavar="TRACE.json")
    parser.add_argument("--format", choices=_FORMATS, help="Default: by the ending of --out, else html.")
    parser.add_argument("--out", type=Path, metavar="FILE", help="Default: beside the trace.")


def run(arguments: argparse.Namespace) -> None:
    name = arguments.out.name.lower() if arguments.out else ""
    implied = "chrome" if name.endswith(".chrome.json") else "json" if name.endswith(".json") else "html"
    render, suffix = _FORMATS[arguments.format or implied]
    trace = Trace.load(arguments.trace)
    out = arguments.out or arguments.trace.with_suffix(suffix)
    check_writable(out, sources=[arguments.trace])
    write_text(out, render(trace))
    output.say(f"Wrote {out}")

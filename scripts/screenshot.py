"""Remake docs/race.png, the README's picture: a recording in the player, stopped in the middle of a round.

python -m scripts.screenshot [TRACE.json] [--at SECONDS] [--dark] [--out PICTURE.png]
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from app.export import standalone_html
from decoding.files import ASSETS
from decoding.trace.format import Trace

_MARGIN = 8  # pixels around the player; the next row of panels begins 10 below


def busy_moment(trace: Trace) -> float:
    """Late in the fastest lane's run, when the most drafted tokens are being checked."""
    end = min((lane.rounds[-1].end for lane in trace.lanes if lane.rounds), default=0)
    passes = [span for lane in trace.lanes for round_ in lane.rounds for span in round_.spans if span.model == "target"]
    times = [end * percent / 100 for percent in range(70, 90)]
    return max(times, key=lambda time: sum(span.tokens for span in passes if span.start < time < span.end))


def main() -> None:
    parser = argparse.ArgumentParser(description="Remake the README's picture from a recording.")
    parser.add_argument("trace", nargs="?", type=Path, default=ASSETS / "recordings" / "code.json")
    parser.add_argument("--at", type=float, help="the playhead, in seconds")
    parser.add_argument("--dark", action="store_true")
    parser.add_argument("--out", type=Path, default=ASSETS.parent / "docs" / "race.png")
    options = parser.parse_args()
    trace = Trace.load(options.trace)

    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        html = Path(folder) / "race.html"
        html.write_text(standalone_html(trace), encoding="utf-8")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(
            viewport={"width": 1440, "height": 1000},
            device_scale_factor=1.5,
            color_scheme="dark" if options.dark else "light",
        )
        page.goto(html.as_uri())
        page.wait_for_selector(".throughput-plot .js-line", state="attached")
        page.evaluate("(time) => player.seek(time)", busy_moment(trace) if options.at is None else options.at)
        first, last = (page.locator(part).bounding_box() for part in (".source", ".control-lanes"))
        assert first and last
        page.screenshot(
            path=options.out,
            clip={
                "x": first["x"] - _MARGIN,
                "y": first["y"] - _MARGIN,
                "width": first["width"] + 2 * _MARGIN,
                "height": last["y"] + last["height"] - first["y"] + 2 * _MARGIN,
            },
        )
        browser.close()
    print(f"Wrote {options.out}")


if __name__ == "__main__":
    main()

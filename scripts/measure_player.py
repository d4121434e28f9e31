"""Time the player's frames with 1,024 tokens in each of four lanes, beside another version's player if one is given.

    python -m scripts.measure_player [OTHER_CHECKOUT] [--repeats N]

The race is a recording's rounds over and over. The players take turns, with Chromium's frame rate uncapped.
"""

import argparse
import itertools
import json
import statistics
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser, Page, sync_playwright

from app.gif import installed_chromium
from decoding.files import ASSETS
from decoding.trace.format import Trace
from decoding.trace.migration import FORMAT_1_LANES
from decoding.trace.records import Lane
from decoding.trace.standalone import PLAYER
from scripts.player_host import MOUNT, serving

_TOKENS = 1024
_ACTIONS = ("play", "step", "drag", "jump")
_UNCAPPED = ["--disable-frame-rate-limit", "--disable-gpu-vsync"]  # else no frame takes under 16.7 ms

# "play" runs in real time, "step" seeks by a 60th of a second, "drag" scrubs backwards, and "jump" goes anywhere.
_FRAMES = """async ([end, action, count]) => {
    player.seek(0.7 * end);
    for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
    if (action === "play") document.querySelector(".play").click();
    const frames = [];
    let last = await new Promise(requestAnimationFrame);
    for (let frame = 0; frame < count; frame++) {
        if (action === "step") player.seek(0.7 * end + frame / 60);
        if (action === "drag") player.seek(end * (0.7 - frame / 300));
        if (action === "jump") player.seek(end * ((frame * 0.618) % 1));
        await new Promise(requestAnimationFrame);
        frames.push(performance.now() - last);
        last = performance.now();
    }
    player.seek(0);
    return frames;
}"""

# Feeds the whole race within `seconds`, and returns how long after its last round the picture was complete.
_BURST = """async ([json, seconds]) => {
    const trace = JSON.parse(json);
    player.begin(trace);
    const queue = trace.lanes
        .flatMap(({ id, rounds }) => rounds.map((round) => [id, round, round === rounds.at(-1) ? "length" : null]))
        .sort((a, b) => a[1].start - b[1].start);
    const began = performance.now();
    for (const [index, update] of queue.entries()) {
        const early = began + (1000 * seconds * index) / queue.length - performance.now();
        if (early > 0) await new Promise((resolve) => setTimeout(resolve, early));
        player.append(...update);
    }
    const sent = performance.now();
    while (document.querySelector(".draftrace").dataset.state === "live") await new Promise(requestAnimationFrame);
    return (performance.now() - sent) / 1000;
}"""


def _lengthened(lane: Lane) -> dict[str, Any]:
    rounds: list[dict[str, Any]] = []
    ids: list[int] = []
    for round_ in itertools.cycle(lane.rounds):
        if len(ids) >= _TOKENS:
            break
        copy, start = round_.model_dump(), rounds[-1]["end"] if rounds else 0
        for timed in (copy, *copy["spans"]):
            timed.update(start=start + (timed["start"] - round_.start), end=start + (timed["end"] - round_.start))
        rounds.append(copy)
        ids += [token.id for token in round_.tokens if token.delivered]
    return lane.model_dump() | {"rounds": rounds, "token_ids": ids, "stop_reason": "length"}


def long_race() -> dict[str, Any]:
    """In format 1, which every version opens."""
    trace = Trace.load(ASSETS / "recordings" / "code.json")
    lanes = [_lengthened(trace.lane(method)) for method in FORMAT_1_LANES]
    return trace.model_dump() | {"format_version": 1, "lanes": lanes}


def _open(browser: Browser, origin: str, race: str, *, all_lanes: bool) -> Page:
    page = browser.new_page(viewport={"width": 1440, "height": 900})
    page.goto(origin)
    page.evaluate(MOUNT, [race, {"plotlyUrl": "/plotly.js"}, {}])
    page.evaluate("player.seek(0)")
    page.wait_for_selector(".js-line", state="attached")
    page.get_by_label("Speed").select_option("1×")
    if all_lanes:
        page.evaluate("document.querySelectorAll('.row-head').forEach((row) => row.click())")
    return page


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other", type=Path, nargs="?", help="A checkout whose player runs beside this one.")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--frames", type=int, default=60, help="For each action in each repeat.")
    arguments = parser.parse_args()
    race = long_race()
    text, end = json.dumps(race), min(lane["rounds"][-1]["end"] for lane in race["lanes"])

    with ExitStack() as stack:
        chromium = stack.enter_context(sync_playwright()).chromium
        browser = chromium.launch(executable_path=installed_chromium(), args=_UNCAPPED)
        ours = stack.enter_context(serving(PLAYER))
        pages = {
            "this player": _open(browser, ours, text, all_lanes=False),
            "with every lane open": _open(browser, ours, text, all_lanes=True),
        }
        if arguments.other:
            other = stack.enter_context(serving(arguments.other / "assets" / "player"))
            pages["the other player"] = _open(browser, other, text, all_lanes=False)
        frames: dict[tuple[str, str], list[float]] = defaultdict(list)
        for _, action, (name, page) in itertools.product(range(arguments.repeats), _ACTIONS, pages.items()):
            frames[name, action] += page.evaluate(_FRAMES, [end, action, arguments.frames])

        print(f"Chromium {browser.version}. Median frame in ms (95th percentile).")
        print(" " * 22 + "".join(f"{action:>16}" for action in _ACTIONS))
        for name in pages:
            times = [frames[name, action] for action in _ACTIONS]
            cells = [f"{statistics.median(each):.1f} ({statistics.quantiles(each, n=20)[-1]:.0f})" for each in times]
            print(f"{name:22}" + "".join(f"{cell:>16}" for cell in cells))

        page = pages["this player"]
        page.context.new_cdp_session(page).send("Emulation.setCPUThrottlingRate", {"rate": 4})
        lag = page.evaluate(_BURST, [text, _TOKENS / 300])
        print(f"Live at 300 tokens/s a lane, on a CPU slowed 4 times: complete {lag:.2f} s after the last round.")

    if arguments.other:
        share = statistics.median(frames["this player", "play"]) / statistics.median(frames["the other player", "play"])
        print(f"While playing, a frame takes {share:.2f} of the other player's.")


if __name__ == "__main__":
    main()

"""Live races, and how fast the player draws. Run with -s to see the timings."""

import json
import statistics

from playwright.sync_api import expect

from decoding import Trace
from tests.player.traces import delivered, edited, lane_of, lane_view, repeated, save, seek, written

# Sends each round at `seconds` of wall time for the whole race, in the race's order: the lane furthest behind first.
FEED = """async ([json, seconds, limit]) => {
    const trace = JSON.parse(json);
    const blank = { rounds: [], token_ids: [], text: "", stop_reason: null, summary: null };
    player.begin({ ...trace, lanes: trace.lanes.map((lane) => ({ ...lane, ...blank })) });
    const queue = trace.lanes
        .flatMap(({ method, rounds, stop_reason }) =>
            rounds.map((round) => [method, round, round === rounds.at(-1) ? stop_reason : null]))
        .sort((a, b) => a[1].start - b[1].start)
        .slice(0, limit ?? Infinity);
    const began = performance.now();
    for (const [index, update] of queue.entries()) {
        const early = began + (1000 * seconds * index) / queue.length - performance.now();
        if (early > 0) await new Promise((resolve) => setTimeout(resolve, early));
        player.append(...update);
    }
    if (limit) return;
    player.finish();
    const [sent, root] = [performance.now(), document.querySelector(".draftrace")];
    let frames = 0;
    for (; root.dataset.state === "live"; frames++) await new Promise(requestAnimationFrame);
    return { frames, lag: (performance.now() - sent) / 1000, overdue: (performance.now() - began) / 1000 - seconds };
}"""

FRAMES = """async ([end, scrub]) => {
    const frames = [];
    let last = await new Promise(requestAnimationFrame);
    for (let frame = 0; frame < 60; frame++) {
        if (scrub === "step") player.seek(0.4 * end + frame / 60); // the pictures of playing at 60 frames a second
        if (scrub === "drag") player.seek(end * (0.6 - frame / 300));
        if (scrub === "jump") player.seek(end * ((frame * 0.618) % 1));
        const now = await new Promise(requestAnimationFrame);
        frames.push(now - last);
        last = now;
    }
    return frames;
}"""


def test_a_live_race_saves_as_the_trace_that_the_server_has(mount, race):
    def end_with_eos(value):
        for lane in value["lanes"]:
            tokens = delivered(lane)
            tokens[-1]["text"] = "<end>"
            lane.update(stop_reason="eos", text="".join(token["text"] for token in tokens[:-1]))

    trace, page = edited(race, end_with_eos), mount()
    page.evaluate(FEED, [trace.to_json(), 0.3, None])
    assert Trace.from_json(save(page, "Save JSON")) == trace
    assert lane_view(page, "card").locator(".clean-text").text_content() == trace.lane("card").text
    expect(page.locator(".identity")).to_contain_text("Identical output")
    expect(page.locator(".pace")).to_contain_text("Slow motion")


def test_stopping_cancels_the_lanes_and_the_next_race_runs(mount, race):
    page = mount()
    page.evaluate(FEED, [race.to_json(), 0, 10])
    expect(page.locator(".pace")).to_have_text("Live")
    expect(page.locator(".sentence")).to_contain_text("leads")
    page.evaluate("player.finish()")
    expect(page.locator(".progress-note")).to_contain_text(["stopped"] * 4)
    saved = Trace.from_json(save(page, "Save JSON"))
    assert {lane.stop_reason for lane in saved.lanes} == {"cancelled"}
    assert sum(len(lane.rounds) for lane in saved.lanes) == 10
    page.evaluate(FEED, [race.to_json(), 0, None])
    assert written(page, "pard") == race.lane("pard").text


def test_rounds_that_arrive_after_opening_another_trace_are_ignored(mount, race, turns):
    page = mount()
    page.evaluate(FEED, [race.to_json(), 0, 4])
    page.evaluate("(json) => player.open(json)", turns.to_json())
    page.evaluate(
        "(round) => player.append('pard', round, null)", lane_of(json.loads(race.to_json()), "pard")["rounds"][1]
    )
    page.evaluate("player.finish()")
    assert Trace.from_json(save(page, "Save JSON")) == turns


def test_a_burst_on_a_slow_browser_loses_nothing_and_animates_no_chip_twice(mount, turns):
    trace = repeated(turns, 16)  # 512 tokens in each lane
    page = mount(turns, plots=True)
    page.evaluate("""() => {
        const animate = Element.prototype.animate;
        Object.assign(window, { animated: [], removed: 0 });
        Element.prototype.animate = function (...values) { animated.push(this); return animate.apply(this, values); };
        new MutationObserver((changes) => {
            removed += changes.flatMap((change) => [...change.removedNodes])
                .filter((node) => node.matches?.(".token:is(.accepted, .corrected, .bonus)")).length;
        }).observe(document.body, { childList: true, subtree: true });
    }""")
    page.context.new_cdp_session(page).send("Emulation.setCPUThrottlingRate", {"rate": 4})
    end = page.evaluate(FEED, [trace.to_json(), 512 / 300, None])
    print(f"\nEnded {end['lag']:.2f} s after the last round came, {end['overdue']:.2f} s after it was due")
    assert end["lag"] < 1 or end["frames"] <= 3  # on a busy machine one frame can take that long
    assert page.evaluate("[animated.length - new Set(animated).size, removed]") == [0, 0]
    for lane in trace.lanes:
        assert written(page, lane.method) == lane.text


def test_1024_tokens_in_four_lanes_play_and_scrub_smoothly(mount, turns):
    trace = repeated(turns, 32)
    end = max(lane.summary.seconds for lane in trace.lanes)
    page = mount(trace, plots=True)
    page.get_by_label("Speed").select_option("1×")
    seek(page, 0.7 * min(lane.summary.seconds for lane in trace.lanes))
    page.get_by_role("button", name="Play", exact=True).click()
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})

    def worked():
        """Seconds of the main thread's CPU time, which a busy machine disturbs less than it does the frames."""
        metrics = session.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

    for action, limit in [("play", 100), ("step", 50), ("drag", 150), ("jump", 400)]:
        before, frames = worked(), page.evaluate(FRAMES, [end, action])
        work = 1000 * (worked() - before) / len(frames)
        median, slow = statistics.median(frames), statistics.quantiles(frames, n=20)[-1]
        print(f"\n{action}: median frame {median:.1f} ms, 95th percentile {slow:.1f} ms, CPU {work:.1f} ms a frame")
        assert work < limit
    seek(page, end)
    assert [written(page, lane.method) for lane in trace.lanes] == [lane.text for lane in trace.lanes]

"""Live races. scripts/measure_player.py times them."""

import json

from playwright.sync_api import expect

from decoding import Trace
from tests.player.traces import CLOCK, delivered, edited, lane_of, open_rows, written

# Sends up to `limit` rounds in the race's order, the lane furthest behind first, with a frame after every third.
FEED = """([json, limit]) => {
    const trace = JSON.parse(json);
    const blank = { rounds: [], token_ids: [], text: "", stop_reason: null, summary: null };
    player.begin({ ...trace, lanes: trace.lanes.map((lane) => ({ ...lane, ...blank })) });
    trace.lanes
        .flatMap(({ id, rounds, stop_reason }) =>
            rounds.map((round) => [id, round, round === rounds.at(-1) ? stop_reason : null]))
        .sort((a, b) => a[1].start - b[1].start)
        .slice(0, limit ?? Infinity)
        .forEach((update, index) => {
            player.append(...update);
            if (index % 3 === 0) run(1 / 60);
        });
    run(0.5);
}"""


def saved(page):
    return Trace.from_json(page.evaluate("JSON.stringify(player.trace())"))


def test_a_burst_loses_nothing_and_saves_as_the_trace_that_the_server_has(mount, crowd):
    def end_with_eos(value):
        for lane in value["lanes"]:
            tokens = delivered(lane)
            tokens[-1]["text"] = "<end>"
            lane.update(stop_reason="eos", text="".join(token["text"] for token in tokens[:-1]))

    trace, page = edited(crowd, end_with_eos), mount()
    page.evaluate(CLOCK)
    page.evaluate("""() => {
        window.removed = 0;
        new MutationObserver((changes) => {
            removed += changes.flatMap((change) => [...change.removedNodes])
                .filter((node) => node.matches?.(".token:is(.accepted, .corrected, .bonus)")).length;
        }).observe(document.body, { childList: true, subtree: true });
    }""")
    page.evaluate(FEED, [trace.to_json(), None])
    assert saved(page) == trace
    assert page.evaluate("removed") == 0
    expect(page.locator(".identity")).to_contain_text("The same 24 tokens")
    expect(page.locator(".pace")).to_contain_text("Slow motion")
    open_rows(page)
    assert [written(page, lane.id) for lane in trace.lanes] == [f"{lane.text}<end>" for lane in trace.lanes]


def test_stopping_cancels_the_lanes_and_the_next_race_runs(mount, race):
    page = mount()
    page.evaluate(CLOCK)
    page.evaluate(FEED, [race.to_json(), 10])
    expect(page.locator(".pace")).to_have_text("Live")
    assert set(page.locator(".badge").all_text_contents()) == {""}
    page.evaluate("player.finish(); run(0.5)")
    expect(page.locator(".progress-note")).to_contain_text(["stopped"] * 4)
    assert {lane.stop_reason for lane in saved(page).lanes} == {"cancelled"}
    assert sum(len(lane.rounds) for lane in saved(page).lanes) == 10
    page.evaluate(FEED, [race.to_json(), None])
    assert written(page, "pard") == race.lane("pard").text


def test_rounds_that_arrive_after_opening_another_trace_are_ignored(mount, race):
    page, value = mount(), json.loads(race.to_json())
    page.evaluate(CLOCK)
    page.evaluate(FEED, [race.to_json(), 4])
    page.evaluate("(trace) => player.open(trace)", value)
    page.evaluate("(round) => player.append('pard', round, null)", lane_of(value, "pard")["rounds"][1])
    page.evaluate("player.finish()")
    assert saved(page) == race

"""One playhead drives the lanes, their mechanisms and the plots."""

import pytest
from playwright.sync_api import Locator, expect

from tests.player.traces import lane_view, picture, saying, seek, written


def playhead(page):
    return float(page.get_by_label("Lane time").input_value())


def test_a_recording_plays_at_once_in_labelled_slow_motion(mount, race):
    page = mount(race)
    expect(page.locator(".source-label")).to_have_text("Recording")
    expect(page.locator(".origin")).to_contain_text(race.environment.hardware)
    expect(page.locator(".pace")).to_have_text("Slow motion, 10× slower")
    figures = page.locator(".results, .verdict, .lane-figures").all_text_contents()
    page.wait_for_function("document.querySelector('.scrubber').value > 0.02")
    seek(page, 1e9)
    assert page.locator(".results, .verdict, .lane-figures").all_text_contents() == figures


def test_scrubbing_gives_the_picture_that_playing_gives(mount, race):
    page = mount(race, plots=True)
    page.get_by_label("Speed").select_option("1×")
    page.evaluate("document.activeElement.blur()")
    page.wait_for_function("document.querySelector('.scrubber').value > 1.2")
    page.evaluate("document.querySelector('.play').click()")
    time, played = playhead(page), picture(page)
    for start in (0, 1e9):
        seek(page, start)
        assert picture(page) != played
        seek(page, time)
        assert picture(page) == played


def test_drafts_are_ghosts_until_their_round_ends(mount, race):
    page = mount(race)
    for method in ("pard", "speculative", "card"):
        index, round_ = next((i, r) for i, r in enumerate(race.lane(method).rounds) if len(r.tokens) > 3)
        seek(page, round_.end - 0.001)
        assert lane_view(page, method).locator(".token.ghost").count() == len(round_.tokens) - 1
        seek(page, round_.end)
        assert lane_view(page, method).locator(".token.ghost").count() == 0
        accepted = sum(token.state == "accepted" for token in round_.tokens)
        narration = lane_view(page, method).locator(".narration").text_content()
        assert narration.startswith(f"Round {index + 1}:")
        assert f"accepts {accepted} of {len(round_.tokens) - 1}" in narration
    seek(page, 1e9)
    for lane in race.lanes:
        assert written(page, lane.method) == lane.text
        for state in ("rejected", "discarded"):
            expected = sum(token.state == state for round_ in lane.rounds for token in round_.tokens)
            assert lane_view(page, lane.method).locator(f".token.{state}").count() == expected


@pytest.mark.parametrize(("method", "filled"), [("pard", [0, 4]), ("speculative", [0, 1, 2, 3, 4])])
def test_slots_fill_as_their_passes_end(mount, race, method, filled):
    page, seen = mount(race), []
    for time in [0.005] + [span.end for span in race.lane(method).rounds[0].spans if span.model == "draft"]:
        seek(page, time)
        seen.append(lane_view(page, method).locator(".slot.ghost").count())
    assert seen == filled
    assert lane_view(page, "pard").locator(".slot.mask").count() == 3


def test_the_tree_grows_then_is_pruned_or_dropped(mount, race, turns):
    """Against a replay of docs/trace-format.md's steps. At width 50 no two labels may touch."""
    read = """() => {
        const tree = document.querySelector(".now .tree");
        const count = (state) => tree.querySelectorAll(`.tree-node${state}`).length +
            [...tree.querySelectorAll(`.dot${state}`)].flatMap((dots) => dots.getAttribute("d").match(/M/g)).length;
        const boxes = [...tree.querySelectorAll(".tree-node")].map((node) => node.getBoundingClientRect());
        const touch = (a, b) => a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
        const legible = boxes.every((a) => a.width > 35 && !boxes.some((b) => touch(a, b)));
        return { nodes: count("") - 1, kept: count(".kept"), legible };
    }"""
    outcomes = set()
    for trace in (race, turns):
        page, parents = mount(trace), {}
        for round_ in trace.lane("card").rounds:
            tree, passes = round_.tree, [span for span in round_.spans if span.model == "draft"]
            for layer, span in zip(tree.layers, passes, strict=True):
                parents |= {node.id: node.parent for node in layer}
                seek(page, span.end)
                assert page.evaluate(read) == {"nodes": len(parents), "kept": 0, "legible": True}
            kept = {}
            for node, parent in parents.items():
                if parent == tree.next_root or parent in kept:
                    kept[node] = parent
            seek(page, round_.end)
            assert page.evaluate(read)["kept"] == len(kept)
            parents = kept | {node.id: node.parent for node in tree.refill}
            outcomes.add(tree.hit)
        assert ("a hit" if tree.hit else "a miss") in lane_view(page, "card").locator(".narration").text_content()
    assert outcomes == {True, False}


def test_a_token_shows_both_models_on_hover_and_on_tap(mount, race):
    token = next(token for round_ in race.lane("pard").rounds for token in round_.tokens if token.state == "rejected")
    page = mount(saying(race, "x" * 32), has_touch=True, reduced_motion="reduce")
    chips = lane_view(page, "pard").locator(".token.rejected")
    for point in (Locator.hover, Locator.tap):
        point(chips.first)
        expect(page.locator(".tip")).to_contain_text(f"rejected · id {token.id}")
        shown = page.locator(".tip .belief li span").all_text_contents()
        assert [float(share.strip("<%")) / 100 for share in shown] == pytest.approx(
            [p for _, p in token.draft.top + token.target.top], abs=0.0011
        )
        point(page.locator(".sentence"))
        expect(page.locator(".tip")).to_be_hidden()


def test_code_keeps_its_indentation_and_characters_stay_whole(mount, race):
    pieces = ["", "", "你", "", "👩", "", "\u200d", "", "🔬", *["\n", "  ", "  ", "x"] * 5]
    trace = saying(race, pieces)
    page = mount(trace, reduced_motion="reduce")
    for lane in trace.lanes:
        view = lane_view(page, lane.method)
        assert written(page, lane.method) == lane.text
        assert {"你", "👩\u200d🔬"} <= set(view.locator(".token").all_text_contents())
        indents = view.locator(".token:is(.accepted, .corrected, .bonus)").evaluate_all("""(chips) =>
            chips.filter((chip) => chip.textContent === "x").map((chip) => chip.getBoundingClientRect().left)""")
        assert indents == pytest.approx(indents[:1] * 5, abs=1)
    page.get_by_label("Clean text").check()
    assert lane_view(page, "pard").locator(".text").inner_text() == trace.lane("pard").text


def test_the_plots_and_the_timeline_show_the_trace(mount, race):
    page = mount(race, plots=True, reduced_motion="reduce")
    last = "(plot) => Object.fromEntries(plot.data.map(({ uid, y }) => [uid, y.at(-1)]))"
    tokens, rates = (page.locator(f".{name}-plot .plot-canvas").evaluate(last) for name in ("tokens", "throughput"))
    assert tokens == {lane.method: lane.summary.tokens for lane in race.lanes}
    assert rates == pytest.approx({lane.method: lane.summary.tokens_per_second for lane in race.lanes})
    for lane in race.lanes:
        for model in ("draft", "target"):
            blocks = page.locator(f".track[data-method={lane.method}] .{model}").get_attribute("d").count("M")
            assert blocks == sum(span.model == model for round_ in lane.rounds for span in round_.spans)


def test_the_keyboard_alone_plays_steps_and_inspects(mount, race):
    page = mount(race, reduced_motion="reduce")

    def tab_to(selector):
        for _ in range(20):
            page.keyboard.press("Tab")
            if page.evaluate("(selector) => document.activeElement.matches(selector)", selector):
                return
        pytest.fail(f"Tab never reached {selector}")

    tab_to(".scrubber")
    ends = sorted({round_.end for method in ("pard", "card") for round_ in race.lane(method).rounds})
    for key, time in [("Home", 0), ("ArrowRight", ends[0]), ("ArrowRight", ends[1]), ("ArrowLeft", ends[0])]:
        page.keyboard.press(key)
        assert playhead(page) == pytest.approx(time)
    page.keyboard.press("Home")
    page.keyboard.press("Shift+ArrowRight")
    assert playhead(page) == pytest.approx(0.01)
    page.keyboard.press("+")
    expect(page.locator(".pace")).to_have_text("Slow motion, 4× slower")
    page.keyboard.press("Space")
    expect(page.get_by_role("button", name="Pause")).to_be_visible()
    page.keyboard.press("End")
    expect(page.get_by_role("button", name="Replay")).to_be_visible()

    tab_to("[data-method=pard] .text")
    chips = lane_view(page, "pard").locator(".token")
    page.keyboard.press("Home")
    page.keyboard.press("ArrowRight")
    expect(chips.nth(1)).to_contain_class("inspected")
    expect(page.locator(".tip")).to_contain_text("Target")
    page.keyboard.press("Escape")
    expect(page.locator(".tip")).to_be_hidden()

"""The page's numbers are the library's, and its words follow from them."""

import json

import pytest
from playwright.sync_api import expect

from tests.player.traces import delivered, edited, lane_of, lane_view, paced, save, seek


def differing(value):
    delivered(lane_of(value, "pard"))[5]["id"] += 1


def stopped(value):
    for lane, rounds in zip(value["lanes"], (3, 0, 2, 1), strict=True):
        lane.update(rounds=lane["rounds"][:rounds], stop_reason="cancelled")


def shorter(value):
    lane_of(value, "card")["rounds"].pop()


def unstarted(value):
    for lane in value["lanes"]:
        lane.update(rounds=[], stop_reason=None)


def treeless(value):
    for index, round_ in enumerate(lane_of(value, "card")["rounds"]):
        round_["tree"] = None if index % 2 else round_["tree"] | {"root": 10**6, "query": [7, 7]}


def only(*methods):
    return lambda value: value.update(lanes=[lane_of(value, method) for method in methods])


VARIATIONS = [
    (lambda _: None, "Identical output"),
    (differing, "Output differs"),
    (shorter, "Output differs"),
    (stopped, "No difference so far"),
    (unstarted, "No difference so far"),
    (treeless, "Identical output"),
    (only("card", "pard"), "No baseline to compare with"),
    (only("baseline"), "Nothing to compare"),
]


def test_summaries_equal_the_librarys_whatever_lanes_ran(mount, race, turns):
    page = mount()
    for trace, badge in [(turns, "Identical output"), *((edited(race, change), badge) for change, badge in VARIATIONS)]:
        value = json.loads(trace.to_json())
        for lane in value["lanes"]:
            lane["summary"]["speedup"] = 99  # stored figures are never trusted
        assert page.evaluate("(json) => player.open(json)", json.dumps(value))
        for time in (0.15, 1e9):
            seek(page, time)
        expect(page.locator(".identity")).to_contain_text(badge)
        assert not {"NaN", "undefined", "Infinity"} & set(page.locator(".draftrace").inner_text().split())
        for lane, saved in zip(trace.lanes, json.loads(save(page, "Save JSON"))["lanes"], strict=True):
            expected = lane.summary.model_dump()
            assert saved["summary"].keys() == expected.keys()
            for name, figure in expected.items():
                assert saved["summary"][name] == pytest.approx(figure), name


def test_the_table_and_the_bars_show_the_summaries(mount, race):
    page = mount(race, reduced_motion="reduce")
    for lane in race.lanes:
        for name, scale, step in [
            ("tokens_per_second", 1, 0.1),
            ("speedup", 1, 0.01),
            ("tokens_per_pass", 1, 0.01),
            ("acceptance", 100, 1),
            ("hit_rate", 100, 1),
        ]:
            shown = page.locator(f"[data-figure={name}] [data-method={lane.method}]").text_content()
            figure = getattr(lane.summary, name)
            if figure is None:
                assert shown == "–"
            else:
                assert float(shown.strip("×%")) == pytest.approx(scale * figure, abs=0.51 * step)
        shares = page.locator(f".acceptance [data-method={lane.method}] .share").all_text_contents()
        expected = [100 * share for share in lane.summary.acceptance_by_position]
        assert [float(share[:-1]) for share in shares if share != "–"] == pytest.approx(expected, abs=0.51)
    card = race.lane("card").summary
    both = f"{card.overlap_seconds / card.seconds:.0%} both at once"
    expect(page.locator(".time-spent [data-method=card]")).to_contain_text(both)
    expect(lane_view(page, "card").locator(".placement")).to_have_text("overlapped · shared cpu")


def test_the_verdict_names_the_winner_and_the_slowdowns(mount, race):
    trace = paced(race, card=0.03, pard=1)
    page = mount(trace)
    card, pard = trace.lane("card").summary, trace.lane("pard").summary
    sentence = page.locator(".sentence").text_content()
    assert sentence.startswith(f"CARD won at {card.speedup:.2f}× the baseline: it delivered {card.tokens_per_pass:.1f}")
    assert f"PARD ({pard.speedup:.2f}×" in sentence.split(";")[1]
    assert sentence.endswith("slower than the baseline.")
    expect(page.locator(".lane:has(.fastest:visible)")).to_have_attribute("data-method", "card")

    page.evaluate("(json) => player.open(json)", paced(race, baseline=0.001).to_json())
    expect(page.locator(".sentence")).to_contain_text("Baseline won")
    page.evaluate("(json) => player.open(json)", edited(race, stopped).to_json())
    expect(page.locator(".sentence")).to_contain_text("led when the race was stopped")


def test_a_difference_is_shown_with_its_margin(mount, race):
    trace = edited(race, differing)
    warning = mount(trace).locator(".warnings").text_content()
    assert "PARD first differs at token 6" in warning
    assert f"margin there was {trace.lane('pard').summary.first_difference.margin:g}." in warning
    assert "timed different text" in warning


def test_what_if_retimes_the_rounds(mount, race, turns):
    def projected(method):
        text = page.locator(f".projected [data-method={method}] .projected-speedup").text_content()
        return [float(part.strip("≈ ×")) for part in text.split("to")]

    page = mount(race)
    expect(page.locator(".what-if h2")).to_contain_text("Projection, not a measurement")
    assert projected("pard") == pytest.approx([race.lane("pard").summary.speedup], abs=0.01)
    results = page.locator(".results").text_content()

    page.get_by_label("Target pass, ms").fill("20")
    page.get_by_label("Draft pass, ms").fill("5")
    card, pard = race.lane("card"), projected("pard")
    drafting = [5 * (len(round_.spans) - 1) for round_ in card.rounds]
    assert projected("card") == pytest.approx([32 * 20 / sum(20 + ms for ms in drafting)], abs=0.006)
    page.get_by_label("Draft on its own device").check()
    assert projected("card") == pytest.approx([32 * 20 / sum(max(20, ms) for ms in drafting)], abs=0.006)
    assert projected("pard") == pard
    page.get_by_label("Target pass, ms").fill("0")
    assert projected("pard") == pard
    assert page.locator(".results").text_content() == results

    page.evaluate("(json) => player.open(json)", turns.to_json())
    [shared] = projected("card")
    page.get_by_label("Draft on its own device").check()
    low, high = projected("card")
    assert shared <= low < high

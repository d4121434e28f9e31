"""Saving, opening and refusing traces; and a trace's text staying text."""

import json
import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from app.export import chrome_trace, standalone_html, static_site
from decoding import DraftraceError, Trace, limits
from tests.player.traces import edited, lane_view, open_file, save, seek, written

MARKUP = '<b>x</b></span></script><!--a" title="b&amp;{{payload}}$&'


def payload(html):
    return json.loads(re.search(r'<script id="payload" type="application/json">(.*?)</script>', html)[1])


def test_a_saved_trace_reopens_to_the_same_picture(mount, race, turns):
    page = mount(race, reduced_motion="reduce")
    saved = save(page, "Save JSON")
    assert Trace.from_json(saved) == race
    views = page.locator(".views").inner_html()
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        page.evaluate("(json) => player.open(json)", turns.to_json())
        open_file(page, saved.encode(encoding))
        expect(page.locator(".source-label")).to_have_text("race.json")
        assert page.locator(".views").inner_html() == views


def test_the_page_and_python_export_the_same(mount, race):
    page = mount(race, plots=True, reduced_motion="reduce")
    chrome = json.loads(save(page, "Save Chrome trace"))
    assert chrome == json.loads(chrome_trace(race))
    passes = [event for event in chrome["traceEvents"] if event["name"] == "target pass"]
    assert sum(event["dur"] for event in passes) / 1e6 == pytest.approx(
        sum(lane.summary.target_seconds for lane in race.lanes), rel=1e-4
    )
    ours, pythons = payload(save(page, "Save HTML")), payload(standalone_html(race))
    assert (ours["files"], ours["plotly"]) == (pythons["files"], pythons["plotly"])
    assert Trace.from_json(json.dumps(ours["recordings"][0][1])) == race


def test_a_static_site_replays_offline_and_saves_itself(visit, tmp_path, race, turns):
    site, copy = tmp_path / "site.html", tmp_path / "copy.html"
    site.write_text(static_site({"Overlapped": race, MARKUP: turns}), encoding="utf-8")
    page = visit(site.as_uri(), offline=True)
    expect(lane_view(page, "card").locator(".placement")).to_contain_text("overlapped")
    page.get_by_label("Recording").select_option(label=MARKUP)
    copy.write_text(save(page, "Save HTML"), encoding="utf-8")
    page.close()

    page = visit(copy.as_uri(), offline=True)
    page.wait_for_selector(".js-line", state="attached")
    expect(lane_view(page, "card").locator(".placement")).to_contain_text("taking turns")
    seek(page, 1e9)
    assert written(page, "card") == turns.lane("card").text


def test_markup_stays_text(visit, tmp_path, race):
    def mark(value, key=None):
        if isinstance(value, dict):
            value.update({name: mark(item, name) for name, item in value.items() if name != "summary"})
        elif isinstance(value, list):
            return [mark(item, key) for item in value]
        elif isinstance(value, str) and key not in ("method", "model", "state", "overlap", "stop_reason", "tuning"):
            return MARKUP
        return value

    def change(value):
        value["environment"]["notes"] = ["a note"]
        value["settings"][MARKUP] = "a setting"
        value["lanes"][2]["rounds"][0]["tokens"][-1]["id"] += 1
        mark(value)

    path = tmp_path / "markup.html"
    path.write_text(standalone_html(edited(race, change)), encoding="utf-8")
    page = visit(path.as_uri())
    page.wait_for_selector(".js-line", state="attached")
    seek(page, 0.35)
    open_file(page, MARKUP.encode(), name="<b>x.json")
    expect(page.locator(".refusal")).to_contain_text("<b>x.json is not valid JSON")
    for place in (".token.rejected", ".token.ghost", ".proposals .slot.ghost", ".tree-node.cached"):
        item = page.locator(f".lane {place}").last
        assert item.text_content() == MARKUP
        item.dispatch_event("pointerover")
        assert set(page.locator(".tip code").all_text_contents()) == {MARKUP}
    for place in (".prompt-text", ".origin", ".narration", ".warnings li", ".placement", ".full-prompt", "dd"):
        assert MARKUP in page.locator(place).first.text_content()
    assert page.locator("b:text-is('x'), [title=b]").count() == 0
    assert page.locator("body script").count() == 2
    labels = page.evaluate(
        "JSON.stringify([...document.querySelectorAll('.plot-canvas')].map((p) => [p.data, p.layout]))"
    )
    assert "PARD" in labels
    assert "<b>" not in labels


def test_bad_traces_are_refused_as_the_library_refuses_them(mount, race, tmp_path):
    def spoiled(path, replacement):
        value = inner = json.loads(race.to_json())
        *above, last = [int(key) if key.isdigit() else key for key in path.split(".")]
        for key in above:
            inner = inner[key]
        inner[last] = replacement
        return json.dumps(value).encode()

    def nested(depth):
        return spoiled("extra", json.loads("[" * (depth - 1) + "]" * (depth - 1)))

    refusals = [
        (b"", "not valid JSON"),
        (b"\x89PNG\xff", "not valid JSON"),
        (race.to_json().encode()[:-20], "not valid JSON"),
        (spoiled("prompt", "\ud83d"), "not valid JSON"),
        (b"[]", "has no format_version"),
        (spoiled("format_version", 2), "has format version 2; update Draftrace"),
        (nested(limits.MAX_JSON_DEPTH + 1), f"nested deeper than the limit of {limits.MAX_JSON_DEPTH}"),
        (b"[" * 100_000 + b"]" * 100_000, "nested deeper"),
        (spoiled("lanes", []), "is damaged"),
        (spoiled("environment", None), "is damaged"),
        (spoiled("lanes.0.method", "constructor"), "is damaged"),
        (spoiled("lanes.0.method", "card"), "two lanes have the same method"),
        (spoiled("lanes.1.token_ids", [1]), "token_ids differ"),
        (spoiled("lanes.0.rounds.1.start", 0), "out of order"),
        (spoiled("lanes.0.rounds.0.end", 0), "a round must take time"),
        (spoiled("lanes.0.rounds.0.spans", []), "one target pass"),
        (spoiled("lanes.2.rounds.0.tokens.0.target.p", 2), "is damaged"),
        (spoiled("lanes.3.rounds.0.tree.layers", [[{}]]), "is damaged"),
    ]
    page = mount(race)
    seek(page, 0.5)
    before = page.locator(".views, .verdict, .transport, .source").evaluate_all("(all) => all.map((e) => e.outerHTML)")
    for number, (data, message) in enumerate(refusals):
        with pytest.raises(DraftraceError, match=message):
            Trace.from_json(data)
        open_file(page, data, f"{number}.json")
        expect(page.get_by_role("alert")).to_have_text(re.compile(f"^{number}.json .*{message}"))

    large = tmp_path / "large.json"
    with large.open("wb") as file:
        file.truncate(limits.MAX_TRACE_BYTES + 1)
    page.set_input_files("input[type=file]", large)
    expect(page.get_by_role("alert")).to_contain_text(f"larger than the limit of {limits.MAX_TRACE_BYTES // 2**20} MB")
    assert page.evaluate("player.open({ format_version: 1 })") is False
    after = page.locator(".views, .verdict, .transport, .source").evaluate_all("(all) => all.map((e) => e.outerHTML)")
    assert after == before

    deepest = nested(limits.MAX_JSON_DEPTH)
    assert Trace.from_json(deepest) == race
    open_file(page, deepest)
    expect(page.locator(".source-label")).to_have_text("race.json")
    expect(page.locator(".refusal")).to_be_hidden()


def test_exporting_needs_neither_torch_nor_gradio():
    check = "import sys, app.export; print(sorted({'torch', 'gradio'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "[]"

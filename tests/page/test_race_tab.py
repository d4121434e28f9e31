from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.sync_api import expect

from app.server.feed import Log, line
from app.tabs.examples import examples
from decoding import Settings
from tests.page.server import TINY_SETTINGS, Call, race, running, until
from tests.page.visitor import download, finished, run, scrolls_sideways, serious_findings, visiting

MARKUP = '<b id="injected">x</b></span><script>a" title="b &amp; ${1} {{value}}'


def test_a_recording_plays_while_the_models_load_and_a_failed_download_is_tried_again(browser, family, tmp_path):
    with (
        running(tmp_path, family, faults=["hold", "download"]) as server,
        visiting(browser, server, reduced_motion="no-preference") as page,
    ):
        expect(page.locator(".draftrace")).to_have_attribute("data-state", "playing")
        expect(page.locator(".lane[data-method=pard] .token.accepted").first).to_be_attached()
        expect(page.locator(".model-state")).to_contain_text("Fetching")
        assert server.passes() == []

        (tmp_path / "faults" / "hold").unlink()
        expect(page.locator("#stage .notice")).to_contain_text("connection reset")
        (tmp_path / "faults" / "download").unlink()
        assert len(run(page, "Second try").lanes) == 4
        expect(page.locator("#stage .notice")).to_be_hidden()
        expect(page.locator(".model-state")).to_have_attribute("data-state", "ready")


def test_a_live_race_is_the_apis_race_and_can_be_saved_and_reopened(browser, server):
    with visiting(browser, server) as page:
        trace = run(page, MARKUP)
        expected = race(server, MARKUP)
        assert (trace.prompt, trace.settings) == (MARKUP, expected["settings"])
        for lane, other in zip(trace.lanes, expected["lanes"], strict=True):
            assert (lane.token_ids, lane.text, len(lane.rounds)) == (
                other["token_ids"],
                other["text"],
                len(other["rounds"]),
            )
            figures = page.locator(f".lane[data-method={lane.method}] .lane-figures")
            expect(figures).to_contain_text(f"{lane.summary.speedup:.2f}×")
        assert page.locator("#injected").count() == 0
        saved = download(page, "Save JSON")
        assert "createPlayer" in download(page, "Save HTML").read_text()

        other = examples()[1]
        page.get_by_role("button", name=other.title, exact=True).click()
        expect(page.locator(".prompt-text")).to_have_text(other.prompt)
        expect(page.get_by_label("Prompt", exact=True)).to_have_value(other.prompt)
        page.locator("#player input[type=file]").set_input_files(saved)
        expect(page.locator(".prompt-text")).to_have_text(MARKUP)


def test_errors_are_short_text_and_the_next_run_works(browser, server):
    with visiting(browser, server) as page:
        notice, prompt = page.locator("#stage [role=alert]").first, page.get_by_label("Prompt", exact=True)
        prompt.fill(" ")
        page.click("#run")
        expect(notice).to_contain_text("The prompt is empty")

        prompt.fill("Hello")
        page.click(".settings summary")
        page.get_by_label("top_p").fill('<b id="injected">')
        page.click("#run")
        expect(notice).to_contain_text("""top_p should be a valid number""")
        expect(notice).to_contain_text('<b id="injected">')
        assert page.locator("#injected").count() == 0
        expect(page.locator(".source-label")).to_have_text("Recording")

        page.click(".settings summary")
        page.get_by_role("button", name="Reset all").click()
        assert run(page, "Hello").settings == Settings(**TINY_SETTINGS).model_dump(mode="json")
        expect(notice).to_be_hidden()


def test_the_queue_place_then_stop_then_run_again(browser, server):
    with visiting(browser, server, {"max_new_tokens": 2000, "prompt": "A long one"}) as page:
        with server.fault("slow"):
            before = len(server.passes())
            ahead = [Call(server, "Ahead", {"max_new_tokens": 2000}) for _ in range(2)]
            until(lambda: len(server.passes()) > before)
            page.click("#run")
            expect(page.locator(".activity")).to_have_text("Number 2 of 2 in the queue")
            for call in reversed(ahead):
                call.cancel()
            expect(page.locator(".source-label")).to_have_text("Live race")
            page.get_by_label("Prompt", exact=True).press("Enter")  # no second race joins the queue
            page.click("#stop")
            stopped = finished(page, "A long one")
            server.wait_until_idle()
        assert {lane.stop_reason for lane in stopped.lanes} == {"cancelled"}

        page.click(".settings summary")
        page.get_by_label("max_new_tokens").fill("9")
        again = run(page, "A short one")
        assert [(len(lane.token_ids), lane.stop_reason) for lane in again.lanes] == [(9, "length")] * 4


def test_an_example_ends_the_race_that_it_replaces(browser, server):
    with visiting(browser, server, {"max_new_tokens": 2000}) as page, server.fault("slow"):
        page.click("#run")
        expect(page.locator(".source-label")).to_have_text("Live race")
        page.get_by_role("button", name="CARD overlapped").click()
        expect(page.locator(".source-label")).to_have_text("Recording")
        expect(page.get_by_label("Overlap CARD")).to_be_checked()
        expect(page.locator("#stop")).to_be_disabled()
        server.wait_until_idle()
        page.get_by_role("button", name="Prose").click()
        expect(page.get_by_label("Overlap CARD")).not_to_be_checked()


def test_a_link_made_by_keyboard_restores_the_prompt_and_settings(browser, server):
    prompt = "Two lines & 100% 🦩?\n#second"
    with visiting(browser, server, permissions=["clipboard-read", "clipboard-write"]) as page:

        def tab_to(locator):
            for _ in range(40):
                page.keyboard.press("Tab")
                if locator.evaluate("element => element === document.activeElement"):
                    return
            raise AssertionError(f"Tab never reached {locator}")

        expect(page.get_by_label("pard_k")).to_have_attribute("placeholder", "3")
        assert page.locator(".settings input").count() == len(Settings.model_fields) - 2 + 4  # a switch, four lanes
        tab_to(page.get_by_label("Prompt", exact=True))
        page.keyboard.press("ControlOrMeta+a")
        page.keyboard.insert_text(prompt)
        for control in (page.get_by_label("Overlap CARD"), page.locator(".settings summary")):
            tab_to(control)
            page.keyboard.press("Space")
        tab_to(page.get_by_role("checkbox", name="Speculative"))
        page.keyboard.press("Space")
        tab_to(page.get_by_label("temperature"))
        page.keyboard.type("0.8")
        page.keyboard.press("Escape")
        tab_to(page.get_by_role("button", name="Copy link"))
        page.keyboard.press("Enter")
        expect(page.locator(".activity")).to_have_text("Link copied")
        link = page.evaluate("navigator.clipboard.readText()")
        chosen = {"card_schedule": "overlapped", "methods": "baseline,pard,card", "temperature": "0.8"}
        assert dict(parse_qsl(urlsplit(link).query)) == {"prompt": prompt} | chosen

        page.goto(link)
        expect(page.get_by_label("Prompt", exact=True)).to_have_value(prompt)
        page.get_by_label("Prompt", exact=True).press("Enter")
        trace = finished(page, prompt)
    expected = Settings(**TINY_SETTINGS | chosen, seed=trace.settings["seed"])
    assert (trace.prompt, trace.settings) == (prompt, expected.model_dump(mode="json"))


@pytest.mark.parametrize(("scheme", "width"), [("light", 1440), ("dark", 390)])
def test_it_fits_and_passes_axe(browser, server, scheme, width):
    viewport = {"width": width, "height": 900}
    with visiting(browser, server, {"top_k": -1}, color_scheme=scheme, viewport=viewport) as page:
        assert page.evaluate("document.body.classList.contains('dark')") == (scheme == "dark")
        if width == 1440:
            player, plot = page.locator("#player").bounding_box(), page.locator(".throughput-plot").bounding_box()
            assert player["y"] <= 170 and player["width"] >= 1380 and plot["y"] + plot["height"] <= 900
        page.click("#run")
        expect(page.locator("#stage .notice")).to_be_visible()
        page.click(".settings summary")
        assert not scrolls_sideways(page)
        assert serious_findings(page) == []


def test_a_browser_that_misses_values_still_gets_every_event_once(browser, server):
    log, events = Log(), [{"number": number, "padding": "x" * 9000} for number in range(40)]
    values = [*(log.add(line(**event)) for event in events), log.close(line(end=True))]
    assert max(map(len, values[:-1])) < len(values[-1]) / 4
    script = """async (values) => {
        const sheet = document.querySelector("link[href$='page.css']").href;
        const read = (await import(new URL("feed.js", sheet))).createFeed();
        return values.map((value) => read(value).filter((event) => !event.run).map((event) => event.number ?? "end"));
    }"""
    with visiting(browser, server) as page:
        for step in (1, 3, 15):
            batches = page.evaluate(script, [*values[:-1:step], values[-1]])
            assert [event for batch in batches for event in batch] == [*range(40), "end"]
            assert step > 3 or len(batches[-1]) <= step  # a short lag doesn't have to wait for the end


@pytest.mark.real
def test_a_race_with_real_models(browser, tmp_path):
    with (
        running(tmp_path, preset="small") as server,
        visiting(browser, server, {"max_new_tokens": 16}) as page,
    ):
        trace = run(page, "What is the capital of France?")
        expect(page.locator(".model-state")).to_contain_text("SmolLM2-360M-Instruct")
    assert "Paris" in trace.lanes[0].text
    assert [lane.summary.identical for lane in trace.lanes] == [True] * 4
    assert all(lane.summary.acceptance > 0 for lane in trace.lanes[1:])
    assert trace.environment.preset == "small"

import signal
from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.sync_api import expect

from app.server.loader import Choice, Loader
from app.space.limits import MAX_QUEUE
from app.tabs.examples import examples
from decoding import Trace
from decoding.limits import MAX_PROMPT_CHARACTERS
from decoding.trace.stalls import stalls
from tests import doubles
from tests.page.server import ENDLESS, Call, http, queued, race, running, until
from tests.page.visitor import (
    DESKTOP,
    PHONE,
    break_downloads,
    choose_example,
    copied,
    download,
    expect_race_on,
    finished,
    lane_switch,
    open_menu,
    open_trace,
    prompt_box,
    run,
    scrolls_sideways,
    serious_findings,
    served_here,
    setting,
    source_label,
    visiting,
)

MARKUP = '<b id="injected">x</b></span><script>a" title="b &amp; ${1} {{value}}'
PAGE_LANES = ["baseline", "pard", "card"]

# The delivered tokens of a lane that are wholly on the first screen, and that nothing covers or clips.
TOKENS_IN_VIEW = """(lane) => [...document.querySelectorAll(`#player .lane[data-lane=${lane}] .token`)]
    .filter((token) => token.matches(".accepted, .corrected, .bonus"))
    .filter((token) => [...token.getClientRects()].some(({x, y, width, height}) =>
        y + height <= innerHeight && document.elementFromPoint(x + width / 2, y + height / 2) === token)).length"""


@pytest.mark.parametrize(("viewport", "scheme", "top"), [(DESKTOP, "light", 100), (PHONE, "dark", 175)])
@pytest.mark.slow
def test_the_first_screen_is_the_race_and_passes_axe(browser, server, viewport, scheme, top):
    with visiting(
        browser, server, viewport=viewport, plots=True, color_scheme=scheme, reduced_motion="no-preference"
    ) as page:
        assert page.evaluate("document.body.classList.contains('dark')") == (scheme == "dark")
        assert page.locator("#player").bounding_box()["y"] <= top
        assert page.locator(".idea dfn").filter(visible=True).all_inner_texts() == ["draft", "target"]
        for lane in ("pard", "card"):
            before = page.evaluate(TOKENS_IN_VIEW, lane)
            page.wait_for_function(f"(lane) => ({TOKENS_IN_VIEW})(lane) > {before}", arg=lane)

        page.keyboard.press("Space")
        expect(page.locator("#player .draftrace")).to_have_attribute("data-state", "paused")
        prompt_box(page).press("Space")
        expect(page.locator("#player .draftrace")).to_have_attribute("data-state", "paused")

        page.get_by_role("button", name="Details").click()
        page.evaluate("scrollTo(0, 700)")
        expect(page.locator("#player .transport")).to_be_in_viewport(ratio=1)
        page.get_by_role("button", name="Details").click()

        setting(page, "Tree width", lane="CARD").fill("0")
        page.keyboard.press("Escape")
        page.click("#run")
        expect(page.locator("[aria-invalid=true] + small")).to_be_in_viewport()
        assert not scrolls_sideways(page)
        assert serious_findings(page) == []


@pytest.mark.slow
def test_a_recording_plays_while_the_models_load_and_a_failed_download_is_retried(browser, family, monkeypatch):
    downloads = break_downloads(monkeypatch)
    (loader := Loader(Choice(**family._asdict()))).start()
    with (
        served_here(loader) as server,
        visiting(browser, server, {"max_new_tokens": 8}, reduced_motion="no-preference") as page,
    ):
        expect(page.locator(".lane[data-lane=pard] .token.accepted").first).to_be_attached()
        page.keyboard.press("Space")
        expect(page.locator(".model-state")).to_have_attribute("data-state", "loading")
        expect(page.locator(".model-state")).to_contain_text("Checking the models")

        downloads.go.set()
        expect(page.locator("#stage .notice")).to_contain_text("connection reset")
        downloads.mended = True
        assert [lane.id for lane in run(page, "Second try").lanes] == PAGE_LANES
        expect(page.locator("#stage .notice")).to_be_hidden()
        page.click(".model-state summary")
        expect(page.locator(".model-state dl")).to_contain_text("PARD draft")


@pytest.mark.slow
def test_a_race_that_starts_during_the_load_gets_the_defaults_of_its_models(browser, family, monkeypatch):
    downloads = break_downloads(monkeypatch)
    downloads.mended = True
    doubles.fix_costs(monkeypatch, doubles.Machine({"target": {1: 2, 32: 8}}))
    (loader := Loader(Choice(target=family.target))).start()
    with served_here(loader) as server, visiting(browser, server) as page:
        prompt_box(page).fill("Too early")
        page.click("#run")
        expect(page.get_by_text("Waiting for the models to load")).to_be_visible()
        downloads.go.set()
        trace = finished(page, "Too early")
    assert [lane.id for lane in trace.lanes] == ["baseline", "lookup"]
    assert trace.settings["max_new_tokens"] == 32


def test_errors_then_a_live_race_that_is_the_apis_then_a_follow_up(browser, server):
    with visiting(browser, server) as page:
        notice = page.locator("#stage .notice")
        prompt_box(page).fill(" ")
        page.click("#run")
        expect(notice).to_contain_text("The prompt is empty")
        prompt_box(page).fill(MARKUP)
        expect(notice).to_be_hidden()

        lane_switch(page, "Lookup").click()
        setting(page, "System prompt").fill(MARKUP)
        expected = race(server, MARKUP, lanes=[*PAGE_LANES, "lookup"], system=MARKUP)
        trace = run(page, MARKUP)
        assert (trace.prompt, trace.settings) == (MARKUP, expected["settings"])
        assert (trace.messages[0].role, trace.messages[0].content) == ("system", MARKUP)
        assert [(lane.id, lane.token_ids, lane.text, len(lane.rounds)) for lane in trace.lanes] == [
            (lane["id"], lane["token_ids"], lane["text"], len(lane["rounds"])) for lane in expected["lanes"]
        ]

        prompt_box(page).fill("Why?")
        page.click("#follow-up")
        second = finished(page, "Why?")
        assert [message.content for message in second.messages] == [MARKUP, MARKUP, trace.lanes[0].text, "Why?"]
        assert trace.cached_tokens == 0 and second.cached_tokens > len(trace.prompt_ids) - 5
        prompt_box(page).fill("And then?")
        prompt_box(page).press("Enter")
        third = finished(page, "And then?")
        assert len(third.messages) == 6 and third.cached_tokens > len(second.prompt_ids) - 5
        expect(page.locator(".history summary")).to_have_text("Turn 3")
        assert page.locator("#injected").count() == 0


@pytest.mark.slow
def test_a_conversation_is_linked_saved_reopened_and_ended(browser, server):
    with visiting(browser, server, plots=True) as page:
        run(page, MARKUP)
        page.click("#follow-up")
        expect(prompt_box(page)).to_be_focused()
        expect(prompt_box(page)).to_have_value("")
        page.reload()
        cached = run(page, "Why?")
        link, saved = copied(page, "Copy link"), download(page, "Save JSON")
        assert "createPlayer" in download(page, "Save HTML").read_text()

        choose_example(page, examples()[1].title)
        expect_race_on(page, examples()[1].prompt)
        expect(page.locator(".history")).to_be_hidden()
        open_trace(page, saved)
        expect(prompt_box(page)).to_have_value("Why?")
        page.click(".history summary")
        expect(page.locator(".history dd").first).to_have_text(MARKUP)
        page.get_by_role("button", name="New conversation").click()
        assert run(page, "Afresh").messages == []

    with visiting(browser, server, parse_qsl(urlsplit(link).query)) as page:
        page.click("#run")
        uncached = finished(page, "Why?")
    assert cached.cached_tokens > 0 == uncached.cached_tokens and cached.prompt_ids == uncached.prompt_ids
    assert [lane.token_ids for lane in cached.lanes] == [lane.token_ids for lane in uncached.lanes]


@pytest.mark.slow
def test_a_stalled_pass_a_silent_server_and_failures_are_told(browser, server):
    with visiting(browser, server, {"lanes": "baseline;pard"}) as page:
        notice = page.locator("#stage .notice")
        prompt_box(page).fill("x" * (MAX_PROMPT_CHARACTERS + 1))
        page.click("#run")
        expect(notice).to_contain_text(f"the limit is {MAX_PROMPT_CHARACTERS}")
        prompt_box(page).fill("Hi")
        with server.fault("memory"):
            page.click("#run")
            expect(notice).to_contain_text("ran out of memory")
        with server.fault("stall"):
            assert stalls(run(page, "Hi"))
        expect(notice).to_be_hidden()
        expect(page.locator("#player")).to_contain_text("A pass stalled")

        setting(page, "Max new tokens").fill("2000")
        with server.fault("slow"):
            page.click("#run")
            expect(source_label(page)).to_have_text("Live race")
            server.process.send_signal(signal.SIGSTOP)
            try:
                expect(page.locator(".activity")).to_contain_text("No reply from the server for")
            finally:
                server.process.send_signal(signal.SIGCONT)
            expect(page.locator(".activity")).to_be_empty()
            page.click("#stop")
            server.wait_until_idle()


@pytest.mark.slow
def test_a_recent_answer_of_the_api_is_replayed(browser, server):
    body = {"messages": [{"role": "user", "content": MARKUP}], "max_tokens": 7}
    (choice,) = http.post(f"{server.url}/v1/chat/completions", json=body).json()["choices"]
    with visiting(browser, server) as page:
        choose_example(page, MARKUP)
        expect(source_label(page)).to_have_text("API answer")
        expect(prompt_box(page)).to_have_value(MARKUP)
        (lane,) = Trace.load(download(page, "Save JSON")).lanes
    assert lane.text == choice["message"]["content"]


@pytest.mark.slow
def test_present_takes_the_keys_at_once_and_escape_ends_it(browser, server):
    with visiting(browser, server, viewport={"width": 1280, "height": 720}) as page:
        open_menu(page, "Share").get_by_role("button", name="Present").first.press("Enter")
        page.keyboard.press("Space")
        expect(page.locator("#player .draftrace.presenting")).to_have_attribute("data-state", "playing")
        assert page.locator("#player").bounding_box()["y"] <= 60
        page.keyboard.press("Escape")
        expect(page.locator("#masthead")).to_be_visible()


@pytest.mark.slow
def test_the_true_place_in_the_queue_then_stop_then_run_again(browser, server):
    with visiting(browser, server, ENDLESS | {"prompt": "A long one"}) as page:
        with queued(server, 1) as ahead:
            page.click("#run")
            expect(page.locator(".activity")).to_have_text("Number 2 of 2 in the queue")
            expect(page.locator(".invitation h2")).to_have_text("Number 2 of 2 in the queue")
            expect(page.locator(".asking")).to_have_attribute("data-waiting", "")
            ahead[1].cancel()
            expect(page.locator(".activity")).to_have_text("Number 1 of 1 in the queue")
            ahead[0].cancel()
            expect(page.locator(".asking")).not_to_have_attribute("data-waiting", "")
            prompt_box(page).press("Enter")  # no second race joins the queue
            page.click("#stop")
            stopped = finished(page, "A long one")
            server.wait_until_idle()
        assert {lane.stop_reason for lane in stopped.lanes} == {"cancelled"}

        setting(page, "Max new tokens").fill("9")
        assert {(len(lane.token_ids), lane.stop_reason) for lane in run(page, "A short one").lanes} == {(9, "length")}


@pytest.mark.slow
def test_a_full_queue_offers_the_nearest_recording_and_empties(browser, server):
    with visiting(browser, server) as page, queued(server, MAX_QUEUE):
        assert "The server is busy" in Call(server, "One too many", {}).result()
        prompt_box(page).fill("If 12 boxes hold 8 eggs each, how many eggs are there?")
        page.click("#run")
        expect(page.locator("#stage .notice")).to_contain_text("The server is busy. Try again")
        expect(page.locator("#run")).to_be_enabled()
        page.get_by_role("button", name="Play the nearest recording: Maths").click()
        expect_race_on(page, examples()[1].prompt)
    assert race(server, "Room again")["lanes"]


@pytest.mark.slow
def test_stop_before_the_server_has_answered_run_still_cancels(browser, server):
    with visiting(browser, server, ENDLESS | {"prompt": "Never mind"}) as page:
        joins = []
        page.route("**/queue/join*", lambda route, _: joins.append(route), times=1)
        with server.fault("slow"):
            before = len(server.passes())
            with page.expect_request("**/queue/join*"):
                page.click("#run")
            page.click("#stop")
            expect(page.locator(".activity")).to_have_text("Stopped")
            setting(page, "Max new tokens").fill("5")
            prompt_box(page).fill("This instead")
            page.click("#run")
            joins[0].continue_()
            assert {len(lane.token_ids) for lane in finished(page, "This instead").lanes} == {5}
        assert len(server.passes()) - before < 200  # the first race would have made thousands


@pytest.mark.slow
def test_an_example_or_a_trace_file_ends_the_race_that_it_replaces(browser, server):
    example = examples()[1]

    def open_a_file():
        expect(page.locator("#player .lane .token").first).to_be_attached()  # the first round rebuilds the drawers
        open_trace(page, example.recording)

    replacements = [lambda: choose_example(page, example.title), open_a_file]
    with visiting(browser, server, ENDLESS | {"prompt": "Endless"}) as page, server.fault("slow"):
        for replace in replacements:
            prompt_box(page).fill("Endless")
            page.click("#run")
            expect(source_label(page)).to_have_text("Live race")
            replace()
            expect_race_on(page, example.prompt)
            expect(page.locator("#stop")).to_be_disabled()
            server.wait_until_idle()


@pytest.mark.slow
def test_a_race_with_real_models(browser, tmp_path):
    with (
        running(tmp_path, preset="small") as server,
        visiting(browser, server, {"max_new_tokens": 16}) as page,
    ):
        until(lambda: server.status()["state"] != "loading", patience=900)  # a first run downloads them
        trace = run(page, "What is the capital of France?")
        expect(page.locator(".model-state")).to_contain_text("SmolLM2-360M-Instruct")
    assert "Paris" in trace.lanes[0].text
    assert [lane.summary.identical for lane in trace.lanes] == [True] * len(PAGE_LANES)
    assert all(lane.summary.acceptance > 0 for lane in trace.lanes if "draft" in lane.devices)
    assert trace.environment.preset == "small"

import re

from playwright.sync_api import expect

from tests.browser import chromium
from tests.page.server import race
from tests.page.visitor import choose_example, run, visiting


def test_a_quota_error_is_explained_while_the_recording_plays_on(space, scheduler, monkeypatch):
    signed_out = {"X-IP-Token": "a.e30.c"}
    with (
        chromium() as browser,
        visiting(browser, space, reduced_motion="no-preference", extra_http_headers=signed_out) as page,
    ):
        assert page.get_by_role("tab").count() == 0
        with monkeypatch.context() as patch:
            patch.setattr(scheduler, "seconds_left", 0)
            page.click("#run")
            expect(page.locator("#stage .notice")).to_contain_text("Sign in there for more")
        choose_example(page, "Maths")
        expect(page.locator("#player .draftrace, #player.draftrace")).to_have_attribute("data-state", "playing")
        expect(page.get_by_label("Prompt", exact=True)).to_have_value(re.compile("^A ferry"))
        assert [lane.summary.identical for lane in run(page, "With quota again").lanes] == [True] * 6


def test_a_space_whose_models_fail_plays_its_recordings_and_says_why(zero_gpu, scheduler):
    with zero_gpu(faults=["download"]) as space, chromium() as browser, visiting(browser, space) as page:
        expect(page.locator("#stage .notice")).to_contain_text("connection reset")
        expect(page.locator("#stage .notice")).not_to_contain_text("tries again")
        before = len(scheduler.calls)
        (space.home / "faults" / "download").unlink()  # ZeroGPU would never see models that load now
        assert re.match("The models didn't load.*connection reset", race(space, "Hi"))
        assert len(scheduler.calls) == before

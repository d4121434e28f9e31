"""What a person does in the page."""

from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from decoding import Trace
from tests.browser import watch
from tests.page.server import PATIENCE

expect.set_options(timeout=PATIENCE * 1000)


@contextmanager
def visiting(browser, server, query=None, **options):
    """A page that must log no error and ask no other host. It holds still unless told to move, to spare the CPU."""
    options = {"viewport": {"width": 1440, "height": 900}, "reduced_motion": "reduce"} | options
    with browser.new_context(**options) as context:
        context.set_default_timeout(PATIENCE * 1000)
        page = context.new_page()
        seen = watch(page)
        page.goto(f"{server.url}/?{urlencode(query or {})}")
        expect(page.locator(".source-label")).to_have_text("Recording")
        yield page
        assert not seen.errors, seen.errors
        assert [url for url in seen.requests if not url.startswith((server.url, "blob:", "data:"))] == []


def run(page, prompt):
    """Race, and return the trace that the page then saves."""
    page.get_by_label("Prompt", exact=True).fill(prompt)
    page.click("#run")
    return finished(page, prompt)


def finished(page, prompt):
    expect(page.locator(".prompt-text")).to_have_text(prompt)
    expect(page.locator("#run")).to_be_enabled()
    expect(page.locator(".source-label")).to_have_text("Your race")
    return Trace.load(download(page, "Save JSON"))


def download(page, button):
    with page.expect_download() as saved:
        page.get_by_role("button", name=button).click()
    return Path(saved.value.path())


def open_tab(page, name):
    page.get_by_role("tab", name=name).click()


def serious_findings(page):
    # Preloading would ask for the stylesheets' imports at the wrong address.
    violations = Axe().run(page, options={"resultTypes": ["violations"], "preload": False}).response["violations"]
    return [
        (violation["id"], [node["html"][:160] for node in violation["nodes"][:3]])
        for violation in violations
        if violation["impact"] in ("serious", "critical")
    ]


def scrolls_sideways(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")

"""Layout, themes and accessibility."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from app.export import standalone_html
from tests.player.traces import seek


@pytest.mark.parametrize(("scheme", "width"), [("light", 1440), ("dark", 390)])
def test_the_standalone_page_fits_and_passes_axe(visit, tmp_path, race, scheme, width):
    path = tmp_path / "race.html"
    path.write_text(standalone_html(race), encoding="utf-8")
    page = visit(path.as_uri(), width=width, color_scheme=scheme)
    page.wait_for_selector(".js-line", state="attached")
    seek(page, 0.75)
    page.locator("summary").click()
    page.locator("[data-method=pard] .token.rejected").last.hover()
    assert page.evaluate("document.documentElement.scrollWidth") == width
    red = page.evaluate("parseInt(getComputedStyle(document.querySelector('.lane')).backgroundColor.slice(4))")
    assert (red < 64) == (scheme == "dark")
    page.evaluate("scrollTo(0, 0)")
    violations = Axe().run(page).response["violations"]
    assert [(each["id"], each["nodes"][0]["html"]) for each in violations if each["impact"] != "minor"] == []


def test_the_lanes_and_the_throughput_plot_fit_730_pixels(mount, race):
    page = mount(race)
    pard, card, plot = (
        page.locator(selector).bounding_box()
        for selector in (".lane[data-method=pard]", ".lane[data-method=card]", ".throughput-plot")
    )
    assert pard["y"] == card["y"]
    assert pard["x"] + pard["width"] < card["x"]
    assert plot["y"] + plot["height"] - page.locator(".draftrace").bounding_box()["y"] <= 730


def test_states_differ_by_more_than_colour(mount, race):
    shapes = (
        mount(race)
        .locator(".legend .token")
        .evaluate_all("""(chips) => chips.map(getComputedStyle).map((style) =>
        [style.borderBottomStyle, style.outlineStyle, style.textDecorationLine, style.fontStyle].join())""")
    )
    assert len(set(shapes)) == len(shapes) == 6


def test_reduced_motion_opens_on_the_finished_race_and_animates_nothing(mount, race):
    page = mount(race, reduced_motion="reduce")
    expect(page.locator(".progress-note")).to_contain_text(["finished"] * 4)
    page.evaluate("() => { Element.prototype.animate = () => { window.animated = true } }")
    page.get_by_label("Speed").select_option("1×")
    page.get_by_role("button", name="Replay").click()
    page.wait_for_function("document.querySelector('.scrubber').value > 0.5")
    assert page.evaluate("[window.animated ?? false, document.getAnimations().length]") == [False, 0]

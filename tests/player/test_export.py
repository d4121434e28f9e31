"""`draftrace export`, GIFs and notebooks."""

import io
import subprocess
import sys

import pytest
from PIL import Image, ImageChops, ImageStat
from playwright.sync_api import expect

from app.cli import main
from decoding.trace.standalone import notebook_html
from tests.player.traces import download, open_drawer, saying, seek, written

# Noise overflows the code table, and the second frame changes only its first row.
ENCODE = """async () => {
    const { GifWriter } = await import("/export/gif.js");
    const [writer, frames] = [new GifWriter(200, 200), []];
    for (const shift of [0, 1]) {
        frames.push(Array.from({ length: 200 * 200 }, (_, at) => 8 * (((at * at) % 7919 + (at < 200) * shift) % 32)));
        writer.add(Uint8ClampedArray.from(frames.at(-1).flatMap((grey) => [grey, grey, grey, 255])), 0.2);
    }
    return [frames.map(String), String(new Uint8Array(await writer.finish().arrayBuffer()))];
}"""


@pytest.fixture
def stored(race, tmp_path):
    race.save(tmp_path / "race.json")
    return tmp_path / "race.json"


def test_a_gif_decodes_to_the_pixels_that_went_in(mount):
    frames, data = mount().evaluate(ENCODE)
    image = Image.open(io.BytesIO(bytes(map(int, data.split(",")))))
    for index, greys in enumerate(frames):
        image.seek(index)
        assert image.convert("L").tobytes() == bytes(map(int, greys.split(",")))


def test_the_page_saves_a_gif_that_looks_as_the_player_does(mount, race):
    page = mount(saying(race, ["<b>", "\x00", "&"]))
    open_drawer(page, "Save or open")
    page.get_by_label("What the GIF shows").select_option("Rounds of PARD")
    page.get_by_label("Last round").fill("99")
    page.get_by_role("button", name="Save GIF").click()
    expect(page.get_by_role("alert")).to_contain_text("there are no rounds 1 to 99")
    page.get_by_label("Last round").fill("1")
    image = Image.open(download(page, "Save GIF"))
    assert image.n_frames == 23  # 4.3 s at 5 a second, and the end
    expect(page.locator(".draftrace")).to_have_count(1)

    page.evaluate("""() => {
        Object.assign(document.getElementById("host"), { className: "draftrace-film", style: "width: 960px" });
        player.configure({ mode: "lesson" });
        player.playRounds({ lane: "pard", to: 0, autoplay: false });
        player.seek(Infinity);
        document.querySelector(".refusal").textContent = "";
    }""")
    screen = Image.open(io.BytesIO(page.locator("#host").screenshot())).convert("L")
    differences = []
    for index in (0, 22):
        image.seek(index)
        differences.append(ImageStat.Stat(ImageChops.difference(image.convert("L"), screen)).mean[0])
    assert differences[1] < differences[0] / 2


def test_the_command_writes_a_gif(stored):
    options = ["--format", "gif", "--lane", "baseline", "--rounds", "2", "--dark"]
    subprocess.run([sys.executable, "-m", "app.cli", "export", stored, *options], check=True)
    image = Image.open(stored.with_suffix(".gif"))
    assert image.n_frames > 5
    assert image.convert("L").getpixel((0, 0)) < 64


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--out clip.mp4", "Can't export to a .mp4 file"),
        ("--out clip.gif --format html", "doesn't fit the name clip.gif"),
        ("--out page.html --rounds 2", "are for a GIF"),
        ("--format gif --rounds 2", "--lane must name one of this race's lanes: baseline"),
        ("--format gif --lane pard --rounds two", "such as 4 or 4-7"),
        ("--out clip.GIF", "pip install playwright"),
    ],
)
def test_an_export_that_cant_be_made_says_why_and_writes_nothing(stored, monkeypatch, capsys, options, message):
    monkeypatch.chdir(stored.parent)
    monkeypatch.setitem(sys.modules, "playwright.sync_api", None)
    assert main(["export", str(stored), *options.split()]) != 0
    assert message in capsys.readouterr().err
    assert list(stored.parent.iterdir()) == [stored]


def test_a_trace_plays_in_a_notebooks_cell(visit, tmp_path, race):
    path, cell = tmp_path / "notebook.html", notebook_html(race)
    path.write_text(f"<!doctype html><meta charset=utf-8>{cell}", encoding="utf-8")
    frame = visit(path.as_uri(), offline=True).locator("iframe").element_handle().content_frame()
    frame.wait_for_selector(".token")
    seek(frame, 1e9)
    assert written(frame, "card") == race.lane("card").text
    assert frame.evaluate("document.documentElement.scrollHeight <= innerHeight")
    assert len(cell) < 1e6


def test_exporting_needs_neither_torch_nor_gradio_nor_playwright():
    check = "import sys, app.cli.export; print(sorted({'torch', 'gradio', 'playwright'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "[]"

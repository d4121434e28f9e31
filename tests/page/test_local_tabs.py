import csv
import zipfile

from playwright.sync_api import expect

from decoding import Trace
from decoding.bench.prompts import BUNDLED_PROMPTS, read_prompts
from tests.page.server import race
from tests.page.visitor import download, open_tab, run, scrolls_sideways, serious_findings, visiting


def upload(page, name, text):
    file = {"name": name, "mimeType": "text/plain", "buffer": text.encode()}
    page.locator("#prompt-file input[type=file]").set_input_files(file)
    expect(page.locator("#prompt-file .file-preview")).to_be_visible()


def test_compare_a_file_stop_resume_download_and_replay(browser, server):
    markup = '<b id="injected">x</b>'
    with visiting(browser, server, {"max_new_tokens": 12}) as page:
        progress = page.locator("#progress")
        open_tab(page, "Compare")
        upload(page, "broken.jsonl", '{"prompt": "fine"}\n{"prompt": }')
        page.click("#start-compare")
        expect(progress).to_contain_text("broken.jsonl, line 2")

        page.locator("#prompt-file").get_by_label("Clear").click()
        upload(page, "mine.csv", f"prompt;category\n=1+1;sums\nSay {markup};{markup}\n")
        page.get_by_label("Repeats").fill("3")
        with server.fault("slow"):
            page.click("#start-compare")
            expect(page.locator("#report .races tbody tr").first).to_be_visible()
            page.click("#stop-compare")
            server.wait_until_idle()
        kept = {path.name: path.read_bytes() for path in server.home.glob("bench/[0-9a-f]*/prompt-*.json")}
        assert 1 <= len(kept) < 6

        page.click("#start-compare")
        expect(progress).to_contain_text(f"Finished 6 of 6 races, {len(kept)} of them from an earlier run")
        expect(page.locator("#report .races tbody tr")).to_have_count(6)
        expect(page.locator("#report .summary tbody").first).to_contain_text("6 of 6")
        expect(page.locator("#report .xtick").filter(has_text=markup)).to_have_count(1)
        assert page.locator("#injected").count() == 0
        assert serious_findings(page) == []

        rows = list(csv.DictReader(download(page, "Download CSV").read_text("utf-8-sig").splitlines()))
        assert len(rows) == 24 and rows[0]["prompt"] == "'=1+1" and {row["tokens"] for row in rows} == {"12"}
        with zipfile.ZipFile(download(page, "Download traces")) as archive:
            traces = {name: archive.read(name) for name in archive.namelist()}
        assert len(traces) == 6 and kept.items() <= traces.items()
        assert Trace.from_json(traces["prompt-0002-repeat-3.json"]).prompt == f"Say {markup}"

        page.set_viewport_size({"width": 390, "height": 800})
        page.wait_for_function("document.documentElement.scrollWidth <= innerWidth")
        page.get_by_role("button", name=f"Say {markup}").last.click()
        expect(page.locator(".source-label")).to_have_text("Prompt 2, repeat 3")
        expect(page.locator(".prompt-text")).to_be_visible()


def test_compare_races_the_bundled_prompts_and_a_finished_job_is_measured_anew(browser, server):
    count = len(read_prompts(BUNDLED_PROMPTS))
    with visiting(browser, server, {"max_new_tokens": 1, "methods": "pard"}) as page:
        open_tab(page, "Compare")
        messages = [""]
        for _ in range(4):
            page.click("#start-compare")
            page.wait_for_function(
                "last => (text => text.startsWith('Finished') && text !== last)"
                "(document.querySelector('#progress [role=status]').textContent)",
                arg=messages[-1],
            )
            messages.append(page.locator("#progress [role=status]").text_content())
    assert all(message.startswith(f"Finished {count} of {count} races.") for message in messages[1:])


def test_own_models_with_a_lane_left_out_then_a_preset_again(browser, server, family, tmp_path):
    with visiting(browser, server, color_scheme="dark") as page:
        models = page.locator("#models")
        open_tab(page, "Models")
        target, draft, _ = (page.get_by_placeholder("A Hub id or a folder").nth(index) for index in range(3))
        (folder := tmp_path / "<i>").mkdir()
        target.fill(str(folder))
        page.get_by_role("button", name="Load these models").click()
        expect(models.get_by_role("alert")).to_contain_text("<i> is not a model")
        assert race(server, "The old models still race")["environment"]["preset"] == "tiny"

        target.fill(family.target)
        draft.fill(family.draft)
        page.get_by_role("button", name="Load these models").click()
        expect(models).to_contain_text("Train one with: draftrace adapt")
        assert serious_findings(page) == [] and not scrolls_sideways(page)
        open_tab(page, "Race")
        page.click(".settings summary")
        page.get_by_label("max_new_tokens").fill("5")
        assert [lane.method for lane in run(page, "No PARD").lanes] == ["baseline", "speculative", "card"]

        open_tab(page, "Models")
        expect(page.get_by_label("Preset", exact=True)).to_have_value("")
        page.get_by_label("Preset", exact=True).click()
        page.get_by_role("option", name="tiny").click()
        page.get_by_role("button", name="Load preset").click()
        expect(models).to_contain_text("Loaded: the preset tiny")

"""Variations on a real trace, and ways to read the player. Each variation passes the library's checks."""

import json

from decoding import Trace


def edited(trace, change):
    """`change` alters the trace's JSON value in place. Ids and summaries follow from the rounds."""
    value = json.loads(trace.to_json())
    change(value)
    for lane in value["lanes"]:
        lane["token_ids"] = [token["id"] for token in delivered(lane)]
    return Trace.from_json(json.dumps(value))


def lane_of(value, method):
    return next(lane for lane in value["lanes"] if lane["method"] == method)


def delivered(lane):
    tokens = [token for round_ in lane["rounds"] for token in round_["tokens"]]
    return [token for token in tokens if token["state"] not in ("rejected", "discarded")]


def _pace(lane, target_seconds=0.1):
    now = 0
    for round_ in lane["rounds"]:
        round_["start"] = drafting = now
        for span in sorted(round_["spans"], key=lambda span: span["model"]):
            if span["model"] == "draft":
                span.update(start=drafting, end=drafting + 0.01)
                drafting = span["end"]
            else:
                start = now if lane["overlap"] else drafting
                span.update(start=start, end=start + target_seconds)
        round_["end"] = now = max(span["end"] for span in round_["spans"]) + 0.0001


def paced(trace, **target_seconds):
    """Times that no busy machine disturbs: 10 ms for a draft pass, 100 ms for a target pass unless given by lane."""

    def change(value):
        for lane in value["lanes"]:
            _pace(lane, target_seconds.get(lane["method"], 0.1))

    return edited(trace, change)


def repeated(trace, times):
    """Each lane's rounds, over and over."""

    def change(value):
        value["settings"]["max_new_tokens"] *= times
        for lane in value["lanes"]:
            lane.update(rounds=json.loads(json.dumps(lane["rounds"] * times)), text=lane["text"] * times)
            _pace(lane)

    return edited(trace, change)


def saying(trace, pieces):
    """Every lane's delivered tokens read as `pieces`, and then as dots."""

    def change(value):
        for lane in value["lanes"]:
            tokens = delivered(lane)
            for token, piece in zip(tokens, [*pieces, *"." * len(tokens)], strict=False):
                token["text"] = piece
            lane["text"] = "".join(token["text"] for token in tokens)

    return edited(trace, change)


def seek(page, seconds):
    page.evaluate("(seconds) => player.seek(seconds)", seconds)


def lane_view(page, method):
    return page.locator(f".lane[data-method={method}]")


def written(page, method):
    """The text of a lane's delivered chips."""
    return "".join(lane_view(page, method).locator(".token:is(.accepted, .corrected, .bonus)").all_text_contents())


def picture(page):
    """Every element with its sorted attributes, and all text."""
    return page.evaluate("""() => {
        const describe = (node) => node.nodeType === Node.TEXT_NODE ? node.data : [
            node.tagName,
            [...node.attributes].map(({ name, value }) => `${name}=${value}`).sort(),
            [...node.childNodes].map(describe),
        ];
        return JSON.stringify(describe(document.querySelector(".draftrace")), null, 1).split("\\n");
    }""")


def save(page, button):
    with page.expect_download() as download:
        page.get_by_role("button", name=button).click()
    return download.value.path().read_text(encoding="utf-8")


def open_file(page, data, name="race.json"):
    page.set_input_files("input[type=file]", {"name": name, "mimeType": "application/json", "buffer": data})

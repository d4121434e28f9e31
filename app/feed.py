"""A race as lines of JSON, one event each. assets/page/feed.js reads them.

{"status": TEXT}                              what is happening before the first round
{"begin": TRACE}                              a trace with no rounds
{"method": M, "stop": REASON, "round": ROUND}
{"error": TEXT} or {"end": true}              the last line
"""

import json
from collections.abc import Iterable, Iterator
from time import monotonic
from typing import TYPE_CHECKING, Any

from decoding import Trace

if TYPE_CHECKING:
    from decoding.race import Update

# Each message costs Gradio a millisecond or two, and the player animates between them.
_INTERVAL = 0.15


def line(**event: Any) -> str:
    return _as_line(json.dumps(event))


def live(updates: Iterable["Update"]) -> Iterator[str]:
    """The lines of each update."""
    status = None
    for update in updates:
        text = ""
        if update.status != status:
            status = update.status
            text = line(status=status) + (line(begin=_without_rounds(update.trace)) if update.round else "")
        if update.lane and update.round:
            stop, round_ = json.dumps(update.lane.stop_reason), update.round.model_dump_json()
            text += _as_line(f'{{"method":"{update.lane.method}","stop":{stop},"round":{round_}}}')
        yield text


def whole(updates: Iterable["Update"]) -> Iterator[str]:
    """Nothing for each update, and at the end the trace."""
    for update in updates:  # noqa: B007
        yield ""
    yield update.trace.to_json()


def batched(pieces: Iterable[str]) -> Iterator[str]:
    """Join pieces into a few a second. Empty ones go out too: a race can be stopped only at a yield."""
    batch, due = [], 0.0
    for piece in pieces:
        batch.append(piece)
        if monotonic() >= due:
            yield "".join(batch)
            batch, due = [], monotonic() + _INTERVAL
    yield "".join(batch)


def _without_rounds(trace: Trace) -> dict[str, Any]:
    blank = {"rounds": [], "token_ids": [], "text": "", "stop_reason": None}
    lanes = [lane.model_copy(update=blank) for lane in trace.lanes]
    return trace.model_copy(update={"lanes": lanes}).model_dump(mode="json")


def _as_line(text: str) -> str:
    """The lines travel as the value of a gr.HTML, so none may look like markup."""
    return text.replace("<", "\\u003c") + "\n"

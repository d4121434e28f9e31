"""A trace as one HTML file that replays offline, or as a Chrome trace for Perfetto."""

import json
import math
from collections.abc import Iterator
from typing import Any

from decoding.trace.format import Trace
from decoding.trace.metrics import tree_outcomes
from decoding.trace.records import Lane, Round, Span
from decoding.trace.standalone import standalone_html, static_site

__all__ = ["chrome_trace", "standalone_html", "static_site"]

_THREADS = {"rounds": 1, "target": 2, "draft": 3}


def chrome_trace(trace: Trace) -> str:
    """A process for each lane, with threads for its rounds, its target and its draft."""
    return _compact(
        {
            "displayTimeUnit": "ms",
            "otherData": {"prompt": trace.prompt, "hardware": trace.environment.hardware},
            "traceEvents": [event for pid, lane in enumerate(trace.lanes, 1) for event in _lane_events(lane, pid)],
        }
    )


def _lane_events(lane: Lane, pid: int) -> Iterator[dict[str, Any]]:
    def slice_(name: str, thread: str, span: Round | Span, args: dict[str, Any]) -> dict[str, Any]:
        start, end = _microseconds(span.start), _microseconds(span.end)
        return {
            "name": name,
            "ph": "X",
            "pid": pid,
            "tid": _THREADS[thread],
            "ts": start,
            "dur": end - start,
            "args": args,
        }

    yield {"name": "process_name", "ph": "M", "pid": pid, "args": {"name": lane.label}}
    for name, tid in _THREADS.items():
        yield {"name": "thread_name", "ph": "M", "pid": pid, "tid": tid, "args": {"name": name}}
    tokens = 0
    for number, (round_, tree) in enumerate(zip(lane.rounds, tree_outcomes(lane.rounds), strict=True), 1):
        delivered = [token for token in round_.tokens if token.delivered]
        tokens += len(delivered)
        outcome = {
            "round": number,
            "text": "".join(token.text for token in delivered),
            "drafted": sum(token.drafted for token in round_.tokens),
            "accepted": sum(token.drafted for token in delivered),
        }
        yield slice_(
            "round", "rounds", round_, outcome | ({"hit": round_.tree.hit, "tree": tree} if round_.tree else {})
        )
        for span in round_.spans:
            yield slice_(f"{span.model} pass", span.model, span, {"tokens": span.tokens})
        yield {"name": "delivered", "ph": "C", "pid": pid, "ts": _microseconds(round_.end), "args": {"tokens": tokens}}


def _microseconds(seconds: float) -> int:
    """Halves round up, as in the player's chrome-trace.js."""
    return math.floor(seconds * 1e6 + 0.5)


def _compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))

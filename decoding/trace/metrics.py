"""Every reported number, as a pure function of a trace. docs/methods.md defines them."""

from typing import TYPE_CHECKING

from pydantic import BaseModel

if TYPE_CHECKING:
    from decoding.trace.format import Lane, Round, Span, Trace


class Difference(BaseModel):
    position: int  # in token_ids
    margin: float | None  # the baseline's there


class Summary(BaseModel):
    """A figure is None where it is undefined: no baseline, no drafts, or no tree."""

    tokens: int
    seconds: float
    tokens_per_second: float
    speedup: float | None
    target_passes: int
    tokens_per_pass: float
    acceptance: float | None
    acceptance_by_position: list[float]
    hit_rate: float | None
    prompt_seconds: float
    target_seconds: float
    draft_seconds: float
    overlap_seconds: float
    identical: bool | None  # None also where one of the two lanes was cut short and they agree so far
    first_difference: Difference | None


def summarise(trace: "Trace", lane: "Lane") -> Summary:
    baseline = next((other for other in trace.lanes if other.method == "baseline"), None)
    spans = [span for round_ in lane.rounds for span in round_.spans]
    positions = accepted_by_position(lane.rounds)
    hits = [round_.tree.hit for round_ in lane.rounds if round_.tree]
    difference = baseline and _first_difference(lane, baseline)
    comparable = baseline and (difference or "cancelled" not in (lane.stop_reason, baseline.stop_reason))
    return Summary(
        tokens=len(lane.token_ids),
        seconds=seconds(lane),
        tokens_per_second=_rate(lane),
        speedup=_rate(lane) / _rate(baseline) if baseline and baseline.rounds and lane.rounds else None,
        target_passes=len(lane.rounds),
        tokens_per_pass=len(lane.token_ids) / len(lane.rounds) if lane.rounds else 0,
        acceptance=share([accepted for position in positions for accepted in position]),
        acceptance_by_position=[sum(position) / len(position) for position in positions],
        hit_rate=share(hits),
        prompt_seconds=trace.prompt_seconds + lane.draft_prompt_seconds,
        target_seconds=sum(span.end - span.start for span in spans if span.model == "target"),
        draft_seconds=sum(span.end - span.start for span in spans if span.model == "draft"),
        overlap_seconds=sum(overlap_seconds(round_.spans) for round_ in lane.rounds),
        identical=difference is None if comparable else None,
        first_difference=difference,
    )


def seconds(lane: "Lane") -> float:
    return lane.rounds[-1].end if lane.rounds else 0


def accepted_by_position(rounds: list["Round"]) -> list[list[bool]]:
    """For each draft position, whether its token was accepted in each round that drafted so far."""
    drafts = [[token.state == "accepted" for token in round_.tokens if token.drafted] for round_ in rounds]
    longest = max(map(len, drafts), default=0)
    return [[draft[position] for draft in drafts if position < len(draft)] for position in range(longest)]


def _rate(lane: "Lane") -> float:
    return len(lane.token_ids) / seconds(lane) if lane.rounds else 0


def share(outcomes: list[bool]) -> float | None:
    return sum(outcomes) / len(outcomes) if outcomes else None


def overlap_seconds(spans: list["Span"]) -> float:
    """How long both models ran at once, in one round."""
    target = next(span for span in spans if span.model == "target")
    drafts = [span for span in spans if span.model == "draft"]
    return sum(max(0, min(span.end, target.end) - max(span.start, target.start)) for span in drafts)


def _first_difference(lane: "Lane", baseline: "Lane") -> Difference | None:
    expected = [token for round_ in baseline.rounds for token in round_.tokens if token.delivered]
    for position, (token, id_) in enumerate(zip(expected, lane.token_ids, strict=False)):
        if token.id != id_:
            return Difference(position=position, margin=token.margin)
    if len(expected) != len(lane.token_ids) and "cancelled" not in (lane.stop_reason, baseline.stop_reason):
        return Difference(position=min(len(expected), len(lane.token_ids)), margin=None)
    return None

"""What a report keeps of each race. The trace itself stays on disk."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from decoding.trace import metrics
from decoding.trace.format import Trace
from decoding.trace.records import Environment, Lane, Round, Summary


class Tally(NamedTuple):
    """So many out of so many. Tallies pool across races, where their shares would not."""

    yes: int
    of: int

    @classmethod
    def over(cls, outcomes: list[bool]) -> Self:
        return cls(sum(outcomes), len(outcomes))


class Pass(NamedTuple):
    tokens: int
    seconds: float


class RoundFacts(NamedTuple):
    drafted: int
    accepted: int
    delivered: int
    seconds: float
    target: Pass
    drafts: tuple[Pass, ...]

    @classmethod
    def of(cls, round_: Round) -> Self:
        passes = [(span.model, Pass(span.tokens, span.end - span.start)) for span in round_.spans]
        return cls(
            drafted=sum(token.drafted for token in round_.tokens),
            accepted=sum(token.state == "accepted" for token in round_.tokens),
            delivered=sum(token.delivered for token in round_.tokens),
            seconds=round_.end - round_.start,
            target=next(one for model, one in passes if model == "target"),
            drafts=tuple(one for model, one in passes if model == "draft"),
        )


@dataclass(frozen=True)
class LaneRun:
    """One lane of one race."""

    lane: Lane  # without its rounds and text
    summary: Summary
    rounds: list[RoundFacts]
    guesses: Tally
    positions: list[Tally]
    hits: Tally

    @classmethod
    def of(cls, trace: Trace, lane: Lane) -> Self:
        return cls(
            lane=lane.model_copy(update={"rounds": [], "token_ids": [], "text": ""}),
            summary=lane.summary or metrics.summarise(trace, lane),
            rounds=list(map(RoundFacts.of, lane.rounds)),
            guesses=Tally.over(metrics.accepted_guesses(lane.rounds)),
            positions=list(map(Tally.over, metrics.accepted_by_position(lane.rounds))),
            hits=Tally.over(metrics.hits(lane.rounds)),
        )

    @property
    def total_seconds(self) -> float:
        """From the request to its last token, with the target's and the draft's reading of the prompt."""
        return self.summary.prompt_seconds + self.summary.seconds

    @property
    def first_token_seconds(self) -> float:
        return self.summary.prompt_seconds + self.rounds[0].seconds

    @property
    def seconds_per_token(self) -> float | None:
        """Of the tokens after the first, as serving benchmarks count it."""
        later = self.summary.tokens - 1
        return max(0, self.summary.seconds - self.rounds[0].seconds) / later if later else None


@dataclass(frozen=True)
class Run:
    number: int  # the prompt's place among those raced, from 1
    repeat: int
    category: str
    prompt: str
    path: Path | None
    settings: dict[str, Any]
    environment: Environment
    lanes: dict[str, LaneRun]  # by id

    @classmethod
    def of(cls, trace: Trace, number: int, repeat: int = 1, category: str = "", path: Path | None = None) -> Self:
        lanes = {lane.id: LaneRun.of(trace, lane) for lane in trace.lanes}
        return cls(number, repeat, category, trace.prompt, path, trace.settings, trace.environment, lanes)

    @property
    def peak_memory_bytes(self) -> int:
        return self.environment.peak_memory_bytes or 0
